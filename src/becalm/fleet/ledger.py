"""The signed, public log of who did what."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from becalm.fleet.actions import Operator
from becalm.fleet.runs import timeline
from becalm.fleet.runs.timeline import RecordedCall
from becalm.journal import storage
from becalm.journal.entries import KINDS
from becalm.journal.history import History, unknown_kind
from becalm.ledger import files, keyfile, keys, layout, listing, notes, publishing, signing, verifying
from becalm.ledger.keyfile import Key
from becalm.ledger.layout import Folder
from becalm.ledger.listing import LedgerEntry
from becalm.ledger.notes import Head, PublicKey
from becalm.ledger.receipts import Receipt
from becalm.ledger.stored import NoLedger, Stored
from becalm.ledger.trust import Keyring
from becalm.ledger.verifying import Witness
from becalm.model.errors import BadInput, BecalmError, NotVerified, Refused, StoreError
from becalm.model.names import check_id, visible
from becalm.store.connection import Tx
from becalm.store.ledger import ledger as rows

log = logging.getLogger("becalm")

MAX_LIMIT = 10_000
PathLike = str | os.PathLike[str]

_verifying = threading.Lock()


@dataclass(frozen=True)
class LedgerInfo:
    origin: str
    size: int
    public_key: str
    key_file: str | None
    """None if the private key is not on this machine."""
    changed: bool


@dataclass(frozen=True)
class LedgerPage:
    origin: str
    size: int
    public_key: str
    pinned: bool
    """False if the key was taken from the store, for want of the key's file."""
    problem: str | None
    entries: list[LedgerEntry]


@dataclass(frozen=True)
class Published:
    folder: str
    size: int
    added: int
    unsigned: int
    """Events that wait for a process with the private key."""
    public_key: str


@dataclass(frozen=True)
class Verified:
    """`journals`, `unsigned` and `sealed` are about a store; `run`, `entries` and `calls` about a receipt."""

    origin: str
    size: int
    root: str
    public_key: str
    pinned: bool = True
    journals: int = 0
    unsigned: int = 0
    sealed: bool = False
    run: str | None = None
    entries: list[LedgerEntry] = field(default_factory=list)
    calls: list[RecordedCall] = field(default_factory=list)


def init_ledger(op: Operator, *, origin: str | None = None) -> LedgerInfo:
    """Make a key, keep it outside the store, and sign every event so far. Safe to repeat."""
    notes.ed25519()
    return _info(op, keys.start(op.store, op.actor, origin))


def rotate_ledger_key(op: Operator, *, lost: bool = False, reason: str | None = None) -> LedgerInfo:
    """Replace the key. The old one signs a handover, so its public key still verifies everything, unless `lost`."""
    keys.rotate(op.store, op.actor, lost=lost, reason=reason)
    return _info(op, True)


def ledger(op: Operator, *, run: str | None = None, limit: int = 50, before: int | None = None) -> LedgerPage:
    """The latest entries, newest first, each checked against the signed head. `before` is an entry's `event`."""
    if type(limit) is not int or not 1 <= limit <= MAX_LIMIT:
        raise BadInput(f"The limit must be from 1 to {MAX_LIMIT:,}, not {limit!r}.")
    if before is not None and (type(before) is not int or not 0 <= before < 2**63):
        raise BadInput(f"--before takes the number of an event, as `ledger ls` prints it, and not {before!r}.")
    run = None if run is None else check_id(run, "run id")
    return _page(op, lambda stored, believed: listing.page(stored, believed, run, limit, before))


def standing(op: Operator) -> LedgerPage | None:
    """The ledger's head, once whatever can be has been signed. None if the store has no ledger."""
    try:
        return _page(op, lambda stored, believed: [])
    except NoLedger:
        return None


@contextmanager
def checking(op: Operator) -> Iterator[tuple[Tx, Callable[[Sequence[int]], dict[int, LedgerEntry]]]]:
    """A view of the store, and what checks events in it against the ledger. It signs nothing."""
    key, earlier = None, {}
    with suppress(BecalmError):  # The history is listed all the same. `ledger ls` says what is wrong with the key.
        key = keyfile.find(op.store)
        earlier = signing.remembered(key)

    def check(events: Sequence[int]) -> dict[int, LedgerEntry]:
        try:
            stored = Stored(tx)
            believed = _problem(stored, key, earlier) is None
        except NotVerified:
            return {n: listing.shown(n, None, None, "failed") for n in events}
        except StoreError:
            raise
        except BecalmError:  # There is no ledger, or no library to check it with.
            return {}
        return {entry.event: entry for entry in listing.for_events(stored, believed, events)}

    with op.store.read() as tx:
        yield tx, check


def publish_ledger(op: Operator, folder: PathLike) -> Published:
    """Write what the folder lacks of the public log. Raises NotVerified rather than contradict the head there."""
    path = _path(folder)
    head, had = publishing.publish(op.store, keyfile.find(op.store), path)
    with op.store.read() as tx:
        unsigned, key = rows.count_events_after(tx, rows.end(tx)[1]), Stored(tx).keyring.current
    return Published(str(path), head.size, head.size - had, unsigned, str(key))


def receipt(op: Operator, run: str) -> str:
    """The text of a file that proves the run offline. It holds the run's data, so give it only to who may see that."""
    check_id(run, "run id")
    key = _signed_key(op)
    with op.store.read() as tx:
        made = Receipt.of(Stored(tx), run)
    made.check(key.public if key else made.keyring.current)
    return made.text()


