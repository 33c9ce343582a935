"""No call starts unless the run is surely still this worker's."""

from becalm.runtime.gate.gate import Check
from becalm.runtime.state.execution import Call
from becalm.runtime.state.waits import NEVER, Wait, WaitPolicy

STORE = WaitPolicy(name="store", stops="all_timers", is_pause=False, stay_s=NEVER, status="queued", woken_by="polling")


class Lease(Check):
    """Stops calls while the store is away, or the lease may have run out."""

    def blocks(self, call: Call) -> Wait | None:
        return None if call.ex.session.leased else Wait(STORE, "The store cannot be reached.")
