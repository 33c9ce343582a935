"""A type for each kind of journal entry. docs/architecture.md says what they mean.

An entry is a plain dict whose "is" names its kind, so making or reading one costs no conversion. `is` is a keyword,
which only the functional form of TypedDict can declare. The order of the keys is part of the bytes that are hashed.
"""

import secrets
from typing import Any, Literal, NotRequired, Required, TypedDict, get_args

from becalm.journal.trees import Tree

Kind = Literal["step", "effect", "handover", "wait"]
"""A call's kind. A handover (a child, a message, an answer) is kept like an effect, but the store makes it atomic."""

_IsStart = TypedDict("_IsStart", {"is": Literal["start"]})
_IsOutcome = TypedDict("_IsOutcome", {"is": Literal["outcome"]})
_IsFailed = TypedDict("_IsFailed", {"is": Literal["failed"]})
_IsIntent = TypedDict("_IsIntent", {"is": Literal["intent"]})
_IsLookedUp = TypedDict("_IsLookedUp", {"is": Literal["looked_up"]})
_IsBegan = TypedDict("_IsBegan", {"is": Literal["began"]})
_IsSpent = TypedDict("_IsSpent", {"is": Literal["spent"]})
_IsTook = TypedDict("_IsTook", {"is": Literal["took"]})
_IsReview = TypedDict("_IsReview", {"is": Literal["review"]})
_IsDecided = TypedDict("_IsDecided", {"is": Literal["decided"]})
_IsResolved = TypedDict("_IsResolved", {"is": Literal["resolved"]})
_IsPark = TypedDict("_IsPark", {"is": Literal["park"]})
_IsEnd = TypedDict("_IsEnd", {"is": Literal["end"]})


class Files(TypedDict):
    """Changes to the run's workspace, as the digests of stored lists."""

    changes: str
    inside: NotRequired[list[str]]
    """The calls around the one that made them."""
    seed: NotRequired[str]
    """The files that the workspace began with."""


class FilesShown(TypedDict):
    """For a review: the files that differ from the seed's, as they were and as they are, and a digest of all."""

    was: str
    now: str
    digest: str


class Start(_IsStart):
    """A run's first entry, or the first after `continue_as_new`."""

    run: str
    agent: str
    input: Tree
    json: bool
    reading: NotRequired[dict[str, Any]]
    """What a worker needs to read a row of a file that was started with no schema. Format 1 had none."""
    files: NotRequired[Files]
    """What `continue_as_new` carried over."""
    nonce: str
    """Goes into every idempotency key, so a run id that is used again never repeats a key."""


class AboutCall(TypedDict, total=False):
    """What any entry about a call may have. Only the call's first says what the call is."""

    call: Required[str]
    name: str
    nth: int
    args: Tree
    parent: str
    kind: Kind
    usd: int
    tokens: int


class Error(TypedDict, total=False):
    """The fields that record an error."""

    error: Tree
    trace: str
    causes: list[str]
    """The ids of the calls whose errors led to it."""


class OutcomeFields(Error, total=False):
    """What an outcome holds: a result or an error."""

    result: Tree
    at: float
    clock: int
    changes: Tree
    """What a tool did to the context that its framework gave it."""
    files: Files
    fault: str
    """A mistake in the effect's code, which is raised in place of its result until `retry`."""
    message: int
    """The place in the inbox of the message that was received."""
    noted: bool
    """Its error was already counted, as a failed attempt."""
    found: bool
    """A look-up found it after a restore, so it told the agent nothing new."""


class Outcome(_IsOutcome, AboutCall, OutcomeFields):
    """A call has ended."""


class FailedFields(Error, total=False):
    """What is recorded of a failed attempt. With no `retry_at`, there will be no other."""

    at: float
    retry_at: float
    excused: bool
    """It counts as no failure and no attempt, as when the upstream said to slow down."""
    unknown: bool
    conclusive: bool
    """No earlier attempt has happened either."""
    happened: bool
    """The effect returned, but its result could not be stored."""


class Failed(_IsFailed, AboutCall, FailedFields):
    """An attempt failed."""


class Intent(_IsIntent, AboutCall, total=False):
    """An effect is about to start."""

    key: Required[str]
    idempotent_s: Required[float | None]
    sent: Tree
    at: float
    restored: bool
    """It stands for an attempt that a restore may have lost."""
    other_key: bool
    """That attempt may have had other arguments, and so another key."""


class LookedUp(_IsLookedUp, AboutCall, total=False):
    """What `reconcile` said. With no result, the effect did not happen."""

    result: Tree


class Began(_IsBegan, AboutCall, total=False):
    """A wait started, or a step made its first inner call."""

    at: float
    until: float


