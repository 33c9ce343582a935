"""An HTTP client for the model SDKs that makes each request, retries included, a recorded call."""

import json
import platform
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, aclosing, nullcontext
from copy import copy as shallow_copy
from functools import partial
from typing import Any, ClassVar, Self, TypeVar, cast

import httpx2

from becalm.integrations._models.answers import Answer, StreamError, json_object, text_in
from becalm.integrations._models.calls import Models
from becalm.integrations._models.conversations import Request
from becalm.integrations._models.meter import Meter, metering
from becalm.integrations._models.other_requests import OtherRequests
from becalm.integrations._models.prices import provider_at
from becalm.integrations._models.routes import Route, below, find
from becalm.integrations._models.sdk_hooks import RECORDED, gate_retries, without_keys
from becalm.integrations._models.streams import Emit, Stream
from becalm.integrations._sync_client import SyncFront, send_in_thread
from becalm.integrations._tools.calls import ToolOptions, Tools
from becalm.model.errors import NotHappened
from becalm.runtime.adapters import blame, emit_text

Client = TypeVar("Client")
Send = Callable[[], Awaitable[httpx2.Response]]

# Others, such as cookies, could hold secrets.
_KEPT_HEADERS = ("content-type", "request-id", "x-request-id", "retry-after", "x-should-retry", "x-ratelimit-",
                 "anthropic-ratelimit-")  # fmt: skip
_AS_ASKED = "becalm_as_asked"
"""In the extensions of a request that was made to ask for its usage: the body that the caller gave."""

# An SDK asks this before its first request, and Python starts `uname` for it once. In a run, that would be
# reported as the agent's own I/O.
platform.platform()


class BadStatus(Exception):
    """Recorded as an error, so that tripwires count it and `retry` sends the request again."""

    def __init__(self, answer: dict[str, Any]) -> None:
        super().__init__(f"HTTP {answer['status']}: {answer['body'][:500]}")
        self.answer = answer

    @property
    def status(self) -> int:
        return int(self.answer["status"])

    @property
    def headers(self) -> dict[str, str]:
        return dict(self.answer["headers"])


class Refusal(BadStatus, NotHappened):
    """The server did not act on the request."""


