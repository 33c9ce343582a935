"""Putting the routes and their guards together."""

from collections.abc import Sequence

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from becalm.fleet.fleet import Fleet
from becalm.model.errors import BecalmError
from becalm.web import metrics, problems
from becalm.web.access import Keys
from becalm.web.api import calls, routes
from becalm.web.console import (
    budgets,
    files,
    holds,
    ledger,
    limits,
    overview,
    reviews,
    runs,
    schedules,
    sign_in,
    single_sign_on,
    workers,
)
from becalm.web.guard import OPEN, Guard, allowed_hosts
from becalm.web.openid import Provider

_PAGES = (sign_in, overview, holds, budgets, limits, schedules, workers, runs, files, reviews, ledger)
ROUTERS = [each.router for each in (routes, calls, metrics, *_PAGES)]


def build(
    fleet: Fleet, *, hosts: Sequence[str] = (), local_key: str | None = None, public_ledger: bool = False
) -> FastAPI:
    # FastAPI's own documentation pages load from a CDN.
    app = FastAPI(
        title="becalm",
        version="1",
        summary="Pause, resume and review a fleet of AI agents.",
        openapi_url="/api/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.keys = Keys(fleet, local_key)
    app.state.stopping = False
    open_paths: Sequence[str] = (*OPEN, ledger.PUBLIC_PATH) if public_ledger else OPEN
    app.state.has_provider = (provider := Provider.configured()) is not None
    if provider is not None:
        open_paths = (*open_paths, *single_sign_on.PATHS)
        app.include_router(single_sign_on.routes(provider))
    app.add_middleware(Guard, hosts=allowed_hosts(hosts), open_paths=open_paths)
    for kind in (BecalmError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, problems.respond)
    for router in ROUTERS:
        app.router.routes += router.routes  # `include_router` would make every route again, for each app.
    if public_ledger:
        app.include_router(ledger.public_files(fleet))
    app.mount("/static", StaticFiles(packages=[("becalm.web", "static")]))
    return app
