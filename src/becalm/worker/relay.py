"""Passing on what several processes print, so that their lines stay whole."""

import os
import threading
from contextlib import suppress
from typing import IO

LONGEST_LINE = 16 * 2**20

writing = threading.Lock()
"""Hold it to write between the lines that are passed on."""


def start(source: IO[bytes], to: int) -> threading.Thread:
    """Copy to this file descriptor until the source ends. A shared pipe keeps only short writes whole."""
    thread = threading.Thread(target=_copy, args=(source, to), name="becalm-relay", daemon=True)
    thread.start()
    return thread


def _copy(source: IO[bytes], to: int) -> None:
    pending = bytearray()
    with source:
        while chunk := os.read(source.fileno(), 65536):
            pending += chunk
            if b"\n" in chunk or len(pending) > LONGEST_LINE:
                end = pending.rfind(b"\n") + 1 or len(pending)
                _write(to, pending[:end])
                del pending[:end]
    if pending:
        _write(to, pending + b"\n")


def _write(to: int, data: bytearray) -> None:
    with writing, suppress(OSError):  # Nobody reads any more, which is no reason to hold up a worker.
        while data:
            del data[: os.write(to, data)]
