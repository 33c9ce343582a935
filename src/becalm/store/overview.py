"""Queries for the console and its metrics. Each must stay quick in a store of many runs."""

from dataclasses import dataclass

from becalm.store import scopes
from becalm.store.connection import Tx
from becalm.store.scopes import Sql

ACTIONS = Sql("(via <> 'system' OR kind = 'hold') AND kind <> 'start'")
"""Events that changed the fleet, as against those of runs. Word for word the condition of the index events_deeds."""


@dataclass(frozen=True)
class Tally:
    """What waits for a person."""

    reviews: int
    oldest_review_at: float | None
    doubts: int
    holds: int
    now: float


def tally(tx: Tx) -> Tally:
    return Tally(
        tx.value("SELECT count(*) FROM reviews WHERE status = 'open'"),
        tx.value("SELECT opened_at FROM reviews WHERE status = 'open' ORDER BY n LIMIT 1"),
        tx.value("SELECT count(*) FROM runs WHERE status = 'in_doubt'"),
        tx.value("SELECT count(*) FROM holds WHERE ends_at > ? AND lifted_at IS NULL", tx.now),
        tx.now,
    )


def which_events(everything: bool, run: str | None, actor: str | None, before: int | None) -> Sql:
    return scopes.both(
        scopes.TRUE if everything else ACTIONS,
        scopes.TRUE if run is None else Sql("run = ?", (run,)),
        scopes.TRUE if actor is None else Sql("actor = ?", (actor,)),
        scopes.TRUE if before is None else Sql("n < ?", (before,)),
    )


def first_unfinished(tx: Tx, where: Sql, each: int) -> list[int]:
    """The oldest runs of each unfinished status, so that a long queue cannot crowd out those that are moving."""
    sql = f"SELECT n FROM runs r WHERE r.status = ? AND ({where.text}) ORDER BY n LIMIT ?"
    statuses = ("running", "in_doubt", "refused", "review", "waiting", "queued")
    return [n for status in statuses for n in tx.column(sql, status, *where.params, each)]


def hold_durations(tx: Tx) -> dict[str, tuple[int, float]]:
    """For the time to quiet, held and to resume: how many holds have one, and the sum in seconds."""
    spans = {"to_quiet": "quiet_at - placed_at", "held": "lifted_at - placed_at", "to_resume": "resumed_at - lifted_at"}
    found = {name: tx.run(f"SELECT count({span}), sum({span}) FROM holds")[0] for name, span in spans.items()}
    return {name: (count, total or 0.0) for name, (count, total) in found.items()}


def agent_names(tx: Tx) -> list[str]:
    return tx.column("SELECT name FROM agents ORDER BY name LIMIT 200")
