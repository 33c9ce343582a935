"""The console's pages about runs, and effects in doubt."""

from typing import Any

from fastapi import APIRouter, Request, Response

from becalm.model.errors import BadInput, NotFound
from becalm.model.jsontext import parse_json
from becalm.web.access import AsOperator, AsViewer
from becalm.web.console.forms import Form
from becalm.web.console.rendering import PER_PAGE, console_page
from becalm.web.links import go_to
from becalm.web.paging import page_of
from becalm.web.replies import as_text

router = APIRouter(include_in_schema=False)

CHUNKS_SHOWN = 5000


@router.get("/runs")
def runs(
    request: Request,
    fleet: AsViewer,
    id: str = "",
    status: str = "",
    agent: str = "",
    labels: str = "",
    since: str = "",
    cursor: str | None = None,
) -> Response:
    given = {"id": id.strip(), "status": status, "agent": agent.strip(), "labels": labels.strip(), "since": since}
    where: dict[str, Any] = {name: value for name, value in given.items() if value and name != "id"}
    try:
        found, error = fleet.ls(*filter(None, [given["id"]]), limit=PER_PAGE + 1, before=cursor, **where), None
    except (BadInput, NotFound) as bad:
        found, error = [], str(bad)
    context = {"given": given, "error": error, "agents": fleet._agent_names()}
    listed = page_of(found, PER_PAGE, lambda run: run.id)
    return console_page(request, fleet, "runs", 400 if error else 200, runs=listed, **context)


@router.get("/runs/{run:path}")
def run(request: Request, fleet: AsViewer, run: str, id: str = "", before: int | None = None) -> Response:
    found = fleet.show(run or id, last=PER_PAGE, before=before)
    after = fleet._output_tail(found.id, CHUNKS_SHOWN)
    return console_page(request, fleet, "run", run=found, before=before, output_after=after)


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


@router.post("/resolve")
def resolve(request: Request, fleet: AsOperator, form: Form, run: str, call: str, version: str) -> Response:
    verdict = form.get("happened")
    if verdict not in ("yes", "no"):
        raise BadInput("Say whether the effect happened.")
    text = form.get("result", "").strip()
    given: dict[str, Any] = {"result": parse_json(text, "the result")} if text else {}
    fleet.resolve(
        run, happened=verdict == "yes", call=call, if_version=version, reason=form.get("reason") or None, **given
    )
    return go_to(request, "/runs", run)


@router.post("/retry")
def retry(request: Request, fleet: AsOperator, run: str) -> Response:
    fleet.retry(run)
    return go_to(request, "/runs", run)


@router.post("/rewind")
def rewind(request: Request, fleet: AsOperator, run: str, to: int) -> Response:
    fleet.rewind(run, to=to, status="failed")
    return go_to(request, "/runs", run)


@router.post("/cancel")
def cancel(request: Request, fleet: AsOperator, form: Form, run: str) -> Response:
    fleet.cancel(run, reason=form.get("reason") or None)
    return go_to(request, "/runs", run)
