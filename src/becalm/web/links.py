"""Addresses within the app, wherever it is mounted."""

import re
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import RedirectResponse

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_BESIDE_DOTS = re.compile(r"(?<=/\.)/|(?<=/\.\.)/|/(?=\.\.?$)")


def root(request: Request) -> str:
    return str(request.scope.get("root_path", "")).rstrip("/")


def own_path(request: Request) -> str:
    path, prefix = str(request.scope["path"]), root(request)
    return path.removeprefix(prefix) if path.startswith(f"{prefix}/") else path


def address(request: Request) -> str:
    """What was asked for, with its query, within the app."""
    query = request.scope["query_string"].decode("latin-1")
    # A browser would resolve /runs/a/../b to another run's page, and send this one's forms there.
    path = _BESIDE_DOTS.sub("%2F", quote(own_path(request), errors="replace"))
    return path + (f"?{query}" if query else "")


def link(request: Request, path: str, id: str | None = None, /, **query: object) -> str:
    if id in (".", ".."):  # Browsers resolve these in a path, however they are escaped.
        id, query = "", {"id": id, **query}
    given = {name: value for name, value in query.items() if value not in (None, "")}
    tail = "" if id is None else "/" + quote(id, safe="", errors="replace")
    return quote(root(request)) + path + tail + ("?" + urlencode(given, errors="replace") if given else "")


def go_to(request: Request, path: str, id: str | None = None, /, **query: object) -> RedirectResponse:
    return RedirectResponse(link(request, path, id, **query), 303)
