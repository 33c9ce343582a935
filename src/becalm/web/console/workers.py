"""The console's page about workers."""

from fastapi import APIRouter

from becalm.fleet.fleet import Fleet
from becalm.fleet.workers import WorkerInfo
from becalm.model.errors import NoKey
from becalm.web.access import AsViewer
from becalm.web.console.pages import ActionForm, Preview, Values, View, page

router = APIRouter(include_in_schema=False)


@page(router, "/workers")
def workers(fleet: AsViewer) -> View:
    found = fleet.workers()
    return View("workers", {"workers": found}, [forget_form(fleet, each) for each in found if may_be_dead(each)])


def may_be_dead(worker: WorkerInfo) -> bool:
    return worker.state in ("silent", "dead")


def forget_form(fleet: Fleet, worker: WorkerInfo) -> ActionForm:
    def preview(_: Values) -> Preview:
        try:
            effects = [f"{each.name} in {each.run}, with the key {each.key}" for each in fleet.at_risk(worker.id)]
        except NoKey:  # Ending a stuck pause needs no key.
            effects = ["Any that its runs had begun. This server lacks the encryption key, so it cannot list them."]
        risk = "If it is only frozen or cut off, these effects could happen twice." if effects else ""
        return Preview(
            title=f"Declare {worker.id} dead?",
            button="It is dead",
            facts={"Runs that it may act on": worker.runs + worker.lost, "Effects at risk": effects or "None"},
            warning=f"First make sure that process {worker.pid} on {worker.host} has stopped. {risk}",
        )

    # A worker that has been heard from since is not the one that was seen.
    return ActionForm(
        id=f"forget-{worker.id}",
        button="Declare it dead…",
        tone="plain",
        whole_fleet=True,
        version=repr(worker.seen_at),
        preview=preview,
        act=lambda _: fleet.forget_worker(worker.id),
    )
