"""Signing in and out of the console."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from becalm.web.access import AsViewer, cookie_name, keys_of
from becalm.web.console.forms import Form
from becalm.web.console.rendering import page
from becalm.web.links import go_to, link

COOKIE_S = 14 * 86_400

router = APIRouter(include_in_schema=False)


@router.get("/sign-in")
def sign_in_page(request: Request, key: str | None = None, next: str = "") -> Response:
    # A link never takes a token: it would stay in histories, and could sign someone in as someone else.
    if key is not None and keys_of(request).is_local(key):
        return _signed_in(request, key, next)
    error = None if key is None else "That link is no longer valid. Use the one that the server printed last."
    return page(request, "sign_in", 200 if key is None else 401, next=next, error=error)


@router.post("/sign-in")
def sign_in(request: Request, form: Form, next: str = "") -> Response:
    secret = form.get("token", "").strip()
    if keys_of(request).person(secret) is None:
        return page(request, "sign_in", 401, next=next, error="That token is not valid. It may have been revoked.")
    return _signed_in(request, secret, next)


@router.post("/sign-out")
def sign_out(request: Request, _: AsViewer) -> Response:
    response = go_to(request, "/sign-in")
    response.delete_cookie(cookie_name(request), path=link(request, "/"))
    return response


def _signed_in(request: Request, secret: str, next: str) -> Response:
    stays_here = next.startswith("/") and not next.startswith("//") and "\\" not in next and next.isprintable()
    response = RedirectResponse(link(request, next if stays_here else "/"), 303)
    response.set_cookie(
        cookie_name(request),
        secret,
        max_age=COOKIE_S,
        path=link(request, "/"),
        # A proxy that ends TLS may not say so, but the browser does.
        secure=request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:"),
        httponly=True,
        # Not strict, or a link in a notification would always open signed out.
        samesite="lax",
    )
    return response
