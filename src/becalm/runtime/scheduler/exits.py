"""asyncio lets `sys.exit()` and KeyboardInterrupt in any callback end the event loop, and so every run on it."""

import asyncio
from collections.abc import Callable
from typing import Any

EXITS = (SystemExit, KeyboardInterrupt)


def contained(callback: Callable[..., object], *args: Any) -> None:
    """Run one of a run's callbacks."""
    try:
        callback(*args)
    except EXITS as error:
        task = getattr(callback, "__self__", None)
        if not (isinstance(task, asyncio.Task) and task.done()):  # A task keeps it for whoever awaits it.
            raise RuntimeError(f"A callback of a run raised {error!r}.") from error
