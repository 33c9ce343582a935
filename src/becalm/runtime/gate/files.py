"""The calls of a run with a workspace take turns, so that each outcome has its own changes and no other's.

A call's inner calls take turns among themselves, within its turn.
"""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass, field

from becalm.journal import codec, entries
from becalm.journal.entries import AboutCall, Outcome
from becalm.journal.record import Record
from becalm.model.errors import Unstorable, UsageError
from becalm.model.names import visible
from becalm.runtime.gate.gate import Check, Gate
from becalm.runtime.scheduler import subprocesses
from becalm.runtime.scheduler.waiting import Waiting
from becalm.runtime.state.attempts import Attempt, Ended
from becalm.runtime.state.execution import Call, Execution, Frame, Part
from becalm.runtime.state.waits import SOON_S, Wait, WaitPolicy
from becalm.runtime.workspace.workspace import Workspace
from becalm.store.group_commit.batch import Write
from becalm.workspaces.contents import digest_of
from becalm.workspaces.files import Changes, Files, changes_between, with_changes, without_git

POLL_S = 0.005
TURN = WaitPolicy(
    name="workspace", stops="call_timeouts", is_pause=False, stay_s=SOON_S, status="waiting", woken_by="calls", rank=8
)


class WorkspaceTurn(Check):
    """Gives an attempt the folder to itself, with the files as they were before the call."""

    def prepare(self, gate: Gate, attempt: Attempt) -> Awaitable[bool] | None:
        call = attempt.call
        return FileTurns.of(call.ex).begin(gate, call) if Workspace in call.ex.parts and not call.running else None

    def release(
        self, call: Call, how: Ended, write: Write, entry: AboutCall | None, error: BaseException | None
    ) -> None:
        if FileTurns in call.ex.parts and not call.running and how not in ("unused", "inner_call", "parked"):
            FileTurns.of(call.ex).attempt_ended(call, how, is_outcome=dict(entry or {}).get("is") == "outcome")


@dataclass
class Turn:
    call: Call
    before: Files | None = None
    attempted: bool = False
    counts: bool = False
    """The folder is as the attempt that gave the outcome left it."""
    changed_at: dict[str, int] = field(default_factory=dict)
    """For each path that this attempt's recorded inner calls have changed again, the latest one's journal position."""


