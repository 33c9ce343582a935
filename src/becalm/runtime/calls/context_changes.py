"""Changes that a call makes to objects around it. They are recorded with its outcome, and made again in a replay."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from becalm.runtime.state.execution import Frame, current


class Carried(Protocol):
    def snapshot(self) -> Any: ...

    def changes_since(self, snapshot: Any) -> Any:
        """A value to record, which is false if there are none. Raises Unstorable."""

    def apply(self, changes: Any, *, made_here: bool) -> None:
        """`made_here` says that the call has just run, on these very objects."""


_carried: ContextVar[tuple[Frame | None, Carried | None]] = ContextVar("becalm_carried", default=(None, None))


@contextmanager
def carrying(objects: Carried) -> Iterator[None]:
    """For the calls that this code makes itself. Those inside them are skipped along with them."""
    token = _carried.set((current.get(), objects))
    try:
        yield
    finally:
        _carried.reset(token)


def around(frame: Frame) -> Carried | None:
    of, objects = _carried.get()
    return objects if of is frame else None
