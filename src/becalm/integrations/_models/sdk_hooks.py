"""Hooks on the HTTP client inside an OpenAI or Anthropic client, for what a framework above it never sees."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any

from becalm import sync
from becalm.integrations._models.answers import Answer, json_object
from becalm.integrations._models.meter import Meter, metering
from becalm.integrations._models.threads import close_if_given_up
from becalm.runtime.adapters import slow_down_for

RECORDED = "becalm_recorded"
"""In the extensions of a request that a wrapped client sends. It has passed the gate, and is read there."""
MIN_KEY_CHARS = 8
_RETRY_COUNT = "x-stainless-retry-count"
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-amz-security-token")


def gate_retries(client: Any) -> None:
    """Make the hidden retries of an OpenAI or Anthropic client pass the gate, and keep its key out of errors.

    Its answers are also read for their usage. The hooks act only inside a model call, and change no request.
    Any other object is left alone.
    """
    http = getattr(client, "_client", None)
    http = getattr(http, "_inner", http)  # A wrapped client sends through another.
    hooks = getattr(http, "event_hooks", None)
    before, after = (_before_request, _after_response) if hasattr(http, "aclose") else (_before_sync, _after_sync)
    if hooks is not None and before not in hooks["request"]:
        hooks["request"].append(before)
        hooks["response"].append(after)


def without_keys(content: bytes, request: Any) -> bytes:
    """Some servers quote the key that they refuse."""
    for key in (request.headers.get(name, "").rpartition(" ")[2] for name in _KEY_HEADERS):
        if len(key) >= MIN_KEY_CHARS:
            content = content.replace(key.encode(), b"**********")
    return content


def _meter_for(request: Any) -> Meter | None:
    return None if RECORDED in request.extensions else metering.get()


async def _before_request(request: Any) -> None:
    if (meter := _meter_for(request)) is not None:
        if request.headers.get(_RETRY_COUNT, "0") != "0":
            await meter.retrying()
        meter.refused = False


def _before_sync(request: Any) -> None:
    if (meter := _meter_for(request)) is not None:
        # A framework may have a loop of its own for rate limits, around the SDK's.
        if request.headers.get(_RETRY_COUNT, "0") != "0" or meter.refused:
            sync.call(meter.retrying)
        meter.refused = False


async def _after_response(response: Any) -> None:
    if (meter := _meter_for(response.request)) is not None:
        if _begin(response, meter):
            await response.aread()
        _note(response, meter)


def _after_sync(response: Any) -> None:
    if (meter := _meter_for(response.request)) is not None:
        close_if_given_up(response)
        if _begin(response, meter):
            response.read()
        _note(response, meter)


def _is_answer(response: Any, content_type: str = "") -> bool:
    is_of_type = response.headers.get("content-type", "").startswith(content_type)
    return bool(response.is_success and response.request.method == "POST" and is_of_type)


def _begin(response: Any, meter: Meter) -> bool:
    """Note what is known before the body comes, which may be cut off. Returns whether to read it whole."""
    if response.is_error:
        meter.refused = response.is_client_error
    elif _is_answer(response):
        meter.began()
    return response.is_error or _is_answer(response, "application/json")


def _note(response: Any, meter: Meter) -> None:
    if response.is_error:
        response._content = without_keys(response.content, response.request)
        response.headers.pop("set-cookie", None)  # Frameworks copy the headers into their errors.
        # A "slow down" is for the whole fleet to hear, and the SDK's own sleep would keep a pause waiting.
        slow_down = slow_down_for(response.status_code, response.headers, response.text, time.time())
        if slow_down is not None or (meter.request.changes_state and not meter.refused):
            response.headers["x-should-retry"] = "false"
    elif _is_answer(response, "application/json"):
        meter.answer().whole(json_object(response.content) or {})
    elif _is_answer(response, "text/event-stream"):
        _read_along(response, meter.answer())


def _read_along(response: Any, answer: Answer) -> None:
    aread, read = response.aiter_bytes, response.iter_bytes

    def noted(chunk: bytes) -> bytes:
        for _, data in answer.events(chunk):
            answer.event(data)
        return chunk

    async def aiter_bytes(*args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        async with aclosing(aread(*args, **kwargs)) as chunks:
            async for chunk in chunks:
                yield noted(chunk)
        answer.event(answer.rest()[1])

    def iter_bytes(*args: Any, **kwargs: Any) -> Iterator[bytes]:
        yield from map(noted, read(*args, **kwargs))
        answer.event(answer.rest()[1])

    response.aiter_bytes, response.iter_bytes = aiter_bytes, iter_bytes
