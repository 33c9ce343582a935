"""Who did what: events, with what they changed and whether the rest of the record bears them out."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time
from typing import Any

from becalm.fleet import ledger
from becalm.fleet.actions import Operator
from becalm.fleet.selection import check_limit
from becalm.ledger.listing import LedgerEntry, Standing
from becalm.model import numbers
from becalm.model.duration import Duration, seconds
from becalm.model.errors import BadInput, NoKey
from becalm.model.events import DAMAGED, MISSING, WORDS, describe
from becalm.model.events import Event as StoredEvent
from becalm.model.names import brief, check_id, suggestion
from becalm.model.timing import read_moment
from becalm.rules import review_log
from becalm.rules import reviews as rules
from becalm.rules.review_log import Logged
from becalm.store import events, overview, reviews, scopes
from becalm.store.connection import Tx
from becalm.store.ledger import ledger as entries
from becalm.store.reviews import ReviewRow
from becalm.store.scopes import Sql

_DAY = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_CAPS = {"usd": "${}", "tokens": "{} tokens", "calls": "{} calls"}


@dataclass(frozen=True)
class Edited:
    name: str
    asked: Any
    """The agent's own value."""
    now: Any


@dataclass(frozen=True, slots=True)
class Event(StoredEvent):
    """An event as the history shows it."""

    what: str
    """What its actor did, in words."""
    call: str | None = None
    """For a review: the call as it stood then, on one line. Like `summary` and `edited`, gone once its run is."""
    summary: str | None = None
    edited: list[Edited] = field(default_factory=list)
    """The arguments as this actor's own edit left them."""
    ledger: Standing | None = None
    """None if the store has no ledger."""
    entry: int | None = None
    problem: str | None = None
    """Why it cannot be trusted."""


def history(
    op: Operator,
    *,
    run: str | None = None,
    actor: str | None = None,
    kind: str | None = None,
    since: str | None = None,
    until: str | None = None,
    everything: bool = False,
    before: int | None = None,
    limit: int = 50,
) -> list[Event]:
    """Holds and people's actions, newest first; with `everything` or a `kind`, also each start, park and ending.

    `since` and `until` take a day (UTC, and included), a time with its offset, or how long ago. `before` is the last
    `n` of the previous page. Whatever is asked for, an event that the ledger has and the store lacks is listed.
    """
    check_limit(limit)
    if before is not None and (type(before) is not int or not 0 <= before < 2**63):
        raise BadInput(f"--before takes the number of an event, as `history` prints it, and not {brief(before)}.")
    run = None if run is None else check_id(run, "run id")
    actor = None if actor is None else check_id(actor, "actor")
    if kind is not None and check_id(kind, "kind") not in WORDS:
        raise BadInput(f"No event has the kind {brief(kind)}.{suggestion(kind, WORDS)}")
    with ledger.checking(op) as (tx, check):
        times = read_time(since, tx.now), read_time(until, tx.now, end_of_day=True)
        older = scopes.TRUE if before is None else Sql("n < ?", (before,))
        found = events.latest(
            tx, scopes.both(overview.which_events(everything, run, actor, kind, *times), older), limit
        )
        gone = entries.gaps(tx, found[-1].n if found and len(found) == limit else 0, before, limit)
        signed = check([*(event.n for event in found), *gone])
        listed = [_with_ledger(each, signed.get(each.n)) for each in _described(tx, found)]
        listed += [_missing(n, signed.get(n)) for n in gone]
    return sorted(listed, key=lambda each: -each.n)[:limit]


def read_time(given: Duration | None, now: float, *, end_of_day: bool = False) -> float | None:
    if given is None:
        return None
    text = given.strip() if isinstance(given, str) else ""
    with suppress(ValueError):
        if _DAY.fullmatch(text):
            return datetime.combine(date.fromisoformat(text), time(), UTC).timestamp() + 86_400 * end_of_day
        return read_moment(text) if _DAY.match(text) else now - seconds(given)
    raise BadInput(f"The time {brief(given)} cannot be read. Write it like 2027-03-01, 2027-03-01T09:00Z or 2h.")


