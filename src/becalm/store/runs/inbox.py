"""What reaches a run from outside: messages, operators' decisions, and evidence about its effects."""

from collections.abc import Sequence
from typing import cast

from becalm.journal import codec, storage
from becalm.journal.entries import Decision, Evidence
from becalm.model.names import new_id
from becalm.store import run_keys
from becalm.store.connection import Tx, columns

_ROW = columns("run int, kind text, topic text, id text, body bytes")
_INSERT = "INSERT INTO inbox (run, kind, topic, id, body) SELECT * FROM given"


def add_message(tx: Tx, run: int, topic: str, id: str, body: bytes) -> None:
    tx.bulk(_INSERT, _ROW, [(run, "message", topic, id, run_keys.encrypted(tx, run, body))])


def message(tx: Tx, run: int, id: str) -> tuple[str, bytes] | None:
    for topic, body in tx.run("SELECT topic, body FROM inbox WHERE run = ? AND kind = 'message' AND id = ?", run, id):
        return topic, run_keys.decrypted(tx, [(run, body)], "A message")[0]
    return None


def take_message(tx: Tx, run: int, topic: str) -> tuple[int, codec.Tree] | None:
    oldest = "SELECT min(n) FROM inbox WHERE run = ? AND kind = 'message' AND topic = ? AND taken = 0"
    for n, body in tx.run(f"UPDATE inbox SET taken = 1 WHERE n = ({oldest}) RETURNING n, body", run, topic):
        return n, codec.loads(run_keys.decrypted(tx, [(run, body)], "A message")[0])["value"]
    return None


def add_stop(tx: Tx, run: int) -> None:
    tx.bulk(_INSERT, _ROW, [(run, "stop", "", new_id("s"), b"")])


def stops(tx: Tx, run: int, after: int) -> list[int]:
    """The stops that are yet to be obeyed. One that came before the last message received was for an earlier turn."""
    last = "SELECT coalesce(max(n), 0) FROM inbox WHERE run = ? AND kind = 'message' AND taken = 1"
    sql = f"SELECT n FROM inbox WHERE run = ? AND kind = 'stop' AND taken = 0 AND n > ? AND n > ({last}) ORDER BY n"
    return tx.column(sql, run, after, run)


def unread(tx: Tx, run: int) -> dict[str, int]:
    sql = "SELECT topic, count(*) FROM inbox WHERE run = ? AND kind = 'message' AND taken = 0 GROUP BY topic"
    return dict(tx.run(sql, run))


def mark(tx: Tx, numbers: Sequence[int], *, taken: bool) -> None:
    if numbers:
        tx.run("UPDATE inbox SET taken = ? WHERE n IN (?...)", int(taken), list(numbers))


def add_decisions(tx: Tx, decisions: Sequence[tuple[int, Decision]]) -> None:
    keys = run_keys.for_writing_numbered(tx, {run for run, _ in decisions})
    bodies = [(run, run_keys.under(keys.get(run), storage.to_bytes(entry))) for run, entry in decisions]
    tx.bulk(_INSERT, _ROW, [(run, "decision", "", new_id("d"), body) for run, body in bodies])
    tx.run("DELETE FROM early_validations WHERE run IN (?...)", [run for run, _ in decisions])  # They may pass now.


def decisions(tx: Tx, runs: Sequence[int]) -> dict[int, list[tuple[int, Decision]]]:
    found: dict[int, list[tuple[int, Decision]]] = {}
    sql = "SELECT run, n, body FROM inbox WHERE run IN (?...) AND kind = 'decision' AND taken = 0 ORDER BY n"
    rows = tx.run(sql, list(runs))
    for (run, n, _), body in zip(rows, run_keys.readable(tx, [(run, body) for run, _, body in rows]), strict=True):
        found.setdefault(run, []).append((n, _decision(body or b"")))
    return found


def _decision(body: bytes) -> Decision:
    """One that is damaged must fail its own run's validation, and not the reading of many runs'."""
    try:
        (decision,) = storage.from_bytes([body])
    except (ValueError, TypeError, RecursionError):
        return cast(Decision, {"is": None})
    return cast(Decision, decision)


def add_evidence(tx: Tx, run: int, key: str, evidence: Evidence) -> None:
    """What a worker learned of the effect with this key after it had lost the run."""
    if tx.run("SELECT 1 FROM runs WHERE n = ?", run):  # Or it would outlast an `erase`.
        body = run_keys.encrypted(tx, run, storage.to_bytes(evidence))
        tx.bulk(_INSERT, _ROW, [(run, "evidence", key, new_id("e"), body)])


def returned(tx: Tx, run: int, key: str | None) -> bool:
    """Whether a worker that had lost the run saw the effect with this key return."""
    return any(of == key and ("result" in entry or entry.get("happened")) for of, entry in evidence(tx, run))


def evidence(tx: Tx, run: int) -> list[tuple[str, Evidence]]:
    found = tx.run("SELECT topic, body FROM inbox WHERE run = ? AND kind = 'evidence' ORDER BY n", run)
    bodies = run_keys.decrypted(tx, [(run, body) for _, body in found], "What a worker reported of an effect")
    return [(key, cast(Evidence, storage.from_bytes([body])[0])) for (key, _), body in zip(found, bodies, strict=True)]
