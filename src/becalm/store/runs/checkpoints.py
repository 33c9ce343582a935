"""Reading a run's checkpoint, which always means validating its chain."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from becalm.journal import chain, storage
from becalm.journal.chain import BrokenChain
from becalm.journal.entries import KINDS, Decision, End
from becalm.journal.history import History, unknown_kind
from becalm.store.connection import Tx
from becalm.store.holds import holds
from becalm.store.runs import inbox, journals, output, restored_runs
from becalm.store.runs.restored_runs import Restored
from becalm.store.runs.runs import RunRow

_AT_ONCE = 256
_PENDING_FIELDS = {"call", "name", "kind", "args", "waits", "why"}


@contextmanager
def reading() -> Iterator[None]:
    """Whatever a journal holds, reading it raises only BrokenChain or NewerRelease, which concern that run alone."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise BrokenChain(f"its journal cannot be read ({type(error).__name__})") from None


@dataclass(slots=True)
class Checkpoint:
    """A run's stored journal, and what else its next execution needs."""

    run: RunRow
    links: journals.Links
    decisions: list[tuple[int, Decision]]
    """What operators decided since the last execution, with each decision's place in the inbox."""
    parked_s: float = 0.0
    """How long it has been parked, not counting holds."""
    restored: Restored | None = None
    """Set if the run may have gone further than this, because the store went back in time."""
    emitted: list[output.Emitted] = field(default_factory=list)
    whole: bool = True
    """Otherwise it has only its journal's last entry, and so gives no history."""

    def head(self) -> "Checkpoint":
        """As `load` gives it when not asked for the whole journal."""
        return replace(self, links=self.links[-1:], emitted=[], whole=False)

    def follows(self, before: "Checkpoint") -> bool:
        """Whether this is the claim that the other was read for, and nothing else has happened to the run since."""
        return self._replayed_from() == before._replayed_from()

    def _replayed_from(self) -> tuple[object, ...]:
        run = self.run
        row = (run.subject, run.fence, run.base_seq, run.head_seq, run.head_hash, run.forged, run.cancel)
        return (*row, self.links, self.decisions, self.restored)

    def history(self) -> History:
        """The journal without the waiting decisions. Raises BrokenChain or NewerRelease."""
        run = self.run
        encoded = _verify(run, self.links, run.base_seq)
        with reading():
            # A few at a time, so that each is folded while the processor still has it at hand.
            pages = (storage.from_bytes(encoded[at : at + _AT_ONCE]) for at in range(0, len(encoded), _AT_ONCE))
            first = next(pages)
            history = History(itertools.chain(first, itertools.chain.from_iterable(pages)))
        if history.start is not first[0]:
            raise BrokenChain("its journal does not begin with the run's latest input")
        if (history.start.get("run"), history.start.get("agent")) != (run.id, run.agent):
            raise BrokenChain("its journal belongs to another run or agent")
        return history

    def decided_history(self) -> History:
        """The journal as the next execution will see it."""
        history = self.history()
        with reading():
            for _, decision in self.decisions:
                history.apply(decision)
            if not all(call.keys() >= _PENDING_FIELDS for call in history.pending()):
                raise BrokenChain("its checkpoint does not say what it waits for")
        return history


def load(tx: Tx, runs: Sequence[RunRow], *, whole: bool = True) -> list[Checkpoint]:
    links = journals.links(tx, [(run.n, run.base_seq - 1 if whole else run.head_seq) for run in runs])
    decisions = inbox.decisions(tx, [run.n for run in runs])
    restored = restored_runs.among(tx, [run.n for run in runs])
    loaded = [Checkpoint(run, links[run.n], decisions.get(run.n, []), restored=restored.get(run.n)) for run in runs]
    emitted = output.emitted(tx, runs) if whole else {}  # Only the holder of a claim adds to it.
    for checkpoint in loaded:
        checkpoint.emitted, checkpoint.whole = emitted.get(checkpoint.run.n, []), whole
        if (since := _timers_running_since(checkpoint)) is not None:
            checkpoint.parked_s = holds.unheld_seconds(tx, checkpoint.run.subject, since)
    return loaded


def is_current(tx: Tx, run: RunRow) -> bool:
    """Whether this row, of a run that was parked, still names its journal's head."""
    same = "SELECT 1 FROM runs WHERE n = ? AND fence = ? AND head_seq = ?"
    return bool(tx.run(same, run.n, run.fence, run.head_seq))


def ending(tx: Tx, run: RunRow) -> End | None:
    """The entry with which a run ended, checked against the run's head. Raises BrokenChain or NewerRelease."""
    return ending_in(run, last_links(tx, [run])[run.n])


def last_links(tx: Tx, runs: Sequence[RunRow]) -> dict[int, journals.Links]:
    return journals.links(tx, [(run.n, run.head_seq - 1) for run in runs])


def ending_in(run: RunRow, links: journals.Links) -> End | None:
    """As `ending`, from the run's `last_links`."""
    with reading():
        (entry,) = storage.from_bytes(_verify(run, links, run.head_seq))
        if entry["is"] not in KINDS:
            raise unknown_kind(entry["is"])
    return entry if entry["is"] == "end" else None


def _verify(run: RunRow, links: journals.Links, base: int) -> list[bytes]:
    encoded = chain.verify(run.id, links, base, run.head_seq, run.head_hash)
    if run.forged:
        raise BrokenChain("its journal is not sealed with the ledger's key")
    return encoded


def _timers_running_since(checkpoint: Checkpoint) -> float | None:
    run, links = checkpoint.run, checkpoint.links
    if not links or run.head_seq == run.base_seq:  # It has only its input, which may be large.
        return None
    try:
        (entry,) = storage.from_bytes([links[-1][1]])
        return float(entry["at"]) if entry["is"] == "park" and entry.get("timers_run") else None
    except (ValueError, KeyError, TypeError, RecursionError):
        return None  # Validation will refuse it.
