"""The console's pages about the fleet as a whole, and its holds."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from becalm.fleet.overview import dashboard
from becalm.fleet.overview.history import history
from becalm.fleet.overview.status import glance
from becalm.model.errors import BadInput, Conflict
from becalm.model.scope import Where, standing_scope
from becalm.web import charts, deeds, ledger_pages
from becalm.web.access import AsOperator, AsViewer
from becalm.web.forms import Form
from becalm.web.links import go_to
from becalm.web.paging import number_in, page_of, page_of_holds
from becalm.web.rendering import PER_PAGE, console_page

router = APIRouter(include_in_schema=False)

SPANS = {"24h": (24, 1), "7d": (28, 6), "30d": (30, 24)}
"""How many bars the chart of spend has, and how many hours each stands for."""


@router.get("/")
def overview(request: Request, fleet: AsViewer) -> Response:
    status, latest = glance(fleet), history(fleet, limit=4)
    return console_page(
        request, fleet, "overview", status=status, drawn=dashboard.drawn(fleet), deeds=deeds.told(latest)
    )


@router.get("/holds")
def holds(request: Request, fleet: AsViewer, cursor: str | None = None) -> Response:
    return console_page(request, fleet, "holds", holds=page_of_holds(fleet, PER_PAGE, cursor))


@router.get("/holds/{hold:path}")
def hold(request: Request, fleet: AsViewer, hold: str, id: str = "") -> Response:
    return console_page(request, fleet, "hold", picture=dashboard.of_hold(fleet, hold or id))


@router.get("/pause")
def preview(
    request: Request, fleet: AsViewer, run: str = "", agent: str = "", labels: str = "", uses: str = ""
) -> Response:
    given = {"run": run, "agent": agent, "labels": labels, "uses": uses}
    try:
        scope = standing_scope(*_scope(**given))
        preview, error = {"scope": scope, "runs": dashboard.of_scope(fleet, scope)}, None
    except BadInput as bad:
        preview, error = None, str(bad)
    context = {"given": given, "preview": preview, "error": error, "agents": dashboard.agent_names(fleet)}
    return console_page(request, fleet, "pause", 400 if error else 200, **context)


@router.post("/pause")
def pause(
    request: Request, fleet: AsOperator, form: Form, run: str = "", agent: str = "", labels: str = "", uses: str = ""
) -> Response:
    """The scope comes in the address that the preview gave its form, so that what was previewed is what is held."""
    ids, where = _scope(run, agent, labels, uses)
    placed = fleet.pause(*ids, reason=form.get("reason", ""), wait=False, **where)
    return go_to(request, "/holds", placed.hold)


@router.post("/resume")
def resume(request: Request, fleet: AsOperator, form: Form, hold: str, placed: float) -> Response:
    if dashboard.placed_at(fleet, hold) != placed:
        raise Conflict(f"Hold {hold} was lifted and placed anew since you saw it, so it stays. Look at it again.")
    fleet.resume(hold, ramp=form.get("ramp") or 0, grant=form.get("grant") or None, wait=False)
    return go_to(request, "/holds", hold)


@router.get("/budgets")
def budgets(
    request: Request, fleet: AsViewer, span: Annotated[str, Query(pattern="^(24h|7d|30d)$")] = "24h"
) -> Response:
    spend = fleet.spend(since=span, limit=8)
    chart = charts.spend_over_time(spend.by_hour, dashboard.tally(fleet).now, *SPANS[span])
    context = {"spend": spend, "chart": chart, "span": span, "spans": SPANS}
    return console_page(request, fleet, "budgets", budgets=fleet.budgets(), breakers=fleet.breakers(), **context)


@router.get("/workers")
def workers(request: Request, fleet: AsViewer) -> Response:
    return console_page(request, fleet, "workers", workers=fleet.workers())


@router.post("/workers/forget")
def forget(request: Request, fleet: AsOperator, worker: str) -> Response:
    fleet.forget_worker(worker)
    return go_to(request, "/workers")


@router.get("/history")
def who_did_what(
    request: Request,
    fleet: AsViewer,
    run: str = "",
    actor: str = "",
    everything: bool = False,
    cursor: str | None = None,
) -> Response:
    found = history(
        fleet, run=run or None, actor=actor or None, everything=everything, before=number_in(cursor), limit=PER_PAGE + 1
    )
    events = page_of(found, PER_PAGE, lambda event: event.n)
    given = {"run": run, "actor": actor, "everything": "true" if everything else ""}
    told, signed = deeds.told(events.items), ledger_pages.beside(fleet, events.items)
    return console_page(request, fleet, "history", deeds=told, next=events.next, given=given, **signed)


def _scope(run: str, agent: str, labels: str, uses: str) -> tuple[list[str], Where]:
    where: Where = {"agent": agent or None, "labels": labels or None, "uses": uses or None}
    where["all"] = not (run or agent or labels or uses)
    return [run] if run else [], where
