"""Looking for the results of a run's children, all in one query however many it waits for."""

import asyncio
from collections.abc import Collection
from functools import partial

from becalm.journal import codec
from becalm.journal.chain import BrokenChain, NewerRelease
from becalm.journal.entries import OutcomeFields
from becalm.model.errors import RunFailed
from becalm.model.status import FINAL
from becalm.runtime.scheduler.tasks import OwnTasks
from becalm.runtime.state.clock import real_time
from becalm.runtime.state.execution import Call, Execution, Part
from becalm.runtime.state.waits import SOON_S, Wait, WaitPolicy
from becalm.store.group_commit.batch import Batch
from becalm.store.runs import checkpoints, journals, runs
from becalm.store.runs.runs import RunRow

CHILD = WaitPolicy(
    name="child", stops="nothing", is_pause=False, stay_s=SOON_S, status="waiting", woken_by="store", rank=5
)
NEW_KEY_S = 5.0
STAY_PER_ENTRY_S, LONGEST_STAY_S = 0.0001, 5.0
"""A parent stays a few times as long as its replay would take. If it parked for each child, n would cost n replays."""
REST_PER_CHILD_S = 0.00003
"""After a look at all its children it rests about ten times as long as that took."""
POLL_S = 0.05

Found = OutcomeFields | Wait


class ChildResults(Part):
    """The calls that ask for a result. They count as in flight until they are answered, so the run stays meanwhile."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self._asking: dict[Call, tuple[str, asyncio.Future[Found]]] = {}
        self._new: list[Call] = []
        self._watching, self._stay_until = False, 0.0
        self._news = asyncio.Event()
        ex.listeners.append(self._news.set)

    async def look(self, call: Call, id: str) -> Found:
        """Return how the child ended, or else what to wait for."""
        answer = self.ex.loop.create_future()
        self._asking[call] = id, answer
        self._new.append(call)
        self._stay()
        self._news.set()
        if not self._watching:
            self._watching = True
            OwnTasks.of(self.ex).start(self._watch())
        found: Found = await answer
        return found

    def _stay(self) -> None:
        self._stay_until = real_time(self.ex.loop) + min(LONGEST_STAY_S, STAY_PER_ENTRY_S * self.ex.history.position)

    async def _watch(self) -> None:
        ex, seen, rested_at = self.ex, -1, 0.0
        try:
            while self._asking:
                self._news.clear()
                now = real_time(ex.loop)
                if seen != ex.wakeups and now >= rested_at:
                    seen, rested_at = ex.wakeups, now + REST_PER_CHILD_S * len(self._asking)
                    await self._look_for(list(self._asking))
                elif self._new:
                    await self._look_for(self._new)
                elif now >= self._stay_until or ex.stop or ex.holds or ex.cancel or ex.ending or ex.over:
                    self._let_wait(list(self._asking), seen)
                else:
                    self._let_wait([call for call in self._asking if call.abandoned or call.superseded], seen)
                    await self._rest((self._stay_until if seen == ex.wakeups else rested_at) - now)
        except Exception as error:
            for call in list(self._asking):
                if not (answer := self._asking.pop(call)[1]).done():
                    answer.set_exception(error)
        finally:
            self._watching, self._new = False, []

    async def _rest(self, most_s: float) -> None:
        timer = self.ex.loop.call_later(min(most_s, POLL_S), self._news.set)
        try:
            await self._news.wait()
        finally:
            timer.cancel()

    async def _look_for(self, calls: list[Call]) -> None:
        self._new, ids = [], [self._asking[call][0] for call in calls]
        found = await self.ex.session.transact(partial(_endings, ids), exclusive=False)
        for call, id in zip(calls, ids, strict=True):
            if id in found:
                self._answer(call, found[id])
        if found:
            self._stay()

    def _let_wait(self, calls: list[Call], seen: int) -> None:
        for call in calls:
            call.wakeups_seen, id = seen, self._asking[call][0]
            self._answer(call, Wait(CHILD, f"It waits for its child {id}.", ref=id))

    def _answer(self, call: Call, found: Found) -> None:
        if not (answer := self._asking.pop(call)[1]).done():
            answer.set_result(found)


def _endings(ids: Collection[str], batch: Batch) -> dict[str, Found]:
    """Leaves out those that are unfinished."""
    tx = batch.tx
    if not (over := set(ids) - runs.unfinished_among(tx, list(ids))):
        return {}
    ended = runs.with_ids(tx, list(over))
    links = checkpoints.last_links(tx, ended)
    found = {child.id: _ending(batch, child, links[child.n]) for child in ended}
    gone = over - found.keys()
    return found | {id: {"error": codec.encode_error(RunFailed(f"Run {id} no longer exists."))} for id in gone}


def _ending(batch: Batch, child: RunRow, links: journals.Links) -> Found:
    id, key, later = child.id, batch.rules.seal_key, batch.tx.now + NEW_KEY_S
    if child.status not in FINAL:  # It was retried just now.
        return Wait(CHILD, f"It waits for its child {id}.", ref=id)
    if key is not None and not batch.rules.has_the_key:
        return Wait(CHILD, f"The result of its child {id} needs a newer key.", later, ref=id)
    try:
        end = None if child.status == "cancelled" else checkpoints.ending_in(child.checked(key), links)
    except BrokenChain as error:
        return Wait(CHILD, f"The result of its child {id} cannot be trusted: {error}.", ref=id)
    except NewerRelease:
        return Wait(CHILD, f"The result of its child {id} needs a newer release.", later, ref=id)
    if end is None:
        return {"error": codec.encode_error(RunFailed(f"Run {id} was cancelled."))}
    return {"result": end["result"]} if "result" in end else {"error": end["error"], "trace": end["trace"]}
