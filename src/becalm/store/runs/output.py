"""What runs emit."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from becalm.model.status import Status
from becalm.rules.holds import Hold
from becalm.store import run_keys, scopes
from becalm.store.connection import Rows, Tx, columns
from becalm.store.keyring import is_encrypted
from becalm.store.runs.runs import RunRow
from becalm.store.scopes import HAS_A_WORKER

Kind = Literal["text", "value", "retract", "end"]
FENCE_SHIFT = 32

_ROW = columns("run int, place int, cycle int, seq int, kind text, source text, digest text, body bytes, at float")
_MARKER = columns("run int, place int, source text")
_PLACE = columns("run int, place int")
_CYCLE = columns("run int, cycle int, head int")
_STILL_CLAIMED = f"""EXISTS (SELECT 1 FROM runs r WHERE r.n = given.run AND {HAS_A_WORKER}
                                                   AND r.fence = given.place >> {FENCE_SHIFT})"""


class OutputRow(NamedTuple):
    """A chunk, or a marker about a call's chunks. The table's schema says what the fields mean."""

    run: int
    place: int
    cycle: int
    seq: int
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
    ahead: bool
    """They came after an entry that the journal does not have."""
    rows: int


class Head(NamedTuple):
    """How a run stands, and the place of its newest row, or 0."""

    run: int
    status: Status
    updated_at: float
    place: int
    fence: int


def add(tx: Tx, rows: Sequence[OutputRow], *, encrypt: bool) -> None:
    """Add those whose claim stands, and delete what they retract. Doing it twice changes nothing."""
    if encrypt:
        keys = run_keys.for_writing_numbered(tx, {row.run for row in rows})
        rows = [row._replace(body=run_keys.under(keys.get(row.run), row.body)) for row in rows]
    tx.bulk(f"INSERT INTO output SELECT * FROM given WHERE {_STILL_CLAIMED} ON CONFLICT DO NOTHING", _ROW, rows)
    if markers := [(row.run, row.place, row.source) for row in rows if row.kind == "retract"]:
        delete = f"""DELETE FROM output WHERE (run, place) IN (
                         SELECT o.run, o.place FROM given CROSS JOIN output o
                         WHERE o.run = given.run AND o.source = given.source AND o.place < given.place
                             AND {_STILL_CLAIMED})"""
        tx.bulk(delete, _MARKER, markers)


def emitted(tx: Tx, runs: Sequence[RunRow]) -> dict[int, list[Emitted]]:
    """What earlier executions of these runs have emitted."""
    select = """SELECT o.run, o.source, o.digest, o.kind, o.seq > given.head, count(*) FROM given CROSS JOIN output o
                WHERE o.run = given.run AND o.cycle = given.cycle AND o.kind != 'retract'
                GROUP BY o.run, o.source, o.digest, o.kind, o.seq > given.head ORDER BY min(o.place)"""
    found: dict[int, list[Emitted]] = {}
    for run, *fields in tx.bulk(select, _CYCLE, [(run.n, run.base_seq, run.head_seq) for run in runs if run.fence > 1]):
        found.setdefault(run, []).append(Emitted(*fields))
    return found


def after(tx: Tx, run: int, place: int, limit: int) -> list[OutputRow]:
    select = "SELECT * FROM output WHERE run = ? AND place > ? ORDER BY place LIMIT ?"
    return _decrypted(tx, tx.run(select, run, place, limit))


def after_each(tx: Tx, places: Sequence[tuple[int, int]]) -> dict[tuple[int, int], list[OutputRow]]:
    """All that follows each of these places of a run, in one query."""
    select = """SELECT given.place, o.* FROM given CROSS JOIN output o
                WHERE o.run = given.run AND o.place > given.place ORDER BY o.place"""
    found: dict[tuple[int, int], list[OutputRow]] = {each: [] for each in places}
    rows = tx.bulk(select, _PLACE, list(found))
    for (place, *_), row in zip(rows, _decrypted(tx, [each[1:] for each in rows]), strict=True):
        found[row.run, place].append(row)
    return found


def _decrypted(tx: Tx, found: Rows) -> list[OutputRow]:
    rows = [OutputRow(*each) for each in found]
    if not any(is_encrypted(row.body) for row in rows):
        return rows
    bodies = run_keys.decrypted(tx, [(row.run, row.body) for row in rows], "A run's output")
    return [row._replace(body=body) for row, body in zip(rows, bodies, strict=True)]


def heads(tx: Tx, ids: Sequence[str], holds: Sequence[Hold]) -> dict[str, Head]:
    """Of those of these runs that exist. It is asked many times a second, so it reads no more than followers need."""
    status = scopes.status(holds, tx.now)
    select = f"""SELECT r.id, r.n, {status.text}, r.updated_at,
                        coalesce((SELECT max(o.place) FROM output o WHERE o.run = r.n), 0), r.fence
                 FROM runs r WHERE r.id IN (?...)"""
    return {id: Head(*fields) for id, *fields in tx.run(select, *status.params, list(ids))}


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
