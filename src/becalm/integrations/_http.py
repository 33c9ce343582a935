"""An HTTP client for the model SDKs that makes each request, retries included, a recorded call."""

import json
import platform
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any, Protocol
from urllib.parse import urlencode

import httpx2

from becalm.integrations._conversations import Request, digest, without_files
from becalm.integrations._meter import Meter, metering
from becalm.integrations._models import Models
from becalm.integrations._prices import provider_at
from becalm.integrations._sdk_hooks import RETRY_COUNT, gate_retries, without_keys
from becalm.integrations._streams import Emit, Stream
from becalm.model.errors import NotHappened
from becalm.runtime.calls import make_call
from becalm.runtime.specs import CallSpec

Send = Callable[[], Awaitable[httpx2.Response]]

# Others, such as cookies, could hold secrets.
_KEPT_HEADERS = ("content-type", "request-id", "x-request-id", "retry-after", "x-should-retry", "x-ratelimit-",
                 "anthropic-ratelimit-")  # fmt: skip
_CREDENTIAL = re.compile(r"key$|secret|password|signature|^(sig|code|(access[-_]?|auth[-_]?|api[-_]?)?token)$", re.I)
"""Some gateways take their key in the query."""

# An SDK asks this before its first request, and Python starts `uname` for it once. In a run, that would be
# reported as the agent's own I/O.
platform.platform()


class Wire(Protocol):
    """One provider's format."""

    provider: str

    def request(self, provider: str, path: str, body: dict[str, Any]) -> Request | None:
        """What this POST asks of a model, or None if it is not a model call."""

    def prepare(self, path: str, body: dict[str, Any]) -> "Reader":
        """Change the body if need be, and return what reads the answer."""

    def is_safe(self, path: str) -> bool:
        """Whether this POST, which is no model call, can be repeated."""


class Reader(Protocol):
    def whole(self, data: dict[str, Any], meter: Meter) -> None:
        """Report the usage in an answer."""

    def event(self, data: dict[str, Any], meter: Meter) -> bool:
        """Report the usage in an event of a stream. Returns whether the caller should see the event."""


class BadStatus(Exception):
    """Recorded as an error, so that tripwires count it and `retry` sends the request again."""

    def __init__(self, answer: dict[str, Any]) -> None:
        super().__init__(f"HTTP {answer['status']}: {answer['body'][:500]}")
        self.answer = answer


class Refusal(BadStatus, NotHappened):
    """The server did not act on the request."""


