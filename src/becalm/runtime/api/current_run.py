"""What agent code and the functions of calls can ask of their run without making a call."""

import asyncio
import threading
from typing import Any, NoReturn

from becalm.model.errors import BadInput, UsageError
from becalm.model.money import Usd, picos
from becalm.runtime.calls import abandon, unawaited
from becalm.runtime.replay.validation import Replay
from becalm.runtime.state.agents import encode_input
from becalm.runtime.state.execution import Ending, enclosing_call, frame_for

MAX_SPEND_USD = 1_000_000
MAX_TOKENS = 10**12
_MAX_SPEND = picos(MAX_SPEND_USD)
_spending = threading.Lock()


def state() -> dict[str, Any]:
    """A dict for the agent's position and partial work, saved when the run parks and shown to operators.

    Replay rebuilds it; it is never loaded or compared.
    """
    return frame_for("becalm.state()").ex.state


def idempotency_key() -> str:
    """A key for the enclosing call that is the same across retries, crashes and deploys, and never reused."""
    return enclosing_call("becalm.idempotency_key()").key


def spend(*, usd: Usd | None = None, tokens: int | None = None) -> None:
    """Add to what the enclosing call's attempt cost. It counts even if the attempt then fails."""
    call = enclosing_call("becalm.spend()")
    amount = None if usd is None else picos(usd, "usd")
    if amount is not None and amount > _MAX_SPEND:
        raise BadInput(f"One call can spend at most ${MAX_SPEND_USD:,}, and this is {usd}.")
    if tokens is not None and (type(tokens) is not int or not 0 <= tokens <= MAX_TOKENS):
        raise BadInput(f"tokens must be a whole number from 0 to {MAX_TOKENS:,}, not {tokens!r}.")
    with _spending:
        if amount is not None:
            call.spend.usd = (call.spend.usd or 0) + amount
        if tokens is not None:
            call.spend.tokens = (call.spend.tokens or 0) + tokens


def replaying() -> bool:
    """Whether this code has run before and is being handed recorded outcomes. For logs, never for decisions."""
    frame = frame_for("becalm.replaying()")
    return Replay.of(frame.ex).repeats(frame)


def continue_as_new(*args: object) -> NoReturn:
    """Start the agent afresh in the same run with this input, so that its resume stays cheap.

    Unread messages, children, artifacts and spend carry over. Nothing after this call runs.
    """
    frame = frame_for("becalm.continue_as_new()")
    if frame.call is not None:
        raise UsageError(
            f"continue_as_new cannot be used inside {frame.call.spec.name}. Return to the agent and use it there."
        )
    if (forgotten := unawaited.forgotten(frame)) is not None:
        abandon.fail(frame.ex, forgotten)
    frame.ex.end(Ending(next_input=encode_input(frame.ex.agent, args), at_once=True))
    raise asyncio.CancelledError
