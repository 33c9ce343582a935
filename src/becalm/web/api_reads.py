"""The API's routes that change nothing."""

from typing import Annotated

from fastapi import Query, Response

from becalm.fleet.budgets.caps import BudgetInfo
from becalm.fleet.budgets.spending import Spend
from becalm.fleet.holds.breakers import BreakerInfo
from becalm.fleet.holds.listing import HoldInfo
from becalm.fleet.ledger import Verified
from becalm.fleet.maintenance.doctor import Checkup
from becalm.fleet.notifications import NotifierInfo
from becalm.fleet.overview import history as who_did_what
from becalm.fleet.overview.status import FleetStatus
from becalm.fleet.reviews import ReviewInfo
from becalm.fleet.runs.details import RunDetail
from becalm.fleet.selection import Run
from becalm.fleet.workers import WorkerInfo
from becalm.ledger.listing import LedgerEntry
from becalm.model.events import Event
from becalm.web.access import AsOperator, AsViewer
from becalm.web.console.ledger import verify_in_turn
from becalm.web.paging import Cursor, Limit, Page, number_in, page_of, page_of_holds, sliced
from becalm.web.replies import as_download
from becalm.web.routing import Routes

routes = Routes("Look")

Selector = Annotated[str | None, Query(description="A label selector, such as team=ops,env!=dev.")]
Statuses = Annotated[list[str] | None, Query(description="Any of these statuses.")]
Since = Annotated[str | None, Query(description="A duration, such as 2h.")]
Ids = Annotated[list[str] | None, Query(description="Any of these run ids.")]


@routes.get("/status")
def status(fleet: AsViewer) -> FleetStatus:
    """Runs by status, active holds, workers, and what needs attention."""
    return fleet.status()


@routes.get("/runs")
def ls(
    fleet: AsViewer,
    run: Ids = None,
    agent: str | None = None,
    labels: Selector = None,
    status: Statuses = None,
    since: Since = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[Run]:
    """Runs, newest first."""
    found = fleet.ls(*run or (), agent=agent, labels=labels, status=status, since=since, limit=limit + 1, before=cursor)
    return page_of(found, limit, lambda each: each.id)


@routes.get("/runs/{run:path}")
def show(fleet: AsViewer, run: str, last: Limit = 50, before: int | None = None) -> RunDetail:
    """Everything about a run, its result included, with its `last` calls numbered below `before`."""
    return fleet.show(run, last=last, before=before)


@routes.get("/artifact")
def artifact(fleet: AsViewer, run: str, name: str) -> Response:
    """Download what a run saved under this name."""
    return as_download(name, fleet.artifact(run, name))


@routes.get("/export")
def export(fleet: AsViewer, run: str) -> Response:
    """Download a run's checkpoint, as a bundle for `becalm replay`."""
    return as_download(f"{run}.json", fleet.export(run))


@routes.get("/holds")
def holds(fleet: AsViewer, limit: Limit = 100, cursor: Cursor = None) -> Page[HoldInfo]:
    """The active holds, then the lifted ones, newest first."""
    return page_of_holds(fleet, limit, cursor)


@routes.get("/workers")
def workers(fleet: AsViewer, limit: Limit = 100, cursor: Cursor = None) -> Page[WorkerInfo]:
    """The workers that the store knows."""
    return sliced(fleet.workers(), limit, cursor)


@routes.get("/reviews")
def reviews(
    fleet: AsViewer,
    closed: bool = False,
    run: Ids = None,
    agent: str | None = None,
    labels: Selector = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[ReviewInfo]:
    """Open reviews, oldest first; or closed ones, newest first."""
    found = fleet.reviews(*run or (), closed=closed, agent=agent, labels=labels, limit=limit + 1, after=cursor)
    return page_of(found, limit, lambda each: each.id)


@routes.get("/reviews/{review}")
def review(fleet: AsViewer, review: str) -> ReviewInfo:
    """One review, open or closed."""
    return fleet.review(review)


@routes.get("/budgets")
def budgets(fleet: AsViewer, limit: Limit = 100, cursor: Cursor = None) -> Page[BudgetInfo]:
    """Budgets, with what each has spent and reserved."""
    return sliced(fleet.budgets(), limit, cursor)


@routes.get("/spend")
def spend(fleet: AsViewer, since: Since = None, limit: Limit = 20) -> Spend:
    """What runs have spent by the hour, with the costliest runs, agents and calls."""
    return fleet.spend(since=since, limit=limit)


@routes.get("/breakers")
def breakers(fleet: AsViewer, limit: Limit = 100, cursor: Cursor = None) -> Page[BreakerInfo]:
    """Breakers, with how each upstream's latest calls went."""
    return sliced(fleet.breakers(), limit, cursor)


@routes.get("/notifiers")
def notifiers(fleet: AsViewer, limit: Limit = 100, cursor: Cursor = None) -> Page[NotifierInfo]:
    """Notifiers, without their credentials, and how their deliveries are going."""
    return sliced(fleet.notifiers(), limit, cursor)


@routes.get("/doctor")
def doctor(fleet: AsOperator) -> Checkup:
    """Check the store's reach, format and durability, and the workers."""
    return fleet.doctor()


@routes.get("/history")
def history(
    fleet: AsViewer,
    run: str | None = None,
    actor: str | None = None,
    everything: bool = False,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[Event]:
    """Holds and people's actions, newest first; with `everything`, also each start, park and ending."""
    before = number_in(cursor)
    found = who_did_what.history(fleet, run=run, actor=actor, everything=everything, before=before, limit=limit + 1)
    return page_of(found, limit, lambda each: each.n)


@routes.get("/ledger")
def ledger(fleet: AsViewer, run: str | None = None, limit: Limit = 100, cursor: Cursor = None) -> Page[LedgerEntry]:
    """The ledger's entries, newest first, each checked against the signed head."""
    found = fleet.ledger(run=run, before=number_in(cursor), limit=limit + 1)
    return page_of(found.entries, limit, lambda each: each.event)


@routes.get("/ledger/verify")
def verify_ledger(fleet: AsViewer) -> Verified:
    """Check the whole ledger and every journal, as this server sees them. A fault is a 409 that names it."""
    return verify_in_turn(fleet)


@routes.get("/receipt")
def receipt(fleet: AsViewer, run: str) -> Response:
    """Download a file that proves offline what a run did and who approved it."""
    return as_download(f"{run}.receipt.json", fleet.receipt(run).encode())
