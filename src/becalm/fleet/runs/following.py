"""Following what a run emits, and how it stands, from any process."""

from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from becalm.fleet.actions import Operator
from becalm.fleet.runs.polling import Poller
from becalm.fleet.selection import check_limit
from becalm.journal import codec
from becalm.model.errors import BadInput, NotFound, StoreUnavailable
from becalm.model.names import brief, check_id
from becalm.model.status import FINAL, Status
from becalm.store.connection import Tx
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


Version = tuple[Status | None, float]
"""A run's status, and when it last changed."""
_ABSENT: Version = (None, 0.0)


class Position(NamedTuple):
    """How far a follower has come."""

    run: str
    after: int
    version: Version | None = None
    """Of the run as the follower last saw it. With None, anything is news."""


class News(NamedTuple):
    page: Output | None
    """None if there is no such run."""
    version: Version
    fence: int = 0


def output(op: Operator, run: str, *, after: str | None = None, limit: int = PAGE) -> Output:
    """What a run has emitted after the chunk with this id. `stream` follows it as it comes."""
    check_limit(limit)
    place = _place(after)
    with op.store.read() as tx:
        row = runs.get(tx, check_id(run, "run id"), holds.merged(tx))
        _check_history(row.id, place, row.fence)
        return _page(stored.after(tx, row.n, place, limit + 1), row.status, limit)


def news(tx: Tx, positions: Sequence[Position]) -> dict[Position, News]:
    """What is new for each of these followers. Those with nothing new are left out."""
    heads = stored.heads(tx, list({each.run for each in positions}), holds.merged(tx))
    changed = {
        each: head
        for each in positions
        if (head := heads.get(each.run)) and (head.place > each.after or (head.status, head.updated_at) != each.version)
    }
    # Places are whole numbers, so for these followers all that is new fits a page.
    near = [(head.run, each.after) for each, head in changed.items() if head.place - each.after <= PAGE]
    read = stored.after_each(tx, near)
    found = {each: News(None, _ABSENT) for each in positions if each.run not in heads and each.version != _ABSENT}
    for each, head in changed.items():
        if (rows := read.get((head.run, each.after))) is None:
            rows = stored.after(tx, head.run, each.after, PAGE + 1)
        found[each] = News(_page(rows, head.status, PAGE), (head.status, head.updated_at), head.fence)
    return found


def tail(tx: Tx, run: str, count: int) -> str | None:
    """The id to give as `after` for only this many chunks, or None if the run has no more than that."""
    place = stored.place_before_last(tx, runs.get(tx, run).n, count)
    return None if place is None else str(place)


def _page(rows: Sequence[stored.OutputRow], status: Status, limit: int) -> Output:
    chunks = [
        Chunk(str(each.place), each.kind, call=each.source, at=each.at, **codec.loads(each.body)) for each in rows
    ]
    return Output(chunks[:limit], len(chunks) > limit, status)


def _check_history(run: str, place: int, fence: int) -> None:
    """New chunks would get places before this one, so its follower would miss them in silence."""
    if place >> stored.FENCE_SHIFT > fence:
        raise NotFound(
            f"Run {run} has not come as far as the chunk {place}. The store may have been restored. "
            "Leave the chunk out to read from the start."
        )


def _place(after: str | None) -> int:
    text = str(after or 0)
    if not (text.isascii() and text.isdecimal() and len(text) < 20 and int(text) < 2**63):
        raise BadInput(f"{brief(after)} is not the id of a chunk. Leave it out to read from the start.")
    return int(text)


class Follower:
    """Reads a run's output page by page, waiting for each. Once it has begun, it outlasts an outage of the store."""

    def __init__(self, poller: Poller[Position, News], run: str, after: str | None) -> None:
        self._poller, self._position = poller, Position(check_id(run, "run id"), _place(after))
        self._last: Output | None = None
        self._has_read, self._began_after = False, self._position.after
        self._status: Status | None = None

    @property
    def ended(self) -> bool:
        return self._last is not None and self._last.status in FINAL and not self._last.more

    def has_seen(self, status: Status, updated_at: float) -> bool:
        """Whether the run stood like this when the last page was read."""
        return self._position.version == (status, updated_at)

    def read_page(self) -> Output | None:
        """The next page as it is now, even if it is empty. None if there is no such run."""
        position = self._position._replace(version=None)
        return self._take(self._poller.look([position])[position])

    def next_page(self, timeout_s: float | None = None) -> Output | None:
        """The same, once there is something new. Raises TimeoutError if there is nothing in time."""
        if self._position.version is None and (found := self._read_now()):
            return self._take(found)
        with self._waiting() as future:
            return self._take(future.result(timeout_s))

    async def anext_page(self, timeout_s: float | None = None) -> Output | None:
        import asyncio  # A command never needs it, and it is slow to load.

        if self._position.version is None and (found := await asyncio.to_thread(self._read_now)):
            return self._take(found)
        with self._waiting() as future:
            async with asyncio.timeout(timeout_s):
                return self._take(await asyncio.wrap_future(future))

    def chunks(self, page: Output | None) -> list[Chunk]:
        """The page just read, with any change of status: `running` before its chunks, and any other after them."""
        if page is None:
            raise runs.not_found(self._position.run)
        told = self._change(page.status, self._began_after) if page.status == "running" else []
        return [*told, *page.chunks, *([] if page.more else self._change(page.status, self._position.after))]

    def _change(self, status: Status, place: int) -> list[Chunk]:
        before, self._status = self._status, status
        return [] if status == before else [Chunk(str(place), "status", status)]

    def _read_now(self) -> News | None:
        """Catching up is not the poller's job, so that it keeps no other follower waiting."""
        try:
            return self._poller.look([self._position])[self._position]
        except StoreUnavailable:
            if not self._has_read:
                raise
            return None

    def _waiting(self) -> AbstractContextManager[Future[News]]:
        busy = self._last is not None and self._last.status == "running"
        return self._poller.waiting(self._position, BUSY_POLL_S if busy else PARKED_POLL_S)

    def _take(self, found: News) -> Output | None:
        page, (run, after, _) = found.page, self._position
        if page is not None:
            _check_history(run, after, found.fence)
        self._last, self._has_read, self._began_after = page, True, after
        after = int(page.chunks[-1].id) if page and page.chunks else after
        self._position = Position(run, after, None if page and page.more else found.version)
        return page


class Stream:
    """A run's chunks until it ends, for a `for` or an `async for`."""

    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._unread: Iterator[Chunk] = iter(())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        while (chunk := next(self._unread, None)) is None:
            if self._follower.ended:
                raise StopIteration
            self._unread = iter(self._follower.chunks(self._follower.next_page()))
        return chunk

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        while True:
            for chunk in self._unread:
                yield chunk
            if self._follower.ended:
                return
            self._unread = iter(self._follower.chunks(await self._follower.anext_page()))
