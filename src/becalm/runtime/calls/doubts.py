"""Waiting for a person to say whether an effect happened."""

from collections.abc import Callable

from becalm.journal.record import Record
from becalm.model.conversion import result_schema
from becalm.model.errors import UsageError
from becalm.runtime.scheduler.waiting import Waiting
from becalm.runtime.state.execution import Abandoned, Call
from becalm.runtime.state.waits import AT_ONCE, Wait, WaitPolicy

MAX_WHY = 1000
DOUBT = WaitPolicy(
    name="doubt", stops="all_timers", is_pause=False, stay_s=AT_ONCE, status="in_doubt", woken_by="store", rank=0
)


async def wait_for_a_person(
    call: Call, record: Record, why: str, wakeups_seen: int | None = None, *, matters: Callable[[], bool] = lambda: True
) -> None:
    """Wait in doubt. It returns only for other news, such as a lost worker's end: a verdict brings a new execution."""
    ex, why = call.ex, call.mask(why)
    if call.frame.in_effect:
        # The enclosing effect cannot park. It ends with this error, and both are then in doubt.
        for outer in call.frame.enclosing():
            outer.met_a_doubt = outer.frame.in_effect
        if not call.future.done():
            call.future.set_exception(UsageError(why))
        raise Abandoned
    wait = Wait(DOUBT, why[:MAX_WHY].rstrip(".") + ".", ref=record.ref, answer_schema=result_schema(call.spec.fn))
    call.wakeups_seen = ex.wakeups if wakeups_seen is None else wakeups_seen
    while call.wakeups_seen == ex.wakeups and not ex.lost and not call.superseded and matters():
        await Waiting.of(ex).wait(call, wait)
    if ex.lost or call.superseded:
        raise Abandoned
