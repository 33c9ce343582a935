"""One file that proves, to anyone with the public key, what a run did and who decided what about it."""

import json
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, takewhile
from pathlib import Path
from typing import Any

from becalm.journal import chain
from becalm.ledger import entries, files, journals, listing, tree
from becalm.ledger.listing import LedgerEntry
from becalm.ledger.notes import Head, PublicKey
from becalm.ledger.stored import Stored
from becalm.ledger.trust import Keyring
from becalm.model.errors import BadInput, Conflict, NotFound, NotVerified
from becalm.model.names import shell
from becalm.store import amending
from becalm.store.keyring import is_encrypted
from becalm.store.ledger import ledger
from becalm.store.ledger.ledger import EntryRow, EventRow
from becalm.store.run_keys import UNREADABLE
from becalm.store.runs import runs

FORMAT = "becalm receipt 1"
MAX_BYTES = 512 << 20
MAX_ENTRIES = 1_000_000


@dataclass(frozen=True)
class Proof:
    """An entry, the hashes that lead from it to the signed head, and the event and salt behind its digest."""

    index: int
    entry: bytes
    path: list[bytes]
    event: str
    salt: bytes


@dataclass(frozen=True)
class Receipt:
    """A run's journal, with a proof for each of its entries in the ledger."""

    run: str
    head: Head
    keyring: Keyring
    proofs: list[Proof]
    journal: list[bytes]
    """Up to the last head that is logged. Empty if the run was pruned."""

    @classmethod
    def of(cls, stored: Stored, run: str) -> "Receipt":
        events = _latest_life(ledger.events_before(stored.tx, None, MAX_ENTRIES, run))
        if not events:
            raise NotFound(f"The ledger has nothing on a run {shell(run)}. See what there is: becalm ls")
        rows = {row.event: row for row in ledger.entries_for(stored.tx, [event.n for event in events])}
        if len(rows) < len(events) and events[-1].n > stored.last_event():
            events = [event for event in events if event.n in rows]
        proofs = [_proof(stored, rows.get(event.n), event) for event in events]
        heads = [head for event in events if (head := journals.head_in(event))]
        if not heads:
            raise Conflict(
                f"No head of run {run} is signed yet. Try again once it has parked or ended, where the ledger's key is."
            )
        found = [] if any(event.kind == "prune" for event in events) else runs.with_ids(stored.tx, [run])
        links = ledger.links(stored.tx, found[0].n, found[0].n) if found else ()
        journal = [body for _, _, body, _ in takewhile(lambda link: link[1] <= heads[-1][0], links)]
        return cls(run, stored.head, stored.keyring, proofs, journal)

    @classmethod
    def read(cls, path: Path) -> "Receipt":
        with files.explained("read", path):
            too_large = path.is_file() and path.stat().st_size > MAX_BYTES
        if too_large:
            raise BadInput(f"{path} is larger than a receipt can be, which is {MAX_BYTES >> 20} MiB.")
        data = files.read(path, MAX_BYTES)
        if data is None:
            raise BadInput(f"There is no file or folder {path}. Give a published folder or a receipt.")
        given = entries.fields_of(data)
        if given.get("format") != FORMAT:
            raise NotVerified(
                f"{path} is not a receipt, or is a damaged one. One is made by: becalm ledger receipt RUN"
            )
        try:
            head = Head.parse(given["checkpoint"].encode(), f"The checkpoint in {path}")
            journal = [body.encode(errors="surrogatepass") for body in given["journal"]]
            proofs = [_parse_proof(each) for each in given["entries"]]
            return cls(given["run"].encode().decode(), head, Keyring.of(given["keys"]), proofs, journal)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise NotVerified(f"{path} is a damaged receipt: a part of it is missing or has the wrong form.") from None

    def text(self) -> str:
        proofs = [
            {
                "index": proof.index,
                "entry": proof.entry.decode(),
                "proof": [b64encode(hash).decode() for hash in proof.path],
                "event": proof.event,
                "salt": proof.salt.hex(),
            }
            for proof in self.proofs
        ]
        receipt = {
            "format": FORMAT,
            "run": self.run,
            "checkpoint": self.head.note.decode(errors="replace"),
            "keys": self.keyring.listed(),
            "entries": proofs,
            "journal": [body.decode(errors="surrogatepass") for body in self.journal],
        }
        text = json.dumps(receipt, indent=1) + "\n"
        if len(text) > MAX_BYTES:
            raise Conflict(f"Run {self.run} is too large for a receipt, which holds up to {MAX_BYTES >> 20} MiB.")
        return text

    def check(self, trusted: PublicKey) -> list[LedgerEntry]:
        """Returns what it proves, oldest first."""
        self.keyring.check(self.head, trusted)
        if [proof.index for proof in self.proofs] != sorted({proof.index for proof in self.proofs}):
            raise NotVerified("The receipt's entries are repeated or out of order.")
        proven = [(proof, self._event(proof)) for proof in self.proofs]
        heads = [(proof.index, head) for proof, event in proven if (head := journals.head_in(event))]
        if not heads:
            raise NotVerified("The receipt has no entry that vouches for a journal.")
        if self.journal or all(event.kind != "prune" for _, event in proven):
            self._check_journal(heads)
        shown = [(proof, e._replace(reason=UNREADABLE) if is_encrypted(e.reason) else e) for proof, e in proven]
        return [listing.shown(e.n, EntryRow(proof.index, e.n, proof.entry), e, "verified") for proof, e in shown]

    def _event(self, proof: Proof) -> EventRow:
        index, head = proof.index, self.head
        if not tree.includes(head.root, head.size, index, tree.leaf_hash(proof.entry), proof.path):
            raise NotVerified(f"Entry {index} is not in the signed ledger.", index)
        is_sound = entries.stands_for(proof.entry, proof.salt, proof.event) or self._was_amended(proof)
        if not is_sound or len(proof.salt) != entries.SALT_BYTES:
            raise NotVerified(f"Entry {index} and its event differ: one of them was changed.", index)
        event = EventRow._make(json.loads(proof.event))
        if event.run != self.run:
            raise NotVerified(f"Entry {index} is about another run.", index)
        return event

    def _was_amended(self, proof: Proof) -> bool:
        with suppress(ValueError, TypeError):
            event = EventRow._make(json.loads(proof.event))
            return entries.stands_for_amended(proof.entry, proof.salt, event, self._vouched)
        return False

    @cached_property
    def _vouched(self) -> set[str]:
        """The events that say so are checked in their own turn."""
        return amending.vouched_for(EventRow._make(json.loads(each.event)) for each in self.proofs)

    def _check_journal(self, heads: list[tuple[int, tuple[int, str]]]) -> None:
        hashes = list(accumulate(self.journal, chain.link, initial=chain.origin(self.run)))[1:]
        for index, (seq, head) in heads:
            if seq >= len(hashes) or hashes[seq].hex() != head:
                raise NotVerified(f"The journal is not the one whose head entry {index} has.", index)
        index, (seq, _) = heads[-1]
        if len(hashes) > seq + 1:
            raise NotVerified(f"The journal goes on past its last signed head, which entry {index} has.", index)


def _latest_life(newest_first: list[EventRow]) -> list[EventRow]:
    """Format 1 let a pruned run's id be used again."""
    life: list[EventRow] = []
    for event in newest_first:
        if event.kind == "prune" and any(each.kind in entries.HEAD_KINDS for each in life):
            break
        life.append(event)
    return life[::-1]


def _proof(stored: Stored, row: EntryRow | None, event: EventRow) -> Proof:
    if row is None or type(row.place) is not int:
        raise NotVerified(f"Event {event.n} has no entry. See: becalm ledger verify")
    salt = stored.salts.of_event(event.n)
    return Proof(row.place, row.body, stored.tree.inclusion(row.place), entries.event_text(event), salt)


def _parse_proof(given: dict[str, Any]) -> Proof:
    path = [b64decode(hash, validate=True) for hash in given["proof"]]
    if type(given["index"]) is not int or any(len(hash) != tree.HASH for hash in path):
        raise TypeError
    event = given["event"].encode().decode()
    return Proof(given["index"], given["entry"].encode(), path, event, bytes.fromhex(given["salt"]))
