"""A blocking library's requests to a model: made in a thread, read on the loop, and handed back to blocking code."""

import asyncio
import socket
import threading
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from becalm import sync
from becalm.runtime.adapters import current, frame_for, portals, threaded

T = TypeVar("T")

_END = object()


class _Connections:
    """Those on which a thread is reading. It cannot be cancelled, but it wakes when they are shut."""

    def __init__(self) -> None:
        self._sockets: set[socket.socket] = set()
        self._lock = threading.Lock()
        self.given_up = False

    def add(self, response: Any) -> None:
        stream, close = response.extensions.get("network_stream"), response.close
        # Other requests share an HTTP/2 connection.
        if stream is None or response.http_version == "HTTP/2" or response.is_closed:
            return
        # A handle of our own, since closing the client takes its handle away and leaves the reader blocked.
        connection = socket.socket(fileno=socket.dup(stream.get_extra_info("socket").fileno()))

        def release() -> None:
            with self._lock:  # It goes back to the pool, for other runs.
                self._sockets.discard(connection)
                connection.close()
            close()

        with self._lock:
            self._sockets.add(connection)
        response.close = release
        if self.given_up:
            self.shut()

    def shut(self) -> None:
        with self._lock:
            self.given_up = True
            while self._sockets:
                with self._sockets.pop() as connection, suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


_connections: ContextVar[_Connections | None] = ContextVar("becalm_connections", default=None)


def close_if_given_up(response: Any) -> None:
    """Have an httpx response end at once, if whoever reads `from_thread` stops before this thread has closed it."""
    if (connections := _connections.get()) is not None:
        connections.add(response)


async def from_thread(produce: Callable[[], Iterable[T]]) -> AsyncGenerator[T, None]:
    """Yield the items of a blocking iterable, inside a call."""
    loop, connections = asyncio.get_running_loop(), _Connections()
    items: asyncio.Queue[Any] = asyncio.Queue()

    def pump() -> None:
        _connections.set(connections)
        for item in produce():
            if connections.given_up:
                return
            portals.post(loop, partial(items.put_nowait, item))

    pumping = asyncio.ensure_future(threaded(frame_for("A model call"), "model", pump))
    pumping.add_done_callback(lambda _: items.put_nowait(_END))
    try:
        while (item := await items.get()) is not _END:
            yield item
        pumping.result()
    finally:
        connections.shut()
        if not pumping.cancel() and not pumping.cancelled():
            pumping.exception()  # Or asyncio would log one that came too late to matter.


class Blocking(Iterator[T]):
    """An async iterator that has `aclose`, for blocking code."""

    def __init__(self, items: Any) -> None:
        self._items, self._frame = items, frame_for("A model's stream")

    def __next__(self) -> T:
        try:
            item: T = sync.call(self._items.__anext__)
        except StopAsyncIteration:
            raise StopIteration from None
        return item

    def close(self) -> None:
        """The garbage collector may call this in any thread. The stream then runs to its end, and is recorded."""
        frame = self._frame
        if current.get() is frame and not (frame.closed or frame.ex.closed or frame.ex.thread == threading.get_ident()):
            portals.leave(aclosing(self._items), None, None, None)
