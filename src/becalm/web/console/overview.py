"""The console's pages about the fleet as a whole: the overview and the history."""

from fastapi import APIRouter, Request, Response

from becalm.web.access import AsViewer
from becalm.web.console import ledger
from becalm.web.console.rendering import PER_PAGE, console_page
from becalm.web.paging import number_in, page_of

router = APIRouter(include_in_schema=False)


@router.get("/")
def overview(request: Request, fleet: AsViewer) -> Response:
    status, latest = fleet._quick_status(), fleet.history(limit=4)
    return console_page(request, fleet, "overview", status=status, drawn=fleet._drawn(), events=latest)


@router.get("/history")
def who_did_what(
    request: Request,
    fleet: AsViewer,
    run: str = "",
    actor: str = "",
    everything: bool = False,
    cursor: str | None = None,
) -> Response:
    found = fleet.history(
        run=run or None, actor=actor or None, everything=everything, before=number_in(cursor), limit=PER_PAGE + 1
    )
    events = page_of(found, PER_PAGE, lambda event: event.n)
    given = {"run": run, "actor": actor, "everything": "true" if everything else ""}
    signed = ledger.beside(fleet, events.items)
    return console_page(request, fleet, "history", events=events.items, next=events.next, given=given, **signed)
