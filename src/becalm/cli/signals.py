"""SIGTERM and Ctrl-C, and ending the process. This is imported first, so it imports little."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

STOPS = (signal.SIGTERM, signal.SIGINT)


def on_stop(handler: Callable[[int], None]) -> None:
    for number in STOPS:
        signal.signal(number, lambda received, _: handler(received))


@contextmanager
def handling(handler: Callable[[int], None], numbers: Sequence[int] = STOPS) -> Iterator[None]:
    earlier = {number: signal.signal(number, lambda received, _: handler(received)) for number in numbers}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)


def end_process(status: int) -> NoReturn:
    """Exit without waiting for threads or tasks that will not stop."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def after(delay_s: float, act: Callable[[], object]) -> threading.Timer:
    timer = threading.Timer(delay_s, act)
    timer.daemon = True
    timer.start()
    return timer
