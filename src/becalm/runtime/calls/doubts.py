"""Waiting for a person to say whether an effect happened."""

from collections.abc import Callable

from becalm.journal.record import Record
from becalm.model.errors import UsageError
from becalm.runtime.calls.attempts import mask_of
from becalm.runtime.state.execution import Abandoned, Call, Wait

MAX_WHY = 1000


async def wait_for_a_person(
    call: Call, record: Record, why: str, pokes_seen: int | None = None, *, matters: Callable[[], bool] = lambda: True
) -> None:
    """Returns only if there is other news, such as the end of a lost worker: a decision comes with a new execution."""
    ex, why = call.ex, mask_of(call)(why)
    if call.frame.in_effect:
        # The enclosing effect cannot park. It ends with this error, and both are then in doubt.
        for outer in call.frame.enclosing():
            outer.met_a_doubt = outer.frame.in_effect
        if not call.future.done():
            call.future.set_exception(UsageError(why))
        raise Abandoned
    wait = Wait("doubt", why[:MAX_WHY].rstrip(".") + ".", ref=record.ref)
    call.pokes_seen = ex.pokes if pokes_seen is None else pokes_seen
    while call.pokes_seen == ex.pokes and not ex.lost and not call.superseded and matters():
        await ex.parking.wait(call, wait)
    if ex.lost or call.superseded:
        raise Abandoned
