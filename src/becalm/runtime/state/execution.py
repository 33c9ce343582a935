"""The live objects of an execution: calls, and the frames in which code makes them."""

import asyncio
from collections.abc import Iterator
from contextvars import Context, ContextVar
from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Literal, Protocol

from becalm.journal.entries import Entry
from becalm.journal.record import Record
from becalm.model.errors import UsageError
from becalm.runtime.state.arguments import Arguments
from becalm.runtime.state.specs import CallSpec
from becalm.store.budgets.accounts import Reservation

if TYPE_CHECKING:
    from becalm.runtime.calls.unawaited import Made
    from becalm.runtime.execution import Execution
    from becalm.runtime.scheduler.order import Order

MAX_SETTLE_TURNS = 200

current: ContextVar["Frame | None"] = ContextVar("becalm_frame", default=None)

WaitKind = Literal["hold", "budget", "store", "doubt", "review", "timer", "backoff", "message", "child", "sibling"]


@dataclass(frozen=True, slots=True)
class Wait:
    """Why a call may not go yet."""

    kind: WaitKind
    why: str
    until: float | None = None
    upstream: str | None = None
    ref: str | None = None
    """The review that it waits for, or the effect that is in doubt."""

    @property
    def stops_time(self) -> bool:
        """It is none of the agent's doing, so it must not use up the agent's timeouts."""
        return self.kind in ("hold", "budget", "store", "doubt")


class Abandoned(Exception):
    """Nobody wants this call's outcome any more, or there is no way left to record it."""


class Frame:
    """The agent's own code, or one attempt of a call's body."""

    __slots__ = (
        "asked",
        "by_place",
        "call",
        "calls",
        "closed",
        "counts",
        "ex",
        "forgotten",
        "id",
        "in_effect",
        "nths",
        "order",
        "process_tag",
        "setbacks",
        "spawned",
        "stirs",
        "tasks",
        "threads",
        "unstarted",
    )

    def __init__(self, ex: "Execution", call: "Call | None") -> None:
        self.ex, self.call = ex, call
        self.id = "" if call is None else call.id
        self.in_effect: bool = call is not None and (call.spec.kind == "effect" or call.frame.in_effect)
        self.calls: dict[Call, None] = {}
        """Calls made here that the code is still waiting for."""
        self.tasks: dict[asyncio.Task[Any], asyncio.Task[Any] | None] = {}
        """The live tasks that this code spawned, each with the task that spawned it."""
        self.counts: dict[str, int] = {}
        self.nths: dict[str, int] = {}
        self.asked: set[str] = set()
        """The recorded calls that this code has asked for again."""
        self.by_place: dict[tuple[str, int], Record] | None = None
        self.order: Order | None = None
        self.spawned = self.stirs = self.threads = 0
        self.process_tag: str | None = None
        """Set once this code has started a process."""
        self.unstarted: dict[Made, None] = {}
        self.forgotten: UsageError | None = None
        """Set once this code has dropped a call that it never awaited."""
        self.setbacks = 0
        """How many errors, timeouts and cancellations this code has met."""
        self.closed = False

    def task_done(self, task: "asyncio.Task[Any]") -> None:
        del self.tasks[task]
        self.setbacks += task.cancelled()

    def enclosing(self) -> Iterator["Call"]:
        call = self.call
        while call is not None:
            yield call
            call = call.frame.call


class Call:
    """A call that the code has asked for, from then until its outcome is delivered."""

    # Defaults live on the class, because most calls never touch most of them.
    future: asyncio.Future[Entry]
    context: Context
    """The asker's, while it waits for its turn in a replay: a rewind may yet have it run."""
    asker: "asyncio.Task[Any] | None" = None
    task: "asyncio.Task[None] | None" = None
    inner: Frame | None = None
    earlier: "Call | None" = None
    """This very call as an earlier attempt of the enclosing step made it, if that has not ended."""
    wait: Wait | None = None
    wake: "asyncio.Future[None] | None" = None
    pokes_seen = 0
    outcome: Entry | None = None
    ready = False
    """Its place in the delivery order is settled: it has a durable outcome, or turned out to have none."""
    superseded: "asyncio.Future[None] | None" = None
    """Set while a later attempt waits for this call to close."""
    abandoned = interrupted = in_body = False
    recording = False
    """Its outcome is on its way to the store."""
    started_at: float | None = None
    """Set from when it passes the gate until its outcome is durable: while it is in flight."""
    deadline: asyncio.Timeout | None = None
    time_left: float | None = None
    met_a_doubt = False
    """It is inside an effect, and so is a call of its own that was in doubt."""
    snapshot: Any = None
    """Of the objects whose changes it carries, from before its first attempt in this execution."""
    changes: Any = None
    """What its attempts did to those, as it is stored."""
    inner_waits = 0
    reservation: Reservation | None = None
    estimate: int | None = None
    counted = False
    usd: int | None = None
    tokens: int | None = None
    estimated = False
    unpriced = False
    """Its dollars are a guess, because nobody has said what it costs."""
    billed_as: str | None = None
    """What its spend is listed under, if not its name."""

    def __init__(self, frame: Frame, spec: CallSpec, arguments: Arguments, id: str, nth: int) -> None:
        self.frame, self.ex, self.spec, self.arguments, self.id, self.nth = (frame, frame.ex, spec, arguments, id, nth)

    @property
    def record(self) -> Record | None:
        return self.ex.history.records.get(self.id)

    @property
    def upstreams(self) -> list[str]:
        """A call also needs whatever the steps around it need."""
        around = (call.spec.uses for call in self.frame.enclosing() if not self.frame.in_effect)
        return [name for name in (self.spec.uses, *around) if name is not None]

    @property
    def busy(self) -> bool:
        """Whether it keeps the run from parking. A step with inner calls open leaves that to them."""
        return self.wait is None and not (self.inner is not None and self.inner.calls and not self.inner.in_effect)

    @property
    def key(self) -> str:
        record = self.record
        if record is not None and record.intent is not None:
            return str(record.intent["key"])
        history = self.ex.history
        seed = f"{history.start['nonce']} {self.id} {history.generations.get(self.id, 0)}"
        return f"becalm-{sha256(seed.encode()).hexdigest()[:40]}"

    def entry(self, kind: str, **fields: object) -> Entry:
        """A journal entry about this call. The first one also says what the call is."""
        if kind == "outcome" and not self.frame.id:
            self.ex.timers.clock.stamp(fields)
        if self.id in self.ex.history.records:
            return {"is": kind, "call": self.id, **fields}
        entry: Entry = {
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


class Stirring(Protocol):
    stirs: int


async def settle(code: Stirring) -> None:
    """Let the event loop turn until this code has nothing ready to run."""
    for _ in range(MAX_SETTLE_TURNS):
        before = code.stirs
        await asyncio.sleep(0)
        if code.stirs == before:
            return


def outside() -> Context:
    """A context for becalm's own tasks and timers, which belong to no run."""
    return Context()


def frame_for(what: str) -> Frame:
    frame = current.get()
    if frame is None:
        raise UsageError(
            f"{what} was used outside a run, where no hold, budget or review could apply. "
            "Use it from a @becalm.agent, or call the plain function as .fn(...)."
        )
    return frame
