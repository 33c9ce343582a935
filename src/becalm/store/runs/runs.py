"""Run rows: creating, finding and waking them."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from becalm.journal import chain
from becalm.journal.seals import SealKey
from becalm.model.errors import NotFound
from becalm.model.names import shell
from becalm.model.scope import Scope, Subject
from becalm.model.status import Status
from becalm.rules.holds import Hold
from becalm.store import priorities, run_keys, scopes
from becalm.store.connection import Row, Tx, columns
from becalm.store.keyring import RunKey, is_encrypted
from becalm.store.runs import journals, restored_runs
from becalm.store.scopes import Sql

COLUMNS = """n, id, agent, labels, ancestors, parent, because, created_at, updated_at, ready_at, needs, worker,
             fence, cancel, unsure, crashes, calls, refused_by, base_seq, head_seq, head_hash, seal"""
_NEW = columns("place int, id text, agent text, labels text, ancestors text, parent int, hash bytes")
_TAG = columns("run int, key text, value text")
_WOKEN = """pokes = pokes + 1, needs = NULL,
            ready_at = CASE WHEN status IN ('waiting', 'review', 'in_doubt') AND fence > 0 THEN ? ELSE ready_at END"""


@dataclass(frozen=True, slots=True, kw_only=True)
class RunRow:
    """A run as the store has it. `n` is its number there, and `fence` counts its claims. A bundle keeps less."""

    n: int = 0
    id: str
    agent: str
    labels: dict[str, str]
    ancestors: list[list[str]]
    parent: int | None = None
    status: Status
    because: str | None
    created_at: float = 0.0
    updated_at: float = 0.0
    ready_at: float | None = None
    needs: str | None = None
    worker: str | None = None
    fence: int = 0
    cancel: str | None
    unsure: int = 0
    crashes: int = 0
    calls: int
    refused_by: str = ""
    base_seq: int
    head_seq: int
    head_hash: bytes
    seal: bytes | None = None
    forged: bool = False
    """Its seal was checked, and does not fit."""
    key: RunKey | None = None
    """Set by a claim in an encrypted store."""

    @classmethod
    def of(cls, row: Row) -> "RunRow":
        row.update(labels=json.loads(row["labels"]), ancestors=json.loads(row["ancestors"]))
        row["head_hash"] = journals.as_bytes(row["head_hash"])
        if row.get("seal") is not None:
            row["seal"] = journals.as_bytes(row["seal"])
        return cls(**row)

    def checked(self, key: SealKey | None) -> "RunRow":
        fits = key is None or key.accepts(self.id, self.head_seq, self.head_hash, self.seal)
        return self if fits else replace(self, forged=True)

    @property
    def subject(self) -> Subject:
        ids, agents = zip((self.id, self.agent), *self.ancestors, strict=True)
        return Subject(ids, agents, self.labels)


@dataclass(frozen=True, slots=True)
class NewRun:
    id: str
    agent: str
    labels: Mapping[str, str]
    start: bytes
    """Its first journal entry."""
    parent: RunRow | None = None

    @property
    def ancestors(self) -> list[list[str]]:
        return [] if self.parent is None else [[self.parent.id, self.parent.agent], *self.parent.ancestors]


def create(tx: Tx, new: Sequence[NewRun]) -> list[bytes]:
    """Returns the head of each journal."""
    hashes = [chain.link(chain.origin(run.id), run.start) for run in new]
    rows = [
        (place, run.id, run.agent, json.dumps(run.labels), json.dumps(run.ancestors), run.parent and run.parent.n, hash)
        for place, (run, hash) in enumerate(zip(new, hashes, strict=True))
    ]
    insert = """
        INSERT INTO runs (id, agent, labels, ancestors, parent, head_hash, status, created_at, updated_at, ready_at)
        SELECT id, agent, labels, ancestors, parent, hash, 'queued', ?, ?, ? FROM given ORDER BY place
        RETURNING id, n"""
    numbers: dict[str, int] = dict(tx.bulk(insert, _NEW, rows, tx.now, tx.now, tx.now))
    keys = {numbers[id]: key for id, key in run_keys.for_writing(tx, numbers).items()}
    journals.append(tx, [(numbers[run.id], 0, run.start, hash) for run, hash in zip(new, hashes, strict=True)], keys)
    tags = [(numbers[run.id], key, value) for run in new for key, value in _tags(run)]
    tx.bulk("INSERT INTO tags (run, key, value) SELECT * FROM given", _TAG, tags)
    priorities.rank(tx, list(numbers.values()))
    restored_runs.add_new(tx, list(numbers.values()))
    tx.wake_workers()
    return hashes


def put_off(tx: Tx, id: str, until: float, because: str) -> None:
    """Have a run that was just created wait before it begins."""
    tx.update("runs", "id", id, status="waiting", ready_at=until, because=because)


def _tags(run: NewRun) -> set[tuple[str, str]]:
    lineage = {tag for id, agent in run.ancestors for tag in (("@run", id), ("@agent", agent))}
    return {*run.labels.items(), *lineage}


def find(tx: Tx, where: Sql, holds: Sequence[Hold] = (), *, limit: int | None = None) -> list[RunRow]:
    """Newest first, each with the status that people see under these holds."""
    status = scopes.status(holds, tx.now)
    sql = f"SELECT {COLUMNS}, {status.text} AS status FROM runs r WHERE {where.text} ORDER BY r.n DESC"
    if limit is not None:
        sql += f" LIMIT {int(limit)}"
    found = tx.rows(sql, *status.params, *where.params)
    if hidden := [row for row in found if is_encrypted(row["because"])]:
        for row, because in zip(
            hidden, run_keys.shown(tx, [(row["id"], row["because"]) for row in hidden]), strict=True
        ):
            row["because"] = because
    return [RunRow.of(row) for row in found]


def with_ids(tx: Tx, ids: Sequence[str]) -> list[RunRow]:
    return find(tx, Sql("r.id IN (?...)", (list(ids),)))


def unfinished_among(tx: Tx, ids: Sequence[str]) -> set[str]:
    return set(tx.column(f"SELECT id FROM runs WHERE id IN (?...) AND status {NOT_FINAL}", list(ids)))


def cancel_of(tx: Tx, n: int) -> str | None:
    how: str | None = tx.value("SELECT cancel FROM runs WHERE n = ?", n)
    return how


def with_numbers(tx: Tx, numbers: Sequence[int], holds: Sequence[Hold] = ()) -> list[RunRow]:
    return find(tx, numbered(numbers), holds)


def get(tx: Tx, id: str, holds: Sequence[Hold] = ()) -> RunRow:
    found = find(tx, Sql("r.id = ?", (id,)), holds)
    if not found:
        raise not_found(id)
    return found[0]


def not_found(id: str) -> NotFound:
    return NotFound(f"There is no run {shell(id)}. See what there is: becalm ls")


def descendants(tx: Tx, ids: Sequence[str]) -> list[RunRow]:
    return find(tx, Sql("r.n IN (SELECT run FROM tags WHERE key = '@run' AND value IN (?...))", (list(ids),)))


def unfinished_families(tx: Tx, where: Sql) -> list[int]:
    """The numbers of the unfinished among these runs and their descendants, in order."""
    own = f"(SELECT r.n, r.id, r.status FROM runs r WHERE {where.text}) own"
    sql = f"""SELECT n FROM {own} WHERE own.status {NOT_FINAL}
              UNION SELECT d.n FROM {own} CROSS JOIN tags t CROSS JOIN runs d
              WHERE t.key = '@run' AND t.value = own.id AND d.n = t.run AND d.status {NOT_FINAL}"""
    return sorted(tx.column(sql, *where.params, *where.params))


def ids_and_agents(tx: Tx, numbers: Sequence[int]) -> list[tuple[str, str]]:
    return tx.run("SELECT id, agent FROM runs WHERE n IN (?...) ORDER BY n", list(numbers))


def before(n: int | None) -> Sql:
    return scopes.TRUE if n is None else Sql("r.n < ?", (n,))


def id_has(part: str | None) -> Sql:
    if not part:
        return scopes.TRUE
    plain = part.replace("!", "!!").replace("%", "!%").replace("_", "!_")
    return Sql("lower(r.id) LIKE lower(?) ESCAPE '!'", (f"%{plain}%",))


UNFINISHED = Sql("r.status IN ('queued', 'running', 'waiting', 'review', 'in_doubt', 'refused')")
NOT_FINAL = "NOT IN ('done', 'failed', 'cancelled')"
"""Says the same of a status, for runs that another index finds: it keeps the planner off that of statuses."""
FAILED = Sql("r.status = 'failed'")
RUNNING = Sql("r.worker IS NOT NULL")
CONTINUED = Sql("r.base_seq > 0")
FINISHED = Sql("r.status IN ('done', 'failed', 'cancelled')")


def numbered(numbers: Sequence[int]) -> Sql:
    return Sql("r.n IN (?...)", (list(numbers),))


def longer_than(entries: int) -> Sql:
    """The unfinished runs with at least so many entries since their latest start. No index has them."""
    return scopes.both(UNFINISHED, Sql("r.head_seq - r.base_seq >= ?", (entries,)))


def prunable(before_time: float, gone: Sequence[int] = ()) -> Sql:
    """Finished long enough ago, with no run above it that may still ask for the result, as a failed one may.

    The runs in `gone` count as pruned. A run with a stale claim stays, because that stands in the way of quiet.
    """
    wanted = """SELECT 1 FROM tags t JOIN runs p ON p.id = t.value
                WHERE t.run = r.n AND t.key = '@run' AND p.n < r.n AND NOT p.n IN (?...)
                AND (p.updated_at >= ? OR p.status NOT IN ('done', 'cancelled'))"""
    free = f"NOT EXISTS ({wanted}) AND NOT EXISTS (SELECT 1 FROM ghosts g WHERE g.run = r.n)"
    return Sql(f"{FINISHED.text} AND r.updated_at < ? AND {free}", (before_time, list(gone), before_time))


def exists(tx: Tx, where: Sql) -> bool:
    return bool(tx.run(f"SELECT 1 FROM runs r WHERE {where.text} LIMIT 1", *where.params))


def count(tx: Tx, where: Sql) -> int:
    return int(tx.value(f"SELECT count(*) FROM runs r WHERE {where.text}", *where.params))


def count_covered(tx: Tx, scope: Scope) -> int:
    """How many unfinished runs a standing rule with this scope covers."""
    return count(tx, scopes.both(UNFINISHED, scopes.covered(scope)))


def count_finished(tx: Tx) -> dict[str, int]:
    return dict(tx.run(f"SELECT r.status, count(*) FROM runs r WHERE {FINISHED.text} GROUP BY 1"))


def unfinished_by_agent(tx: Tx, *, few_finished: bool = False) -> dict[str, int]:
    """With few finished, it is quicker to count all from an index, and take those away."""

    def counted(where: Sql) -> Counter[str]:
        return Counter(dict(tx.run(f"SELECT agent, count(*) FROM runs r WHERE {where.text} GROUP BY 1", *where.params)))

    return dict(counted(scopes.TRUE) - counted(FINISHED) if few_finished else counted(UNFINISHED))


def wake(tx: Tx, numbers: Sequence[int]) -> None:
    """Tell runs that something they may be waiting for has happened. One that has yet to begin keeps its time."""
    if numbers:
        tx.in_commit_order(lambda: _wake(tx, list(numbers)))
        tx.wake_workers()


def _wake(tx: Tx, numbers: list[int]) -> None:
    if not tx.is_alone:  # Waiting for a row that another worker is writing could deadlock.
        these = "FROM runs r WHERE n IN (?...)"
        busy = f"SELECT count(*) - (SELECT count(*) FROM (SELECT 1 {these} {tx.skip_locked}) free) {these}"
        if tx.value(busy, numbers, numbers):
            tx.require_exclusive()
    sql = f"UPDATE runs SET {_WOKEN} WHERE n IN (?...) AND status {NOT_FINAL} AND status <> 'refused'"
    tx.run(sql, tx.now, numbers)


def requeue(tx: Tx, numbers: Sequence[int]) -> None:
    """Make parked or failed runs ready, because a person has decided something about them."""
    wake(tx, numbers)
    tx.run(
        """UPDATE runs SET status = 'queued', because = NULL, ready_at = ?, updated_at = ?, refused_by = ''
           WHERE n IN (?...) AND status IN ('waiting', 'review', 'in_doubt', 'refused', 'failed')""",
        tx.now,
        tx.now,
        list(numbers),
    )


def ask_to_cancel(tx: Tx, numbers: Sequence[int], how: str) -> None:
    tx.run(f"UPDATE runs SET cancel = ?, {_WOKEN} WHERE n IN (?...)", how, tx.now, list(numbers))
    tx.wake_workers()


def delete(tx: Tx, numbers: Sequence[int]) -> None:
    for table in ("journal", "tags", "inbox", "artifacts", "output", "spend", "reviews", "ghosts", "restored_runs"):
        tx.run(f"DELETE FROM {table} WHERE run IN (?...)", list(numbers))
    tx.run("DELETE FROM limit_waits WHERE run IN (?...)", list(numbers))
    for table in ("accounts", "families"):
        tx.run(f"DELETE FROM {table} WHERE run IN (SELECT id FROM runs WHERE n IN (?...))", list(numbers))
    tx.run("DELETE FROM runs WHERE n IN (?...)", list(numbers))


def publish_agent(tx: Tx, name: str, schema: dict[str, Any], labels: Mapping[str, str]) -> None:
    tx.upsert("agents", "name", name=name, input_schema=json.dumps(schema), labels=json.dumps(labels))


def published_agent(tx: Tx, name: str) -> tuple[dict[str, Any] | None, dict[str, str]]:
    """The input schema and the labels that a worker published for an agent."""
    for schema, labels in tx.run("SELECT input_schema, labels FROM agents WHERE name = ?", name):
        return json.loads(schema), json.loads(labels)
    return None, {}


def add_labels(tx: Tx, run: RunRow, labels: Mapping[str, str]) -> None:
    tx.run("UPDATE runs SET labels = ? WHERE n = ?", json.dumps({**labels, **run.labels}), run.n)
    tags = [(run.n, key, value) for key, value in labels.items() if key not in run.labels]
    tx.bulk("INSERT INTO tags (run, key, value) SELECT * FROM given", _TAG, tags)
    priorities.rank(tx, [run.n])