class FileTurns(Part):
    """Which calls have the workspace."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self._workspace = Workspace.of(ex)
        self._turns: dict[Call | None, Turn] = {}
        """By the enclosing call in whose turn it is."""
        self._asking: dict[Call, Call] = {}
        """Those that wait, each with the call whose turn it needs: itself, or one around it."""
        self._writers: set[Call] = set()
        """Those that have been let at the folder, and are open."""
        self._rebuilding: set[Call] = set()

    def of_call(self, call: Call) -> Turn | None:
        turn = self._turns.get(_within(call))
        return turn if turn is not None and turn.call is call else None

    async def begin(self, gate: Gate, call: Call) -> bool:
        """Wait for the call's turn, and for the files. Calls that rebuild a folder go in the turn that needs it."""
        if not self._rebuilding.isdisjoint(call.frame.enclosing()):
            self._writers.add(call)
        elif _uses_files(call):
            await self._start_from(gate, call, await self._take(gate, call))
        return True

    def attempt_ended(self, call: Call, how: Ended, *, is_outcome: bool) -> None:
        if (turn := self.of_call(call)) is None:
            return
        turn.attempted, turn.counts, turn.changed_at = True, is_outcome and call.inner not in self.ex.cut_off, {}
        if how == "interrupted":
            self._workspace.half_built, self._workspace.seed = True, None
        if call.abandoned and not is_outcome:  # It may be in doubt for long, and the code has gone on without it.
            self._give_up(call)

    async def end_processes(self, call: Call, frame: Frame) -> None:
        """Kill what an attempt or a look-up left running, however it ended, since that could go on writing."""
        if call in self._writers and frame.process_tag is not None:
            while await self._workspace.in_thread(lambda: subprocesses.kill_all(frame)):
                await asyncio.sleep(POLL_S)

    async def add_changes(self, gate: Gate, call: Call, outcome: Outcome) -> None:
        """Store what the call changed, and name that in its outcome."""
        turn = self.of_call(call)
        if turn is not None and self._workspace.seed is not None:
            await self._add_seed(gate, call, outcome, self._workspace.seed)
            return
        if turn is not None and turn.counts:
            try:
                await self._add_own(turn, outcome)
                return
            except Unstorable as error:
                _fail(call, outcome, error)
        if turn is not None and turn.attempted and _within(call) is not None and call.inner not in self.ex.cut_off:
            await self._put(gate, call, await self._before(turn))
        if (undone := self._taken_over(call)) is not None:
            outcome["files"] = self._entry(call, undone)
            await self._change(gate, call, {self.ex.history.position: undone})
        elif _uses_files(call):
            await self.change_again(gate, call)  # The finished calls inside it stand.

    def _taken_over(self, call: Call) -> str | None:
        """Return the changes of an effect that the call took over, if a rewind or an outer retry undid them."""
        record = call.record
        if record is None or record.known is None or record.known["is"] != "outcome" or "files" not in record.known:
            return None
        files, around = record.known["files"], {outer.id for outer in call.frame.enclosing() if _uses_files(outer)}
        undone = record.took_from in self.ex.history.aside or not around.isdisjoint(files.get("inside", ()))
        return files["changes"] if undone else None

    async def change_again(self, gate: Gate, call: Call) -> None:
        """Make a call's recorded changes, for an enclosing call that began again from the files before it."""
        if _within(call) is not None:
            history = self.ex.history
            left = history.files.left_by(call.id)
            await self._change(gate, call, {history.records[id].position: digest for id, digest in left.items()})

    async def _change(self, gate: Gate, call: Call, lists: dict[int, str]) -> None:
        """Apply lists of changes, given by journal position, in an enclosing call's turn.

        Those inside calls that took no turn may have alternated, so a path keeps the change that was recorded last.
        """
        if (outer := _within(call)) is None or not lists:
            return
        workspace, series = self._workspace, list[Changes]()
        await self._take(gate, call)
        changed_at = self._turns[_within(outer)].changed_at
        loaded = await workspace.in_thread(lambda: {at: workspace.contents.load(each) for at, each in lists.items()})
        for at, changes in loaded.items():
            series.append({path: file for path, file in changes.items() if changed_at.get(path, at) <= at})
            changed_at |= dict.fromkeys(series[-1], at)
        await self._put(gate, call, with_changes(await self._scan(), series))
        workspace.as_scanned = False

    async def for_review(self, call: Call) -> entries.FilesShown | None:
        """Store how the files that the call would start with differ from those that the workspace began with."""
        if (turn := self.of_call(call)) is None or (files := turn.before) is None:
            return None
        contents, seed = self._workspace.contents, self.ex.history.files.seed

        def work() -> entries.FilesShown:
            was, now = without_git(with_changes({}, map(contents.load, seed))), without_git(files)
            changed = changes_between(was, now)
            return {
                "was": contents.save({path: was[path] for path in changed if path in was}),
                "now": contents.save({path: now[path] for path in changed if path in now}),
                "digest": digest_of(codec.dumps(sorted((path, file.without_time()) for path, file in now.items()))),
            }

        return await self._workspace.in_thread(work)

    def call_closed(self, call: Call) -> None:
        self._writers.discard(call)
        self._give_up(call)

    async def _take(self, gate: Gate, call: Call) -> Turn:
        """Take the turn, and first that of any enclosing call which began before the run had a workspace."""
        for outer in reversed([each for each in call.frame.enclosing() if _uses_files(each)]):
            if self.of_call(outer) is None:
                await self._start_from(gate, call, await self._wait_for_turn(gate, call, outer))
        return await self._wait_for_turn(gate, call, call)

    async def _wait_for_turn(self, gate: Gate, call: Call, whose: Call) -> Turn:
        self._asking[call] = whose
        try:
            while (turn := self.of_call(whose)) is None:
                if call.abandoned or not (call.record and call.record.outcome):  # A hold stops no recorded call.
                    await gate.wait(call)
                self._wake(first := self._first(_within(whose)))
                if first is whose:
                    self._turns.setdefault(_within(whose), Turn(whose))
                    self._writers.add(whose)
                else:
                    await Waiting.of(self.ex).wait(call, Wait(TURN, f"{call.spec.name} waits for the workspace."))
        finally:
            del self._asking[call]
        await self._until_still(call)
        return turn

    async def _start_from(self, gate: Gate, call: Call, turn: Turn) -> None:
        """Have the folder as the turn's first attempt finds it, or found it."""
        if _within(turn.call) is not None and not turn.attempted:
            turn.before = await self._scan()  # With what the enclosing call has written so far.
        else:
            await self._put(gate, call, await self._before(turn))
        self._workspace.as_scanned = False

    def _first(self, outer: Call | None) -> Call | None:
        """Return the call that has the turn inside this one, or is next.

        They go as they were made, so that no pause changes the order. But an effect that began before the run had a
        workspace cannot park, so it must not wait for a call that can.
        """
        if (turn := self._turns.get(outer)) is not None:
            return turn.call
        asking = dict.fromkeys(self._asking.values())
        wanting = [each for each in self.ex.open | asking if each in asking or _wants_a_turn(each)]
        effects = (each for each in self.ex.open if each.spec.kind == "effect" and each.started_at is not None)
        under_way = {each for effect in effects if _uses_files(effect) for each in (effect, *effect.frame.enclosing())}
        queue = (each for each in wanting if _within(each) is outer)
        return min(queue, key=lambda each: (each not in under_way, not self._is_owed_the_turn(each)), default=None)

    def _wake(self, first: Call | None) -> None:
        """Only those that wait for this call's turn, since there may be thousands of others."""
        waiting = Waiting.of(self.ex)
        for call, whose in self._asking.items():
            if whose is first and (wait := self.ex.waiting.get(call)) is not None and wait.policy is TURN:
                waiting.wake(call)
        self.ex.changed()

    def _is_owed_the_turn(self, call: Call) -> bool:
        """Whether no other call may change the files before this one ends, even across a park."""
        record = call.record
        if record is None or record.outcome is not None:
            return False
        return record.review is not None or self.ex.history.files.has_some_inside(call.id)

    def _give_up(self, call: Call) -> None:
        """End the call's turn. It lasts for as long as that of an effect inside it, which runs to its end."""
        ended: Call | None = call
        while ended is not None and ended not in self._turns:
            if self.of_call(ended) is not None:
                del self._turns[_within(ended)]
            outer = _within(ended)
            if self._asking:
                self._wake(self._first(outer))
            ended = None if outer in self.ex.open else outer

    async def _until_still(self, call: Call) -> None:
        """Wait for what was cut off or given up and may still be writing: a thread, or an effect."""
        own = {call, *call.frame.enclosing()}
        while any(each.started_at is not None for each in self._writers - own) or any(
            frame.threads and frame.call is not None and _uses_files(frame.call) for frame in self.ex.cut_off
        ):
            await asyncio.sleep(POLL_S)

    async def _before(self, turn: Turn) -> Files:
        if turn.before is None:
            turn.before = await self._workspace.recorded(before=turn.call.id)
        return turn.before

    async def _put(self, gate: Gate, call: Call, files: Files) -> None:
        """Make the folder hold these files. Whatever a rebuild changes besides is undone, or a resume would show."""
        workspace = self._workspace
        if workspace.as_scanned and not workspace.half_built and workspace.folder.files == files:
            return
        with Waiting.of(self.ex).clock_stopped(call):
            await self._restore(gate, call, files)
            if rebuilds := workspace.missing(files):
                self._rebuilding.add(call)
                workspace.half_built, workspace.as_scanned = True, False
                try:
                    for rebuild in rebuilds.values():
                        await rebuild(call)
                finally:
                    self._rebuilding.discard(call)
                workspace.half_built = False
                await self._restore(gate, call, files)

    async def _restore(self, gate: Gate, call: Call, files: Files) -> None:
        while (wait := await self._workspace.restore(files, in_place=_within(call) is not None)) is not None:
            await Waiting.of(self.ex).wait(call, wait)
            await gate.wait(call)

    async def _scan(self) -> Files:
        try:
            return await self._workspace.scan()
        except OSError as error:
            path = visible(str(error.filename or "the workspace"))[:300]
            raise Unstorable(f"Cannot read {path}: {error.strerror}.") from None

    async def _add_own(self, turn: Turn, outcome: Outcome) -> None:
        call, workspace, recorded = turn.call, self._workspace, self.ex.history.files
        await self._until_still(call)
        changes = changes_between(await self._before(turn), await self._scan())
        if changes or not recorded.by_call or recorded.has_some_inside(call.id):
            outcome["files"] = self._entry(call, await workspace.in_thread(lambda: workspace.contents.save(changes)))
        workspace.as_scanned = _within(call) is None

    async def _add_seed(self, gate: Gate, call: Call, outcome: Outcome, seed: str) -> None:
        workspace = self._workspace
        outcome["files"], workspace.seed = self._entry(call, seed) | {"seed": seed}, None
        if _within(call) is not None:
            await self._change(gate, call, {self.ex.history.position: seed})
        else:  # If the disk is full, the next call finds that too, and waits.
            await workspace.restore(await workspace.in_thread(lambda: workspace.contents.files([seed])))

    def _entry(self, call: Call, changes: str) -> entries.Files:
        inside = [outer.id for outer in call.frame.enclosing()]
        return {"changes": changes, "inside": inside} if inside else {"changes": changes}


