"""The console's page about workers."""

from fastapi import APIRouter, Request, Response

from becalm.web.access import AsOperator, AsViewer
from becalm.web.console.rendering import console_page
from becalm.web.links import go_to

router = APIRouter(include_in_schema=False)


@router.get("/workers")
def workers(request: Request, fleet: AsViewer) -> Response:
    return console_page(request, fleet, "workers", workers=fleet.workers())


@router.post("/workers/forget")
def forget(request: Request, fleet: AsOperator, worker: str) -> Response:
    fleet.forget_worker(worker)
    return go_to(request, "/workers")
