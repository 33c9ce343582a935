"""Limit rows and their buckets."""

import json
from collections.abc import Iterable, Mapping, Sequence

from becalm.model.rates import Rate
from becalm.model.scope import Scope
from becalm.rules.limits import Bucket, Key, Limit, Waiting
from becalm.store.connection import Rows, Tx, columns
from becalm.store.runs import runs
from becalm.store.scopes import HAS_A_WORKER

_KEY = columns("name text, unit text, value text")
_STATE = columns("name text, unit text, value text, state text")


def all_limits(tx: Tx) -> dict[str, Limit]:
    found = {}
    for name, scope, allows, each in tx.run("SELECT name, scope, allows, each_label FROM limits ORDER BY name"):
        rate, tokens, at_once, most_runs = json.loads(allows)
        rates = rate and Rate(*rate), tokens and Rate(*tokens)
        found[name] = Limit(name, Scope.from_json(json.loads(scope)), *rates, at_once, most_runs, each)
    return found


def save(tx: Tx, limit: Limit) -> None:
    """A limit that is set again keeps what has been used of it."""
    if (old := all_limits(tx).get(limit.name)) is not None and (old.rate, old.tokens) != (limit.rate, limit.tokens):
        buckets = read_buckets(tx, {old.name: old}, "name = ?", old.name)
        for key, bucket in buckets.items():
            bucket.follow(old, limit, key.unit)
        save_buckets(tx, buckets)
    if old is not None and (old.scope, old.each, old.units) != (limit.scope, limit.each, limit.units):
        _wake_all(tx, limit.name)  # They may need other buckets now, or none.
        kept = limit.units if old.each == limit.each else []
        tx.run("DELETE FROM buckets WHERE name = ? AND NOT unit IN (?...)", limit.name, kept)
    tx.change_rules()
    scope, allows = json.dumps(limit.scope.to_json()), json.dumps([limit.rate, limit.tokens, limit.at_once, limit.runs])
    tx.upsert("limits", "name", name=limit.name, scope=scope, allows=allows, each_label=limit.each)


def remove(tx: Tx, name: str) -> None:
    tx.change_rules()
    _wake_all(tx, name)
    for table in ("limits", "buckets"):
        tx.run(f"DELETE FROM {table} WHERE name = ?", name)


def _wake_all(tx: Tx, name: str) -> None:
    runs.wake(tx, tx.column("DELETE FROM limit_waits WHERE name = ? RETURNING run", name))


def lock_buckets(tx: Tx, keys: Iterable[Key]) -> dict[Key, Bucket]:
    """Read buckets, and keep other workers off them until the commit. In one order, so that two cannot deadlock."""
    sql = """INSERT INTO buckets (name, unit, value, state) SELECT *, '{}' FROM given WHERE true
             ON CONFLICT (name, unit, value) DO UPDATE SET state = buckets.state RETURNING name, unit, value, state"""
    return _buckets(tx.bulk(sql, _KEY, sorted(keys)))


def read_buckets(tx: Tx, limits: Mapping[str, Limit], condition: str = "1 = 1", *params: object) -> dict[Key, Bucket]:
    """The buckets `b` that meet a condition, as they stand now."""
    found = _buckets(tx.run(f"SELECT name, unit, value, state FROM buckets b WHERE {condition}", *params))
    for key, bucket in found.items():
        bucket.catch_up(limits[key.limit], key.unit, tx.now)
    free_lost_slots(tx, list(found.values()))
    return found


def save_buckets(tx: Tx, buckets: Mapping[Key, Bucket]) -> None:
    tx.bulk(
        """UPDATE buckets SET state = given.state FROM given
           WHERE buckets.name = given.name AND buckets.unit = given.unit AND buckets.value = given.value""",
        _STATE,
        [(*key, json.dumps({name: it for name, it in vars(bucket).items() if it})) for key, bucket in buckets.items()],
    )


def slot_name(run: runs.RunRow, number: int = 0) -> str:
    return f"{run.n} {run.fence} {number}"


def free_lost_slots(tx: Tx, buckets: Sequence[Bucket]) -> None:
    """A slot lasts no longer than the claim under which it was taken, so a crash or a park need not give it back."""
    if numbers := {int(slot.partition(" ")[0]) for bucket in buckets for slot in bucket.slots}:
        claims = tx.run(f"SELECT n, fence FROM runs r WHERE n IN (?...) AND {HAS_A_WORKER}", sorted(numbers))
        live = {f"{n} {fence}" for n, fence in claims}
        for bucket in buckets:
            bucket.slots = [slot for slot in bucket.slots if slot.rpartition(" ")[0] in live]


def delete_unused_buckets(tx: Tx) -> None:
    """A limit for each value of a label would otherwise keep a row for every value that it has ever seen."""
    limits = all_limits(tx)
    found = read_buckets(tx, limits, f"value <> '' AND NOT {HAS_PARKED_RUNS}")
    unused = [key for key, bucket in found.items() if not (bucket.used or bucket.slots or bucket.waiting)]
    tx.bulk("DELETE FROM buckets WHERE (name, unit, value) IN (SELECT * FROM given)", _KEY, unused)


HAS_PARKED_RUNS = "EXISTS (SELECT 1 FROM limit_waits w WHERE w.name = b.name AND w.unit = b.unit AND w.value = b.value)"


def _buckets(rows: Rows) -> dict[Key, Bucket]:
    found = {}
    for name, unit, value, state in rows:
        bucket = found[Key(name, unit, value)] = Bucket(**json.loads(state))
        bucket.waiting = {worker: Waiting(*each) for worker, each in bucket.waiting.items()}
    return found
