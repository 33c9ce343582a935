"""From events to pages, and whose turn it is to send one. Everything here happens in the caller's transaction."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass

from becalm.model.names import new_id
from becalm.notify import alerts, wording
from becalm.notify.alerts import Alert
from becalm.notify.senders import Failure
from becalm.notify.wording import Message
from becalm.store import events
from becalm.store.connection import Tx
from becalm.store.notifications import notifiers, pages
from becalm.store.notifications.notifiers import Notifier
from becalm.store.notifications.pages import Page
from becalm.store.workers import process

GATHER_S, MAX_GATHER_S = 2.0, 15.0
"""A page waits until its cause has stopped no further run for this long, but no longer than the second in all."""
REPEAT_S = 600.0
"""While nobody has dealt with a page, more runs with its cause wait this long for a page of their own."""
LEASE_S = 60.0
SPACING_S = 1.0
"""Slack takes one message a second, and PagerDuty two."""
FIRST_RETRY_S, MAX_RETRY_S = 1.0, 600.0
KEEP_SENT_S = 7 * 86_400
EVENTS_AT_ONCE = 2000


@dataclass(frozen=True)
class Delivery:
    """One attempt at sending a page."""

    notifier: Notifier
    message: Message
    attempt: int
    sender: str
    reached: Sequence[str]


def has_news(tx: Tx, notifier: Notifier) -> bool:
    """Other events are passed over in bulk, so that a busy fleet costs no write at each look."""
    behind = events.last(tx) - notifier.read_to
    return behind >= EVENTS_AT_ONCE or bool(behind and _alerts(tx, notifier, notifier.read_to + behind))


def gather(tx: Tx, notifier: Notifier) -> None:
    """Turn the next events into pages, in the transaction that marks them read."""
    upto = min(events.last(tx), notifier.read_to + EVENTS_AT_ONCE)
    by_cause: dict[tuple[str, str], list[Alert]] = {}
    for alert in alerts.within(tx, notifier.scope, _alerts(tx, notifier, upto)):
        by_cause.setdefault((alert.topic, alert.cause), []).append(alert)
    for alike in by_cause.values():
        pages.add_items(tx, _page_for(tx, notifier, alike), [alert.item for alert in alike])
    notifiers.note_read(tx, notifier.name, upto)


def next_page(tx: Tx, notifier: Notifier, *, hurry: bool) -> Page | None:
    """With `hurry`, a page does not wait to gather more runs."""
    if notifier.stopped or (notifier.sender and notifier.free_at > tx.now and not _is_gone(notifier.sender)):
        return None
    early = (
        page
        for page in pages.gathering(tx, notifier.name)
        if (hurry if page.follows is None else not pages.stands(tx, page.follows))
    )
    return next(early, None) or pages.first_due(tx, notifier.name)


def resting(tx: Tx, notifier: Notifier) -> bool:
    return notifier.sender is None and notifier.free_at > tx.now


def claim(tx: Tx, notifier: Notifier, hurry: bool) -> Delivery | None:
    """Take the notifier for one attempt at its next page. None if none is due, or it has nothing left to say."""
    if resting(tx, notifier) or (page := next_page(tx, notifier, hurry=hurry)) is None:
        return None
    if page.message is not None:
        message = Message(**page.message)
    elif items := pages.items(tx, page.id, standing=page.follows is not None):
        message = wording.compose(page, items, notifier.console)
    else:
        pages.delete(tx, page.id)
        return None
    sender = json.dumps([process.machine(), os.getpid(), process.start_of(os.getpid()) or "", new_id("try")])
    pages.note_attempt(tx, page.id, vars(message))
    notifiers.occupy(tx, notifier.name, sender, tx.now + LEASE_S)
    return Delivery(notifier, message, page.attempts + 1, sender, page.reached)


def record(tx: Tx, delivery: Delivery, failure: Failure | None) -> None:
    notifier, rest_s = delivery.notifier, 0.0 if delivery.notifier.secret else SPACING_S
    if failure is None:
        pages.note_sent(tx, delivery.message.id)
        pages.delete_sent(tx, notifier.name, tx.now - KEEP_SENT_S)
    else:
        rest_s = min(MAX_RETRY_S, max(SPACING_S, failure.wait_s))
        wait_s = min(MAX_RETRY_S, FIRST_RETRY_S * 2 ** min(delivery.attempt - 1, 20))
        pages.note_failed(tx, delivery.message.id, failure.why, tx.now + max(wait_s, rest_s), failure.reached)
    notifiers.release(tx, notifier.name, delivery.sender, tx.now + rest_s, stopped=bool(failure and failure.gone))


def _alerts(tx: Tx, notifier: Notifier, upto: int) -> list[Alert]:
    found = map(alerts.alert_for, events.between(tx, notifier.read_to, upto, alerts.EVENT_KINDS))
    return [alert for alert in found if alert is not None and alert.topic in notifier.topics]


def _page_for(tx: Tx, notifier: Notifier, alike: Sequence[Alert]) -> str:
    first = alike[0]
    last = pages.latest(tx, notifier.name, first.topic, first.cause)
    if last is not None and last.message is None:
        if last.follows is None:
            pages.put_off(tx, last.id, min(tx.now + GATHER_S, last.opened_at + MAX_GATHER_S))
        return last.id
    follows, due_at = None, tx.now if first.item.run is None else tx.now + GATHER_S
    # Each review is a decision of its own, so an open one is no reason to keep quiet about the next.
    may_wait = first.item.run is not None and first.topic != "review"
    if may_wait and last is not None and (again := (last.sent_at or tx.now) + REPEAT_S) > tx.now:
        follows, due_at = (last.id, again) if pages.stands(tx, last.id) else (None, due_at)
    page = Page(new_id("page"), notifier.name, first.topic, first.cause, first.facts, follows, tx.now, due_at)
    pages.add(tx, page)
    return page.id


def _is_gone(sender: str) -> bool:
    machine, pid, start, _ = json.loads(sender)
    return process.is_gone(machine, pid, start)