def workspace_for(frame: Frame, name: str) -> Workspace:
    """Return the run's workspace, and make it if need be. Raises UsageError where no turn can be had."""
    if (effect := _effect_without_files(frame)) is not None:
        raise UsageError(f"{name} uses the files, but the effect {effect.spec.name} says workspace=False. Remove that.")
    return Workspace.of(frame.ex)


def changed_files(ex: Execution, record: Record | None) -> bool:
    """Whether the call has an outcome, and it or a call inside it changed the files."""
    if ex.paths is None or record is None or record.outcome is None:
        return False
    may_have_inner_calls = record.kind == "effect" or record.began is not None
    return "files" in record.outcome or (may_have_inner_calls and ex.history.files.has_some_inside(record.id))


def _wants_a_turn(call: Call) -> bool:
    return not call.abandoned and (_uses_files(call) or changed_files(call.ex, call.record))


def _uses_files(call: Call) -> bool:
    return call.spec.workspace and call.spec.builtin is None and _effect_without_files(call.frame) is None


def _effect_without_files(frame: Frame) -> Call | None:
    """Such an effect speaks for its inner calls too: it cannot park, so they cannot wait for a call that does."""
    return next((call for call in frame.enclosing() if call.spec.kind == "effect" and not call.spec.workspace), None)


def _within(call: Call) -> Call | None:
    """Return the enclosing call in whose turn this one takes its own."""
    return next(filter(_uses_files, call.frame.enclosing()), None)


def _fail(call: Call, outcome: Outcome, error: Unstorable) -> None:
    message = f"What {call.spec.name} did to its files cannot be recorded, and is undone. {error}"
    if call.spec.kind == "effect":  # It has happened all the same.
        outcome["fault"] = message
    else:
        outcome.pop("result", None)
        outcome["error"] = codec.encode_error(Unstorable(message))