class RecordingClient(httpx2.AsyncClient):
    """Sends through the SDK's own client, which keeps its proxy, certificates and pool. Each SDK has a subclass."""

    provider: ClassVar[str]
    routes: ClassVar[dict[str, Route]]
    runner: ClassVar[str]
    """What users call the SDK's tool runner."""

    def __init__(self, sdk: Any, models: Models, tools: ToolOptions | None = None) -> None:
        self._inner: Any = getattr(sdk._client, "_inner", sdk._client)
        self._sdk, self._models, self.becalm_tools = sdk, models, Tools(tools, models=models)
        self._others = OtherRequests(self.provider, models)
        gate_retries(sdk)
        super().__init__(timeout=sdk._client.timeout, transport=httpx2.AsyncBaseTransport(), trust_env=False)

    @abstractmethod
    def describe(self, provider: str, route: Route, body: dict[str, Any]) -> Request:
        """What this POST asks of a model."""

    def asking_for_usage(self, route: Route, body: dict[str, Any]) -> dict[str, Any] | None:
        """The body to send instead, if the answer to this one would not say what it used."""

    def reporting_misuse(self) -> AbstractContextManager[None]:
        """Goes around each request, if the SDK would hide a UsageError."""
        return nullcontext()

    def serving(self, sdk: Client) -> Client:
        """A copy of the SDK's client that sends through this one. Its copies are recorded too."""
        copy = type(sdk).copy  # type: ignore[attr-defined]
        served = self._sdk = copy(sdk, http_client=SyncFront(self) if self._is_sync else self)

        def with_options(**options: Any) -> Any:
            changed = copy(served, **options)
            twin = shallow_copy(self)
            twin._inner = getattr(changed._client, "_inner", changed._client)
            return twin.serving(changed)

        vars(served)["copy"] = vars(served)["with_options"] = with_options
        return cast(Client, served)

    def build_request(self, *args: Any, **kwargs: Any) -> httpx2.Request:
        """The only place where a request may change: the SDK signs it afterwards."""
        request: httpx2.Request = self._inner.build_request(*args, **kwargs)
        route = self._route(request)
        if route.kind != "model" or metering.get() is not None or not isinstance(request.stream, httpx2.ByteStream):
            return request
        asked = json_object(request.read()) or {}
        if (body := self.asking_for_usage(route, asked)) is None:
            return request
        headers = [(name, value) for name, value in request.headers.multi_items() if name != "content-length"]
        extensions = {**request.extensions, _AS_ASKED: asked}
        return type(request)(request.method, request.url, headers=headers, json=body, extensions=extensions)

    @property
    def _is_sync(self) -> bool:
        return not hasattr(self._inner, "aclose")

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
            with self.reporting_misuse():
                response = await self._record(request, partial(self._send, request, options))
        except BadStatus as error:
            response = _response(request, error.answer)
            vars(response)["__cause__"] = error
        except httpx2.RequestError as error:
            error.request = request
            raise
        if not stream:
            await response.aread()
        return response

    def _route(self, request: httpx2.Request) -> Route:
        route = below(self._sdk.base_url.path, request.url.path)
        return find(self.routes, request.method, route)

    async def _record(self, request: httpx2.Request, send: Send) -> httpx2.Response:
        route, provider = self._route(request), provider_at(str(request.url), self.provider)
        body = request.extensions.get(_AS_ASKED) or json_object(request.content)
        if route.kind != "model" or not body:
            return _response(request, await self._others.call(request, route, provider, partial(_whole, send)))
        if body.get("tools") and route.name != "count tokens":
            self.becalm_tools.refuse_unchecked(self.runner)
        asked = self.describe(provider, route, body)
        if not body.get("stream"):
            return _response(request, await self._models.call(asked, partial(_whole, send)))
        chunks = self._models.stream(asked, partial(_streamed, send, _AS_ASKED in request.extensions))
        if (head := await anext(chunks, None)) is None:  # A person resolved a doubt with the response.
            event = f"data: {json.dumps({'type': 'response.completed', 'response': chunks.result})}\n\n"
            return _response(request, {"status": 200, "headers": {"content-type": "text/event-stream"}, "body": event})
        return httpx2.Response(head["status"], headers=head["headers"], stream=_Body(chunks, request), request=request)

    async def _send(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        request.extensions[RECORDED] = True
        send = partial(send_in_thread, self._inner) if self._is_sync else self._inner.send
        response: httpx2.Response = await send(request, stream=True, **options)
        if response.is_error:
            answer = await answer_in(response)
            answer["body"] = _text(without_keys(_bytes(answer["body"]), request))
            raise (Refusal if response.is_client_error else BadStatus)(answer)
        return response


class _Body(httpx2.AsyncByteStream):
    def __init__(self, chunks: Stream, request: httpx2.Request) -> None:
        self._chunks, self._request = chunks, request

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        try:
            return _bytes(await anext(self._chunks))
        except StreamError as error:
            # The SDK gets the event, and raises an error of its own or hands it on. `retry` must find this one.
            vars(self._request)["__cause__"] = error
            blame(error)
            await self._chunks.aclose()
            return _bytes(vars(error).get("event", ""))
        except BaseException:
            self._chunks.has_been_read()
            raise

    async def aclose(self) -> None:
        await self._chunks.aclose()
        self._chunks.has_been_read()


async def begin(send: Send, meter: Meter) -> tuple[httpx2.Response, Answer]:
    try:
        return await send(), meter.answer()
    except (httpx2.ReadTimeout, httpx2.ReadError):
        meter.began()
        raise


async def _whole(send: Send, meter: Meter | None) -> dict[str, Any]:
    if meter is None:
        return await answer_in(await send())
    response, reading = await begin(send, meter)
    answer = await answer_in(response)
    if _is_stream(response):
        for _, data in [*reading.events(_bytes(answer["body"])), reading.rest()]:
            reading.event(data)
            if reading.error is not None:  # Nothing has been handed on yet, so it is like any other failure.
                body = _text(without_keys(json.dumps({"error": reading.error}).encode(), response.request))
                raise BadStatus({"status": 502, "headers": {"content-type": "application/json"}, "body": body})
    else:
        reading.whole(json_object(answer["body"]) or {})
    return answer


async def _streamed(send: Send, hides_usage: bool, meter: Meter, emit: Emit) -> None:
    """With `hides_usage`, the caller did not ask for the last chunk, and may not expect one with no choices."""
    response, reading = await begin(send, meter)
    async with aclosing(response):
        emit(_head(response))
        async for event, data in events_in(response, reading):
            reading.event(data)
            if reading.error is not None:
                error = StreamError(_text(without_keys(reading.error.encode(), response.request)))
                vars(error)["event"] = _text(without_keys(event, response.request))
                raise error
            if event and not (hides_usage and data.get("usage") and not data.get("choices")):
                emit(_text(event))
                emit_text(text_in(data))


async def events_in(response: httpx2.Response, reading: Answer) -> AsyncIterator[tuple[bytes, dict[str, Any]]]:
    """Each server-sent event and its data. Other formats come as they arrive."""
    async for content in response.aiter_bytes():
        for event in reading.events(content) if _is_stream(response) else [(content, {})]:
            yield event
    yield reading.rest()


def _is_stream(response: httpx2.Response) -> bool:
    return "text/event-stream" in response.headers.get("content-type", "")


async def answer_in(response: httpx2.Response) -> dict[str, Any]:
    async with aclosing(response):
        content = await response.aread()
    try:
        return _head(response) | {"body": content.decode()}
    except UnicodeDecodeError:
        return _head(response) | {"body": _text(content) if response.is_error else content}


def _head(response: httpx2.Response) -> dict[str, Any]:
    headers = {name: value for name, value in response.headers.items() if name.startswith(_KEPT_HEADERS)}
    return {"status": response.status_code, "headers": headers}


def _response(request: httpx2.Request, answer: Any) -> httpx2.Response:
    # A person who resolves a doubt gives the object that the API would have returned.
    if not (isinstance(answer, Mapping) and answer.keys() == {"status", "headers", "body"}):
        answer = {"status": 200, "headers": {"content-type": "application/json"}, "body": json.dumps(answer)}
    stream = httpx2.ByteStream(_bytes(answer["body"]))
    return httpx2.Response(answer["status"], headers=answer["headers"], stream=stream, request=request)


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _bytes(data: str | bytes) -> bytes:
    return data if isinstance(data, bytes) else data.encode(errors="surrogateescape")
