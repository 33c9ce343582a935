"""What a journal says about one call."""

from dataclasses import dataclass
from typing import Literal

from becalm.journal.codec import Tree
from becalm.journal.entries import Entry

# A "handover" (a child, a message, an answer) is kept like an effect, but the store makes it atomic.
Kind = Literal["step", "effect", "handover", "wait"]


@dataclass(slots=True, eq=False)
class Record:
    id: str
    parent: str
    """The id of the enclosing call, or "" at the top level."""
    name: str
    kind: Kind
    nth: int
    """How many calls of this name came before it in the enclosing call."""
    args: Tree
    number: int
    """Its place among the run's calls, from 1, as `show` prints it."""
    position: int
    """Where its latest entry stands in the journal."""
    generation: int
    """How often a rewind has set aside a call with this id."""
    outcome: Entry | None = None
    began: Entry | None = None
    """Set for a wait that has a start time, and for a step that has made calls of its own."""
    failures: int = 0
    failure: Entry | None = None
    """The latest failed attempt, until another attempt starts."""
    review: Entry | None = None
    decision: Entry | None = None
    intent: Entry | None = None
    """An effect's first intent, which fixes its key and its arguments."""
    attempting: bool = False
    unknown: bool = False
    """An earlier attempt ended without telling whether the effect happened."""
    known: Entry | None = None
    """A result that came from a person or from an effect that this one took over."""
    taken: bool = False
    took_from: "Record | None" = None
    unclaimed: bool = False
    same_deed: bool | None = None
    """A person's word on whether a later call with other arguments is this effect in new words."""
    optional: bool = False
    """The code need not ask for it: it came after an error that `retry` set aside."""
    accepted: bool = False
    usd: int = 0
    tokens: int = 0

    @property
    def ref(self) -> str:
        """Unique even among calls that were set aside."""
        return f"{self.id}/{self.generation}" if self.generation else self.id

    @property
    def first(self) -> "Record":
        """The call that began the deed, which this one may have taken over."""
        return self.took_from or self

    @property
    def unsure(self) -> bool:
        """An effect that may or may not have happened."""
        return (self.attempting or self.unknown) and self.outcome is None and not self.taken

    @property
    def result(self) -> Entry | None:
        """The entry that holds its result, if it has one."""
        found = self.outcome or self.known
        return found if found is not None and "result" in found else None

    @property
    def is_deed(self) -> bool:
        """It changed the world, or may have, and no later call has taken it over."""
        changes = self.kind in ("effect", "handover")
        return changes and not self.taken and (self.unsure or self.result is not None)

    @property
    def required(self) -> bool:
        """Whether the code must still ask for it. A call that was only pending may change."""
        ran = self.outcome or self.began or self.known or self.unsure
        return bool(ran) and not self.optional
