"""The private key's file, and beside it the latest head that was signed here. Neither is in the store."""

import logging
import os
import re
import secrets
from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path

from becalm.journal.seals import SealKey
from becalm.ledger import files, layout
from becalm.ledger.notes import Head, PrivateKey, PublicKey
from becalm.model.errors import BecalmError, NotFound
from becalm.store.database import Store
from becalm.store.engines.sqlite import SQLite

log = logging.getLogger("becalm")

VARIABLE = "BECALM_LEDGER_KEY"
MAX_BYTES = 1 << 20
SECRET_BYTES = 32


@dataclass(frozen=True)
class Key:
    """The ledger's private key, as its file holds it."""

    path: Path
    private: PrivateKey
    former: tuple[PublicKey, ...] = ()
    """The keys that handed over to this one, by which older receipts are known."""
    takes_over: SealKey | None = None
    """What the journals were sealed with when this key was made."""

    @classmethod
    def new(cls, path: Path, origin: str) -> "Key":
        return cls(path, PrivateKey(origin, secrets.token_bytes(SECRET_BYTES)))

    @property
    def public(self) -> PublicKey:
        return self.private.public

    @cached_property
    def seal(self) -> SealKey:
        return SealKey(sha256(b"becalm seal key\0" + self.private.seed).digest())

    @classmethod
    def parse(cls, path: Path, text: str) -> "Key | None":
        """None unless every word is understood: a line that was passed over would fail far from its cause."""
        try:
            first, *rest = words = text.split()
            fields = list(zip(rest[::2], rest[1::2], strict=True))
            former = tuple(PublicKey.parse(value) for name, value in fields if name == "former")
            seals = [SealKey(bytes.fromhex(value)) for name, value in fields if name == "takes-over"]
        except ValueError:
            return None
        if (private := PrivateKey.parse(first)) is None or any(len(seal.secret) != SECRET_BYTES for seal in seals):
            return None
        key = cls(path, private, former, seals[0] if seals else None)
        return key if key.text().split() == words else None

    def text(self) -> str:
        lines = [self.private.text(), *(f"former {key}" for key in self.former)]
        lines += [f"takes-over {self.takes_over.secret.hex()}"] if self.takes_over else []
        return "".join(f"{line}\n" for line in lines)

    def save(self, path: Path) -> None:
        with files.locked(path.parent):
            files.write(path, self.text().encode(), 0o600)
            files.sync(path.parent)

    def last_signed(self) -> Head | None:
        """Ask before reading the store, so that the store cannot merely be behind."""
        return layout.read_head(head_path(self.path))

    def remember(self, head: Head | None) -> None:
        if head is None:
            return
        try:
            with files.locked(self.path.parent):
                if (last := self.last_signed()) is None or last.size < head.size:
                    files.write(head_path(self.path), head.note)
        except BecalmError as error:  # A key is often mounted read-only, and signing without this beats not signing.
            _warn_once(f"{error} Until then, only a published head will reveal that the store was rolled back.")


def is_named() -> bool:
    return bool(os.environ.get(VARIABLE))


def place(store: Store) -> Path:
    # Never derived from the store's contents, or an edit there could hide the key from the workers.
    if is_named():
        return Path(os.environ[VARIABLE]).expanduser().absolute()
    if isinstance(store.dialect, SQLite):
        return Path(f"{store.dialect.path}.ledger-key")
    server = store.dialect.shown.partition("://")[2].rpartition("@")[2]
    name = f"{re.sub(r'[^A-Za-z0-9.]+', '-', server).strip('-')[-100:]}-{sha256(server.encode()).hexdigest()[:8]}"
    return Path(os.path.expanduser(os.environ.get("XDG_CONFIG_HOME") or "~/.config"), "becalm", f"{name}.ledger-key")


def head_path(key: Path) -> Path:
    return Path(f"{key}.head")


def find(store: Store) -> Key | None:
    """The store's key, if this process has it."""
    path = place(store)
    if not is_named():
        return load(path) if os.path.exists(path) else None
    if (key := load(path)) is None:
        raise NotFound(f"{VARIABLE} names {path}, and there is no such file. Put the ledger's key there.")
    return key


def load(path: Path) -> Key | None:
    data = files.read(path, MAX_BYTES)
    if data is None:
        return None
    if (key := Key.parse(path, files.as_text(data))) is None:
        raise BecalmError(
            f"{path} is not a ledger's private key. Restore it, or move it away and then: becalm ledger rotate --lost"
        )
    return key


@cache
def _warn_once(text: str) -> None:
    log.warning("%s", text)
