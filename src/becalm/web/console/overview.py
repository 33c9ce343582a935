"""The console's first page."""

from fastapi import APIRouter, Request, Response

from becalm.fleet.attention import Need
from becalm.web.access import AsViewer
from becalm.web.console.rendering import console_page
from becalm.web.links import link

router = APIRouter(include_in_schema=False)

_PAGES = {"reviews": "/reviews", "worker": "/workers", "schedule": "/schedules"}


@router.get("/")
def overview(request: Request, fleet: AsViewer) -> Response:
    status, latest = fleet._quick_status(), fleet.history(limit=4)
    needs = [(need, _where(request, need)) for need in status.attention]
    return console_page(request, fleet, "overview", status=status, needs=needs, drawn=fleet._drawn(), events=latest)


def _where(request: Request, need: Need) -> str | None:
    """The page on which it can be settled, if there is one."""
    if need.kind in ("restore", "pause", "holds"):
        return link(request, "/holds", need.about)
    if need.kind == "run":
        return link(request, "/runs", need.about)
    if need.kind == "runs":
        return link(request, "/doubts") if need.about == "in_doubt" else link(request, "/runs", status=need.about)
    return link(request, _PAGES[need.kind]) if need.kind in _PAGES else None
