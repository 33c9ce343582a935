"""Events in words."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from becalm.model.scope import Scope
from becalm.store.events import Event

_WORDS = {
    "hold": "paused {scope}",
    "release": "lifted a hold",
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
    "send": "sent a message on {topic}",
    "start": "started a run of {agent}",
    "prune": "deleted a finished run",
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


@dataclass(frozen=True)
class Deed:
    event: Event
    words: str


def told(events: Iterable[Event]) -> list[Deed]:
    return [Deed(event, _words(event)) for event in events]


def _words(event: Event) -> str:
    data: dict[str, Any] = {**event.data, "happened": "happened" if event.data.get("happened") else "did not happen"}
    if "scope" in data:
        data["scope"] = str(Scope.from_json(data["scope"]))[:120] if data["scope"] else "the whole fleet"
    try:
        words = _WORDS[event.kind].format_map(data)
    except KeyError:  # A later release may record kinds that this one has no words for.
        return event.kind.replace("_", " ")
    return f"{words}, with {', '.join(data['edited'])} edited" if data.get("edited") else words
