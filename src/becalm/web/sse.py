"""Responses of server-sent events."""

import json
from collections.abc import AsyncIterator

from fastapi import Response
from sse_starlette import EventSourceResponse

from becalm.fleet.results import plain

KEEP_ALIVE_S = 15
RECONNECT_MS = 1000
ENDED = "ended"
"""Ends the id of the event that says that a run has ended. A browser reconnects after it all the same, until a 204."""


def event(data: object, id: str | None = None) -> bytes:
    # JSON in ASCII has no line break with which a user's text could end the event.
    return (("" if id is None else f"id: {id}\n") + f"data: {json.dumps(data, default=plain)}\n\n").encode()


def respond(events: AsyncIterator[bytes]) -> Response:
    """It sends keep-alives, and ends when the client leaves or uvicorn is told to stop."""

    async def body() -> AsyncIterator[bytes]:
        yield f"retry: {RECONNECT_MS}\n\n".encode()
        async for each in events:
            yield each

    return EventSourceResponse(body(), ping=KEEP_ALIVE_S, sep="\n")
