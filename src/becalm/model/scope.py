"""Which runs an action, a hold or a budget applies to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypedDict

from becalm.model.duration import Duration, human, seconds
from becalm.model.errors import BadInput
from becalm.model.names import check_id, check_labels, shell
from becalm.model.selector import Term, parse_selector
from becalm.model.status import STATUSES


class Where(TypedDict, total=False):
    """The keyword arguments that, with run ids, make a scope. They are ANDed."""

    all: bool
    agent: str | None
    labels: str | Mapping[str, str] | None
    uses: str | None
    status: str | Sequence[str] | None
    since: Duration | None


@dataclass(frozen=True, slots=True)
class Subject:
    """A run as a scope sees it. `ids` and `agents` name the run first, then its ancestors."""

    ids: tuple[str, ...]
    agents: tuple[str, ...]
    labels: Mapping[str, str]


@dataclass(frozen=True)
class Scope:
    """The conditions that choose runs. All that are set must hold."""

    ids: tuple[str, ...] = ()
    agent: str | None = None
    selector: str | None = None
    uses: str | None = None
    status: tuple[str, ...] = ()
    since_s: float | None = None

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return () if self.selector is None else parse_selector(self.selector)

    @cached_property
    def _id_set(self) -> frozenset[str]:
        return frozenset(self.ids)

    def covers(self, run: Subject) -> bool:
        """Whether the run, or an ancestor of it, is in the scope. `uses` is the caller's to check."""
        return (
            (not self.ids or not self._id_set.isdisjoint(run.ids))
            and (self.agent is None or self.agent in run.agents)
            and all(term.matches(run.labels) for term in self.terms)
        )

    def is_within(self, other: "Scope") -> bool:
        """Whether its agent and labels alone show that `other`, which has only those, covers all that it does."""
        return other.agent in (None, self.agent) and all(
            any(own.implies(term) for own in self.terms) for term in other.terms
        )

    def to_json(self) -> dict[str, Any]:
        fields = {"ids": list(self.ids), "agent": self.agent, "selector": self.selector, "uses": self.uses}
        return {name: value for name, value in fields.items() if value}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Scope":
        return cls(tuple(data.get("ids", ())), data.get("agent"), data.get("selector"), data.get("uses"))

    def __str__(self) -> str:
        """The scope as it is typed on the command line."""
        options = [("--agent", self.agent), ("-l", self.selector), ("--uses", self.uses)]
        options += [("--status", status) for status in self.status]
        if self.since_s is not None:
            options.append(("--since", human(self.since_s).replace(" ", "")))
        words = [shell(id) for id in self.ids]
        words += [f"{flag} {shell(value)}" for flag, value in options if value is not None]
        return " ".join(words) or "--all"


def standing_scope(ids: Sequence[str], where: Where) -> Scope:
    """The scope of something that lasts, such as a hold or a budget."""
    scope = _scope(ids, where, required=True)
    if scope.status or scope.since_s is not None:
        raise BadInput(
            "--status and --since change as runs move, so they cannot scope something that lasts. "
            "Use run ids, --agent, -l or --uses."
        )
    return scope


def passing_scope(ids: Sequence[str], where: Where, *, required: bool = True) -> Scope:
    """The scope of an action that happens once."""
    scope = _scope(ids, where, required=required)
    if scope.uses is not None:
        raise BadInput("--uses names calls, so it scopes only holds, budgets and limits. Use run ids, --agent or -l.")
    return scope


def _scope(ids: Sequence[str], where: Where, *, required: bool) -> Scope:
    if unknown := where.keys() - Where.__annotations__.keys():
        raise TypeError(f"Unexpected keyword argument {min(unknown)!r}.")
    agent, uses, since = where.get("agent"), where.get("uses"), where.get("since")
    scope = Scope(
        ids=tuple(sorted({check_id(id, "run id") for id in ids})),
        agent=None if agent is None else check_id(agent, "agent name"),
        selector=_selector(where.get("labels")),
        uses=None if uses is None else check_id(uses, "upstream"),
        status=_statuses(where.get("status")),
        since_s=None if since is None else seconds(since, "--since"),
    )
    if where.get("all") and (scope.ids or scope.agent or scope.selector):
        raise BadInput("--all means every run, so it cannot go with run ids, --agent or -l. Give one or the other.")
    if required and not where.get("all") and scope == Scope():
        raise BadInput("Say which runs: give run ids, --agent NAME, -l SELECTOR, or --all for every run.")
    return scope


def _selector(labels: str | Mapping[str, str] | None) -> str | None:
    if labels is None:
        return None
    if not isinstance(labels, str):
        labels = ",".join(f"{key}={value}" for key, value in sorted(check_labels(labels).items()))
    parse_selector(labels)
    return labels.strip()


def _statuses(given: str | Sequence[str] | None) -> tuple[str, ...]:
    texts = [given] if isinstance(given, str) else given or ()
    statuses = tuple(part.strip().lower().replace("-", "_") for text in texts for part in text.split(","))
    for status in statuses:
        if status not in STATUSES:
            raise BadInput(f"{status!r} is not a status. Use one of: {', '.join(STATUSES)}.")
    return statuses
