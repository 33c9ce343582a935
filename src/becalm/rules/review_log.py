"""What a review's events say happened to it, and whether its row agrees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from becalm.model.events import Event
from becalm.rules import reviews

KINDS = ("review", "edit", "edit_checked", "approve", "reject", "answer", "expire", "dropped")
_CLOSES = {"reject": "rejected", "answer": "answered", "expire": "expired"}


@dataclass
class Logged:
    """A review as its events alone give it. Edits and approvals are named by their events' numbers."""

    status: str = "open"
    version: str | None = None
    approvals: list[Event] = field(default_factory=list)
    """Those that stand."""
    closing: Event | None = None
    edits: set[int] = field(default_factory=set)
    """The events that changed the arguments."""
    voided: set[int] = field(default_factory=set)
    places: dict[int, int] = field(default_factory=dict)
    """For each approval, how many there were with it."""


def replay(events: Sequence[Event]) -> Logged:
    log = Logged()
    for event in events:
        if event.kind in ("edit", "approve"):
            version = event.data.get("version")
            if event.data.get("edited") if log.version is None else version != log.version:
                log.edits.add(event.n)
                log.voided |= {each.n for each in log.approvals}
                log.approvals = []
            log.version = version
        if event.kind == "approve":
            log.approvals.append(event)
            log.places[event.n] = len(log.approvals)
        if event.kind in _CLOSES or event.data.get("complete"):
            log.status, log.closing = _CLOSES.get(event.kind, "approved"), event
        elif event.kind == "dropped":
            log.status = "dropped"
    return log


def fault(
    id: str,
    status: str,
    request: Mapping[str, Any],
    response: Mapping[str, Any],
    times: tuple[float, float | None],
    events: Sequence[Event],
) -> str | None:
    """The first thing in the row that the events do not bear out. `times` are when it opened and closed."""
    if not events or events[0].kind != "review":
        return "its opening"
    log, opening, latest = replay(events), events[0], events[-1]
    decider = log.closing if log.closing and log.closing.kind != "expire" else None
    # A withdrawal has no event, and events of format 1 have no digests.
    checks = {
        "status": status == log.status or (status, log.status) == ("withdrawn", "open"),
        "approvers": response.get("approvals", []) == [each.actor for each in log.approvals],
        "decision": response.get("by") == (decider and decider.actor),
        "reason": decider is None or response.get("reason") == decider.reason,
        "call": request.get("name") == opening.data.get("name"),
        "arguments": reviews.version(id, request, response) == log.version if log.version else not response.get("edit"),
        "request": opening.data.get("digest") in (None, reviews.digest(request, request)),
        "response": latest.data.get("digest") in (None, reviews.digest(request, response))
        if latest is not opening
        else not response,
        "times": times[0] == opening.at and (log.closing is None or times[1] == log.closing.at),
    }
    return next((f"its {name}" for name, holds in checks.items() if not holds), None)
