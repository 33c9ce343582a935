"""The keys that this process has, and encrypting one value. No SQL."""

import os
import re
import secrets
from base64 import b64decode, b64encode
from contextlib import suppress
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import Any

from becalm.model.errors import BadInput, NoKey

VARIABLE = "BECALM_ENCRYPTION_KEY"
PREFIX = "becalm-key-"
MARK, TEXT_MARK = b"\0bc\1", "\1bc:"
"""What an encrypted value begins with, so that a store can hold both kinds while it is being encrypted."""
NONCE_BYTES = 12
OVERHEAD = len(MARK) + NONCE_BYTES + 16
MAX_FILE_BYTES = 2**16
_KEY = re.compile(rf"{PREFIX}([0-9a-f]{{64}})([0-9a-f]{{4}})")


def new_key() -> str:
    secret = secrets.token_bytes(32)
    return f"{PREFIX}{secret.hex()}{_id(secret)[:4]}"


def is_configured() -> bool:
    return bool(os.environ.get(VARIABLE, "").strip())


def for_log(text: object) -> str:
    """Return text that may quote a run's values, unless those are meant to be encrypted."""
    return "(left out of the log, since the store is encrypted)" if is_configured() else str(text)


def fault_for_log(error: Exception) -> Exception:
    """Return an unexpected error with its type and traceback, and its message and causes only as `for_log` allows."""
    if not is_configured():
        return error
    return Exception(f"{type(error).__name__} {for_log(error)}").with_traceback(error.__traceback__)


class RunKey:
    """Encrypts one run's values with AES-256-GCM."""

    def __init__(self, secret: bytes) -> None:
        self._cipher = _library("ciphers.aead").AESGCM(secret)

    def encrypt(self, data: bytes) -> bytes:
        nonce = os.urandom(NONCE_BYTES)
        return b"".join((MARK, nonce, self._cipher.encrypt(nonce, data, None)))

    def decrypt(self, stored: bytes) -> bytes | None:
        """None if it was changed."""
        start = len(MARK) + NONCE_BYTES
        with suppress(import_module("cryptography.exceptions").InvalidTag, ValueError):
            data: bytes = self._cipher.decrypt(stored[len(MARK) : start], stored[start:], None)
            return data
        return None

    def encrypt_text(self, text: str) -> str:
        return TEXT_MARK + b64encode(self.encrypt(text.encode(errors="surrogatepass"))).decode()

    def decrypt_text(self, stored: str) -> str | None:
        with suppress(ValueError):
            data = self.decrypt(b64decode(stored.removeprefix(TEXT_MARK)))
            return None if data is None else data.decode(errors="surrogatepass")
        return None


def is_encrypted(stored: object) -> bool:
    return (
        stored.startswith(MARK)
        if isinstance(stored, bytes)
        else isinstance(stored, str) and stored.startswith(TEXT_MARK)
    )


class Keyring:
    """The fleet's keys, as the variable gives them: the keys themselves or a file of them, the newest first."""

    def __init__(self) -> None:
        self._given = os.environ.get(VARIABLE, "").strip()
        self._keys: dict[str, bytes] = {}
        self.is_needed = True
        """False for a worker's own writes. An outcome must be recorded, even if the store has just been given a key."""

    @property
    def is_configured(self) -> bool:
        return bool(self._given)

    @property
    def newest(self) -> str:
        """The id of the first key."""
        if not self._given:
            raise NoKey(f"{VARIABLE} is not set. Make a key, and keep it safe: becalm key new")
        return next(iter(self._read()))

    def has(self, id: str) -> bool:
        """A file is read again for a key that is not known, so a rotation needs no restart."""
        if id not in self._keys and self._given:
            with suppress(NoKey):
                self._read()
        return id in self._keys

    def require(self, id: str) -> None:
        if not self.has(id):
            here = f"has only {', '.join(self._read())}" if self._given else "is not set"
            raise NoKey(
                f"The store is encrypted with the key {id}, and {VARIABLE} {here}. "
                "Nothing is damaged, and nothing was changed. Set it to that key, or to a file that holds it."
            )

    def check(self) -> None:
        """Raise NoKey or BadInput unless there is a key that can be used."""
        self.wrap(self.newest, bytes(32))

    def wrap(self, id: str, secret: bytes) -> bytes:
        self.require(id)
        wrapped: bytes = _library("keywrap").aes_key_wrap(self._keys[id], secret)
        return wrapped

    def unwrap(self, id: str, wrapped: bytes) -> bytes | None:
        """None if it was changed."""
        self.require(id)
        keywrap = _library("keywrap")
        with suppress(keywrap.InvalidUnwrap, TypeError):
            secret: bytes = keywrap.aes_key_unwrap(self._keys[id], wrapped)
            return secret
        return None

    def _read(self) -> dict[str, bytes]:
        """The variable is never echoed: it may be a key with a slip in it."""
        text = self._given
        if PREFIX not in text:
            try:
                with Path(text).expanduser().open("rb") as file:
                    # PowerShell's `>` writes UTF-16, and a key is ASCII.
                    text = file.read(MAX_FILE_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
            except OSError as error:
                if self._keys:  # A secret that is being replaced may be away for a moment.
                    return self._keys
                raise NoKey(
                    f"{VARIABLE} is no key, and no file that can be read ({error.strerror}). Check it."
                ) from None
        found = [(bytes.fromhex(secret), check) for secret, check in _KEY.findall(text)]
        if not found or len(found) != text.count(PREFIX) or any(_id(secret)[:4] != check for secret, check in found):
            raise NoKey(
                f"A key in {VARIABLE} is missing, cut short or mistyped. Copy it again, as `becalm key new` gave it."
            )
        keys = {_id(secret): secret for secret, _ in found}
        self._keys = {**self._keys, **keys}
        return keys


def _id(secret: bytes) -> str:
    return sha256(b"becalm key id\0" + secret).hexdigest()[:12]


def _library(name: str) -> Any:
    try:
        return import_module(f"cryptography.hazmat.primitives.{name}")
    except ImportError:
        raise BadInput("Encryption needs an extra. Install it: pip install 'becalm[encryption]'") from None
