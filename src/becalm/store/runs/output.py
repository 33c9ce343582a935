"""What runs emit."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from becalm.store.connection import Tx, columns
from becalm.store.runs.runs import RunRow

Kind = Literal["text", "value", "retract", "end"]
FENCE_SHIFT = 32

_ROW = columns("run int, place int, cycle int, kind text, source text, digest text, body bytes, at float")
_MARKER = columns("run int, place int, source text")
_CYCLE = columns("run int, cycle int")
_STILL_CLAIMED = f"""EXISTS (SELECT 1 FROM runs r WHERE r.n = given.run AND r.worker IS NOT NULL
                                                   AND r.fence = given.place >> {FENCE_SHIFT})"""


class OutputRow(NamedTuple):
    """A chunk, or a marker about a call's chunks. The table's schema says what the fields mean."""

    run: int
    place: int
    cycle: int
    kind: Kind
    source: str | None
    digest: str | None
    body: bytes
    at: float


class Emitted(NamedTuple):
    """How many rows of a run's present cycle are alike in this much."""

    source: str | None
    digest: str | None
    kind: Kind
    rows: int


def add(tx: Tx, rows: Sequence[OutputRow]) -> None:
    """Add those whose claim stands, and delete what they retract. Doing it twice changes nothing."""
    tx.bulk(f"INSERT INTO output SELECT * FROM given WHERE {_STILL_CLAIMED} ON CONFLICT DO NOTHING", _ROW, rows)
    if markers := [(row.run, row.place, row.source) for row in rows if row.kind == "retract"]:
        delete = f"""DELETE FROM output WHERE (run, place) IN (
                         SELECT o.run, o.place FROM given CROSS JOIN output o
                         WHERE o.run = given.run AND o.source = given.source AND o.place < given.place
                             AND {_STILL_CLAIMED})"""
        tx.bulk(delete, _MARKER, markers)


def emitted(tx: Tx, runs: Sequence[RunRow]) -> dict[int, list[Emitted]]:
    """What earlier executions of these runs have emitted."""
    select = """SELECT o.run, o.source, o.digest, o.kind, count(*) FROM given CROSS JOIN output o
                WHERE o.run = given.run AND o.cycle = given.cycle AND o.kind != 'retract'
                GROUP BY o.run, o.source, o.digest, o.kind ORDER BY min(o.place)"""
    found: dict[int, list[Emitted]] = {}
    for run, *fields in tx.bulk(select, _CYCLE, [(run.n, run.base_seq) for run in runs if run.fence > 1]):
        found.setdefault(run, []).append(Emitted(*fields))
    return found


def after(tx: Tx, run: int, place: int, limit: int) -> list[OutputRow]:
    select = "SELECT * FROM output WHERE run = ? AND place > ? ORDER BY place LIMIT ?"
    return [OutputRow(*row) for row in tx.run(select, run, place, limit)]


def last_places(tx: Tx, runs: Sequence[int]) -> dict[int, int]:
    """Of each run's newest row, or 0."""
    select = "SELECT n, coalesce((SELECT max(place) FROM output WHERE run = n), 0) FROM runs WHERE n IN (?...)"
    return dict(tx.run(select, list(runs)))


def place_before_last(tx: Tx, run: int, count: int) -> int | None:
    select = "SELECT place FROM output WHERE run = ? ORDER BY place DESC LIMIT 1 OFFSET ?"
    return next((place for (place,) in tx.run(select, run, count)), None)


def delete_earlier_cycles(tx: Tx, before_time: float, runs: Sequence[int], limit: int) -> int:
    """Delete up to `limit` old rows that no replay will look for, and return how many there were."""
    delete = """DELETE FROM output WHERE (run, place) IN (
                    SELECT o.run, o.place FROM runs r CROSS JOIN output o
                    WHERE r.n IN (?...) AND o.run = r.n AND o.cycle < r.base_seq AND o.at < ? LIMIT ?)
                RETURNING 1"""
    return len(tx.run(delete, list(runs), before_time, limit))
