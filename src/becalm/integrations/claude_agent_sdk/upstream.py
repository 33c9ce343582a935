"""Sending one of the program's requests on to the provider, with the worker's key."""

import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import httpx2

from becalm.integrations._models.answers import StreamError, json_object, text_in
from becalm.integrations._models.calls import Models
from becalm.integrations._models.conversations import Request, output_limit, tokens_in
from becalm.integrations._models.meter import Meter
from becalm.integrations._models.prices import provider_at
from becalm.integrations._models.sdk_hooks import without_keys
from becalm.integrations._models.usage import terms_in
from becalm.integrations._sdk_client import BadStatus, answer_in, begin, events_in
from becalm.integrations.claude_agent_sdk.proxy import Held
from becalm.integrations.claude_agent_sdk.replies import Assembly, Json
from becalm.model.errors import UsageError
from becalm.runtime.adapters import CallSpec, Retry, emit_text

VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL", "ANTHROPIC_CUSTOM_HEADERS")
"""These stay with the worker."""
TIMEOUT = httpx2.Timeout(600, connect=10)
_NOT_PASSED_ON = ("host", "connection", "content-length", "transfer-encoding", "accept-encoding", "x-api-key")


class Unavailable(BadStatus):
    """The provider may well answer the same request later."""


RETRY = Retry(10, on=(Unavailable, StreamError, httpx2.TransportError), backoff="500ms")
"""In place of the program's own, whose waits would keep a pause waiting."""


class RetriedModels(Models):
    def _spec(self, request: Request) -> CallSpec:
        return replace(super()._spec(request), retry=RETRY)


@dataclass(frozen=True, kw_only=True)
class _Sized(Request):
    """A request that is known by its place in the session, since only a running program has its body."""

    size: int

    @property
    def input_tokens(self) -> int:
        return self.size if self.billed else 0


def summary(body: Json) -> Json:
    """Return what a reservation needs to know of a request."""
    model = str(body.get("model", "unnamed"))
    return {"model": model, "size": tokens_in(body), "max_tokens": output_limit(body), "terms": terms_in(body)}


class Upstream:
    """The provider, as the options' variables or else the worker's describe it."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self._env = {name: given.get(name) or os.environ.get(name, "") for name in VARIABLES}
        self._url = self._env["ANTHROPIC_BASE_URL"].rstrip("/") or "https://api.anthropic.com"

    def request(self, place: Json, summary: Json, *, counts_tokens: bool = False) -> Request:
        provider, name = provider_at(self._url, "anthropic"), "count tokens" if counts_tokens else "model"
        return _Sized(provider=provider, conversation=place, name=name, billed=not counts_tokens, **summary)

    async def send(self, held: Held, body: Json, meter: Meter, *, shown: bool) -> Json:
        """Return the whole answer, and what it cost. With `shown`, followers get its text as it comes."""
        async with httpx2.AsyncClient(timeout=TIMEOUT, verify=_certificates()) as client:
            request = client.build_request("POST", self._url + held.target, headers=self._headers(held), json=body)
            response, reading = await begin(lambda: _accepted(client, request), meter)
            if not body.get("stream"):
                reading.whole(message := json_object(await response.aread()) or {})
                return {"message": message, "usd": meter.usd()}
            assembly = Assembly()
            async for _, event in events_in(response, reading):
                reading.event(event)
                if reading.error is not None:
                    raise StreamError(without_keys(reading.error.encode(), request).decode())
                assembly.add(event)
                emit_text(text_in(event) if shown else "")
        if not assembly.is_whole:
            raise StreamError("The answer's stream ended early.")
        return {"message": assembly.message, "usd": meter.usd()}

    def _headers(self, held: Held) -> dict[str, str]:
        key, token, _, custom = (self._env[name] for name in VARIABLES)
        if not (key or token or custom):
            raise UsageError("The worker has no key for the model. Set ANTHROPIC_API_KEY or ANTHROPIC_AUTH_TOKEN.")
        headers = {name: value for name, value in held.headers.items() if name not in _NOT_PASSED_ON}
        headers |= {"x-api-key": key.strip()} if key else {}
        headers |= {"authorization": f"Bearer {token.strip()}"} if token else {}
        lines = (line.partition(":") for line in custom.splitlines())
        return headers | {name.strip().lower(): value.strip() for name, colon, value in lines if colon}


async def _accepted(client: httpx2.AsyncClient, request: httpx2.Request) -> httpx2.Response:
    response = await client.send(request, stream=True)
    if response.is_success:
        return response
    answer = await answer_in(response)
    answer["body"] = without_keys(response.content, request).decode(errors="replace")
    raise (Unavailable if response.is_server_error or response.status_code in (408, 409, 429) else BadStatus)(answer)


@cache
def _certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