def verify_ledger(
    op: Operator, path: PathLike | None = None, *, key: str | None = None, against: PathLike | None = None
) -> Verified:
    """Check the store or, with no need of one, a published folder or a receipt. Raises NotVerified.

    `key` is the public key, or a file that holds it. `against` is an earlier published folder, or its checkpoint.
    """
    trusted, witness = given_to_trust(key, against)
    if path is None:
        return _verify_store(op, trusted, witness)
    return verify_files(path, trusted, witness, lambda: keyfile.find(op.store))


def given_to_trust(key: str | None, against: PathLike | None) -> tuple[PublicKey | None, Witness | None]:
    return None if key is None else _public_key(key), None if against is None else Witness.at(_path(against))


def verify_for_a_client(op: Operator, key: str | None, witness: tuple[str, bytes] | None) -> Verified:
    """Takes no path: `witness` is the name and the content of a checkpoint. It reads the whole store, so they queue."""
    earlier = witness and Witness(witness[0], Head.parse(witness[1], witness[0]))
    with _verifying:
        return _verify_store(op, None if key is None else PublicKey.parse(key), earlier)


def _verify_store(op: Operator, trusted: PublicKey | None, witness: Witness | None) -> Verified:
    found = verifying.verify_store(op.store, keyfile.find(op.store), trusted, witness)
    return Verified(*_about(found.head, found.key), found.pinned, found.journals, found.unsigned, found.sealed)


def verify_files(
    path: PathLike, trusted: PublicKey | None, witness: Witness | None, find_own: Callable[[], Key | None]
) -> Verified:
    if _path(path).is_dir():
        folder = Folder(_path(path))
        keyring = folder.keyring()
        found = verifying.verify_folder(folder, keyring, trusted or _own_key(find_own(), keyring), witness)
        return Verified(*_about(found.head, found.key))
    if witness is not None:
        raise BadInput("A receipt is checked by itself. Leave out --against.")
    given = Receipt.read(_path(path))
    trusted = trusted or _own_key(find_own(), given.keyring)
    proven = given.check(trusted)
    return Verified(*_about(given.head, trusted), run=given.run, entries=proven, calls=_calls(given.journal))


def public_file(op: Operator, path: str) -> bytes | None:
    """A file of the public log, straight from the store."""
    if path == layout.CHECKPOINT:
        _signed_key(op)
    with op.store.read() as tx:
        return layout.served(Stored(tx), path)


def sign_what_was_done(op: Operator) -> None:
    """Leave no event of this operator's unsigned, if the key is here. The action stands whatever happens."""
    try:
        if op.store.has_written:
            _signed_key(op)
    except BecalmError as error:
        log.warning("The ledger was not signed. %s", visible(str(error)))


def _page(op: Operator, choose: Callable[[Stored, bool], list[LedgerEntry]]) -> LedgerPage:
    key = keyfile.find(op.store)
    with suppress(NotVerified, StoreError):  # The entries are listed all the same, with the problem.
        signing.catch_up(op.store, key)
    earlier = signing.remembered(key)
    with op.store.read() as tx:
        stored = Stored(tx)
        problem = _problem(stored, key, earlier)
        found = choose(stored, problem is None)
    return LedgerPage(stored.head.origin, stored.head.size, str(stored.keyring.current), bool(key), problem, found)


def _problem(stored: Stored, key: Key | None, earlier: dict[str, Head]) -> str | None:
    try:
        signing.checked_edge(stored, key, earlier)
        stored.last_event()
    except NotVerified as error:
        return str(error)
    return None


def _signed_key(op: Operator) -> Key | None:
    key = keyfile.find(op.store)
    signing.catch_up(op.store, key)
    return key


def _info(op: Operator, changed: bool) -> LedgerInfo:
    key = _signed_key(op)
    with op.store.read() as tx:
        stored = Stored(tx)
    here = str(key.path) if key and key.public == stored.keyring.current else None
    return LedgerInfo(stored.head.origin, stored.head.size, str(stored.keyring.current), here, changed)


def _about(head: Head, key: PublicKey) -> tuple[str, int, str, str]:
    return head.origin, head.size, head.root.hex(), str(key)


def _path(given: PathLike) -> Path:
    text = os.fspath(given)
    if not text or "\0" in text or len(text) > 1000 or any(len(os.fsencode(part)) > 255 for part in text.split("/")):
        raise BadInput("That is not a usable path.")
    return Path(text)


def _public_key(given: str) -> PublicKey:
    data = files.read(Path(given), 1024) if os.path.isfile(given) else None
    return PublicKey.parse((given if data is None else files.as_text(data)).strip())


def _own_key(own: Key | None, keyring: Keyring) -> PublicKey:
    """The key that a file names for itself proves nothing, so it has to come from elsewhere."""
    if own is None:
        raise BadInput("Say which public key you trust, as its keepers gave it to you: --key NAME+1a2b3c4d+AbC…")
    named = [key for key, _ in keyring.keys]
    return next((key for key in (own.public, *reversed(own.former)) if key in named), own.public)


def _calls(journal: Sequence[bytes]) -> list[RecordedCall]:
    parsed = storage.from_bytes(journal)
    for kind in sorted({entry["is"] for entry in parsed} - set(KINDS)):
        raise Refused(f"The receipt is what was signed, but its calls cannot be shown. {unknown_kind(kind)}")
    starts = [place for place, entry in enumerate(parsed) if entry["is"] == "start"]
    histories = (History(parsed[start:stop]) for start, stop in zip(starts, [*starts[1:], None], strict=False))
    return [call for history in histories for call in timeline.recorded(history, len(parsed), None)]
