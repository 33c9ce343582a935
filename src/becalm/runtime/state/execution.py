"""An execution, the frames in which its code runs, and the calls that this code makes."""

import asyncio
import threading
import weakref
from collections import deque
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, Unpack, overload

from becalm.journal import entries
from becalm.journal.codec import Tree
from becalm.journal.masking import Mask, mask_for
from becalm.journal.record import Record
from becalm.model.errors import UsageError
from becalm.rules.budgets import Budget
from becalm.rules.holds import Hold
from becalm.rules.tripwires import Tripwires
from becalm.runtime.state import lifecycle
from becalm.runtime.state.agents import Agent
from becalm.runtime.state.arguments import Arguments
from becalm.runtime.state.clock import Clock
from becalm.runtime.state.lifecycle import CHECKPOINTING, CLOSED, ENDING, LIVE, REPLAYING, Lifecycle
from becalm.runtime.state.paths import Paths
from becalm.runtime.state.specs import CallSpec
from becalm.runtime.state.spend import Spend
from becalm.runtime.state.waits import Wait
from becalm.store.group_commit.appends import Claim
from becalm.store.group_commit.batch import Write
from becalm.store.runs.checkpoints import Checkpoint

if TYPE_CHECKING:
    from becalm.store.group_commit.session import Session  # It loads the database driver.
    from becalm.workspaces.folders import Folders

current: ContextVar["Frame | None"] = ContextVar("becalm_frame", default=None)


class Abandoned(Exception):
    """Nobody wants this call's outcome any more, or there is no way left to record it."""


@dataclass(frozen=True, eq=False)
class Ending:
    """How the agent's code ended."""

    result: Tree = None
    error: BaseException | None = None
    next_input: Tree = None
    """Set by `continue_as_new`."""
    at_once: bool = False
    """Tasks that the agent has just started get no turn to make their calls."""


@dataclass(frozen=True)
class Rehearsal:
    """What a replay that never goes live has in place of a worker."""

    fetch: Callable[[str], bytes | None]
    """Gives the stored objects of the run's workspace."""
    folder: Path | None = None
    """Where to put its files. With none, they are only checked."""


