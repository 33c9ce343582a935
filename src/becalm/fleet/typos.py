"""Noticing that a scope names something that the fleet has never had."""

from becalm.fleet.operator import Operator
from becalm.model.names import shell, suggestion
from becalm.model.scope import Scope
from becalm.store import scopes
from becalm.store.connection import Tx
from becalm.store.runs import known, runs


def unknown_name(op: Operator, scope: Scope) -> str | None:
    """What the scope names that no run or agent has, if it also leaves out some run."""
    with op.store.read() as tx:
        return _unknown(tx, scope) if runs.exists(tx, scopes.negate(scopes.covered(scope))) else None


def _unknown(tx: Tx, scope: Scope) -> str | None:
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
