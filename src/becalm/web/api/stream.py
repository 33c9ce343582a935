"""A run's live output as server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Header, Request, Response
from fastapi.concurrency import run_in_threadpool

from becalm.fleet.runs.following import Chunk, Follower
from becalm.model.errors import NotFound, StoreError, StoreUnavailable
from becalm.model.status import FINAL
from becalm.web import sse
from becalm.web.access import AsViewer, keys_of, secret_of

TRUST_S, IDLE_TRUST_S = 1.0, 15.0
"""How long ago the token may have been checked, when there is something to send and when there is not."""
WAKE_S = 2.0
"""How often a quiet stream sees whether it should end."""

DESCRIBED: dict[str, Any] = {"response_class": Response, "responses": {200: {"content": {"text/event-stream": {}}}}}


async def stream(
    request: Request, fleet: AsViewer, run: str, after: str | None = None, last_event_id: Annotated[str, Header()] = ""
) -> Response:
    """A run's chunks and each change of its status, an event for each, until it ends."""
    # The header wins: a browser that reconnects sends it with the address that it began with.
    follower = fleet._follower(run, last_event_id.removesuffix(f"-{sse.ENDED}") or after)
    first = follower.chunks(await follower.anext_page())
    if last_event_id.endswith(sse.ENDED) and follower.ended and len(first) == 1:
        return Response(status_code=204)
    return sse.respond(_events(request, follower, first))


async def _events(request: Request, follower: Follower, chunks: Sequence[Chunk]) -> AsyncIterator[bytes]:
    checked = time.monotonic()
    with suppress(NotFound, StoreError):  # The client hears why when it reconnects.
        while not request.app.state.stopping:
            if time.monotonic() - checked >= (TRUST_S if chunks else IDLE_TRUST_S):
                try:
                    if await run_in_threadpool(keys_of(request).person, secret_of(request) or "") is None:
                        return
                except StoreUnavailable:
                    await asyncio.sleep(TRUST_S)  # Nothing is sent until the token is known to be good.
                    continue
                checked = time.monotonic()
            if chunks:
                yield b"".join(map(_event, chunks))
            if follower.ended:
                return
            try:
                chunks = follower.chunks(await follower.anext_page(WAKE_S))
            except TimeoutError:
                chunks = []


def _event(chunk: Chunk) -> bytes:
    ends = chunk.kind == "status" and chunk.value in FINAL
    return sse.event(chunk, f"{chunk.id}-{sse.ENDED}" if ends else chunk.id)
