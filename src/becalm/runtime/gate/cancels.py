"""Cancelling an agent so that it can clean up."""

from becalm.runtime import journal
from becalm.runtime.gate.gate import Check
from becalm.runtime.gate.leases import STORE
from becalm.runtime.scheduler import order
from becalm.runtime.scheduler.branches import Branches
from becalm.runtime.state.execution import Call, Part
from becalm.runtime.state.waits import Wait


class Cancellation(Part):
    """A cancel on its way to the agent. It takes its turn among the outcomes, so a replay meets it there too."""

    ready = False

    def begin(self) -> None:
        """Send the cancel, if one was asked for and the agent has not had it."""
        ex = self.ex
        if ex.cancel == "clean_up" and ex.live and not ex.history.cancelled:
            self.ready = True
            journal.note(ex, {"is": "cancel"})
            order.add(ex.top, self)

    def deliver(self) -> None:
        self.ready = False
        if self.ex.root is not None:
            # A task passes a cancel on to the tasks that it awaits. A thread cannot.
            for task in (*(Branches.of(self.ex).tasks if Branches in self.ex.parts else ()), self.ex.root):
                task.cancel()


class Cancel(Check):
    """Stops calls until a cancel that is on its way has reached the agent."""

    def blocks(self, call: Call) -> Wait | None:
        if call.ex.cancel and Cancellation.of(call.ex).ready and not call.frame.in_effect:
            return Wait(STORE, "The run is being cancelled.")
        return None
