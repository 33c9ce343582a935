"""The console's pages about runs."""

from fastapi import APIRouter, Request, Response

from becalm.model.duration import seconds
from becalm.model.errors import NotFound
from becalm.model.status import STATUSES
from becalm.web.access import AsViewer
from becalm.web.console import repairs
from becalm.web.console.fields import OMITTED, Choice, Field, Filled, Text, Typed
from becalm.web.console.holds import named, scope_fields
from becalm.web.console.pages import View, page
from becalm.web.console.rendering import PER_PAGE, console_page
from becalm.web.paging import page_of
from becalm.web.replies import as_text

router = APIRouter(include_in_schema=False)

CHUNKS_SHOWN = 5000


@router.get("/runs")
def runs(request: Request, fleet: AsViewer, status: str = "", cursor: str | None = None) -> Response:
    statuses: list[tuple[str, str]] = [(each.replace("_", " "), each) for each in STATUSES]
    if "," in status and set(status.split(",")) <= set(STATUSES):
        statuses.append((status, status))
    fields: dict[str, Field] = {
        "id": named("Id, or a part of it", "run id"),
        "status": Choice(label="Status", choices=statuses, by_value=True, menu=True, blank=OMITTED, unset="Any"),
        **scope_fields(fleet),
        "since": Text(
            label="Changed within", hint="Such as 2h", blank=OMITTED, check=lambda text: seconds(text, "time")
        ),
    }
    search = Filled(fields, Typed(request.query_params))
    given = {"search" if name == "id" else name: value for name, value in search.read().items()}
    found = [] if search.errors else fleet.ls(limit=PER_PAGE + 1, before=cursor, **given)
    count = len(found) if len(found) <= PER_PAGE and cursor is None else fleet.count(**given).runs
    context = {"search": search, "filtered": bool(given), "count": count}
    listed = page_of(found, PER_PAGE, lambda run: run.id)
    return console_page(request, fleet, "runs", 400 if search.errors else 200, runs=listed, **context)


@page(router, "/runs/{run:path}")
def run(fleet: AsViewer, run: str, id: str = "", before: int | None = None) -> View:
    found = fleet.show(run or id, last=PER_PAGE, before=before)
    latest = found if before is None else fleet.show(found.id, last=PER_PAGE)
    context = {"run": found, "before": before, "output_after": fleet._output_tail(found.id, CHUNKS_SHOWN)}
    return View("run", context | {"doubts": repairs.doubts(latest)}, list(repairs.forms(fleet, latest)))


@router.get("/exact")
def exact(fleet: AsViewer, run: str, call: int | None = None) -> Response:
    """A run's own values, or one call's, with nothing folded or cut."""
    detail = fleet.show(run, last=1, before=None if call is None else call + 1)
    if call is None:
        return as_text({name: getattr(detail, name) for name in ("input", "state", "pending", "result", "error")})
    if not detail.timeline or detail.timeline[0].number != call:
        raise NotFound(f"Run {detail.id} has no call number {call}.")
    return as_text(detail.timeline[0])


@router.get("/doubts")
def doubts(request: Request, fleet: AsViewer, cursor: str | None = None) -> Response:
    found = page_of(fleet.ls(status="in_doubt", limit=PER_PAGE + 1, before=cursor), PER_PAGE, lambda run: run.id)
    return console_page(request, fleet, "doubts", runs=found)
