"""A worker's writer: it commits batches, renews the lease, and watches the store for news."""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from becalm.model.errors import StoreError, StoreUnavailable
from becalm.store import hold_timing
from becalm.store.connection import NeedsExclusive, Tx
from becalm.store.database import Sent, Store
from becalm.store.group_commit import quick
from becalm.store.group_commit.batch import ActionFailed, Batch, Write, budget_queries, lost_claims
from becalm.store.group_commit.hold_timer import HoldTimer
from becalm.store.group_commit.restore_check import Forgotten, RestoreCheck
from becalm.store.group_commit.rules import Rules
from becalm.store.restores import restores
from becalm.store.runs import claims, output
from becalm.store.runs.output import OutputRow
from becalm.store.workers import workers
from becalm.store.workers.workers import WorkerRow

log = logging.getLogger("becalm")

BEAT_S = 0.5
DELAYING_S = 0.02
OUTPUT_EVERY_S = 0.02
LOOP_WAITS_S = 0.005
RETRY_S = (0.02, 0.05, 0.1, 0.25, 0.5)


@dataclass(slots=True)
class News:
    """What the thread learned in one transaction."""

    rules: Rules
    version: int
    clock: float
    """The store's time, less this process's monotonic time."""
    results: Sequence[Any] | None = None
    wakeups: Sequence[tuple[int, int, int, str | None]] = ()
    lost_all: bool = False
    freed: bool = False
    leased_until: float | None = None
    heads: dict[Any, tuple[int, bytes, int]] = field(default_factory=dict)


class _Quick(NamedTuple):
    """A quick commit that is under way, and the news if it lands."""

    writes: list[Write]
    sent: Sent
    news: News


class _Unchecked(Exception):
    """This worker has yet to check that the database, as it now is, has lost nothing."""