class RecordingClient(httpx2.AsyncClient):
    """Sends through the SDK's own client, which keeps its proxy, certificates and pool."""

    def __init__(self, sdk: Any, wire: Wire, models: Models) -> None:
        self._inner: Any = sdk._client._inner if isinstance(sdk._client, RecordingClient) else sdk._client
        self._wire, self._models = wire, models
        gate_retries(sdk)
        super().__init__(timeout=sdk._client.timeout, transport=httpx2.AsyncBaseTransport(), trust_env=False)

    def build_request(self, *args: Any, **kwargs: Any) -> httpx2.Request:
        request: httpx2.Request = self._inner.build_request(*args, **kwargs)
        return request

    @property
    def is_closed(self) -> bool:
        return bool(self._inner.is_closed)

    async def aclose(self) -> None:
        await self._inner.aclose()

    async def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> httpx2.Response:
        if metering.get() is not None:
            inner: httpx2.Response = await self._inner.send(request, stream=stream, **options)
            return inner
        await request.aread()
        try:
            response = await self._record(request, options)
        except BadStatus as error:
            response = _response(request, error.answer)
            vars(response)["__cause__"] = error
        except httpx2.RequestError as error:
            error.request = request
            raise
        if not stream:
            await response.aread()
        return response

    async def _record(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        path, body = request.url.path, _json(request.content)
        provider = provider_at(str(request.url), self._wire.provider)
        asked = self._wire.request(provider, path, body) if body and request.method == "POST" else None
        if body is None or asked is None:
            send = partial(self._send, request, options)
            return _response(request, await self._other(request, self._models.uses or provider, send))
        reader = self._wire.prepare(path, body)
        send = partial(self._send, _with_body(request, body), options)
        if not body.get("stream") and not path.endswith("stream"):
            return _response(request, await self._models.call(asked, partial(_whole, send, reader)))
        chunks = self._models.stream(asked, partial(_streamed, send, reader))
        head = await anext(chunks)
        return httpx2.Response(head["status"], headers=head["headers"], stream=_Body(chunks), request=request)

    async def _send(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        request.headers.pop(RETRY_COUNT, None)  # This retry is a call of its own, and has passed the gate already.
        response: httpx2.Response = await self._inner.send(request, stream=True, **options)
        if response.is_error:
            answer = await _answer(response)
            answer["body"] = _text(without_keys(_bytes(answer["body"]), request))
            raise (Refusal if response.is_client_error else BadStatus)(answer)
        return response

    async def _other(self, request: httpx2.Request, uses: str, send: Send) -> dict[str, Any]:
        """Files, batches and the like."""
        safe = request.method in ("GET", "HEAD") or self._wire.is_safe(request.url.path)
        spec = CallSpec(
            _request,
            f"{self._wire.provider} {request.method}",
            "step" if safe else "effect",
            uses=uses,
            ignore=frozenset({"send"}),
            not_happened=(httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout),
        )
        boundary = request.headers.get("content-type", "").partition("boundary=")[2].encode()
        content = request.content.replace(boundary, b"")  # It is drawn at random for each upload.
        body = without_files(_json(content)) or (f"<file {digest(content)}>" if content else None)
        query = urlencode([pair for pair in request.url.params.multi_items() if not _CREDENTIAL.search(pair[0])])
        answer: dict[str, Any] = await make_call(spec, (request.url.path, query, body, send), {})
        # A person who settles a doubt gives the object that the API would have returned.
        if not (isinstance(answer, dict) and answer.keys() == {"status", "headers", "body"}):
            return {"status": 200, "headers": {"content-type": "application/json"}, "body": json.dumps(answer)}
        return answer


class _Body(httpx2.AsyncByteStream):
    def __init__(self, chunks: Stream) -> None:
        self._chunks = chunks

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._chunks:
            yield _bytes(chunk)

    async def aclose(self) -> None:
        await self._chunks.aclose()


async def _request(path: str, query: str, body: object, send: Send) -> dict[str, Any]:
    return await _answer(await send())


async def _begin(send: Send, meter: Meter) -> httpx2.Response:
    try:
        response = await send()
    except (httpx2.ReadTimeout, httpx2.ReadError):
        meter.began()
        raise
    meter.began()
    return response


async def _whole(send: Send, reader: Reader, meter: Meter) -> dict[str, Any]:
    answer = await _answer(await _begin(send, meter))
    reader.whole(_json(answer["body"]) or {}, meter)
    return answer


async def _streamed(send: Send, reader: Reader, meter: Meter, emit: Emit) -> None:
    async with aclosing(await _begin(send, meter)) as response:
        emit(_head(response))
        async for event in _events(response):
            data = _json("".join(line[5:] for line in event.split("\n") if line.startswith("data:")))
            if data is None or reader.event(data, meter):
                emit(event)


async def _events(response: httpx2.Response) -> AsyncIterator[str]:
    """Each server-sent event with its blank line. Other formats come as they arrive."""
    is_sse, rest = "text/event-stream" in response.headers.get("content-type", ""), b""
    async for data in response.aiter_bytes():
        if not is_sse:
            yield _text(data)
            continue
        *events, rest = (rest + data).replace(b"\r\n", b"\n").split(b"\n\n")
        for event in events:
            yield _text(event + b"\n\n")
    if rest:
        yield _text(rest)


async def _answer(response: httpx2.Response) -> dict[str, Any]:
    async with aclosing(response):
        content = await response.aread()
    try:
        return _head(response) | {"body": content.decode()}
    except UnicodeDecodeError:
        return _head(response) | {"body": _text(content) if response.is_error else content}


def _head(response: httpx2.Response) -> dict[str, Any]:
    headers = {name: value for name, value in response.headers.items() if name.startswith(_KEPT_HEADERS)}
    return {"status": response.status_code, "headers": headers}


def _response(request: httpx2.Request, answer: Mapping[str, Any]) -> httpx2.Response:
    stream = httpx2.ByteStream(_bytes(answer["body"]))
    return httpx2.Response(answer["status"], headers=answer["headers"], stream=stream, request=request)


def _with_body(request: httpx2.Request, body: dict[str, Any]) -> httpx2.Request:
    if body == _json(request.content):
        return request
    headers = [(name, value) for name, value in request.headers.multi_items() if name != "content-length"]
    return type(request)(request.method, request.url, headers=headers, json=body, extensions=request.extensions)


def _json(text: str | bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _bytes(data: str | bytes) -> bytes:
    return data if isinstance(data, bytes) else data.encode(errors="surrogateescape")
