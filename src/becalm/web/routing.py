"""How a function becomes a route of the API."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from fastapi import APIRouter, HTTPException, Request, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer

from becalm.model.errors import BadInput
from becalm.model.jsontext import parse_json
from becalm.web.problems import Problem
from becalm.web.replies import as_json

F = TypeVar("F", bound=Callable[..., Any])

_DOWNLOAD = {"response_class": Response, "responses": {200: {"content": {"application/octet-stream": {}}}}}


class _StrictRequest(Request):
    async def json(self) -> Any:
        """As strict as the command line: a repeated key or NaN is refused, not guessed at."""
        try:
            return parse_json((await self.body()).decode(errors="surrogateescape"), "the body")
        except BadInput as error:
            raise HTTPException(400, str(error)) from None


class _StrictRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        known = {field.alias for field in self.dependant.query_params}

        async def strictly(request: Request) -> Response:
            # A misspelt filter, or `?dry_run=true` on a POST, must not be quietly ignored.
            if unknown := request.query_params.keys() - known:
                raise BadInput(f"This route has no query parameter {min(unknown)[:60]!r}.")
            return await handle(_StrictRequest(request.scope, request.receive))

        return strictly


class Routes:
    """A route's operation id is its function's name, which is that of the Fleet method that it calls."""

    def __init__(self, tag: str) -> None:
        self.router = APIRouter(
            prefix="/api/v1",
            tags=[tag],
            route_class=_StrictRoute,
            # Only so that OpenAPI describes the token. The guard is what checks it.
            dependencies=[Security(HTTPBearer(scheme_name="token", auto_error=False))],
            responses={
                "4XX": {"model": Problem, "description": "Nothing was changed."},
                503: {"model": Problem, "description": "The store cannot be reached."},
            },
        )

    def get(self, path: str) -> Callable[[F], F]:
        return functools.partial(self._add, "GET", path)

    def post(self, path: str) -> Callable[[F], F]:
        return functools.partial(self._add, "POST", path)

    def _add(self, method: str, path: str, fn: F) -> F:
        @functools.wraps(fn)
        def endpoint(**given: Any) -> Response:
            result = fn(**given)
            return result if isinstance(result, Response) else as_json(result)

        returns = inspect.signature(fn).return_annotation
        options: dict[str, Any] = _DOWNLOAD if returns is Response else {"response_model": returns}
        self.router.add_api_route(path, endpoint, methods=[method], operation_id=fn.__name__, **options)
        return fn