class Execution:
    """What all the parts of an execution share. Making one raises BrokenChain if the hash chain is not whole."""

    session: "Session"
    """Set by the worker that hosts it. A rehearsal has none, so it cannot write or run a call."""
    folders: "Folders"
    rehearsal: Rehearsal | None = None
    early = False
    """It is being validated, or kept, while its run is paused and no worker has claimed it."""
    paths: Paths | None = None
    """Set once the run has a workspace."""
    postponed: Wait | None = None
    """Why its checkpoint cannot be validated just now."""
    substitute: Callable[[CallSpec], CallSpec] | None = None
    """How the test harness swaps a call's function. The call passes the gate all the same."""

    def __init__(self, agent: Agent[..., Any], checkpoint: Checkpoint) -> None:
        self.loop, self.thread = asyncio.get_running_loop(), threading.get_ident()
        self.agent, self.run, self.subject = agent, checkpoint.run, checkpoint.run.subject
        self.parts: dict[type, Any] = {}

        # The journal.
        self.claim, self.history = Claim.of(self.run), checkpoint.history()
        self.decisions, self.restored, self.parked_s = checkpoint.decisions, checkpoint.restored, checkpoint.parked_s
        self.was_pending = self.history.parts.unpack(self.history.park["pending"]) if self.history.park else []
        """The calls that its latest checkpoint lists."""
        self.emitted = checkpoint.emitted
        self.unwritten: list[bytes] = []
        """Entries that go with the next write."""
        self.early_writes: list[Write] = []
        """Those that wait for validation."""

        # The agent's code.
        self.top, self.clock = Frame(self, None), Clock(self.loop)
        self.root: asyncio.Task[None] | None = None
        self.state: dict[str, Any] = {}
        self.open: dict[Call, None] = {}
        """Calls that have no recorded outcome and have not been given up."""
        self.waiting: dict[Call, Wait] = {}
        self.cut_off: list[Frame] = []
        """Steps that were cut off while a thread of theirs was running."""
        self.callbacks = self.delivering = self.received = 0
        """Counts: callbacks that its code has scheduled, frames being handed outcomes, and outcomes that it has had."""

        # What the store and the worker have said.
        self.holds: list[Hold] = []
        self.budgets: Sequence[Budget] = ()
        self.tripwires, self.cancel = Tripwires(), self.run.cancel
        self.wakeups = 0
        """How often the store has had news for the run, such as a message or a decision."""
        self.drained_because: str | None = None

        # How it stands.
        self.lifecycle: Lifecycle = REPLAYING
        self.live = self.over = self.closed = False
        """These follow the stage, and are read at every call. `over` says that the last write is decided."""
        self.validated: asyncio.Future[None] = self.loop.create_future()
        self.ending: Ending | None = None
        self.refusal: str | None = None
        self.fault: Exception | None = None
        self.failed_with: Exception | None = None
        self.void = False
        """Whatever the agent does from here does not count, so nothing more is delivered to it."""
        self.lost = False
        """Another worker has the run."""
        self.next_change: asyncio.Future[None] | None = None
        self.listeners: list[Callable[[], None]] = []

    @property
    def takes_calls(self) -> bool:
        return self.lifecycle <= LIVE and (self.ending is None or not self.ending.at_once)

    @property
    def stop(self) -> str | None:
        """Why no call may start, if that is so for the whole run."""
        for hold in self.holds:
            if hold.scope.uses is None:
                return hold.describe()
        if self.cancel == "now":
            return "The run is being cancelled."
        return self.drained_because or ("The run is parking." if self.void else None)

    @property
    def waits_to_go_live(self) -> bool:
        """Whether one that was validated early is still fit to. An ending may come of the hold's own cause."""
        return not self.void and self.ending is None and self.failed_with is None

    @property
    def rewinding(self) -> bool:
        return any(entry["is"] == "rewind" for _, entry in self.decisions)

    @property
    def has_leftover_threads(self) -> bool:
        return any(frame.threads for frame in self.cut_off)

    def now(self) -> float:
        """Return the store's time as the journal keeps it: to the millisecond."""
        return int(self.session.now() * 1000) / 1000

    def pending_only(self) -> list[entries.Pending]:
        """Return the calls that the checkpoint lists and the journal does not require. A deploy may change those."""
        records = self.history.records
        return [each for each in self.was_pending if each["call"] not in records or not records[each["call"]].required]

    def move(self, to: Lifecycle) -> None:
        stage = self.lifecycle = lifecycle.move(self.lifecycle, to)
        self.live, self.over, self.closed = LIVE <= stage <= ENDING, stage >= CHECKPOINTING, stage is CLOSED

    def end(self, ending: Ending) -> None:
        if self.ending is None and not self.over:
            self.ending = ending
            self.changed()

    def drain(self) -> None:
        self.drained_because = "Its worker is stopping."
        self.look_again()

    def make_void(self) -> None:
        self.void = True
        self.look_again()

    def reach_outside(self) -> None:
        """Its code is about to connect, start a process or change files. While `early`, it is cancelled instead."""
        if self.early:
            self.void = True
            raise asyncio.CancelledError

    def lose(self) -> None:
        self.lost = True
        self.make_void()

    def refuse(self, because: str) -> None:
        self.refusal = self.refusal or because
        self.make_void()

    def postpone(self, wait: Wait) -> None:
        self.postponed = wait
        self.make_void()

    def recorded(self, tree: Tree) -> Tree:
        """Return the tree as it is stored, without the place of this execution's workspace."""
        return tree if self.paths is None else self.paths.recorded(tree)

    def crash(self, error: Exception) -> None:
        """Stop for a fault in becalm itself. The run must be treated as if its worker had died."""
        self.fault = error
        self.make_void()

    def look_again(self) -> None:
        """Have every waiting call look again, since what stops calls has changed."""
        for listener in self.listeners:
            listener()
        self.changed()

    def changed(self) -> None:
        """Say that the run may now be able to park or to end."""
        change = self.next_change
        if change is not None and (self.waiting or self.holds or self.ending or self.stop) and not change.done():
            change.set_result(None)


