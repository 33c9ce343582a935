"""The events of the history, and how each is put in words."""

from dataclasses import dataclass
from typing import Any

from becalm.model.scope import Scope

DAMAGED, MISSING = "damaged", "missing"
"""Never stored. They stand for an event that cannot be read, and for one that the ledger has and the store lacks."""

WORDS = {
    "hold": "paused {scope}",
    "release": "lifted a hold",
    "interrupt": "had the steps in a hold's way interrupted",
    "edit": "edited {name}",
    "edit_checked": "checked an edit of {name}",
    "dropped": "dropped the decision on {name}, and asked again",
    "approve": "approved {name}",
    "reject": "rejected {name}",
    "answer": "answered a question",
    "review": "asked for a review of {name}",
    "expire": "let the review of {name} expire",
    "resolve": "said that {name} {happened}",
    "retry": "retried a run",
    "accept": "let the recorded {name} stand",
    "rewind": "rewound a run",
    "cancel": "cancelled a run",
    "stop_turn": "stopped a turn",
    "send": "sent a message on {topic}",
    "start": "started a run of {agent}",
    "prune": "deleted a finished run",
    "erase": "erased what a run held",
    "encrypt": "encrypted what a run's events say",
    "encryption": "had the store encrypted with the key {key}",
    "move": "moved the fleet to {target}",
    "restore": "put a backup in the store's place",
    "cleared": "said that a run made no effect which the restored store forgot",
    "silent_worker": "found the worker {worker} silent",
    "forget": "declared the worker {worker} dead",
    "grant": "granted ${usd} to the budget {budget}",
    "budget_set": "set the budget {budget}",
    "budget_removed": "removed the budget {budget}",
    "budget_warning": "warned that the budget {budget} is nearly spent",
    "breaker_set": "set a breaker on {upstream}",
    "breaker_removed": "removed the breaker on {upstream}",
    "schedule_set": "set the schedule {schedule}",
    "schedule_removed": "removed the schedule {schedule}",
    "skipped": "skipped {ticks} of the ticks of the schedule {schedule}",
    "limit_set": "set the limit {limit}",
    "limit_removed": "removed the limit {limit}",
    "slowdown": "slowed the calls to {upstream}",
    "slowdown_ended": "stopped slowing the calls to {upstream}",
    "priority_set": "set the priority {priority}",
    "priority_removed": "removed the priority {priority}",
    "turns_set": "had the values of the label {label} take turns",
    "turns_removed": "stopped the values of the label {label} taking turns",
    "notify_set": "set the notifier {notifier}",
    "notify_removed": "removed the notifier {notifier}",
    "token": "issued a token to {holder}, as {role}",
    "revoke": "revoked a token of {holder}",
    "key": "gave the ledger a new key",
    "seal": "began to seal journals with the ledger's key",
    "parked": "parked a run",
    "continued": "started a run afresh",
    "in_doubt": "found an effect in doubt",
    "refused": "refused a checkpoint",
    "done": "ended a run as done",
    "failed": "ended a run as failed",
    "cancelled": "ended a run as cancelled",
}


@dataclass(frozen=True, slots=True)
class Event:
    """One thing that was done, by a person or by becalm."""

    n: int
    at: float
    kind: str
    actor: str
    via: str
    run: str | None
    reason: str | None
    data: dict[str, Any]


def describe(event: Event) -> str:
    """What its actor did, as in "paused the whole fleet"."""
    data: dict[str, Any] = {**event.data, "happened": "happened" if event.data.get("happened") else "did not happen"}
    try:
        if "scope" in data:
            data["scope"] = str(Scope.from_json(data["scope"]))[:120] if data["scope"] else "the whole fleet"
        return WORDS[event.kind].format_map(data)
    except (KeyError, TypeError, AttributeError):  # A later release may record kinds that this one has no words for.
        return event.kind.replace("_", " ")
