"""Signing in to the console through the company's provider. It ends in a token that lasts a working day."""

import re
import secrets
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from becalm.model.errors import BadInput
from becalm.web.access import cookie_name, keys_of
from becalm.web.console import sign_in
from becalm.web.links import LOOPBACK, link
from becalm.web.openid import Provider, SignInFailed

BEGIN, BACK = PATHS = "/sign-in/provider", "/sign-in/back"
BEGUN_S = 600
MAX_NEXT = 2000


def routes(provider: Provider) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get(BEGIN)
    async def begin(request: Request, next: str = "") -> Response:
        try:
            address, begun = await provider.begin(_way_back(request))
        except SignInFailed as error:
            return sign_in.refused(request, str(error), next)
        response = RedirectResponse(address, 303)
        # Only this browser can finish what it began, so nobody can sign another in under their own name.
        kept = urlencode({**begun, "next": next if len(next) <= MAX_NEXT else ""}, errors="replace")
        sign_in.set_cookie(request, response, _cookie(request), kept, BEGUN_S, secure=_is_secure(request))
        return response

    @router.get(BACK)
    async def back(request: Request, state: str = "", code: str = "", error: str = "") -> Response:
        begun = dict(parse_qsl(request.cookies.get(_cookie(request), "")))
        try:
            if not code:  # Anyone can make such a link, so only a plain word of it is shown.
                why = f" It said: {error}." if re.fullmatch(r"[a-z_]{1,40}", error) else ""
                raise SignInFailed(f"The provider did not sign you in.{why}")
            if not _is_the_one_begun(begun, state):
                raise SignInFailed("That sign-in was not begun in this browser, or took too long. Try again.")
            who = await provider.finish(_way_back(request), code, begun)
            token = await run_in_threadpool(keys_of(request).fleet._sign_in, **vars(who))
            response = sign_in.signed_in(request, token.token, begun.get("next", ""), secure=_is_secure(request))
        except (SignInFailed, BadInput) as failure:
            response = sign_in.refused(request, str(failure), begun.get("next", ""))
        response.delete_cookie(_cookie(request), path=link(request, "/"))
        return response

    return router


def _is_the_one_begun(begun: dict[str, str], state: str) -> bool:
    is_whole = begun.keys() >= {"state", "nonce", "code_verifier"}
    return is_whole and secrets.compare_digest(begun["state"].encode(errors="replace"), state.encode(errors="replace"))


def _cookie(request: Request) -> str:
    return f"{cookie_name(request)}-sign-in"


def _is_secure(request: Request) -> bool:
    """A proxy that ends TLS may not say so, and no provider sends a person back in the clear but to loopback."""
    host = request.headers["host"].lower()
    return request.scope["scheme"] == "https" or not any(
        host == each or host.startswith(f"{each}:") for each in LOOPBACK
    )


def _way_back(request: Request) -> str:
    """The guard has checked the host."""
    return f"{'https' if _is_secure(request) else 'http'}://{request.headers['host']}{link(request, BACK)}"
