"""Saying which runs go first: by priority, and by turns between the values of a label."""

from dataclasses import dataclass
from typing import Any, Unpack

from becalm.fleet.actions import Operator
from becalm.model.errors import BadInput, NotFound
from becalm.model.names import brief, check_id, check_labels, shell, suggestion
from becalm.model.scope import Where, standing_scope
from becalm.rules.priorities import Priority
from becalm.store import events
from becalm.store import priorities as rows
from becalm.store.connection import Tx
from becalm.store.runs import runs

MAX_LEVEL = 100


@dataclass(frozen=True)
class PriorityInfo:
    name: str
    scope: str
    level: int
    covered: int
    """Unfinished runs in its scope."""


@dataclass(frozen=True)
class Priorities:
    levels: list[PriorityInfo]
    """The highest first. A run has the highest that covers it, or else 0."""
    turns: str | None
    """The label whose values take turns within a level."""


def set_priority(
    op: Operator,
    name: str,
    *ids: str,
    level: int,
    reason: str | None = None,
    dry_run: bool = False,
    **where: Unpack[Where],
) -> PriorityInfo:
    """Give a scope's runs, now and later, a `level` from -100 to 100. Higher goes first, and other runs have 0."""
    if type(level) is not int or abs(level) > MAX_LEVEL:
        raise BadInput(f"--level takes a whole number from -{MAX_LEVEL} to {MAX_LEVEL}, not {brief(level)}.")
    priority = Priority(check_id(name, "priority name"), standing_scope(ids, where), level)
    if priority.scope.uses is not None:
        raise BadInput("A priority is a run's, and --uses names calls. Use run ids, --agent or -l.")
    with op.changing(dry_run) as tx:
        if not dry_run:
            rows.save(tx, priority)
            events.add(tx, op.actor, "priority_set", reason=reason, **_recorded(priority))
        return _info(tx, priority)


def remove_priority(op: Operator, name: str, *, reason: str | None = None, dry_run: bool = False) -> PriorityInfo:
    """Remove a priority, and return it as it stood."""
    name = check_id(name, "priority name")
    with op.changing(dry_run) as tx:
        known = {each.name: each for each in rows.order(tx).priorities}
        if name not in known:
            hint = suggestion(name, known)
            raise NotFound(f"There is no priority {shell(name)}.{hint} See what there is: becalm priority ls")
        if not dry_run:
            rows.remove(tx, name)
            events.add(tx, op.actor, "priority_removed", reason=reason, **_recorded(known[name]))
        return _info(tx, known[name])


def take_turns(op: Operator, label: str | None, *, reason: str | None = None, dry_run: bool = False) -> Priorities:
    """Have the values of a label take turns at workers and at limits. With None, the oldest run goes first again."""
    if label is not None:
        check_labels({label: ""})
    with op.changing(dry_run) as tx:
        old = priorities(tx)
        if not dry_run and label != old.turns:
            rows.set_turns(tx, label)
            events.add(tx, op.actor, "turns_set" if label else "turns_removed", reason=reason, label=label or old.turns)
        return Priorities(old.levels, label)


def priorities(tx: Tx) -> Priorities:
    """Every priority, and the label that takes turns."""
    order = rows.order(tx)
    return Priorities([_info(tx, each) for each in order.priorities], order.turns)


def _info(tx: Tx, priority: Priority) -> PriorityInfo:
    return PriorityInfo(priority.name, str(priority.scope), priority.level, runs.count_covered(tx, priority.scope))


def _recorded(priority: Priority) -> dict[str, Any]:
    return {"priority": priority.name, "scope": priority.scope.to_json(), "level": priority.level}
