"""The console's page about schedules."""

from fastapi import APIRouter, Request, Response

from becalm.web.access import AsViewer
from becalm.web.console.rendering import console_page

router = APIRouter(include_in_schema=False)


@router.get("/schedules")
def schedules(request: Request, fleet: AsViewer) -> Response:
    return console_page(request, fleet, "schedules", schedules=fleet.schedules())