def _described(tx: Tx, found: Sequence[StoredEvent]) -> list[Event]:
    ids = list({str(event.data.get("review")) for event in found if event.kind in review_log.KINDS})
    rows: dict[str, ReviewRow] = {}
    with suppress(NoKey):  # Who did what is listed all the same.
        rows = {row.id: row for row in reviews.readable(tx, ids)}
    logs = reviews.events_of(tx, list(rows.values()))
    listed = []
    for event in found:
        entry = Event(**{name: getattr(event, name) for name in StoredEvent.__annotations__}, what=describe(event))
        if event.kind == DAMAGED:
            entry = replace(entry, what="did something", problem="This event is damaged, and cannot be read.")
        elif event.kind == "budget_set":
            caps = [words.format(event.data[unit]) for unit, words in _CAPS.items() if event.data.get(unit) is not None]
            entry = replace(entry, what=f"{entry.what} to {', '.join(caps)}")
        elif event.kind in review_log.KINDS and (row := rows.get(str(event.data.get("review")))):
            entry = _with_review(entry, row, logs[row.id])
        elif event.kind == "approve" and not event.data.get("complete"):
            entry = replace(entry, what=f"gave one of the approvals that {event.data.get('name')} needed")
        listed.append(entry)
    return listed


def _with_review(entry: Event, row: ReviewRow, logged: list[StoredEvent]) -> Event:
    log = review_log.replay(logged)
    if entry.kind == "approve":
        entry = replace(entry, what=_approval(entry, log, row.request.get("quorum")))
    if fault := reviews.fault(row, logged):  # Nothing is shown of it: it could be anyone's invention.
        return replace(entry, problem=f"Review {row.id} was changed afterwards: the history does not bear out {fault}.")
    versions = [{"edit": {}}, row.response, *row.response.get("edits", ())]
    version = entry.data.get("version") or rules.version(row.id, row.request, {})
    matching = [each for each in versions if rules.version(row.id, row.request, each) == version]
    if not matching:  # Format 1 kept only the last edit.
        return entry
    then, asked = matching[-1], rules.shown_arguments(row.request)
    edit = numbers.shown(then.get("edit", {}))
    summary = (then if edit and not rules.has_fixed_summary(row.request) else row.request).get("summary")
    edited = [Edited(name, asked.get(name), value) for name, value in edit.items()] if entry.n in log.edits else []
    return replace(entry, call=rules.call_text(row.request, then), summary=summary, edited=edited)


def _approval(event: StoredEvent, log: Logged, quorum: object) -> str:
    name, place = event.data.get("name"), log.places.get(event.n)
    words = f"approved {name}" if quorum == 1 else f"gave approval {place} of {quorum} to {name}"
    if event.n in log.voided:
        words += ", which a later edit voided"
    elif log.status == "dropped":
        words += ", which was dropped before the call ran"
    elif log.status in ("rejected", "expired"):
        words += f", which {'was then rejected' if log.status == 'rejected' else 'then expired'}"
    return f"edited and {words}" if event.n in log.edits else words


def _with_ledger(entry: Event, signed: LedgerEntry | None) -> Event:
    if signed is None:
        return entry
    problem = "The ledger does not bear this event out." if signed.status == "failed" else None
    return replace(entry, ledger=signed.status, entry=signed.index, problem=problem or entry.problem)


def _missing(n: int, signed: LedgerEntry | None) -> Event:
    known = signed if signed and signed.public else None
    return Event(
        n=n,
        at=known.at if known and known.at and 0 <= known.at < 2**37 else 0.0,
        kind=MISSING,
        actor=known.actor if known else "someone",
        via=known.via if known else "declared",
        run=None,
        reason=None,
        data={},
        what=f"did something of the kind {known.kind}" if known else "did something",
        ledger="failed",
        entry=signed.index if signed else None,
        problem="This event was signed, and has been deleted.",
    )
