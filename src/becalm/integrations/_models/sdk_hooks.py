"""Hooks on the HTTP client inside an OpenAI or Anthropic client, for what a framework above it never sees."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from becalm.integrations._models.answers import Answer, json_object
from becalm.integrations._models.meter import metering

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
    if hooks is not None and hasattr(http, "aclose") and _before_request not in hooks["request"]:
        hooks["request"].append(_before_request)
        hooks["response"].append(_after_response)


def without_keys(content: bytes, request: Any) -> bytes:
    """Some servers quote the key that they refuse."""
    for key in (request.headers.get(name, "").rpartition(" ")[2] for name in _KEY_HEADERS):
        if len(key) >= MIN_KEY_CHARS:
            content = content.replace(key.encode(), b"**********")
    return content


async def _before_request(request: Any) -> None:
    if (meter := metering.get()) is not None and RECORDED not in request.extensions:
        if request.headers.get(_RETRY_COUNT, "0") != "0":
            await meter.retrying()
        meter.refused = False


async def _after_response(response: Any) -> None:
    if (meter := metering.get()) is None or RECORDED in response.request.extensions:
        return
    content_type = response.headers.get("content-type", "")
    if response.is_error:
        meter.refused = response.is_client_error
        response._content = without_keys(await response.aread(), response.request)
        response.headers.pop("set-cookie", None)  # Frameworks copy the headers into their errors.
        if meter.request.changes_state and not meter.refused:
            response.headers["x-should-retry"] = "false"
    elif response.is_success and response.request.method == "POST":
        answer = meter.answer()
        if content_type.startswith("application/json"):
            answer.whole(json_object(await response.aread()) or {})
        elif content_type.startswith("text/event-stream"):
            _read_along(response, answer)


def _read_along(response: Any, answer: Answer) -> None:
    read = response.aiter_bytes

    async def aiter_bytes(*args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        async with aclosing(read(*args, **kwargs)) as chunks:
            async for chunk in chunks:
                for _, data in answer.events(chunk):
                    answer.event(data)
                yield chunk
        answer.event(answer.rest()[1])

    response.aiter_bytes = aiter_bytes
