"""The runs that parked for a limit. They are woken a few at a time, as it has room for them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from becalm.model.actor import SYSTEM
from becalm.rules import slowdowns
from becalm.rules.holds import Hold
from becalm.rules.limits import SLOWDOWN, Bucket, Key, Limit, is_moving, runs_to_recall
from becalm.store import events, scopes
from becalm.store.connection import Tx
from becalm.store.limits import limits as rows
from becalm.store.runs import runs
from becalm.store.runs.runs import RunRow
from becalm.store.scopes import Sql

_OF_BUCKET = "name = ? AND unit = ? AND value = ?"
_STILL_PARKED = """FROM limit_waits w CROSS JOIN runs r
                   WHERE r.n = w.run AND r.fence = w.fence AND r.status NOT IN ('done', 'failed', 'cancelled')"""


def add(tx: Tx, run: RunRow, key: Key, priority: int, turn: str) -> None:
    """It joins the round after its value's last run or, if there is none, the round that is being served."""
    if not tx.run(f"SELECT 1 FROM buckets WHERE {_OF_BUCKET}", *key):  # `prune` has just deleted it.
        tx.require_exclusive()
        rows.lock_buckets(tx, [key])
    same = f"FROM limit_waits WHERE {_OF_BUCKET} AND priority = ?"
    tx.run(
        f"""INSERT INTO limit_waits (run, fence, name, unit, value, priority, turn, round)
            SELECT ?, ?, ?, ?, ?, ?, ?,
                   coalesce((SELECT max(round) + 1 {same} AND turn = ?), (SELECT min(round) {same}), 0) WHERE true
            ON CONFLICT (run, name, unit, value) DO UPDATE SET fence = excluded.fence""",
        *(run.n, run.fence, *key, priority, turn),
        *(*key, priority, turn),
        *(*key, priority),
    )


def count_by_limit(tx: Tx) -> dict[str, int]:
    return dict(tx.run(f"SELECT w.name, count(DISTINCT w.run) {_STILL_PARKED} GROUP BY w.name"))


def any_among(tx: Tx, keys: Sequence[Key], these: Sql) -> bool:
    """Whether one of these runs has parked for one of these buckets."""
    sql = f"SELECT 1 {_STILL_PARKED} AND {_OF_BUCKET} AND {these.text} LIMIT 1"
    return any(tx.run(sql, *key, *these.params) for key in keys)


class Due(NamedTuple):
    recalls: dict[Key, tuple[Bucket, int]]
    """How many runs to wake for each bucket."""
    over: list[str]
    """The slowdowns that have ended."""
    moving: list[Key]
    """The buckets that have parked runs, and can be expected to have room soon."""


def due(tx: Tx, most_waiting: int) -> Due:
    limits = rows.all_limits(tx)
    wanted = rows.read_buckets(tx, limits, rows.HAS_PARKED_RUNS)
    counts = {key: runs_to_recall(limits[key.limit], key.unit, bucket, most_waiting) for key, bucket in wanted.items()}
    moving = [key for key, bucket in wanted.items() if is_moving(limits[key.limit], key.unit, bucket)]
    return Due({key: (wanted[key], n) for key, n in counts.items() if n}, _ended(tx, limits, wanted), moving)


def _ended(tx: Tx, limits: Mapping[str, Limit], wanted: Mapping[Key, Bucket]) -> list[str]:
    if not any(limit.is_slowdown for limit in limits.values()):
        return []
    slowed = rows.read_buckets(tx, limits, f"substr(name, 1, {len(SLOWDOWN)}) = '{SLOWDOWN}'")
    return [key.limit for key, bucket in slowed.items() if key not in wanted and slowdowns.is_over(bucket)]


def recall(tx: Tx, most_waiting: int, holds: Sequence[Hold]) -> None:
    """Do what is due. Needs an exclusive transaction."""
    found = due(tx, most_waiting)
    held = scopes.held((hold for hold in holds if hold.scope.uses is None), tx.now)
    for key, (bucket, count) in found.recalls.items():
        _wake_next(tx, key, count, held)
        bucket.granted, bucket.recalled_at = 0, tx.now
    rows.save_buckets(tx, {key: bucket for key, (bucket, _) in found.recalls.items()})
    for name in found.over:
        rows.remove(tx, name)
        events.add(tx, SYSTEM, "slowdown_ended", limit=name, upstream=name.removeprefix(SLOWDOWN))


def _wake_next(tx: Tx, key: Key, count: int, held: Sql) -> None:
    """Held runs would use none of the room. They leave the line together, and ask again when their hold is lifted."""
    parked = f"SELECT w.run {_STILL_PARKED} AND {_OF_BUCKET}"
    first = f"{parked} ORDER BY w.priority DESC, w.round, w.run LIMIT ?"
    numbers = tx.column(first, *key, count)
    if runs.exists(tx, scopes.both(runs.numbered(numbers), held)):
        _wake(tx, key, tx.column(f"{parked} AND ({held.text})", *key, *held.params))
        numbers = tx.column(first, *key, count)
    _wake(tx, key, numbers)
    if len(numbers) < count:  # What is left is of runs that have moved on.
        tx.run(f"DELETE FROM limit_waits WHERE {_OF_BUCKET}", *key)


def _wake(tx: Tx, key: Key, numbers: Sequence[int]) -> None:
    tx.run(f"DELETE FROM limit_waits WHERE {_OF_BUCKET} AND run IN (?...)", *key, numbers)
    runs.wake(tx, numbers)
