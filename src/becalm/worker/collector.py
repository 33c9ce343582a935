"""Letting the garbage collector run less often while a worker serves."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

YOUNG_OBJECTS = 20_000
"""A group commit keeps thousands of objects alive for milliseconds. By default each would be examined many times."""

_lock = threading.Lock()
_saved: list[tuple[int, int, int]] = []


@contextmanager
def relaxed() -> Iterator[None]:
    """The last worker in the process to stop puts the thresholds back."""
    with _lock:
        young, *older = before = gc.get_threshold()
        _saved.append(before)
        if 0 < young < YOUNG_OBJECTS:
            gc.set_threshold(YOUNG_OBJECTS, *older)
    try:
        yield
    finally:
        with _lock:
            before = _saved.pop()
            if not _saved:
                gc.set_threshold(*before)
