"""Errors as responses: JSON for programs, a page for people."""

from dataclasses import dataclass
from http import HTTPStatus

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from becalm.model import errors
from becalm.model.names import visible
from becalm.web.console.rendering import page
from becalm.web.links import address, go_to, own_path
from becalm.web.replies import as_json

_KINDS: tuple[tuple[type[Exception], int, str], ...] = (
    (errors.Forbidden, 403, "forbidden"),
    (errors.NotFound, 404, "not_found"),
    (errors.Conflict, 409, "conflict"),
    (errors.Refused, 409, "refused"),
    (errors.NoKey, 409, "no_key"),
    (errors.StoreError, 503, "unavailable"),
    (Exception, 400, "bad_input"),
)
_NAMES = {400: "bad_input", 401: "unauthorized", 413: "too_large", 421: "unknown_host"}


@dataclass(frozen=True)
class Problem:
    error: str
    """A stable word for the kind of error."""
    message: str


def describe(error: Exception) -> tuple[int, Problem]:
    if isinstance(error, HTTPException):
        status = error.status_code
        return status, Problem(_NAMES.get(status) or HTTPStatus(status).name.lower(), error.detail)
    if isinstance(error, RequestValidationError):
        faults = [f"{'.'.join(map(str, each['loc']))[:200]}: {each['msg']}." for each in error.errors()[:5]]
        return 400, Problem("bad_input", visible(" ".join(faults)))
    status, name = next((status, name) for kind, status, name in _KINDS if isinstance(error, kind))
    # The store's own words say where it is, and this may be someone who has not signed in.
    message = "The store cannot be used just now. Try again, or run: becalm doctor" if status == 503 else str(error)
    return status, Problem(name, message)


def respond(request: Request, error: Exception) -> Response:
    (status, problem), path = describe(error), own_path(request)
    if path.startswith("/api/") or path == "/metrics" or status == 421:
        response = as_json(problem, status)
    elif status == 401:
        wanted = address(request)  # A form is sent to its own page's address, so that leads back to the page too.
        return go_to(request, "/sign-in", next=None if wanted in ("/", "/sign-out") else wanted)
    else:
        response = page(request, "problem", status, status_code=status, problem=problem)
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response
