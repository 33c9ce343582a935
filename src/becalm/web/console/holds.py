"""The console's pages about holds."""

from decimal import Decimal
from typing import Any

from fastapi import APIRouter, Request, Response

from becalm.fleet.budgets import BudgetInfo
from becalm.fleet.fleet import Fleet
from becalm.fleet.holds.details import HoldDetail
from becalm.model.names import check_id, counted
from becalm.model.scope import Where, standing_scope
from becalm.model.selector import parse_selector
from becalm.web import variants
from becalm.web.access import AsViewer
from becalm.web.console import budgets, workers
from becalm.web.console.fields import OMITTED, Choice, Field, Filled, Text, Typed
from becalm.web.console.pages import ActionForm, Preview, Values, View, page, reason
from becalm.web.console.rendering import PER_PAGE, console_page, usd
from becalm.web.links import link

router = APIRouter(include_in_schema=False)

LISTED_OF_A_CAUSE = 5
_RAMPS = [("Over 10 seconds", "10s"), ("Over a minute", "1m"), ("Over 10 minutes", "10m")]


@router.get("/holds")
def holds(request: Request, fleet: AsViewer, cursor: str | None = None) -> Response:
    causes = {cause: count for cause, count in sorted(fleet._holds_by_cause().items()) if count > 1}
    many = [cause for cause, count in causes.items() if count > LISTED_OF_A_CAUSE]
    return console_page(request, fleet, "holds", causes=causes, holds=variants.hold_page(fleet, PER_PAGE, cursor, many))


@page(router, "/holds/{hold:path}")
def hold(fleet: AsViewer, hold: str, id: str = "") -> View:
    detail, drawn = fleet._hold_picture(hold or id)
    newest, forms, budget = detail.holds[0], [], None
    if newest.active:
        if newest.kind == "budget":
            budget = next((each for each in fleet.budgets() if f"budget:{each.name}" == newest.cause), None)
        forms = [_resume(fleet, detail, budget), *([budgets.caps_form(fleet, budget)] if budget else [])]
        forms += [workers.forget_form(fleet, worker) for worker in detail.workers if workers.may_be_dead(worker)]
        if detail.interrupt_at is None and any(call.kind == "step" for call in detail.in_flight):
            forms.append(_interrupt(fleet, detail))
    alike = fleet._holds_by_cause().get(newest.cause, 0) if newest.cause and newest.cause != detail.name else 0
    context = {"detail": detail, "drawn": drawn, "budget": budget, "alike": alike}
    return View("hold", context, forms)


def _resume(fleet: Fleet, detail: HoldDetail, budget: BudgetInfo | None) -> ActionForm:
    fields: dict[str, Field] = {
        "ramp": Choice(label="Let the runs go", choices=_RAMPS, menu=True, blank=OMITTED, unset="All at once")
    }
    if budget is not None and budget.usd is not None and fleet._actor.scope is None:
        hint = "In dollars, " + ("for each of these runs." if budget.each_run else "on top of the cap.")
        fields["grant"] = budgets.dollars("Add once", blank=OMITTED, hint=hint)

    def resume(values: Values, dry_run: bool = False) -> None:
        fleet.resume(detail.name, wait=False, if_version=detail.version, dry_run=dry_run, **values)

    def preview(values: Values) -> Preview | None:
        if budget is None or budget.usd is None or "grant" not in values:
            return None
        resume(values, dry_run=True)
        grant, cap = Decimal(values["grant"]), budget.usd + budget.granted_usd
        changes = [("The cap", usd(cap), usd(cap + grant))]
        if budget.each_run:  # Each run's own cap may have had a grant before, so what is added is shown.
            changes = [(f"Added for each of {counted(detail.count, 'run')}", usd(Decimal()), usd(grant))]
            changes += [("Added in all", usd(Decimal()), usd(grant * detail.count))]
        return Preview(
            title=f"Add to the budget {budget.name}, and resume?", button="Add it and resume", changes=changes
        )

    seen = f"{detail.version} {budget.version} {budget.granted_usd}" if budget else detail.version
    button = "Resume" if detail.count == 1 else f"Resume all {detail.count:,}"
    return ActionForm(id="resume", button=button, version=seen, fields=fields, preview=preview, act=resume)


def _interrupt(fleet: Fleet, detail: HoldDetail) -> ActionForm:
    steps = [f"{call.name} in {call.run}" for call in detail.in_flight if call.kind == "step"]
    preview = Preview(
        title="Interrupt the steps that are in flight?",
        button="Interrupt them",
        facts={"Steps in flight": steps},
        warning="What they have done so far is lost, and each runs again from its start once the hold is lifted. "
        "Nothing interrupts an effect, a step that is a plain def, or a worker whose event loop is blocked.",
    )
    return ActionForm(
        id="interrupt",
        button="Interrupt the steps…",
        tone="plain",
        version=detail.version,
        preview=lambda _: preview,
        act=lambda _: fleet.interrupt_steps(detail.name, if_version=detail.version),
    )


def scope_fields(fleet: Fleet) -> dict[str, Field]:
    return {
        "agent": named("Agent", "agent name", suggestions=fleet._agent_names()),
        "labels": Text(label="Labels", hint="Such as team=checkout", blank=OMITTED, check=parse_selector),
    }


def named(label: str, what: str, **options: Any) -> Text:
    return Text(label=label, blank=OMITTED, check=lambda text: check_id(text, what), **options)


@page(router, "/pause")
def pause(request: Request, fleet: AsViewer, change: bool = False) -> View:
    """The scope's fields and its preview are never on one page, so that Back cannot make them disagree."""
    fields = scope_fields(fleet) | {"run": named("Run", "run id"), "uses": named("Only calls that use", "upstream")}
    given = {name: text for name, text in request.query_params.items() if name in fields}
    asked = Filled(fields, Typed(given))
    values = asked.read()
    if asked.errors or change or not given:
        return View("pause", {"asked": asked}, status=400 if asked.errors else 200)
    ids = [values["run"]] if "run" in values else []
    where: Where = {"agent": values.get("agent"), "labels": values.get("labels"), "uses": values.get("uses")}
    where["all"] = not values
    scope = standing_scope(ids, where)
    form = ActionForm(
        id="pause",
        button="Pause these runs" if values else "Pause the whole fleet",
        fields=reason(required=True, hint="For whoever finds these runs paused."),
        act=lambda typed: fleet.pause(*ids, reason=typed["reason"], wait=False, **where),
        leads_to=lambda placed: link(request, "/holds", placed.hold),
    )
    return View("pause_preview", {"scope": scope, "given": values, "runs": fleet._scope_picture(scope)}, [form])
