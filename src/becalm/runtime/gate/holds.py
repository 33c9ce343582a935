"""Calls wait while their run, or an upstream that they need, is held."""

from becalm.rules.holds import Hold
from becalm.runtime.gate.gate import Check
from becalm.runtime.state.execution import Call
from becalm.runtime.state.waits import AT_ONCE, Wait, WaitPolicy

HOLD = WaitPolicy(
    name="hold", stops="all_timers", is_pause=True, stay_s=AT_ONCE, status="queued", woken_by="rules", rank=2
)


class Holds(Check):
    """Stops calls under a hold, and likewise while the worker drains or the execution is void."""

    def blocks(self, call: Call) -> Wait | None:
        ex = call.ex
        if (why := ex.stop) is not None and not call.frame.in_effect:
            return Wait(HOLD, why)
        if ex.holds and (hold := _stopping(call)):
            return Wait(HOLD, hold.describe(), upstream=hold.scope.uses)
        return None


def _stopping(call: Call) -> Hold | None:
    holds, upstreams = call.ex.holds, call.upstreams
    if call.frame.in_effect:
        # The effect cannot park, so holds wait for its end; but it may not newly reach a held upstream.
        entered = {outer.spec.uses for outer in call.frame.enclosing()}
        return next((hold for hold in holds if hold.scope.uses in set(upstreams) - entered), None)
    return next((hold for hold in holds if hold.stops(upstreams)), None)
