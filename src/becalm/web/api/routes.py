"""A route for each action that declares one."""

import inspect
from collections.abc import Callable, Coroutine, Mapping
from inspect import Parameter
from typing import Annotated, Any, get_args, get_origin

from fastapi import APIRouter, Depends, HTTPException, Request, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import create_model

from becalm.fleet.actions import Action
from becalm.fleet.fleet import ACTIONS, Fleet
from becalm.model.errors import BadInput
from becalm.model.jsontext import parse_json
from becalm.web.access import acting_as
from becalm.web.api import fields, stream
from becalm.web.paging import Cursor, Limit, Page, number_in, page_of, sliced
from becalm.web.problems import Problem
from becalm.web.replies import as_download, as_json
from becalm.web.variants import VARIANTS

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


class _Endpoint:
    """Answers the requests for one action."""

    def __init__(self, action: Action[..., Any]) -> None:
        self.name, self.action = action.name, action
        self.method, self.path = str(action.route).split()
        signature = inspect.signature(VARIANTS.get(action.name, action.fn))
        self.parameters: Mapping[str, Parameter] = dict(list(signature.parameters.items())[1:])
        self.returns = signature.return_annotation
        self.paged = self.method == "GET" and get_origin(self.returns) is list

    def add_to(self, router: APIRouter) -> None:
        def endpoint(fleet: Fleet, body: fields.Body | None = None, **given: Any) -> Response:
            if body is not None:  # What it leaves out keeps the function's own default.
                given |= {name: getattr(body, name) for name in body.model_fields_set}
            elif "ids" in self.parameters:
                given["ids"] = given.pop("run") or ()
            return self._answer(fleet, given)

        taken = {"fleet": (Annotated[Fleet, Depends(acting_as(self.action.role))], ...), **self._fields()}
        endpoint.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [
                Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind, default=default)
                for name, (kind, default) in taken.items()
            ]
        )
        model = Page[get_args(self.returns)[0]] if self.paged else self.returns  # type: ignore[misc]
        options: dict[str, Any] = dict(_DOWNLOAD) if self.action.download else {"response_model": model}
        options |= {"name": self.name, "operation_id": self.name, "description": inspect.getdoc(self.action.fn)}
        tag = "Look" if self.method == "GET" else "Act"
        router.add_api_route(self.path, endpoint, methods=[self.method], tags=[tag], **options)

    def _fields(self) -> fields.Fields:
        if self.method == "POST":
            body: dict[str, Any] = fields.of_body(self.action, self.parameters)
            in_path = {name: body.pop(name) for name in self.parameters if f"{{{name}}}" in self.path}
            title = self.name.title().replace("_", "")
            return in_path | {"body": (create_model(f"{title}Body", __base__=fields.Body, **body), ...)}
        query = fields.of_query(self.action, self.parameters)
        if self.action.cursor:
            del query[self.action.cursor[0]]
        return query | {"limit": (Limit, 100), "cursor": (Cursor, None)} if self.paged else query

    def _answer(self, fleet: Fleet, given: dict[str, Any]) -> Response:
        if self.action.download:
            return as_download(self.action.download.format(**given), self._call(fleet, given))
        if not self.paged:
            return as_json(self._call(fleet, given))
        limit, cursor = given.pop("limit"), given.pop("cursor")
        if self.action.cursor is None:
            return as_json(sliced(self._call(fleet, given), limit, cursor))
        start, field = self.action.cursor
        given[start] = number_in(cursor) if int in get_args(self.parameters[start].annotation) else cursor
        found = self._call(fleet, given | {"limit": limit + 1})
        return as_json(page_of(found, limit, lambda each: getattr(each, field)))

    def _call(self, fleet: Fleet, given: dict[str, Any]) -> Any:
        if self.name in VARIANTS:
            return VARIANTS[self.name](fleet, **given)
        args = []
        if "ids" in self.parameters:  # Whatever comes before them must be given by position too.
            names = list(self.parameters)
            args = [*map(given.pop, names[: names.index("ids")]), *given.pop("ids", ())]
        return getattr(fleet, self.name)(*args, **given)


router = APIRouter(
    prefix="/api/v1",
    route_class=_StrictRoute,
    # Only so that OpenAPI describes the token. The guard is what checks it.
    dependencies=[Security(HTTPBearer(scheme_name="token", auto_error=False))],
    responses={
        "4XX": {"model": Problem, "description": "Nothing was changed."},
        503: {"model": Problem, "description": "The store cannot be reached."},
    },
)
for _action in ACTIONS.values():
    if _action.route:
        _Endpoint(_action).add_to(router)
router.add_api_route("/stream", stream.stream, tags=["Look"], operation_id="stream", **stream.DESCRIBED)
