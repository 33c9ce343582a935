"""What every request passes before a route sees it: host, origin, sign-in and size."""

import re
from collections.abc import Sequence

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from becalm.fleet.remote import wire
from becalm.model.errors import BadInput, StoreError
from becalm.model.jsontext import MAX_BYTES
from becalm.model.names import brief
from becalm.store.keyring import fault_for_log
from becalm.web import problems
from becalm.web.access import keys_of, person_of, secret_of
from becalm.web.links import LOOPBACK, own_path

OPEN = ("/sign-in", "/static/")
"""The only paths that need no token. One that ends in a slash stands for all below it."""
MAX_ANONYMOUS_BYTES = 16 * 2**10
MAX_CALL_BYTES = 384 * 2**20
"""Room for the largest file of `start --from`, in base64."""

_HOST = re.compile(r"([a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?")
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    # With no-referrer, browsers would send the console's own forms with "Origin: null".
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "cache-control": "no-store",
}


def allowed_hosts(given: Sequence[str]) -> frozenset[str]:
    hosts = set(LOOPBACK)
    for host in [given] if isinstance(given, str) else given:
        if (found := _HOST.fullmatch(host.lower())) is None:
            raise BadInput(f"{brief(host)} is not a host name. Write it as in becalm.example.com, with no https://.")
        hosts.add(found[1])
    return frozenset(hosts)


class Guard:
    """The middleware that turns a request away before any route sees it."""

    def __init__(self, app: ASGIApp, hosts: frozenset[str], open_paths: Sequence[str]) -> None:
        self._app, self._hosts, self._open = app, hosts, open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, send = Request(scope), _with_headers(send)
        try:
            self._check_host(request)
            _check_origin(request)
            await self._sign_in(request)
            receive = _limited(request, receive, _most_bytes(request))
        except (HTTPException, StoreError) as error:
            return await problems.respond(request, error)(scope, receive, send)
        try:
            return await self._app(scope, receive, send)
        except Exception as error:  # The server logs it.
            if (told := fault_for_log(error)) is error:
                raise
            raise told from None

    def _check_host(self, request: Request) -> None:
        found = _HOST.fullmatch(host := request.headers.get("host", "").lower())
        if found is None or found[1] not in self._hosts:
            raise HTTPException(
                421, f"This server does not answer to {brief(host)}. If it should: becalm serve --allow-host NAME"
            )

    async def _sign_in(self, request: Request) -> None:
        path = own_path(request)
        if any(path == each or (each.endswith("/") and path.startswith(each)) for each in self._open):
            return
        secret = secret_of(request)
        person = await run_in_threadpool(keys_of(request).person, secret) if secret else None
        if person is None:
            raise HTTPException(
                401,
                "Send a valid token in the header 'Authorization: Bearer TOKEN'. "
                "To make one: becalm token create NAME --role ROLE",
                {"www-authenticate": "Bearer"},
            )
        request.scope["becalm.person"] = person


def _check_origin(request: Request) -> None:
    """A browser adds the cookie to a request that another site makes, so the cookie alone shows no intent."""
    if request.method in ("GET", "HEAD"):
        return
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        own = site == "same-origin"
    elif origin is not None:
        own = origin.lower().partition("://")[2] == request.headers["host"].lower()
    else:
        own = "cookie" not in request.headers or request.headers.get("authorization", "").lower().startswith("bearer ")
    if not own:
        raise HTTPException(403, "This request did not come from the console's own pages, so nothing was changed.")


def _most_bytes(request: Request) -> int:
    if (person := person_of(request)) is None:
        return MAX_ANONYMOUS_BYTES
    return MAX_CALL_BYTES if person.can("operator") and own_path(request).startswith(wire.PATH) else MAX_BYTES


def _limited(request: Request, receive: Receive, limit: int) -> Receive:
    too_large = HTTPException(413, f"The request's body is over {limit // 1024:,} KiB. Send less.")
    declared, received = request.headers.get("content-length", ""), 0
    if declared.isdecimal() and (len(declared) > 20 or int(declared) > limit):
        raise too_large

    async def counting() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise too_large
        return message

    return counting


def _with_headers(send: Send) -> Send:
    async def sending(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            for name, value in _HEADERS.items():
                headers.setdefault(name, value)
        await send(message)

    return sending
