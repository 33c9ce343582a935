"""The console and the HTTP API."""

import os
from collections.abc import Awaitable, Callable, Sequence
from importlib.util import find_spec
from typing import Any

from becalm.fleet.fleet import Fleet
from becalm.model.errors import BecalmError

AsgiApp = Callable[[Any, Any, Any], Awaitable[None]]


def web_app(url: str | os.PathLike[str] | None = None, *, hosts: Sequence[str] = ()) -> AsgiApp:
    """The console and the API as an ASGI app, to mount at any path in your own. People sign in with tokens.

    `hosts` are the names by which browsers reach it, besides loopback. Any other Host header is refused.
    """
    check_installed()
    from becalm.web.app import build

    return build(Fleet(url), hosts=hosts)


def check_installed() -> None:
    if not all(find_spec(name) for name in ("fastapi", "uvicorn", "jinja2", "prometheus_client")):
        raise BecalmError("The console and the API need more packages: pip install 'becalm[web]'")
