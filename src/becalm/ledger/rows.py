"""Checking the rows that people act on against the events: holds, budgets, tokens and reviews."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from becalm.model.errors import NotVerified
from becalm.model.events import Event
from becalm.model.money import picos
from becalm.model.scope import Scope
from becalm.rules.budgets import Amounts, Budget
from becalm.store import events, reviews, tokens
from becalm.store.budgets import budgets
from becalm.store.connection import Tx
from becalm.store.holds import holds
from becalm.store.ledger import ledger

AT_ONCE = 500


def check_all(tx: Tx) -> None:
    """Raise NotVerified for the first row that the events do not bear out. Check the events themselves first."""
    checks = {"holds": _holds, "budgets": _budgets, "tokens": _tokens, "reviews": _reviews}
    for table, check in checks.items():
        try:
            for what, event in check(tx):
                for entry in ledger.entries_for(tx, [event.n] if event else []):
                    raise NotVerified(f"{what}. See entry {entry.place}.", entry.place)
                raise NotVerified(f"{what}.")
        except (ValueError, TypeError, LookupError, AttributeError):
            raise NotVerified(f"One of the {table}, or an event about one, is damaged and cannot be read.") from None


Faults = Iterator[tuple[str, Event | None]]


def _logged(tx: Tx, *kinds: str) -> Iterator[Event]:
    for page in _pages(tx, kinds):
        yield from page


def _pages(tx: Tx, kinds: Sequence[str]) -> Iterator[list[Event]]:
    after = 0
    while page := events.of_kinds(tx, after, kinds, AT_ONCE):
        yield page
        after = page[-1].n


def _differing(what: str, row: dict[str, Any], logged: dict[str, Any], event: Event) -> Faults:
    for name in (name for name, value in logged.items() if row[name] != value):
        yield f"{what} was changed: the log does not bear out its {name}", event


def _stored_holds(tx: Tx) -> Iterator[dict[str, Any]]:
    after = -(2**63)
    while page := holds.stored_after(tx, after, AT_ONCE):
        for row in page:
            yield row | {"scope": json.loads(row["scope"]), "detail": json.loads(row["detail"])}
        after = page[-1]["number"]


def _holds(tx: Tx) -> Faults:
    """No hold is ever deleted, so rows and `hold` events come in the same order."""
    rows = _stored_holds(tx)
    active: dict[str, tuple[dict[str, Any], Event]] = {}
    for event in _logged(tx, "hold", "release"):
        id, data = event.data["hold"], event.data
        if event.kind == "release":
            if id not in active:
                yield f"Hold {id} was lifted, and never placed", event
            lifted = {"lifted_at": event.at, "lifted_by": event.actor, "ends_at": event.at + data["ramp_s"]}
            yield from _differing(f"Hold {id}", active.pop(id)[0], lifted | {"ramp_s": data["ramp_s"]}, event)
            continue
        if (row := next(rows, None)) is None or row["id"] != id:
            yield f"Hold {id} was deleted or renamed, or another was slipped in before it", event
            return
        placed = {"scope": data["scope"], "kind": data["cause"], "detail": data["detail"], "reason": event.reason}
        placed |= {"actor": event.actor, "placed_at": event.at}
        copied = holds.copied(data["cause"], data["detail"], Scope.from_json(data["scope"]))
        yield from _differing(f"Hold {id}", row, placed | copied, event)
        active[id] = row, event
    for row, event in active.values():
        if (row["lifted_at"], row["lifted_by"], row["ends_at"]) != (None, None, holds.NEVER):
            yield f"Hold {row['id']} was lifted with no entry", event
    for row in rows:
        yield f"Hold {row['id']} was placed with no entry", None


def _budgets(tx: Tx) -> Faults:
    latest: dict[str, Event] = {}
    granted = Counter[str]()
    for event in _logged(tx, "budget_set", "budget_removed", "grant"):
        name = event.data["budget"]
        if event.kind == "grant":
            granted[name] += picos(event.data["usd"])
        elif event.kind == "budget_set":
            latest[name] = event
        else:
            del latest[name], granted[name]
    stored = {budget.name: budget for budget in budgets.all_budgets(tx)}
    for name, event in latest.items():
        data = event.data
        cap = Amounts(None if data["usd"] is None else picos(data["usd"]), data["tokens"], data["calls"])
        if name not in stored:
            yield f"Budget {name} was removed with no entry", event
        logged = Budget(name, Scope.from_json(data["scope"]), cap, data["each_run"], data["per"])
        yield from _differing(f"Budget {name}", vars(stored.pop(name)), vars(logged), event)
    for name in stored:
        yield f"Budget {name} was set with no entry", None
    for name, amount in budgets.granted(tx).items():
        if amount > granted[name]:  # It can be less, since a run's grant is pruned with it.
            yield f"Budget {name} was granted more than the log says", latest.get(name)


def _tokens(tx: Tx) -> Faults:
    stored = {token.id: vars(token) for token in tokens.all_tokens(tx)}
    unrevoked: dict[str, Event] = {}
    unlogged = set(stored)
    for event in _logged(tx, "token", "revoke"):
        id, data = event.data["token"], event.data
        if id not in stored:
            yield f"Token {id} was deleted", event
        if event.kind == "revoke":
            unrevoked.pop(id, None)
            yield from _differing(f"Token {id}", stored[id], {"revoked_at": event.at}, event)
        else:
            unrevoked[id], issued = event, {"created_at": event.at, "created_by": event.actor}
            unlogged.discard(id)
            given = {"actor": data["holder"], "role": data["role"], "groups": data["groups"]}
            scope = Scope.from_json(data.get("scope", {}))
            given |= {"expires_at": data.get("expires_at"), "agent": scope.agent, "labels": scope.selector}
            given |= {"issuer": data.get("issuer"), "subject": data.get("subject")}
            yield from _differing(f"Token {id}", stored[id], given | issued, event)
    for id, event in unrevoked.items():
        yield from _differing(f"Token {id}", stored[id], {"revoked_at": None}, event)
    for id in sorted(unlogged):
        yield f"Token {id} was issued with no entry", None


def _reviews(tx: Tx) -> Faults:
    after = -(2**63)
    while page := reviews.ids_after(tx, after, AT_ONCE):
        rows = {row.id: row for row in reviews.readable(tx, [id for _, id in page])}
        logged = reviews.events_of(tx, list(rows.values()))
        for _, id in page:
            if id not in rows:
                yield f"Review {id} is damaged, and cannot be read", None
            elif fault := reviews.fault(rows[id], logged[id]):
                yield f"Review {id} was changed: the log does not bear out {fault}", next(reversed(logged[id]), None)
        after = page[-1][0]
    for opened in _pages(tx, ["review"]):
        there = reviews.existing(tx, [event.data["review"] for event in opened])
        gone = [event for event in opened if event.data["review"] not in there]
        pruned = ledger.latest_events(tx, list({str(event.run) for event in gone}), ["prune"]) if gone else {}
        for event in gone:
            if event.run not in pruned or pruned[event.run].n < event.n:
                yield f"Review {event.data['review']} was deleted", event
