"""Signing in and out of the console."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from becalm.web.access import AsViewer, cookie_name, keys_of, person_of
from becalm.web.console.forms import Form
from becalm.web.console.rendering import page
from becalm.web.links import go_to, link

COOKIE_S = 14 * 86_400

router = APIRouter(include_in_schema=False)


@router.get("/sign-in")
def sign_in_page(request: Request, key: str | None = None, next: str = "") -> Response:
    if key is None:
        return _page(request, 200, next, None)
    # A link never takes a token: it would stay in histories, and could sign someone in as someone else.
    if keys_of(request).is_local(key):
        return signed_in(request, key, next)
    return refused(request, "That link is no longer valid. Use the one that the server printed last.", next)


@router.post("/sign-in")
def sign_in(request: Request, form: Form, next: str = "") -> Response:
    secret = form.get("token", "").strip()
    if keys_of(request).person(secret) is None:
        return refused(request, "That token is not valid. It may have been revoked.", next)
    return signed_in(request, secret, next)


@router.post("/sign-out")
def sign_out(request: Request, fleet: AsViewer) -> Response:
    if (person := person_of(request)) is not None and person.actor.vouched and person.token:
        fleet.revoke_token(person.token, reason="Signed out.")  # It was made for this browser alone.
    response = go_to(request, "/sign-in")
    response.delete_cookie(cookie_name(request), path=link(request, "/"))
    return response


def refused(request: Request, why: str, next: str) -> Response:
    return _page(request, 401, next, why)


def signed_in(request: Request, secret: str, next: str, *, secure: bool = False) -> Response:
    stays_here = next.startswith("/") and not next.startswith("//") and "\\" not in next and next.isprintable()
    response = RedirectResponse(link(request, next if stays_here else "/"), 303)
    # A proxy that ends TLS may not say so, but the browser does.
    secure = secure or request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    set_cookie(request, response, cookie_name(request), secret, COOKIE_S, secure=secure)
    return response


def set_cookie(request: Request, response: Response, name: str, value: str, seconds: int, *, secure: bool) -> None:
    """It is not `strict`, or a link in a notification would always open signed out."""
    response.set_cookie(name, value, seconds, path=link(request, "/"), secure=secure, httponly=True, samesite="lax")


def _page(request: Request, status: int, next: str, error: str | None) -> Response:
    return page(request, "sign_in", status, next=next, error=error, has_provider=request.app.state.has_provider)
