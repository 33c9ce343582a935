"""Hooks on the HTTP client inside an OpenAI or Anthropic client, for what a framework above it never sees."""

import json
from contextlib import suppress
from typing import Any

from becalm.integrations._meter import Meter, metering
from becalm.integrations._usage import report

RETRY_COUNT = "x-stainless-retry-count"
MIN_KEY_CHARS = 8
_KEY_HEADERS = ("authorization", "x-api-key", "api-key")
_FORMATS = {
    "/chat/completions": ("openai", "chat"),
    "/responses": ("openai", "responses"),
    "/v1/messages": ("anthropic", "default"),
}


def gate_retries(client: Any) -> None:
    """Make the hidden retries of an OpenAI or Anthropic client pass the gate, and keep its key out of errors.

    The hooks act only inside a model call. Any other object is left alone.
    """
    hooks = getattr(getattr(client, "_client", None), "event_hooks", None)
    if hooks is not None and hasattr(client._client, "aclose") and _before_request not in hooks["request"]:
        hooks["request"].append(_before_request)
        hooks["response"].append(_after_response)


def without_keys(content: bytes, request: Any) -> bytes:
    """Some servers quote the key that they refuse."""
    for key in (request.headers.get(name, "").rpartition(" ")[2] for name in _KEY_HEADERS):
        if len(key) >= MIN_KEY_CHARS:
            content = content.replace(key.encode(), b"**********")
    return content


async def _after_response(response: Any) -> None:
    if (meter := metering.get()) is None:
        return
    if response.is_success:
        await _note_usage(response, meter)
    elif response.is_error:
        response._content = without_keys(await response.aread(), response.request)
        response.headers.pop("set-cookie", None)  # Frameworks copy the headers into their errors.


async def _note_usage(response: Any, meter: Meter) -> None:
    """A library that cannot parse an answer raises without its usage, but the provider bills for it."""
    wire = next((wire for ending, wire in _FORMATS.items() if response.request.url.path.endswith(ending)), None)
    if wire is None:
        return
    meter.began()
    if response.headers.get("content-type", "").startswith("application/json"):
        content = await response.aread()
        with suppress(ValueError):
            if isinstance(data := json.loads(content), dict):
                report(meter, *wire, data)


async def _before_request(request: Any) -> None:
    meter = metering.get()
    if meter is not None and request.headers.get(RETRY_COUNT, "0") != "0":
        await meter.retrying()