class Part:
    """A part of an execution with state of its own. Code reaches it through its class, so imports show who uses it."""

    def __init__(self, ex: Execution) -> None:
        self.ex, ex.parts[type(self)] = ex, self

    @classmethod
    def of(cls, ex: Execution) -> Self:
        """Return the one instance, made when first asked for. One that threads use is made beforehand."""
        return ex.parts.get(cls) or cls(ex)


class Event(Protocol):
    """Something besides an outcome that reaches the agent: a timer, or a cancellation."""

    ready: bool

    def deliver(self) -> None: ...


@dataclass(slots=True)
class Deliveries:
    """What is yet to be handed to a frame's code."""

    new: "deque[Call | Event]" = field(default_factory=deque)
    recorded: "dict[Call, int]" = field(default_factory=dict)
    """With their positions in the journal."""
    under_way: bool = False


@dataclass(slots=True, eq=False)
class Unstarted:
    """A call whose coroutine exists, and has not started."""

    frame: "Frame"
    name: str
    file: str
    line: int
    errors_met: int
    coroutine: "weakref.ref[Coroutine[Any, Any, Any]]" = field(init=False)


class Frame:
    """Code that can make calls: the agent's own, or one attempt of a call's function."""

    # Defaults live on the class, because most frames never touch most of them.
    by_place: dict[tuple[str, int], Record] | None = None
    deliveries: Deliveries | None = None
    spawned = callbacks = threads = 0
    errors_met = 0
    """How many errors, timeouts and cancellations this code has met."""
    process_tag: str | None = None
    """Set once this code has started a process."""
    forgotten: UsageError | None = None
    """Set once this code has dropped a call that it never awaited."""
    closed = False

    def __init__(self, ex: Execution, call: "Call | None") -> None:
        self.ex, self.call = ex, call
        self.id = "" if call is None else call.id
        self.in_effect: bool = call is not None and (call.spec.kind == "effect" or call.frame.in_effect)
        self.calls: dict[Call, None] = {}
        """Calls made here that the code is still waiting for."""
        self.tasks: dict[asyncio.Task[Any], asyncio.Task[Any] | None] = {}
        """The live tasks that this code spawned, each with the task that spawned it."""
        self.counts: dict[str, int] = {}
        """Of its calls, by digest."""
        self.nths: dict[str, int] = {}
        """Of its calls, by name."""
        self.asked: set[str] = set()
        """The recorded calls that this code has asked for again."""
        self.unstarted: dict[Unstarted, None] = {}

    def count(self, name: str) -> int:
        """Count one more use of this name, and return how many came before."""
        nth = self.nths.get(name, 0)
        self.nths[name] = nth + 1
        return nth

    def task_done(self, task: "asyncio.Task[Any]") -> None:
        del self.tasks[task]
        self.errors_met += task.cancelled()

    def lineage(self, task: "asyncio.Task[Any] | None") -> "Iterator[asyncio.Task[Any]]":
        """Yield the task, the one that spawned it, and so on."""
        while task is not None:
            yield task
            task = self.tasks.get(task)

    def enclosing(self) -> Iterator["Call"]:
        call = self.call
        while call is not None:
            yield call
            call = call.frame.call


