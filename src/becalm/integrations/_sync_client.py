"""The recording HTTP client, for an SDK's synchronous client. Its requests are the same calls as an async one's."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import httpx2

from becalm.integrations._models.meter import metering
from becalm.integrations._models.threads import Blocking, close_if_given_up, from_thread
from becalm.runtime.adapters import portals


class SyncFront(httpx2.Client):
    """What the SDK sends through. It hands each request to a RecordingClient on the loop, and blocks."""

    def __init__(self, recording: Any) -> None:
        self._recording, self.becalm_tools = recording, recording.becalm_tools
        self._inner: httpx2.Client = recording._inner
        super().__init__(timeout=recording.timeout, transport=httpx2.BaseTransport(), trust_env=False)

    def build_request(self, *args: Any, **kwargs: Any) -> httpx2.Request:
        request: httpx2.Request = self._recording.build_request(*args, **kwargs)
        return request

    @property
    def is_closed(self) -> bool:
        return self._inner.is_closed

    def close(self) -> None:
        self._inner.close()

    def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> httpx2.Response:
        if metering.get() is not None:
            return self._inner.send(request, stream=stream, **options)
        request.read()
        name = f"A wrapped {type(self._recording._sdk).__name__} client"
        with self._recording.reporting_misuse():
            send = partial(self._recording.send, request, stream=True, **options)
            response: httpx2.Response = portals.call(name, send)
        if not isinstance(response.stream, httpx2.SyncByteStream):
            response.stream = _BlockingBody(response.stream)
        if not stream:
            response.read()
        return response


class _BlockingBody(httpx2.SyncByteStream):
    def __init__(self, body: Any) -> None:
        self._chunks = Blocking[bytes](body)

    def __iter__(self) -> Iterator[bytes]:
        while (chunk := next(self._chunks, None)) is not None:  # With `yield from`, dropping this would close it too.
            yield chunk

    def close(self) -> None:
        self._chunks.close()


async def send_in_thread(client: httpx2.Client, request: httpx2.Request, **options: Any) -> httpx2.Response:
    """Send with the user's own client, and return a response that async code can read."""

    def exchange() -> Iterator[Any]:
        with closing(client.send(request, **options)) as response:
            close_if_given_up(response)
            yield response
            yield from response.iter_bytes()

    parts = from_thread(exchange)
    head = await anext(parts)
    headers = [(name, value) for name, value in head.headers.raw if name.lower() != b"content-encoding"]
    return httpx2.Response(head.status_code, headers=headers, stream=_AwaitedBody(parts), request=head.request)


class _AwaitedBody(httpx2.AsyncByteStream):
    def __init__(self, chunks: AsyncGenerator[bytes, None]) -> None:
        self._chunks = chunks

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._chunks:
            yield chunk

    async def aclose(self) -> None:
        await self._chunks.aclose()
