"""Turning what a program writes into text that can be kept: decoded, with secrets masked, and of a bounded length."""

import codecs
import re
from collections.abc import Callable, Iterable

from becalm.model.names import HIDDEN


class Capture:
    """One stream. It keeps the start and the end, and hands all of it to `follow` as it comes."""

    def __init__(self, secrets: Iterable[bytes], max_chars: int, follow: Callable[[str], None]) -> None:
        self._secrets = sorted(secrets, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._max_chars, self._follow = max_chars, follow
        self._held = b""
        """The latest bytes, while they could be the start of a secret."""
        self._head = self._tail = ""
        self.left_out = 0

    def feed(self, data: bytes, *, last: bool = False) -> None:
        text = self._decoder.decode(self._masked(data, last) if self._secrets else data, last)
        self._follow(text)
        room = self._max_chars // 2 - len(self._head)
        self._head, tail = self._head + text[:room], self._tail + text[room:]
        extra = max(0, len(self._head) + len(tail) - self._max_chars)
        self._tail, self.left_out = tail[extra:], self.left_out + extra

    def finish(self) -> str:
        self.feed(b"", last=True)
        gap = f"\n[{self.left_out:,} characters are left out here]\n" if self.left_out else ""
        return self._head + gap + self._tail

    def _masked(self, data: bytes, last: bool) -> bytes:
        data = self._held + data
        end = len(data) if last else self._undecided(data)
        pieces, at = [], 0
        for found in self._pattern.finditer(data):
            if found.start() >= end:
                break
            pieces += [data[at : found.start()], HIDDEN.encode()]
            at = found.end()
        self._held = data[max(at, end) :]
        return b"".join([*pieces, data[at:end]])

    def _undecided(self, data: bytes) -> int:
        """Return where a secret may begin whose rest has yet to come."""
        for at in range(max(0, len(data) - len(self._secrets[0]) + 1), len(data)):
            if any(secret.startswith(data[at:]) for secret in self._secrets):
                return at
        return len(data)
