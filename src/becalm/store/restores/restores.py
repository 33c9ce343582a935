"""Noticing that the store went back in time, and holding the fleet when it has."""

from collections.abc import Collection
from hashlib import sha256
from typing import NamedTuple

from becalm.model.actor import SYSTEM
from becalm.model.scope import Scope
from becalm.store.connection import Identity, Tx
from becalm.store.holds import holds
from becalm.store.notifications import pages
from becalm.store.restores.watermarks import EVENTS, Watermark, Watermarks
from becalm.store.runs import restored_runs
from becalm.store.runs.restored_runs import LOST_COMMITS
from becalm.store.workers import workers


class Standing(NamedTuple):
    """Which fleet and database the store last knew itself as, and its latest restore."""

    fleet: str
    identity: str
    restored_at: float
    restored_to: float


class Verdict(NamedTuple):
    went_back: str | None = None
    """How that shows."""
    undecided: bool = False
    """There was a failover, and some workers have yet to say whether their commits survived it."""


def standing(tx: Tx) -> Standing:
    return Standing(*tx.run("SELECT id, identity, restored_at, restored_to FROM fleet")[0])


def check(tx: Tx, store: str, marks: Watermarks, *, waited_s: float = 0.0) -> Standing | None:
    """Hold the fleet if the store went back. None while that is undecided. Needs an exclusive transaction.

    `waited_s` is how long the caller has been waiting for the workers to vouch for a failover.
    """
    now = standing(tx)
    found = marks.read(now.fleet)
    verdict = judge(tx, store, now, found, waited_s)
    if verdict.went_back is not None:
        hold(tx, verdict.went_back, found)
        return standing(tx)
    if verdict.undecided:
        return None
    if now.identity != str(tx.identity):
        tx.run("UPDATE fleet SET identity = ?", str(tx.identity))
    return now


def judge(tx: Tx, store: str, now: Standing, marks: Collection[Watermark], waited_s: float) -> Verdict:
    if any(mark.restored_at > now.restored_at and mark.store == store for mark in marks):
        return Verdict("it is older than its last restore")
    if _lacks_any(tx, [mark for mark in marks if mark.restored_at == now.restored_at]):
        return Verdict("it lacks commits that were made from this machine")
    before, present = Identity.parse(now.identity) if now.identity else tx.identity, tx.identity
    upgraded = before.version != present.version  # pg_upgrade keeps the tables, in a new cluster.
    if before.data != present.data or (before.cluster != present.cluster and not upgraded):
        return Verdict("it is a copy of the one that was in use")
    return Verdict() if before.timeline == present.timeline or upgraded else _after_failover(tx, waited_s)


def hold(tx: Tx, sign: str, marks: Collection[Watermark] = ()) -> None:
    """Stop the fleet, and treat each run's next effects as possibly done. Needs an exclusive transaction."""
    last_event = tx.value("SELECT at FROM events ORDER BY n DESC LIMIT 1") or 0.0
    seen = [worker.seen_at for worker in workers.all_workers(tx) if not worker.expired]
    whole_to = min([last_event, *seen])  # Either may have been written after the loss.
    # Later than every earlier history, whatever the clock did.
    at = max([tx.now, standing(tx).restored_at + 1, *(mark.restored_at + 1 for mark in marks)])
    tx.run("UPDATE fleet SET identity = ?, restored_at = ?, restored_to = ?", str(tx.identity), at, whole_to)
    restored_runs.add_all(tx, whole_to)
    if holds.active_named(tx, LOST_COMMITS) is None:
        reason = f"The store may have gone back in time, in a restore or a failover: {sign}."
        pages.send_again(tx)
        holds.place(tx, SYSTEM, Scope(), reason, id=LOST_COMMITS)


def forget_identity(tx: Tx) -> None:
    """The store is about to be moved on purpose, and takes the identity of wherever it is next used."""
    tx.run("UPDATE fleet SET identity = ''")


def mark_of_events(tx: Tx, store: str) -> Watermark | None:
    """A mark of the latest event, to be written once this transaction has committed."""
    latest = "SELECT n, at, kind FROM events ORDER BY n DESC LIMIT 1"
    for fleet, restored_at, n, at, kind in tx.run(f"SELECT id, restored_at, e.* FROM fleet, ({latest}) e"):
        return Watermark(fleet, store, restored_at, EVENTS, n, _hash(at, kind))
    return None


def outdone(tx: Tx, store: str, now: Standing, marks: Watermarks) -> list[Watermark]:
    """The marks that say nothing more once a later one is written. Ask in the transaction that checked them."""
    present = {EVENTS, *(worker.id for worker in workers.all_workers(tx))}
    return [
        mark
        for mark in marks.read(now.fleet)
        if mark.store == store and (mark.restored_at < now.restored_at or mark.of not in present)
    ]


def _lacks_any(tx: Tx, marks: Collection[Watermark]) -> bool:
    commits = workers.last_commits(tx, [mark.of for mark in marks if mark.of != EVENTS])
    for mark in marks:
        if mark.of == EVENTS:
            found = tx.run("SELECT at, kind FROM events WHERE n = ?", mark.position)
            if not found or _hash(*found[0]) != mark.hash:  # A later event may have been given its number.
                return True
        elif commits.get(mark.of, 0) < mark.position:
            return True
    return False


def _after_failover(tx: Tx, waited_s: float) -> Verdict:
    """Any worker may have made the commits that a standby missed, so each must find its own."""
    team = workers.all_workers(tx)
    awaited = [worker for worker in team if worker.vouched_for != str(tx.identity)]
    lost = any(
        waited_s > worker.lease_s or tx.now - worker.seen_at > worker.dead_after_s or worker.is_gone()
        for worker in awaited
    )
    if lost or not team or workers.any_removed_under(tx, str(tx.identity)):
        return Verdict("the server is on a new timeline, and not every worker is there to vouch for it")
    return Verdict(undecided=bool(awaited))


def _hash(at: object, kind: object) -> str:
    return sha256(f"{at!r} {kind}".encode()).hexdigest()[:16]
