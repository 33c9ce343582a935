"""What was started before, which outlives the runs: pruned ids, and the files of `start --from`."""

from collections.abc import Sequence
from hashlib import sha256

from becalm.journal import codec, storage
from becalm.journal.codec import Tree
from becalm.store.connection import Tx, columns
from becalm.store.runs import journals
from becalm.store.runs.runs import RunRow

_PRUNED = columns("id text, input text")


def input_digest(id: str, agent: str, input: Tree) -> str:
    return sha256(codec.canonical([id, agent, input])).hexdigest()[:12]


def remember_pruned(tx: Tx, runs: Sequence[RunRow], *, with_inputs: bool) -> None:
    """Call it before the runs are deleted."""
    firsts = journals.first_entries(tx, [run.n for run in runs]) if with_inputs else {}

    def digest(run: RunRow) -> str | None:
        try:
            return input_digest(run.id, run.agent, storage.start_from_bytes(firsts[run.n])["input"])
        except (LookupError, ValueError, TypeError, RecursionError):  # A damaged run can be pruned too.
            return None

    tx.run("DELETE FROM pruned WHERE id IN (?...)", [run.id for run in runs])
    tx.bulk("INSERT INTO pruned (id, input) SELECT * FROM given", _PRUNED, [(run.id, digest(run)) for run in runs])


def forget_inputs(tx: Tx, ids: Sequence[str]) -> None:
    tx.run("UPDATE pruned SET input = NULL WHERE id IN (?...)", list(ids))


def pruned(tx: Tx, ids: Sequence[str]) -> dict[str, str | None]:
    """Those of the ids that were pruned, each with its input's digest if that is known."""
    return dict(tx.run("SELECT id, input FROM pruned WHERE id IN (?...)", list(ids)))


def file_started_at(tx: Tx, digest: str) -> float | None:
    at: float | None = tx.value("SELECT at FROM started_files WHERE digest = ?", digest)
    return at


def remember_file(tx: Tx, digest: str, at: float) -> None:
    tx.insert("started_files", digest=digest, at=at)


def starts(tx: Tx, ids: Sequence[str]) -> dict[str, tuple[int, float]]:
    """The number and the time of each run's latest `start` event."""
    found = tx.run("SELECT run, n, at FROM events WHERE run IN (?...) AND kind = 'start' ORDER BY n", list(ids))
    return {run: (n, at) for run, n, at in found}


def unlisted_file_started_at(tx: Tx, events: Sequence[tuple[int, float]]) -> float | None:
    """When a file with just these runs was started, if that was before format 2 began to list files.

    One command's events are adjacent and have one time. The file's newest runs are all that its command started.
    """
    last, at = max(events)
    if last > tx.value("SELECT unlisted_upto FROM fleet"):
        return None
    own = [n for n, each in events if each == at]
    around = "SELECT count(*) FROM events WHERE n BETWEEN ? AND ? AND at = ? AND kind = 'start'"
    return at if tx.value(around, min(own) - 1, last + 1, at) == len(own) else None