class Spent(_IsSpent, AboutCall):
    """The cost of an attempt that has no outcome."""


class Took(_IsTook, AboutCall):
    """The call took over the unclaimed effect `ref`."""

    ref: str


class Review(_IsReview, AboutCall):
    """People were asked about the arguments `sent`."""

    review: str
    sent: Tree
    files: NotRequired[FilesShown]
    at: NotRequired[float]


class Decided(_IsDecided, AboutCall, total=False):
    """What the reviewers said."""

    review: Required[str]
    approved: bool
    by: str
    reason: str
    edit: dict[str, Any]
    answer: Any
    at: float


class Resolved(_IsResolved, total=False):
    """An operator said whether the effect `ref` happened or, if `reworded`, whether a later call repeats it."""

    ref: Required[str]
    happened: Required[bool]
    reworded: bool
    by: str
    apart: str
    """The id of a later call that is another action."""
    result: Tree
    json: bool
    """Never stored. `History` sets it if the result is as a person typed it, and still needs its type."""


class Pending(TypedDict):
    """A call that was waiting when its run parked."""

    call: str
    name: str
    kind: Kind
    args: Tree
    waits: str
    why: str
    parent: NotRequired[str]
    until: NotRequired[float]
    ref: NotRequired[str]
    schema: NotRequired[dict[str, Any]]
    """For an effect in doubt, the JSON Schema of its result."""


class Park(_IsPark, total=False):
    """A checkpoint."""

    at: Required[float]
    pending: Required[list[Pending]]
    state: Required[Tree]
    code: str
    """The digest of the code that parked. Format 1 had none."""
    without: list[str]
    """The patches that the run has taken and that code lacked."""
    timers: list[tuple[str, float, float]]
    """The id, the delay and the seconds left of each."""
    timers_run: bool
    clock: int


class End(_IsEnd, Error):
    """The run ended, with a result, an error or neither."""

    status: Literal["done", "failed", "cancelled"]
    at: float
    state: Tree
    result: NotRequired[Tree]


NewParts = TypedDict("NewParts", {"is": Literal["parts"], "parts": list[Tree]})
Timer = TypedDict("Timer", {"is": Literal["timer"], "timer": str, "delay": float, "clock": NotRequired[int]})
Cancel = TypedDict("Cancel", {"is": Literal["cancel"]})
Stop = TypedDict("Stop", {"is": Literal["stop"], "blocks": int})
Unclaimed = TypedDict("Unclaimed", {"is": Literal["unclaimed"], "calls": list[str]})
Claimed = TypedDict("Claimed", {"is": Literal["claimed"], "call": str})
Patched = TypedDict(
    "Patched", {"is": Literal["patched"], "parent": str, "name": str, "nth": int, "answer": NotRequired[bool]}
)
Unpatched = TypedDict("Unpatched", {"is": Literal["unpatched"], "parent": str, "name": str, "nth": int})
Changed = TypedDict("Changed", {"is": Literal["changed"], "was": list[str], "now": list[str]})
Tripped = TypedDict("Tripped", {"is": Literal["tripped"], "name": str})
Retry = TypedDict("Retry", {"is": Literal["retry"], "by": NotRequired[str]})
Accept = TypedDict("Accept", {"is": Literal["accept"], "name": str, "by": NotRequired[str]})
Rewind = TypedDict("Rewind", {"is": Literal["rewind"], "by": NotRequired[str]})
SetAside = TypedDict("SetAside", {"is": Literal["set_aside"], "calls": list[str], "from": int, "by": NotRequired[str]})

CallEntry = Outcome | Failed | Intent | LookedUp | Began | Spent | Took | Review | Decided
Decision = Resolved | Retry | Accept | Rewind | SetAside
"""What an operator puts in a run's inbox, for its next execution to copy into the journal."""
_Note = NewParts | Timer | Cancel | Stop | Unclaimed | Claimed | Patched | Unpatched | Changed | Tripped
Entry = Start | Park | End | CallEntry | Decision | _Note
KINDS: list[str] = sorted(get_args(each.__annotations__["is"])[0] for each in get_args(Entry))


class Evidence(AboutCall, OutcomeFields):
    """An effect's outcome or failure, from a worker that had lost the run. It stays in the inbox."""

    worker: str
    happened: NotRequired[bool]


def start_entry(
    run_id: str, agent: str, input: Tree, *, from_json: bool, reading: dict[str, Any] | None = None
) -> Start:
    return {
        "is": "start",
        "run": run_id,
        "agent": agent,
        "input": input,
        "json": from_json,
        "reading": reading or {},
        "nonce": secrets.token_hex(16),
    }
