"""Checking every journal against the heads that the ledger has for it."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from becalm.journal import chain
from becalm.journal.seals import SealKey
from becalm.ledger.entries import HEAD_KINDS, fields_of
from becalm.model.errors import NotVerified
from becalm.store.connection import Tx
from becalm.store.ledger import ledger
from becalm.store.ledger.ledger import EventRow, JournalHead

RUNS_AT_ONCE = 500
_ALWAYS_LOGGED = ("waiting", "review", "in_doubt", "done", "failed", "cancelled")
"""A run in any other status may have written more since it was last logged, and then crashed."""


def head_in(event: EventRow) -> tuple[int, str] | None:
    """The position and hash in a journal that the event vouches for."""
    if event.kind not in HEAD_KINDS or not isinstance(event.run, str):
        return None
    data = fields_of(event.data)
    if data.get("damaged"):  # A worker refused it, and the journal may since have been restored.
        return None
    seq, head = data.get("seq"), data.get("head")
    return (seq, head) if type(seq) is int and 0 <= seq < 2**63 and isinstance(head, str) else None


def check_logged_heads(tx: Tx, events: Sequence[EventRow]) -> None:
    """Each head must be in its journal, unless the run was pruned afterwards."""
    heads = {event: head for event in events if (head := head_in(event))}
    found = ledger.journal_hashes(tx, [(event.n, str(event.run), seq) for event, (seq, _) in heads.items()])
    wrong = [event for event, (_, head) in heads.items() if event.n not in found or found[event.n].hex() != head]
    pruned = ledger.latest_events(tx, list({str(event.run) for event in wrong}), ["prune"]) if wrong else {}
    for event in wrong:
        if event.run not in pruned or pruned[event.run].n < event.n:
            how = "was rewritten" if event.n in found else "was cut short or deleted"
            raise _fault(tx, event, f"The journal of run {event.run} {how}")


def check_all(tx: Tx, seal_key: SealKey | None) -> int:
    """Recompute every chain. Returns how many there are."""
    count, after = 0, None
    while runs := ledger.journal_heads(tx, after, RUNS_AT_ONCE):
        logged = ledger.latest_events(tx, [run.id for run in runs], HEAD_KINDS)
        journals = groupby(ledger.links(tx, runs[0].n, runs[-1].n), itemgetter(0))
        n, links = next(journals, (None, iter(())))
        for run in runs:
            while isinstance(n, int) and n < run.n:  # Rows of no run, which nothing reads.
                n, links = next(journals, (None, iter(())))
            event = logged.get(run.id)
            event = None if event is None or event.kind == "prune" else event
            how = _broken(run, links if n == run.n else iter(())) or _unlogged(run, event)
            sealer = seal_key if run.needs_seal else None
            if how is None and sealer and not sealer.accepts(run.id, run.seq, run.hash, run.seal):
                how = "is not sealed with the ledger's key"
            if how is not None:
                raise _fault(tx, event, f"The journal of run {run.id} {how}")
        count, after = count + len(runs), runs[-1].n
    return count


def _broken(run: JournalHead, links: Iterator[tuple[int, int, bytes, bytes]]) -> str | None:
    previous, count = chain.origin(run.id), 0
    for _, seq, body, stored in links:
        previous = chain.link(previous, body)
        if seq != count or previous != stored:
            return f"was changed at its row {count}"
        count += 1
    return None if (count - 1, previous) == (run.seq, run.hash) else "does not end where the run says"


def _unlogged(run: JournalHead, event: EventRow | None) -> str | None:
    if run.status not in _ALWAYS_LOGGED and (event is None or event.kind not in ("done", "cancelled")):
        return None
    if event is None or head_in(event) != (run.seq, run.hash.hex()):
        return "goes on past the last head that was logged"
    logged = fields_of(event.data).get("status")
    if run.status != logged and {run.status, str(logged)} & {"done", "cancelled"}:
        return f"belongs to a run that is marked {run.status}, and was logged as {logged}"
    return None


def _fault(tx: Tx, event: EventRow | None, what: str) -> NotVerified:
    for row in ledger.entries_for(tx, [event.n] if event else []):
        return NotVerified(f"{what}. Entry {row.place} has its head.", row.place)
    return NotVerified(f"{what}.")