class Call:
    """A call that the code has asked for, from then until its outcome is delivered."""

    # Defaults live on the class, because most calls never touch most of them.
    future: asyncio.Future[entries.Outcome]
    context: Context
    """The asker's, while it waits for its turn in a replay: a rewind may yet have it run."""
    asker: "asyncio.Task[Any] | None" = None
    task: "asyncio.Task[None] | None" = None
    inner: Frame | None = None
    earlier: "Call | None" = None
    """This very call as an earlier attempt of the enclosing step made it, if that has not ended."""
    needs_a_task = False
    """There is work to do before a recorded outcome can be handed over."""
    wakeups_seen = inner_waits = 0
    outcome: entries.Outcome | None = None
    ready = False
    """Its turn can come: it has a durable outcome, or turned out to have none."""
    superseded: "asyncio.Future[None] | None" = None
    """Set while a later attempt waits for this call to close."""
    abandoned = interrupted = running = False
    started_at: float | None = None
    """Set from when it passes the gate until its outcome is durable: while it is in flight."""
    deadline: asyncio.Timeout | None = None
    met_a_doubt = False
    """It is inside an effect, and so is a call of its own that was in doubt."""
    snapshot: Any = None
    """Of the context whose changes it records, from before its first attempt in this execution."""
    changes: Any = None
    """What its attempts did to that, as it is stored."""

    def __init__(self, frame: Frame, spec: CallSpec, arguments: Arguments, id: str, nth: int) -> None:
        self.frame, self.ex, self.spec, self.arguments, self.id, self.nth = (frame, frame.ex, spec, arguments, id, nth)
        self.spend = Spend()

    @property
    def record(self) -> Record | None:
        return self.ex.history.records.get(self.id)

    @property
    def upstreams(self) -> list[str]:
        """Its own, and those of the steps around it."""
        around = (call.spec.uses for call in self.frame.enclosing() if not self.frame.in_effect)
        return [name for name in (self.spec.uses, *around) if name is not None]

    @property
    def busy(self) -> bool:
        """Whether it keeps the run from parking. A step with inner calls open leaves that to them."""
        inner = self.inner
        return self not in self.ex.waiting and not (inner is not None and inner.calls and not inner.in_effect)

    @property
    def key(self) -> str:
        """Its idempotency key."""
        record = self.record
        if record is not None and record.intent is not None:
            return str(record.intent["key"])
        history = self.ex.history
        seed = f"{history.start['nonce']} {self.id} {history.generations.get(self.id, 0)}"
        return f"becalm-{sha256(seed.encode()).hexdigest()[:40]}"

    @property
    def mask(self) -> Mask:
        """Masks the secrets and ignored arguments of this call, and of those that it is inside."""
        return mask_for(
            lambda: (
                value
                for each in (self, *self.frame.enclosing())
                if each.spec.builtin is None
                for value in each.arguments.unrecorded()
            )
        )

    @overload
    def entry(self, kind: Literal["outcome"], **fields: Unpack[entries.OutcomeFields]) -> entries.Outcome: ...
    @overload
    def entry(self, kind: Literal["failed"], **fields: Unpack[entries.FailedFields]) -> entries.Failed: ...
    @overload
    def entry(self, kind: Literal["intent"], *, key: str, idempotent_s: float | None) -> entries.Intent: ...
    @overload
    def entry(self, kind: Literal["looked_up"], *, result: object = ...) -> entries.LookedUp: ...
    @overload
    def entry(self, kind: Literal["began"], *, at: float = ..., until: float = ...) -> entries.Began: ...
    @overload
    def entry(self, kind: Literal["spent"]) -> entries.Spent: ...
    @overload
    def entry(self, kind: Literal["took"], *, ref: str) -> entries.Took: ...
    @overload
    def entry(self, kind: Literal["review"], *, review: str, sent: object) -> entries.Review: ...
    @overload
    def entry(self, kind: Literal["decided"], *, review: str) -> entries.Decided: ...
    def entry(self, kind: str, **fields: Any) -> Any:
        """Return a journal entry about this call. The first one also says what the call is."""
        if kind == "outcome" and not self.frame.id and self.ex.clock.used:
            fields["clock"] = self.ex.clock.ticks()
        if self.id in self.ex.history.records:
            return {"is": kind, "call": self.id, **fields}
        entry = {
            "is": kind,
            "call": self.id,
            "name": self.spec.name,
            "nth": self.nth,
            "args": self.arguments.trees,
            **fields,
        }
        if self.frame.id:
            entry["parent"] = self.frame.id
        if self.spec.kind != "step":
            entry["kind"] = self.spec.kind
        return entry


def outside() -> Context:
    """Return a context for becalm's own tasks and timers, which belong to no run."""
    return Context()


def frame_for(what: str) -> Frame:
    """Return the frame of the running code. `what` names the thing that needs one."""
    frame = current.get()
    if frame is None:
        raise UsageError(
            f"{what} was used outside a run, where no hold, budget or review could apply. "
            "Use it from a @becalm.agent, or call the plain function as .fn(...)."
        )
    return frame


def enclosing_call(what: str) -> Call:
    """Return the call whose function is running."""
    call = frame_for(what).call
    if call is None:
        raise UsageError(f"{what} belongs inside a @becalm.step or @becalm.effect, not in the agent's own code.")
    return call
