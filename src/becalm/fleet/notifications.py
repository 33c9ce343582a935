"""Saying where pages go, and seeing whether they arrive."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from becalm.fleet.actions import Operator
from becalm.fleet.results import from_row
from becalm.model.errors import BadInput, NotFound
from becalm.model.names import brief, check_id, new_id, shell, suggestion
from becalm.model.scope import passing_scope
from becalm.notify import senders, wording
from becalm.notify.alerts import TOPICS
from becalm.store import events
from becalm.store.connection import Tx
from becalm.store.notifications import notifiers as rows
from becalm.store.notifications import pages
from becalm.store.notifications.notifiers import Notifier


@dataclass(frozen=True)
class NotifierInfo:
    name: str
    service: str
    url: str
    """With everything that could be a credential left out."""
    on: list[str]
    scope: str
    console: str | None
    unsent: int
    failing: int
    """Unsent pages whose last attempt failed. They are tried until they arrive."""
    error: str | None
    stopped: bool
    """The receiver answered 410 Gone, so nothing is sent until the notifier is set again."""
    last_sent_at: float | None


@dataclass(frozen=True)
class NotifierSet(NotifierInfo):
    dry_run: bool
    secret: str | None = field(repr=False)
    """The signing secret that was made for a new webhook. It is never shown again."""


@dataclass(frozen=True)
class Trial:
    name: str
    delivered: bool
    error: str | None


def set_notifier(
    op: Operator,
    name: str,
    url: str,
    *ids: str,
    on: str | Sequence[str] | None = None,
    secret: str | None = None,
    console: str | None = None,
    reason: str | None = None,
    dry_run: bool = False,
    all: bool = False,
    agent: str | None = None,
    labels: str | Mapping[str, str] | None = None,
) -> NotifierSet:
    """From now on, page this URL for the events named in `on` (by default all) in a scope (by default every run).

    `url` is an Apprise URL, or an http(s) one for a Standard Webhook signed with `secret`. `console` is where
    `becalm serve` can be reached. Setting a notifier again keeps its secret, and tries its unsent pages at once.
    """
    name, topics, console = _name(name), _topics(on), _console(console)
    scope = passing_scope(ids, {"all": all, "agent": agent, "labels": labels}, required=False)
    service = senders.service_of(url, signed=secret is not None)
    secret, made = None if secret is None else senders.check_secret(secret), None
    with op.changing(dry_run) as tx:
        old = rows.named(tx, name)
        if service == senders.WEBHOOK and not (secret := secret or (old.secret if old else None)):
            secret = made = senders.new_secret()
        notifier = Notifier(name, url, secret, service, topics, scope, console, old.read_to if old else events.last(tx))
        if not dry_run:
            rows.save(tx, notifier)
            pages.retry_now(tx, name)
            told: dict[str, Any] = {"notifier": name, "service": service, "on": topics, "scope": scope.to_json()}
            events.add(tx, op.actor, "notify_set", reason=reason, **told)
        return NotifierSet(**vars(_info(tx, notifier)), dry_run=dry_run, secret=None if dry_run else made)


def remove_notifier(op: Operator, name: str, *, reason: str | None = None, dry_run: bool = False) -> NotifierInfo:
    """Remove a notifier and its unsent pages, and return it as it stood."""
    with op.changing(dry_run) as tx:
        info = _info(tx, _named(tx, name))
        if not dry_run:
            rows.remove(tx, name)
            events.add(tx, op.actor, "notify_removed", reason=reason, notifier=name)
        return info


def try_notifier(op: Operator, name: str) -> Trial:
    """Send a test page from this process, once."""
    with op.store.read() as tx:
        notifier, now = _named(tx, name), tx.now
    senders.require()
    failure = senders.send(notifier, wording.trial(new_id("page"), name, now))
    return Trial(name, failure is None, failure.why if failure else None)


def notifier_infos(tx: Tx) -> list[NotifierInfo]:
    """Every notifier, with how its deliveries are going."""
    return [_info(tx, notifier) for notifier in rows.all_notifiers(tx)]


def _info(tx: Tx, notifier: Notifier) -> NotifierInfo:
    shown = {"url": senders.shown(notifier), "on": list(notifier.topics), "scope": str(notifier.scope)}
    return from_row(NotifierInfo, notifier, stopped=bool(notifier.stopped), **shown, **pages.backlog(tx, notifier.name))


def _name(name: str) -> str:
    if "://" in str(name):  # Not echoed, and never recorded: it may hold a credential.
        raise BadInput("A notifier's name cannot be a URL. The name comes first: becalm notify set NAME URL")
    return check_id(name, "notifier name")


def _named(tx: Tx, name: str) -> Notifier:
    if (notifier := rows.named(tx, _name(name))) is None:
        hint = suggestion(name, (each.name for each in rows.all_notifiers(tx)))
        raise NotFound(f"There is no notifier {shell(name)}.{hint} See what there is: becalm notify ls")
    return notifier


def _topics(on: str | Sequence[str] | None) -> list[str]:
    texts = [on] if isinstance(on, str) else on or TOPICS
    given = {part.strip().lower().replace("-", "_") for text in texts for part in text.split(",")}
    if unknown := given - set(TOPICS):
        raise BadInput(f"{brief(min(unknown))} is not an event. Use any of: {', '.join(TOPICS)}.")
    return [topic for topic in TOPICS if topic in given]


def _console(url: str | None) -> str | None:
    if url is None:
        return None
    fits = len(url) <= senders.MAX_URL and url.isprintable() and senders.is_web_address(url)
    if not fits or "@" in urlsplit(url).netloc or "?" in url or "#" in url:
        raise BadInput("--console takes an address with no password or query, such as https://becalm.example.com")
    return url.rstrip("/")
