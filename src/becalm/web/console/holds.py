"""The console's pages about holds."""

from fastapi import APIRouter, Request, Response

from becalm.model.errors import BadInput, Conflict
from becalm.model.scope import Where, standing_scope
from becalm.web import variants
from becalm.web.access import AsOperator, AsViewer
from becalm.web.console.forms import Form
from becalm.web.console.rendering import PER_PAGE, console_page
from becalm.web.links import go_to

router = APIRouter(include_in_schema=False)


@router.get("/holds")
def holds(request: Request, fleet: AsViewer, cursor: str | None = None) -> Response:
    return console_page(request, fleet, "holds", holds=variants.holds(fleet, PER_PAGE, cursor))


@router.get("/holds/{hold:path}")
def hold(request: Request, fleet: AsViewer, hold: str, id: str = "") -> Response:
    return console_page(request, fleet, "hold", picture=fleet._hold_picture(hold or id))


@router.get("/pause")
def preview(
    request: Request, fleet: AsViewer, run: str = "", agent: str = "", labels: str = "", uses: str = ""
) -> Response:
    given = {"run": run, "agent": agent, "labels": labels, "uses": uses}
    try:
        scope = standing_scope(*_scope(**given))
        preview, error = {"scope": scope, "runs": fleet._scope_picture(scope)}, None
    except BadInput as bad:
        preview, error = None, str(bad)
    context = {"given": given, "preview": preview, "error": error, "agents": fleet._agent_names()}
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
    if fleet._hold_picture(hold).hold.placed_at != placed:
        raise Conflict(f"Hold {hold} was lifted and placed anew since you saw it, so it stays. Look at it again.")
    fleet.resume(hold, ramp=form.get("ramp") or 0, grant=form.get("grant") or None, wait=False)
    return go_to(request, "/holds", hold)


def _scope(run: str, agent: str, labels: str, uses: str) -> tuple[list[str], Where]:
    where: Where = {"agent": agent or None, "labels": labels or None, "uses": uses or None}
    where["all"] = not (run or agent or labels or uses)
    return [run] if run else [], where
