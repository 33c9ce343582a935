"""Which runs go first, when there is not room for all."""

from collections.abc import Sequence
from dataclasses import dataclass

from becalm.model.scope import Scope, Subject


@dataclass(frozen=True)
class Priority:
    name: str
    scope: Scope
    level: int


@dataclass(frozen=True)
class Order:
    """Higher levels go first. Within a level, the values of a label take turns. With neither, the oldest goes first."""

    priorities: Sequence[Priority] = ()
    """The highest first."""
    turns: str | None = None

    def __bool__(self) -> bool:
        return bool(self.priorities or self.turns)

    @property
    def levels(self) -> list[int]:
        return sorted({0, *(each.level for each in self.priorities)}, reverse=True)

    def level_of(self, run: Subject) -> int:
        return next((each.level for each in self.priorities if each.scope.covers(run)), 0)

    def turn_of(self, run: Subject) -> str:
        return run.labels.get(self.turns, "") if self.turns else ""
