"""What becalm's own calls share. They have no function to run, and get their outcome from the store or the clock."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from becalm.journal import codec
from becalm.journal.entries import Kind, Outcome
from becalm.runtime import journal
from becalm.runtime.calls import attempts
from becalm.runtime.calls.unclaimed import Unclaimed
from becalm.runtime.gate.checks import gate
from becalm.runtime.scheduler import order
from becalm.runtime.state.execution import Call
from becalm.runtime.state.specs import CallSpec
from becalm.store.group_commit.batch import Batch

T = TypeVar("T")


def builtin(
    name: str,
    kind: Kind,
    signature: Callable[..., object],
    perform: Callable[[Call], Awaitable[Outcome | None]],
    *,
    ignore: tuple[str, ...] = (),
    keep: bool = False,
) -> CallSpec:
    """Declare such a call. `perform` returns its outcome, or None if `decide_outcome` has recorded that."""
    return CallSpec(signature, name, kind, builtin=perform, ignore=frozenset(ignore), keep=keep)


def returning(call: Call, value: object) -> Outcome:
    return call.entry("outcome", result=attempts.encode_result(call, value), at=call.ex.now())


def raising(call: Call, error: Exception) -> Outcome:
    return call.entry("outcome", error=codec.encode_error(error), at=call.ex.now())


async def taken_over(call: Call) -> Outcome | None:
    """Return the outcome of an unclaimed call like this one, if there is one."""
    await gate.wait(call)
    while not (call.record and call.record.known):
        if not await Unclaimed.of(call.ex).take_over(call):
            return None
        await gate.wait(call)
    known = {name: value for name, value in call.record.known.items() if name in ("result", "message")}
    return call.entry("outcome", **call.ex.history.parts.unpack(known))


async def decide_outcome(call: Call, action: Callable[[Batch], tuple[T, Outcome | None]], *, exclusive: bool) -> T:
    """Change the store and, in the same commit, record the outcome that the action returns, if it returns one."""
    order.reserve(call)
    decided = await journal.decide(call.ex, action, exclusive=exclusive, calls=1)
    order.release(call, decided[1])
    return decided[0]
