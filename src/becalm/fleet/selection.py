"""Finding the runs in a scope, and reporting what an action did to them."""

from dataclasses import dataclass, field

from becalm.model.errors import BadInput
from becalm.model.names import brief, shell, suggestion
from becalm.model.scope import Scope
from becalm.model.status import Status
from becalm.store import scopes
from becalm.store.connection import Tx
from becalm.store.holds import holds
from becalm.store.runs import known, runs
from becalm.store.runs.runs import RunRow
from becalm.store.scopes import Sql

MAX_LIMIT = 10**9


@dataclass(frozen=True)
class Run:
    """A run, as a list shows it."""

    id: str
    agent: str
    status: Status
    labels: dict[str, str]
    because: str | None
    calls: int
    created_at: float
    updated_at: float

    @classmethod
    def of(cls, row: RunRow) -> "Run":
        return cls(row.id, row.agent, row.status, row.labels, row.because, row.calls, row.created_at, row.updated_at)


@dataclass(frozen=True)
class Changed:
    """The runs that an action changed or, in a dry run, would change."""

    runs: list[str]
    skipped: dict[str, str] = field(default_factory=dict)
    """Runs in the scope that it could not change, and why."""
    dry_run: bool = False


def check_limit(limit: int, most: int = MAX_LIMIT) -> None:
    if type(limit) is not int or not 0 <= limit <= most:
        raise BadInput(f"A limit is a whole number from 0 to {most:,}, not {brief(limit)}.")


def select(tx: Tx, scope: Scope, also: Sql = scopes.TRUE, *, limit: int | None = None) -> list[RunRow]:
    """Newest first. A run that is named must exist, and is returned whether or not it meets `also`."""
    in_force = holds.merged(tx)
    for id in set(scope.ids) - {run.id for run in runs.with_ids(tx, scope.ids)} if scope.ids else ():
        runs.get(tx, id)
    where = scopes.both(scopes.selected(scope, in_force, tx.now), scopes.TRUE if scope.ids else also)
    return runs.find(tx, where, in_force, limit=limit)


def to_check(tx: Tx, scope: Scope) -> list[tuple[int, str, str]]:
    """The number, id and agent of the runs in a scope, oldest first. Without a status, only the unfinished ones."""
    found = select(tx, scope, scopes.TRUE if scope.status else runs.UNFINISHED)
    return [(run.n, run.id, run.agent) for run in reversed(found)]


def unknown_name(tx: Tx, scope: Scope) -> str | None:
    """What the scope names that no run or agent has, if it also leaves out some run."""
    if not runs.exists(tx, scopes.negate(scopes.covered(scope))):
        return None
    for id in sorted(set(scope.ids) - {run.id for run in runs.with_ids(tx, scope.ids)}):
        return f"There is no run {shell(id)}."
    if scope.agent is not None and scope.agent not in (agents := known.agents(tx)):
        return f"No run or worker has the agent {shell(scope.agent)}.{suggestion(scope.agent, agents)}"
    for term in (term for term in scope.terms if not term.negated):
        for value in term.values or [None]:
            if not known.has_label(tx, term.key, value):
                label = term.key if value is None else f"{term.key}={value}"
                return f"No run or agent has the label {shell(label)}.{suggestion(label, known.recent_labels(tx))}"
    return None
