"""What an action's function is given to work with."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from becalm.model.actor import Actor
from becalm.store.connection import Tx
from becalm.store.database import Store


@dataclass
class Operator:
    """A store, and who acts on it."""

    store: Store
    actor: Actor
    doubts_shown: set[str | None] = field(default_factory=set)
    """The versions of the doubts that a stress test has just put before its stand-in for a person."""

    def changing(self, dry_run: bool) -> AbstractContextManager[Tx]:
        """A transaction for a change. A dry run only reads, so it takes no lock and cannot change anything."""
        return self.store.read() if dry_run else self.store.write()
