"""Changes that a call makes to objects around it. They are recorded with its outcome, and made again in a replay."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from becalm.runtime.state.execution import Frame, current


class Tracked(Protocol):
    """Objects, such as a framework's context, whose changes can be read and made again."""

    def snapshot(self) -> Any: ...

    def changes_since(self, snapshot: Any) -> Any:
        """Return a value to record, which is false if there are none. Raises Unstorable."""

    def apply(self, changes: Any, *, made_here: bool) -> None:
        """Make the changes. `made_here` says that the call has just run, on these very objects."""


_tracked: ContextVar[tuple[Frame | None, Tracked | None]] = ContextVar("becalm_tracked", default=(None, None))


@contextmanager
def tracking(objects: Tracked) -> Iterator[None]:
    """Record changes to these for the calls that this code makes itself. A replay skips inner calls with those."""
    token = _tracked.set((current.get(), objects))
    try:
        yield
    finally:
        _tracked.reset(token)


def around(frame: Frame) -> Tracked | None:
    of, objects = _tracked.get()
    return objects if of is frame else None
