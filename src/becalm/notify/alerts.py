"""Which events need a person, and what may be said of them.

An event's reason and data can hold arguments and error text, so only the fields named here leave the store.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from becalm.model.actor import SYSTEM
from becalm.model.events import Event
from becalm.model.scope import Scope
from becalm.rules.holds import cause_of
from becalm.store import scopes
from becalm.store.connection import Tx
from becalm.store.notifications.pages import Item
from becalm.store.runs import runs
from becalm.store.runs.restored_runs import LOST_COMMITS

HOLD_TOPICS = ("budget", "tripwire", "breaker", "crashes", "lost_commits")
TOPICS = (*HOLD_TOPICS, "budget_warning", "review", "in_doubt", "refused", "failed", "silent_worker")
EVENT_KINDS = ("hold", *(topic for topic in TOPICS if topic not in HOLD_TOPICS))

_FIELDS = {
    "review": ("agent", "name", "question"),
    "in_doubt": ("agent", "names"),
    "refused": ("agent", "damaged", "fault"),
    "failed": ("agent", "error", "after_answers"),
}


@dataclass(frozen=True)
class Alert:
    """An event that needs a person."""

    topic: str
    cause: str
    """Alerts with the same topic and cause share a page."""
    facts: dict[str, Any]
    item: Item
    scope: Scope | None = None
    """What it concerns, if that is not one run."""


def alert_for(event: Event) -> Alert | None:
    data = event.data
    if event.kind in _FIELDS:
        facts = {name: data.get(name) for name in _FIELDS[event.kind]}
        return Alert(event.kind, repr(list(facts.values())), facts, Item(event.n, event.run, data.get("review")))
    if event.kind == "silent_worker":
        return Alert(event.kind, data["worker"], data, Item(event.n, None, data["worker"]), Scope())
    if event.kind == "budget_warning":
        topic, cause, run = event.kind, data["budget"], event.run
    elif cause := cause_of(data["cause"], data["detail"]):
        # A shared budget whose scope is one run's id also covers that run's children.
        topic, run = data["cause"], (data["detail"]["run"] or None) if data["cause"] == "budget" else event.run
    elif (data["hold"], event.actor, event.via) == (LOST_COMMITS, SYSTEM.name, SYSTEM.via):
        topic, cause, run = "lost_commits", LOST_COMMITS, None
    else:
        return None
    # becalm wrote these reasons itself, from names and amounts.
    facts = {"reason": event.reason, "scope": data["scope"], "unit": data.get("detail", {}).get("unit")}
    return Alert(
        topic, cause, facts, Item(event.n, run, data.get("hold")), None if run else Scope.from_json(data["scope"])
    )


def within(tx: Tx, scope: Scope, alerts: Sequence[Alert]) -> list[Alert]:
    """Those that concern at least one run in the scope."""
    if scope == Scope() or not alerts:
        return list(alerts)
    named = runs.with_ids(tx, [alert.item.run for alert in alerts if alert.item.run])
    ids = {run.id for run in named if scope.covers(run.subject)}
    return [
        alert
        for alert in alerts
        if alert.item.run in ids
        or (alert.scope and runs.exists(tx, scopes.both(scopes.covered(scope), scopes.covered(alert.scope))))
    ]