class Writer:
    """Commits each batch exactly once, and tells the session what it learned."""

    def __init__(
        self, store: Store, worker: WorkerRow, tell: Callable[[News], None], report: Callable[[], dict[str, Any]]
    ) -> None:
        self.work: queue.SimpleQueue[list[Write] | None] = queue.SimpleQueue()
        """Batches to commit, or None to look for news at once."""
        self.output: deque[OutputRow] = deque()
        """Chunks to add. They go with the next commit, or soon and with no sync."""
        self._output_taken: list[OutputRow] = []
        self._output_due = 0.0
        self.syncing = threading.Event()
        """Set when a batch needs nothing more of Python until it has committed."""
        self.leased_until = 0.0
        self.away: str | None = None
        self.stopped = self.retiring = False
        self.report_due = 0.0
        self._store, self._worker, self._tell, self._report = store, worker, tell, report
        self._beat_s = min(BEAT_S, worker.lease_s / 4)
        self._rules, self._version, self._batch = Rules(), -1, 0
        self._published: dict[str, Any] | None = None
        self._connected_since = self._sweep_due = self._clock = 0.0
        self._is_calm = False
        """Whether the latest look at the store found no news. While there is much, a quick commit would seldom land."""
        self._at_work = threading.Lock()
        self._left_by_the_loop: _Quick | None = None
        self._restore_check, self._hold_timer = RestoreCheck(store, worker.id), HoldTimer()

    def run(self) -> None:
        with closing(self._restore_check):
            self._work()

    def commit_on_loop(self, writes: list[Write], tell: Callable[[News], object]) -> None:
        """Make a quick commit in the caller's thread, and spare two hand-overs, or else leave it to the writer's."""
        under_way = None
        if self._at_work.acquire(blocking=False):
            try:
                if (under_way := self._send_quickly(writes)) and under_way.sent.has_landed(LOOP_WAITS_S):
                    _move_heads(under_way.news)
                    tell(under_way.news)  # Under the lock, or its rules could arrive after newer ones and undo a hold.
                    return
                self._left_by_the_loop = under_way
            finally:
                self._at_work.release()
        self.work.put(None if under_way else writes)

    def _work(self) -> None:
        while not self.stopped and not self.retiring:
            # A short lease falls due sooner than the next poll.
            due = min(self.report_due, self._output_due) if self.output and not self.away else self.report_due
            wait_s = min(self._store.dialect.poll_s, max(0.0, due - time.monotonic()))
            try:
                writes = self.work.get(timeout=wait_s)
            except queue.Empty:
                writes = None
            with self._at_work:
                if not self.stopped:
                    self._take_turn(writes)

    def _take_turn(self, writes: list[Write] | None) -> None:
        left, self._left_by_the_loop = self._left_by_the_loop, None
        if under_way := left or (writes and self._send_quickly(writes)):
            self._finish(under_way)
        elif writes is not None or self.away or time.monotonic() >= self.report_due:
            self._batch += 1
            self._take_output()
            self._commit(writes)
        elif self.output and time.monotonic() >= self._output_due:
            self._try(self._add_output)
        else:
            self._try(self._poll)
        if time.monotonic() >= self._sweep_due and self._batch and not self.retiring:
            self._try(self._sweep)

    def _send_quickly(self, writes: list[Write]) -> _Quick | None:
        """Send the writes as a quick commit, if nothing calls for a full one."""
        identity, rules = self._restore_check.identity, self._rules
        is_due = self.away or self.output or self._output_taken or time.monotonic() >= self.report_due
        if is_due or self.stopped or not self._is_calm or identity is None:
            return None
        if (added := quick.appends(writes, rules)) is None:
            return None
        condition = quick.condition(self._worker.id, self._batch + 1, self._version, writes)
        if (sent := self._store.send_if(identity, condition, added.statements(rules, added.keys()))) is None:
            return None
        self._batch += 1
        return _Quick(writes, sent, News(rules, self._version, self._clock, [None] * len(writes), heads=added.heads))

    def _finish(self, under_way: _Quick) -> None:
        writes, sent, news = under_way
        self.syncing.set()
        if sent.has_landed():
            _move_heads(news)
            return self._tell(news)
        if isinstance(sent.error, StoreUnavailable):
            self._lose_contact(sent.error)
        return self._commit(writes, tried=news)

    def _commit(self, writes: list[Write] | None, tried: News | None = None) -> None:
        """Commit exactly once, however often the store fails meanwhile. `tried` is the news of a try that may land."""
        exclusive = any(write.exclusive for write in writes or ())
        queries = (workers.standing(self._worker.id), lost_claims(writes or ()), *budget_queries(writes or ()))
        failures, unchecked = 0, self._restore_check.identity is None
        while not self.stopped:
            began = time.monotonic()
            try:
                if unchecked:
                    self._check_database()
                    unchecked = False
                    continue
                with self._store.transaction("exclusive" if exclusive else "shared", queries) as tx:
                    tried, landed = self._attempt(tx, writes, tried)
                    self.syncing.set()
            except ActionFailed:
                continue
            except NeedsExclusive:
                exclusive, self._published, self.report_due = True, None, 0.0  # Its report was rolled back too.
                continue
            except _Unchecked:
                unchecked = True
                continue
            except StoreUnavailable as error:
                self._hold_timer = HoldTimer()  # What it had noted may have been rolled back.
                self._lose_contact(error)
                time.sleep(RETRY_S[min(failures, len(RETRY_S) - 1)])
                failures += 1
                continue
            except Forgotten:
                self._stop_the_fleet()
            # Before an effect can begin. Steps are safe to repeat, so the next beat is soon enough for them.
            if writes is None or self.retiring or any(write.action for write in writes):
                self._restore_check.note(self._batch)
            self._output_taken = []
            _move_heads(tried)
            if not landed:  # Otherwise its lease and news are old, and nothing may start until the next commit.
                self._keep_contact(began)
            tried.leased_until = 0.0 if landed else self.leased_until
            self._deliver(tried)
            return

    def _attempt(self, tx: Tx, writes: list[Write] | None, tried: News | None) -> tuple[News, bool]:
        if tx.identity != self._restore_check.identity:
            raise _Unchecked
        standing, lost, *accounts = tx.answers
        last, expired = standing[0] if standing else (None, self._batch > 1)
        if last == self._batch and tried is not None:
            return tried, True  # The commit landed, and only its reply was lost.
        if last is None:
            self._restore_check.find_commits(tx, self._batch - 1)
            if not workers.register(tx, self._worker, self._batch):
                raise StoreUnavailable("A commit reached the store late.")  # The next try recognises it.
        elif last == self._batch - 1:
            workers.renew(tx, self._worker.id, self._batch)
        else:
            raise Forgotten
        if expired:
            self._published = None
        batch = Batch(tx, self._rules.refreshed(tx), accounts)
        if self._output_taken:  # First, since a write may give up its claim.
            output.add(tx, self._output_taken, encrypt=bool(batch.rules.fleet_keys))
        results = None if writes is None else batch.apply(writes, set(lost))
        if reported := time.monotonic() >= self.report_due:
            self.report_due = time.monotonic() + self._beat_s
            report = self._report()
            if report["delays"]:  # Someone is waiting for quiet.
                self.report_due = time.monotonic() + DELAYING_S
            if report != self._published:
                workers.publish(tx, self._worker.id, report)
                self._published = report
        news = self._news(tx, batch.rules)
        if (due := self._hold_timer.note(tx, writes or (), reported=reported, last=self.retiring)) is not None:
            self.report_due = min(self.report_due, due)
        news.results, news.lost_all, news.heads = results, bool(expired), batch.appends.heads
        news.freed = batch.accounts.freed
        return news, False

    def _check_database(self) -> None:
        """Nothing is claimed and no call starts until the store is known to be whole, or the fleet is held."""
        began, self._rules = time.monotonic(), self._rules.doubted()
        while not self.stopped and not self._restore_check.check(self._batch - 1, waited_s=time.monotonic() - began):
            self._lose_contact(StoreUnavailable("The store failed over, and not every worker has vouched for it yet."))
            time.sleep(RETRY_S[2])

    def _stop_the_fleet(self) -> NoReturn:
        """The claims and journals in memory are ahead of the store, so nothing of them may be written."""
        self.away = "The store has lost commits."
        while not self.stopped:
            with suppress(StoreUnavailable):
                with self._store.write() as tx:
                    restores.hold(tx, "it lacks commits that it had confirmed to a worker")
                break
            time.sleep(RETRY_S[-1])
        raise StoreError(
            f"The store at {self._store.dialect.shown} has lost commits that it had confirmed, so this worker stopped "
            "and the fleet is held. See what to do: becalm recovery"
        )

    def _news(self, tx: Tx, rules: Rules) -> News:
        news = News(rules, tx.version, tx.now - tx.began)
        if tx.version != self._version:
            news.wakeups = claims.woken(tx, self._worker.id)
        return news

    def _deliver(self, news: News) -> None:
        self._is_calm = news.version == self._version
        self._rules, self._version, self._clock = news.rules, news.version, news.clock
        self._tell(news)

    def _poll(self) -> None:
        with self._store.read() as tx:
            news = None if tx.version <= self._version else self._news(tx, self._rules.refreshed(tx))
        if news is not None:
            self._deliver(news)

    def _take_output(self) -> None:
        self._output_due = time.monotonic() + OUTPUT_EVERY_S
        while self.output:
            self._output_taken.append(self.output.popleft())

    def _add_output(self) -> None:
        """Commit only output. It renews no lease and has no number, since a power cut may take it back."""
        self._take_output()
        with self._store.transaction("unsynced") as tx:
            if tx.identity != self._restore_check.identity:
                return
            rules = self._rules.refreshed(tx)
            output.add(tx, self._output_taken, encrypt=bool(rules.fleet_keys))
            news = None if tx.version <= self._version else self._news(tx, rules)
        self._output_taken = []
        if news is not None:
            self._deliver(news)

    def _sweep(self) -> None:
        now = time.monotonic()
        self._sweep_due = now + self._beat_s
        watched_s = now - self._connected_since if now < self.leased_until and not self.away else 0.0
        with self._store.read() as tx:
            self._restore_check.follow(tx)
            overdue = workers.overdue(tx, watched_s)
        if any(overdue):
            dead = [worker.id for worker in overdue.finished if worker.is_gone()]
            with self._store.write() as tx:
                # Waiting for the lock may have been an outage, during which nobody could renew.
                workers.sweep(tx, watched_s if time.monotonic() - now < self._beat_s else 0.0, dead)
                hold_timing.note_quiet(tx)

    def _try(self, task: Callable[[], None]) -> None:
        try:
            task()
        except StoreUnavailable as error:
            self._lose_contact(error)

    def _lose_contact(self, error: StoreUnavailable) -> None:
        if self.away is None:
            log.warning("%s Outcomes wait in memory and no call starts until it is back.", error)
        self.away, self._published = str(error), None

    def _keep_contact(self, began: float) -> None:
        now, lease_s = time.monotonic(), self._worker.lease_s
        if self.away is not None:
            log.warning("The store is back.")
        if self.away is not None or now > self.leased_until - lease_s / 2:
            self._connected_since = now
        self.leased_until, self.away = began + lease_s, None


def _move_heads(news: News) -> None:
    for claim, head in news.heads.items():
        claim.seq, claim.hash, claim.calls = head
