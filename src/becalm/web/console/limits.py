"""The console's page about limits and priorities."""

from fastapi import APIRouter, Request, Response

from becalm.web.access import AsViewer
from becalm.web.console.rendering import console_page

router = APIRouter(include_in_schema=False)


@router.get("/limits")
def limits(request: Request, fleet: AsViewer) -> Response:
    return console_page(request, fleet, "limits", limits=fleet.limits(), priorities=fleet.priorities())
