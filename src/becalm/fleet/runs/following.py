"""Following what a run emits, and how it stands, from any process."""

import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from becalm.fleet.actions import Operator
from becalm.fleet.selection import check_limit
from becalm.journal import codec
from becalm.model.errors import BadInput, StoreUnavailable
from becalm.model.names import brief, check_id
from becalm.model.status import FINAL, Status
from becalm.store.holds import holds
from becalm.store.runs import output as stored
from becalm.store.runs import runs

PAGE = 1000
BUSY_POLL_S, PARKED_POLL_S = 0.02, 0.1


@dataclass(frozen=True)
class Chunk:
    """One thing that a follower is told."""

    id: str
    """Give it as `after` to go on from here."""
    kind: Literal["text", "value", "retract", "end", "status"]
    value: Any = None
    """A piece of a model's answer, what was given to `emit`, or the run's status."""
    call: str | None = None
    """The call that it came from. `retract` takes back all that this call has said, and `end` says that it is whole."""
    names: list[str] = field(default_factory=list)
    """Of that call and those around it, outermost first."""
    at: float | None = None


@dataclass(frozen=True)
class Output:
    """Some of what a run has emitted, and how it stood when that was read."""

    chunks: list[Chunk]
    more: bool
    status: Status


def output(op: Operator, run: str, *, after: str | None = None, limit: int = PAGE) -> Output:
    """What a run has emitted after the chunk with this id. `stream` follows it as it comes."""
    check_limit(limit)
    place = _place(after)
    with op.store.read() as tx:
        row = runs.get(tx, check_id(run, "run id"))
        if row.worker is None:  # Only then can a hold change its status.
            row = runs.get(tx, row.id, holds.in_force(tx))
        rows = stored.after(tx, row.n, place, limit + 1)
    chunks = [
        Chunk(str(each.place), each.kind, call=each.source, at=each.at, **codec.loads(each.body)) for each in rows
    ]
    return Output(chunks[:limit], len(chunks) > limit, row.status)


def _place(after: str | None) -> int:
    text = str(after or 0)
    if not (text.isascii() and text.isdecimal() and len(text) < 20 and int(text) < 2**63):
        raise BadInput(f"{brief(after)} is not the id of a chunk. Leave it out to read from the start.")
    return int(text)


class Follower:
    """Turns a run's output, read again and again, into one stream with its changes of status."""

    def __init__(self, after: str | None) -> None:
        self.after, self.ended, self.wait_s = str(_place(after)), False, 0.0
        self._status: Status | None = None

    def hear(self, page: Output) -> list[Chunk]:
        """Return what is new. A run says that it is running before its chunks, and why it stopped after them."""
        told = [] if page.status != "running" else self._change(page.status)
        if page.chunks:
            self.after = page.chunks[-1].id
        self.ended = page.status in FINAL and not page.more
        self.wait_s = 0 if page.more else BUSY_POLL_S if page.status in ("running", "queued") else PARKED_POLL_S
        return [*told, *page.chunks, *([] if page.more else self._change(page.status))]

    def _change(self, status: Status) -> list[Chunk]:
        before, self._status = self._status, status
        return [] if status == before else [Chunk(self.after, "status", status)]


class Stream:
    """A run's chunks until it ends, for a `for` or an `async for`. It outlasts an outage of the store."""

    def __init__(self, read: Callable[[str], Output], after: str | None) -> None:
        self._read, self._follower = read, Follower(after)
        self._has_read = False
        self._unread: Iterator[Chunk] = iter(())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        while (chunk := next(self._unread, None)) is None:
            if self._follower.ended:
                raise StopIteration
            time.sleep(self._follower.wait_s)
            self._unread = iter(self._poll())
        return chunk

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        import asyncio  # A command never needs it, and it is slow to load.

        while True:
            for chunk in self._unread:
                yield chunk
            if self._follower.ended:
                return
            await asyncio.sleep(self._follower.wait_s)
            self._unread = iter(await asyncio.to_thread(self._poll))

    def _poll(self) -> list[Chunk]:
        try:
            page, self._has_read = self._read(self._follower.after), True
        except StoreUnavailable:
            if not self._has_read:
                raise
            self._follower.wait_s = PARKED_POLL_S
            return []
        return self._follower.hear(page)
