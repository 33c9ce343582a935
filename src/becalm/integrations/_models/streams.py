"""A streamed answer: handed to the caller as it comes, recorded whole, and replayed chunk by chunk."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Self

from becalm.runtime.adapters import Preview, enclosing_call, frame_for, rereading

Emit = Callable[[Any], None]
Producer = Callable[[Emit], Awaitable[Any]]


class Stream:
    """An async iterator of chunks. A stream that was cut yields what arrived, then raises, live and in replay."""

    result: Any = None
    """What the producer returned. None until the stream has ended, or if it was closed early."""

    def __init__(self, make_call: Callable[[Callable[[Producer], Awaitable[Any]]], Awaitable[Any]]) -> None:
        """`make_call` makes the step, whose body must return what the function that it is given returns."""
        self._frame = frame_for("A model's stream")
        self._rereading = rereading(self._frame)
        self._chunks: list[Any] = []
        self._read = 0
        self._news = asyncio.Event()
        self._preview: Preview | None = None
        self._stopper: asyncio.Timeout | None = None
        self._closed = False
        self._error: Exception | None = None
        self._task = asyncio.ensure_future(self._receive(make_call))
        self._task.add_done_callback(self._ended)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        while self._read >= len(self._chunks) and not self._task.done():
            self._news.clear()
            try:
                await self._news.wait()
            except asyncio.CancelledError:
                self._task.cancel()
                raise
        if self._closed:
            raise StopAsyncIteration
        if self._read >= len(self._chunks):
            self._task.result()
            raise StopAsyncIteration if self._error is None else self._error
        if self._preview is not None and not self._task.done():
            self._preview.read()
        self._read += 1
        return self._chunks[self._read - 1]

    async def aclose(self) -> None:
        """Stop the provider's work, and record what has arrived."""
        if not self._closed and not self._task.done():
            self._closed = True
            closer = asyncio.current_task()
            if not self._chunks or (closer is not None and closer.cancelling()):
                self._task.cancel()  # The agent has given the call up, and will do so again in a replay.
            elif self._stopper is not None:
                self._stopper.reschedule(0)
            await asyncio.wait([self._task])
        self._closed = True

    def has_been_read(self) -> None:
        """The agent's own code has had all that it will of the stream. A framework may hold chunks back for longer."""
        self._rereading.get(self._frame, set()).discard(self)

    async def _receive(self, make_call: Callable[[Callable[[Producer], Awaitable[Any]]], Awaitable[Any]]) -> None:
        try:
            recorded = await make_call(self._produce)
        except Exception as error:
            self._error = error
            self._chunks = vars(error).pop("becalm_chunks", None) or self._chunks
        else:
            if not (isinstance(recorded, dict) and recorded.keys() == {"chunks", "result"}):
                recorded = {"chunks": [], "result": recorded}  # A person gave it, to resolve a doubt.
            self._chunks, self.result = recorded["chunks"], recorded["result"]
        if self._preview is None:
            self._rereading.setdefault(self._frame, set()).add(self)

    async def _produce(self, producer: Producer) -> dict[str, Any]:
        """The step's body."""
        call = enclosing_call("A stream")
        self._chunks = []
        preview = self._preview = Preview(call)
        self._rereading.pop(self._frame, None)
        try:
            result = await self._until_closed(producer)
        except Exception as error:
            vars(error)["becalm_chunks"] = self._chunks
            if call.spec.kind == "effect":  # It is in doubt, and whatever resolves that will bring other chunks.
                preview.spoil()
            raise
        finally:
            if call.interrupted and not call.abandoned:
                self._chunks = []
                preview.spoil()
        return {"chunks": self._chunks, "result": result}

    async def _until_closed(self, producer: Producer) -> Any:
        try:
            async with asyncio.timeout(None) as stopper:
                self._stopper = stopper
                return await producer(self._emit)
        except TimeoutError:
            if stopper.expired():
                return None
            raise
        finally:
            self._stopper = None

    def _emit(self, chunk: object) -> None:
        self._chunks.append(chunk)
        self._news.set()

    def _ended(self, task: object) -> None:
        self._news.set()
        if self._preview is not None:
            self._preview.end()
