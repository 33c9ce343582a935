"""The console's pages about a run's workspace."""

from fastapi import APIRouter, Request, Response

from becalm.web.access import AsViewer
from becalm.web.console.rendering import console_page
from becalm.web.paging import sliced

router = APIRouter(include_in_schema=False)

PATHS_PER_PAGE = 500


@router.get("/files")
def files(request: Request, fleet: AsViewer, run: str, folder: str = "", cursor: str | None = None) -> Response:
    listed = sliced(fleet.files(run, folder), PATHS_PER_PAGE, cursor)
    return console_page(request, fleet, "files", run=run, folder=folder, files=listed)


@router.get("/diff")
def diff(request: Request, fleet: AsViewer, run: str, call: int | None = None) -> Response:
    return console_page(request, fleet, "diff", diff=fleet.diff(run, call=call), call=call)
