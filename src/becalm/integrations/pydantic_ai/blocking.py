"""pydantic-ai's blocking streams on the worker's loop. Its own bridge would start another loop, outside the run."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, closing
from inspect import isawaitable
from typing import Any

from becalm import sync
from becalm.integrations._models.threads import Blocking
from becalm.runtime.adapters import portals


class Bridge:
    """Stands for `SyncStreamBridge`. One task enters, reads and leaves the stream, as cancel scopes require.

    It is not the task that makes the thread's calls, because the caller need not ever leave the stream.
    """

    def __init__(self, manager: AbstractAsyncContextManager[Any], name: str) -> None:
        self._jobs: asyncio.Queue[Callable[[], Any] | BaseException | None] = asyncio.Queue()
        self.stream = portals.call(name, lambda: self._open(manager))

    def call(self, fn: Callable[..., Any], *args: Any) -> Any:
        return sync.call(self.do, lambda: fn(*args))

    def stream_sync(self, make: Callable[[], AsyncIterator[Any]]) -> Iterator[Any]:
        with closing(Blocking[Any](_Items(self, self.call(make)))) as items:
            for item in items:  # noqa: UP028 (`yield from` would close it a second time)
                yield item

    def shutdown(self, raised: Any = (None, None, None)) -> None:
        portals.leave(self, *raised)  # type: ignore[arg-type]

    async def do(self, job: Callable[[], Any]) -> Any:
        if self.task.done():
            raise RuntimeError("This synchronous stream is already closed.")
        self._jobs.put_nowait(job)
        return await self._answer()

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self.task.done():
            return
        if isinstance(error, asyncio.CancelledError):
            self.task.cancel()
        else:
            self._jobs.put_nowait(error)
        try:
            await self._answer()
        except Exception as raised:
            if raised is not error:
                raise

    async def _open(self, manager: AbstractAsyncContextManager[Any]) -> Any:
        self.task = asyncio.create_task(self._hold(manager))
        return await self._answer()

    async def _answer(self) -> Any:
        reply = self._reply = asyncio.get_running_loop().create_future()
        try:
            await asyncio.wait([reply, self.task], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.task.cancel()
            await asyncio.wait([self.task])
            raise
        return reply.result() if reply.done() else self.task.result()

    async def _hold(self, manager: AbstractAsyncContextManager[Any]) -> None:
        async with manager as stream:
            self._reply.set_result(stream)
            while (job := await self._jobs.get()) is not None:
                if isinstance(job, BaseException):
                    raise job
                try:
                    result = job()
                    self._reply.set_result(await result if isawaitable(result) else result)
                except Exception as error:
                    self._reply.set_exception(error)


class _Items:
    def __init__(self, bridge: Bridge, items: Any) -> None:
        self._bridge, self._items = bridge, items

    async def __anext__(self) -> Any:
        return await self._bridge.do(self._items.__anext__)

    async def aclose(self) -> None:
        if self._bridge.task.done():
            return
        if (closer := asyncio.current_task()) is not None and closer.cancelling():
            await self._bridge.__aexit__(None, asyncio.CancelledError(), None)
        elif hasattr(self._items, "aclose"):
            await self._bridge.do(self._items.aclose)
