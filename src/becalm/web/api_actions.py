"""The API's routes that change something. A run's id can hold any character, so it goes in the body."""

from becalm.fleet.budgets.caps import BudgetInfo, BudgetSet
from becalm.fleet.holds.breakers import BreakerInfo
from becalm.fleet.holds.pausing import Pause
from becalm.fleet.holds.resuming import Resume
from becalm.fleet.notifications import NotifierInfo, NotifierSet, Trial
from becalm.fleet.reviews import ReviewInfo
from becalm.fleet.runs.doubts import Resolved
from becalm.fleet.runs.messages import Sent
from becalm.fleet.selection import Changed, Run
from becalm.model.duration import seconds
from becalm.model.errors import BadInput
from becalm.web import bodies
from becalm.web.access import AsOperator, AsReviewer
from becalm.web.routing import Routes

routes = Routes("Act")


@routes.post("/reviews/{review}/approve")
def approve(fleet: AsReviewer, review: str, body: bodies.Approve) -> ReviewInfo:
    """Approve a call, with `edit` replacing some of its editable arguments. It runs once the quorum is met."""
    return fleet.approve(review, **body.given())


@routes.post("/reviews/{review}/reject")
def reject(fleet: AsReviewer, review: str, body: bodies.Reject) -> ReviewInfo:
    """Refuse a call or decline a question. The agent is given the reason."""
    return fleet.reject(review, **body.given())


@routes.post("/reviews/{review}/answer")
def answer(fleet: AsReviewer, review: str, body: bodies.Answer) -> ReviewInfo:
    """Answer an agent's question."""
    return fleet.answer(review, body.value)


@routes.post("/runs")
def start(fleet: AsOperator, body: bodies.Start) -> Run:
    """Queue a run. The same id with the same input is the same run."""
    return fleet.start(**body.given())


@routes.post("/pause")
def pause(fleet: AsOperator, body: bodies.PlaceHold) -> Pause:
    """Place a hold and wait until its scope is quiet. Check `quiet`: after a timeout the hold stays."""
    return fleet.pause(*body.ids, **body.given())


@routes.post("/resume")
def resume(fleet: AsOperator, body: bodies.LiftHold) -> Resume:
    """Lift a hold, and wait for the live workers to validate its runs. Check `refused`."""
    if body.wait and seconds(body.ramp, "ramp") > bodies.MAX_WAIT_S:
        raise BadInput('A request waits 10m at most. For a longer ramp, add "wait": false.')
    return fleet.resume(**body.given())


@routes.post("/resolve")
def resolve(fleet: AsOperator, body: bodies.Resolve) -> Resolved:
    """Say whether an effect in doubt happened."""
    return fleet.resolve(**body.given())


@routes.post("/retry")
def retry(fleet: AsOperator, body: bodies.Runs) -> Changed:
    """Let failed runs go on from their error."""
    return fleet.retry(*body.ids, **body.given())


@routes.post("/accept")
def accept(fleet: AsOperator, body: bodies.Accept) -> Changed:
    """Let a call's recorded outcomes stand, although the code now gives it other arguments."""
    return fleet.accept(*body.ids, **body.given())


@routes.post("/rewind")
def rewind(fleet: AsOperator, body: bodies.Rewind) -> Changed:
    """Set aside the steps from the first that the code no longer makes, or all after call number `to`."""
    return fleet.rewind(*body.ids, **body.given())


@routes.post("/cancel")
def cancel(fleet: AsOperator, body: bodies.Cancel) -> Changed:
    """End runs and their children. A call in flight finishes first."""
    return fleet.cancel(*body.ids, **body.given())


@routes.post("/send")
def send(fleet: AsOperator, body: bodies.Send) -> Sent:
    """Leave a message for a run. The same id is the same message."""
    return fleet.send(**body.given())


@routes.post("/prune")
def prune(fleet: AsOperator, body: bodies.Prune) -> Changed:
    """Delete runs that finished longer ago than `older_than`."""
    return fleet.prune(*body.ids, **body.given())


@routes.post("/workers/forget")
def forget_worker(fleet: AsOperator, body: bodies.ForgetWorker) -> dict[str, str]:
    """Declare a silent worker dead. An effect that is still in flight on it could be repeated."""
    fleet.forget_worker(**body.given())
    return {"forgotten": body.worker}


@routes.post("/budgets")
def set_budget(fleet: AsOperator, body: bodies.SetBudget) -> BudgetSet:
    """Set or replace a budget."""
    return fleet.set_budget(body.name, *body.ids, **body.given("name"))


@routes.post("/budgets/remove")
def remove_budget(fleet: AsOperator, body: bodies.Named) -> BudgetInfo:
    """Remove a budget. Its holds stay until they are lifted."""
    return fleet.remove_budget(**body.given())


@routes.post("/breakers")
def set_breaker(fleet: AsOperator, body: bodies.SetBreaker) -> BreakerInfo:
    """Hold an upstream whenever its calls fail across the fleet."""
    return fleet.set_breaker(**body.given())


@routes.post("/breakers/remove")
def remove_breaker(fleet: AsOperator, body: bodies.Upstream) -> BreakerInfo:
    """Remove a breaker. Its hold stays until it is lifted."""
    return fleet.remove_breaker(**body.given())


@routes.post("/notifiers")
def set_notifier(fleet: AsOperator, body: bodies.SetNotifier) -> NotifierSet:
    """Page a URL for the events named in `on`. A new webhook's signing secret is shown only in this reply."""
    return fleet.set_notifier(body.name, body.url, *body.ids, **body.given("name", "url"))


@routes.post("/notifiers/remove")
def remove_notifier(fleet: AsOperator, body: bodies.Named) -> NotifierInfo:
    """Remove a notifier and its unsent pages."""
    return fleet.remove_notifier(**body.given())


@routes.post("/notifiers/try")
def try_notifier(fleet: AsOperator, body: bodies.TryNotifier) -> Trial:
    """Send a test page from this server, once."""
    return fleet.try_notifier(body.name)
