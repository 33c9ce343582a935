"""The SDKs' requests that are no model calls: files, images, batches and the like."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlencode

import httpx2

from becalm.integrations._models.answers import json_object
from becalm.integrations._models.calls import Models
from becalm.integrations._models.conversations import Request, digest, without_files
from becalm.integrations._models.estimates import batch_file, estimate, form_fields
from becalm.integrations._models.meter import Meter
from becalm.integrations._models.prices import Item
from becalm.integrations._models.routes import Route
from becalm.runtime.adapters import CallSpec, make_call, was_recorded

Send = Callable[[Meter | None], Awaitable[dict[str, Any]]]

NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
REMEMBERED_UPLOADS = 1000

_CREDENTIAL = re.compile(r"key$|secret|password|signature|^(sig|code|(access[-_]?|auth[-_]?|api[-_]?)?token)$", re.I)
"""Some gateways take their key in the query."""
_SHOWN = ("model", "name", "display_name", "purpose", "endpoint", "input_file_id", "file_id")
"""The fields that are stored, so that a person can tell requests apart. Any other may hold a credential."""


class OtherRequests:
    def __init__(self, sdk: str, models: Models) -> None:
        self._sdk, self._models = sdk, models
        self._uploads: dict[str, Sequence[Item]] = {}

    async def call(self, request: httpx2.Request, route: Route, provider: str, send: Send) -> Any:
        content_type = request.headers.get("content-type", "")
        boundary = content_type.partition("boundary=")[2].encode()
        content = request.content.replace(boundary, b"")  # It is drawn at random for each upload.
        body = json_object(content)
        is_batch_file = request.url.path.endswith("/files") and b'name="purpose"\r\n\r\nbatch\r\n' in content
        reads_form = boundary and (route.billing or is_batch_file)
        fields = form_fields(content_type, request.content) if reads_form else body or {}
        spec = CallSpec(
            _request,
            f"{self._sdk} {request.method}",
            "step" if route.kind == "step" else "effect",
            uses=self._models.uses or provider,
            ignore=frozenset({"send", "secrets"}),
            not_happened=NEVER_SENT,
            workspace=False,
        )
        if route.billing is not None:
            model, expected = str(fields.get("model") or route.billing), estimate(route.billing, fields, self._uploads)
            billed = Request(provider=provider, model=model, conversation=None, name=spec.name, expected=expected)
            spec = replace(
                spec,
                reserve_usd=self._models.estimate_usd(billed),
                reserve_tokens=lambda: sum(item.tokens for item in expected),
            )

        async def attempt() -> dict[str, Any]:
            return await (send(None) if route.billing is None else self._models.metered(billed, send))

        query = urlencode([pair for pair in request.url.params.multi_items() if not _CREDENTIAL.search(pair[0])])
        # Errors are masked for whatever is named like a credential in an ignored object.
        where, ignored = (request.url.path, query), (attempt, SimpleNamespace(**fields))
        stored = without_files(body) or (f"<file {digest(content)}>" if content else None)
        # Journals from before format 2 know a request by its whole body.
        if body and not was_recorded(spec, (*where, stored, *ignored)):
            stored = {name: body[name] for name in _SHOWN if isinstance(body.get(name), str)}
            stored["digest"] = Request(provider=provider, model="", conversation=None, setup=body).setup_digest
        answer = await make_call(spec, (*where, stored, *ignored), {})
        if is_batch_file and isinstance(fields.get("file"), bytes):
            self._remember(answer, fields["file"])
        return answer

    def _remember(self, answer: Any, content: bytes) -> None:
        """A batch names only the file's id. A replay passes here too, so the estimate outlasts a pause."""
        uploaded = (json_object(answer.get("body", "")) or answer) if isinstance(answer, dict) else {}
        self._uploads[str(uploaded.get("id"))] = batch_file(content)
        if len(self._uploads) > REMEMBERED_UPLOADS:
            del self._uploads[next(iter(self._uploads))]


async def _request(
    path: str, query: str, body: object, send: Callable[[], Awaitable[Any]], secrets: object
) -> dict[str, Any]:
    answer: dict[str, Any] = await send()
    return answer
