"""Queries for the console and its metrics. Each must stay quick in a store of many runs."""

from dataclasses import dataclass

from becalm.store import scopes
from becalm.store.census import MOVING_FIRST
from becalm.store.connection import Tx
from becalm.store.holds import holds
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
        holds.count(tx, holds.ACTIVE),
        tx.now,
    )


def which_events(
    everything: bool, run: str | None, actor: str | None, kind: str | None, since: float | None, until: float | None
) -> Sql:
    given = {"run = ?": run, "actor = ?": actor, "kind = ?": kind, "at >= ?": since, "at < ?": until}
    parts = [Sql(text, (value,)) for text, value in given.items() if value is not None]
    return scopes.both(scopes.TRUE if everything or kind else ACTIONS, *parts)


def first_unfinished(tx: Tx, each: int) -> list[int]:
    """The oldest runs of each unfinished status, so that a long queue cannot crowd out those that are moving."""
    sql = "SELECT n FROM runs r WHERE r.status = ? ORDER BY n LIMIT ?"
    return [n for status in MOVING_FIRST for n in tx.column(sql, status, each)]


def hold_durations(tx: Tx) -> dict[str, tuple[int, float]]:
    """For the time to quiet, held and to resume: how many holds have one, and the sum in seconds."""
    spans = {"to_quiet": "quiet_at - placed_at", "held": "lifted_at - placed_at", "to_resume": "resumed_at - lifted_at"}
    found = {name: tx.run(f"SELECT count({span}), sum({span}) FROM holds")[0] for name, span in spans.items()}
    return {name: (count, total or 0.0) for name, (count, total) in found.items()}


def holds_by_kind(tx: Tx) -> dict[str, tuple[int, float]]:
    """How many holds of each kind are not lifted, and when the oldest was placed."""
    sql = f"SELECT kind, count(*), min(placed_at) FROM holds WHERE {holds.ACTIVE.text} GROUP BY kind"
    return {kind: (count, oldest) for kind, count, oldest in tx.run(sql)}


def agent_names(tx: Tx) -> list[str]:
    return tx.column("SELECT name FROM agents ORDER BY name LIMIT 200")
