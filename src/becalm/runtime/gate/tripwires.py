"""Holding a run that goes round in circles."""

from collections.abc import Awaitable

from becalm.journal.entries import Entry
from becalm.journal.repeats import Repeats
from becalm.model.actor import SYSTEM
from becalm.model.scope import Scope
from becalm.rules import tripwires
from becalm.runtime import journal
from becalm.runtime.gate.gate import Check, Gate
from becalm.runtime.state.attempts import Attempt
from becalm.runtime.state.execution import Call
from becalm.store.group_commit.batch import Batch
from becalm.store.holds import holds


class Tripwires(Check):
    """Places a hold on the run when one call has failed, or been repeated, too often in a row."""

    def prepare(self, gate: Gate, attempt: Attempt) -> Awaitable[bool] | None:
        call = attempt.call
        repeats = call.ex.history.repeats.latest.get(call.spec.name)
        if repeats and not call.frame.in_effect and call.ex.tripwires.trips(call.id, repeats) and not gate.blocks(call):
            return _trip(call, repeats)
        return None


async def _trip(call: Call, repeats: Repeats) -> bool:
    ex, name = call.ex, call.spec.name
    usd = ex.history.repeats.spent_during(repeats)
    what = tripwires.describe(name, repeats, usd)
    detail = {"agent": ex.run.agent, "name": name, "count": repeats.count, "usd": usd}

    def action(batch: Batch) -> tuple[None, Entry | None]:
        if any(hold.kind == "tripwire" for hold in batch.rules.holds.covering(ex.subject)):
            return None, None  # A parallel call tripped it first.
        holds.place(batch.tx, SYSTEM, Scope(ids=(ex.run.id,)), f"Tripwire: {what}.", kind="tripwire", detail=detail)
        return None, {"is": "tripped", "name": name}

    await journal.decide(ex, action, exclusive=True)
    return False
