"""What a journal says about one call."""

from becalm.journal import entries
from becalm.journal.codec import Tree
from becalm.journal.entries import Kind

Known = entries.Outcome | entries.LookedUp | entries.Resolved
"""An entry that can hold a call's result."""


class Record:
    """A call, and the latest entries about it."""

    # Defaults live on the class, because most calls never touch most of them.
    outcome: entries.Outcome | None = None
    began: entries.Began | None = None
    """Set for a wait that has a start time, and for a step that has made calls of its own."""
    failures: int = 0
    excused: int = 0
    """Attempts that raised, and do not count among its failures."""
    failure: entries.Failed | None = None
    """The latest failed attempt, until another attempt starts."""
    review: entries.Review | None = None
    decision: entries.Decided | None = None
    intent: entries.Intent | None = None
    """An effect's first intent, which fixes its key and its arguments."""
    intents: int = 0
    intent_position: int = -1
    """Where its latest intent stands in the journal."""
    presumed: bool = False
    """Its outcome is unknown for no other reason than that a restore may have lost an attempt."""
    other_key: bool = False
    """An attempt that a restore lost may have had other arguments, and so another key."""
    attempting: bool = False
    unknown: bool = False
    """An earlier attempt ended without telling whether the effect happened."""
    known: Known | None = None
    """A result that came from a person or from an effect that this one took over."""
    encloses_effects: bool = False
    """Those stand even if this call turns out not to have happened, and only this very call would find them again."""
    taken: bool = False
    took_from: "Record | None" = None
    unclaimed: bool = False
    same_effect: bool | None = None
    """A person's word on whether a later call with other arguments is this effect in new words."""
    apart: tuple[str, ...] = ()
    """The ids of later calls that a person saw, and said are other actions."""
    optional: bool = False
    """The code need not ask for it: it came after an error that `retry` set aside."""
    accepted: bool = False
    usd: int = 0
    tokens: int = 0

    def __init__(self, first: entries.CallEntry, number: int, position: int, generation: int) -> None:
        self.id: str = first["call"]
        self.parent: str = first.get("parent", "")
        """The id of the enclosing call, or "" at the top level."""
        self.name: str = first["name"]
        self.kind: Kind = first.get("kind", "step")
        self.nth: int = first["nth"]
        """How many calls of this name came before it in the enclosing call."""
        self.args: Tree = first["args"]
        self.number = number
        """Its place among the run's calls, from 1, as `show` prints it."""
        self.position = position
        """Where its latest entry stands in the journal."""
        self.generation = generation
        """How often a rewind has set aside a call with this id."""

    @property
    def ref(self) -> str:
        """Unique even among calls that were set aside."""
        return f"{self.id}/{self.generation}" if self.generation else self.id

    @property
    def key(self) -> str | None:
        """An effect's idempotency key, once it has an intent."""
        return self.intent["key"] if self.intent else None

    @property
    def first(self) -> "Record":
        """The call that began the effect, which this one may have taken over."""
        return self.took_from or self

    @property
    def unsure(self) -> bool:
        """An effect that may or may not have happened."""
        return (self.attempting or self.unknown) and self.outcome is None and not self.taken

    @property
    def result(self) -> Known | None:
        """The entry that holds its result, if it has one."""
        found = self.outcome or self.known
        return found if found is not None and "result" in found else None

    @property
    def may_have_happened(self) -> bool:
        """It changed the world, or may have, and no later call has taken it over."""
        changes = self.kind in ("effect", "handover")
        return changes and not self.taken and (self.unsure or self.result is not None)

    @property
    def required(self) -> bool:
        """Whether the code must still ask for it. A call that was only pending may change."""
        if self.optional:
            return False
        return self.outcome is not None or bool(self.began or self.known or self.unsure or self.encloses_effects)

    def rule_out(self) -> None:
        """It did not happen. If a restore alone had suggested that it might have, it is yet to begin."""
        self.other_key = False
        if self.presumed and self.intent is not None and "restored" in self.intent:
            self.intent = None
