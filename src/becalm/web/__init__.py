"""The console and the HTTP API."""

import os
from collections.abc import Awaitable, Callable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from becalm.fleet.fleet import Fleet
from becalm.fleet.runs.following import Chunk
from becalm.model.errors import BecalmError
from becalm.store.database import Store

if TYPE_CHECKING:
    from fastapi import Request, Response

AsgiApp = Callable[[Any, Any, Any], Awaitable[None]]


def web_app(url: str | os.PathLike[str] | None = None, *, hosts: Sequence[str] = ()) -> AsgiApp:
    """The console and the API as an ASGI app, to mount at any path in your own. People sign in with tokens.

    `hosts` are the names by which browsers reach it, besides loopback. Any other Host header is refused.
    """
    check_installed()
    from becalm.web.app import build

    return build(Fleet(Store(url).url), hosts=hosts)  # A Store refuses a server's address.


async def ag_ui_response(
    fleet: Fleet, run: str, request: "Request", *, only: Callable[[Chunk], bool] | None = None
) -> "Response":
    """A run's live output as AG-UI events, to return from your own route once it has checked who is asking.

    A POST is answered until the turn ends, and a GET until the run does. `only` picks the text and values to show.
    """
    check_installed()
    from becalm.web.ag_ui.response import respond

    return await respond(fleet, run, request, only)


def check_installed() -> None:
    if not all(
        find_spec(name)
        for name in ("fastapi", "uvicorn", "jinja2", "prometheus_client", "sse_starlette", "cryptography")
    ):
        raise BecalmError("The console and the API need more packages: pip install 'becalm[web]'")
