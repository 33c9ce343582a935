"""What agent code and the functions of calls can ask of their run without making a call."""

import asyncio
import threading
from collections.abc import Awaitable, Generator
from typing import Any, NoReturn

from becalm.model.errors import BadInput, UsageError
from becalm.model.money import Usd, picos
from becalm.model.names import check_id
from becalm.runtime import journal
from becalm.runtime.calls import abandon, unawaited
from becalm.runtime.replay.validation import Replay
from becalm.runtime.scheduler import portals
from becalm.runtime.state.agents import encode_input
from becalm.runtime.state.execution import Ending, enclosing_call, frame_for
from becalm.store.group_commit.batch import Write
from becalm.store.runs import artifacts

MAX_SPEND_USD = 1_000_000
MAX_TOKENS = 10**12
_MAX_SPEND = picos(MAX_SPEND_USD)
_spending = threading.Lock()
MAX_ARTIFACT_BYTES = 64 * 2**20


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

    Unread messages, children, artifacts, the workspace and spend carry over. Nothing after this call runs.
    """
    frame = frame_for("becalm.continue_as_new()")
    if frame.call is not None:
        raise UsageError(
            f"continue_as_new cannot be used inside {frame.call.spec.name}. Return to the agent and use it there."
        )

    def end() -> None:
        if (forgotten := unawaited.forgotten(frame)) is not None:
            abandon.fail(frame.ex, forgotten)
        frame.ex.end(Ending(next_input=encode_input(frame.ex.agent, args), at_once=True))

    portals.on_loop("becalm.continue_as_new()", end)
    raise asyncio.CancelledError


class _Saved:
    """What `save_artifact` returns, so that it may be awaited."""

    def __await__(self) -> Generator[Any, None, None]:
        # It does not suspend: that would order the agent's branches by something that is not recorded.
        yield from ()


def save_artifact(name: str, data: str | bytes) -> Awaitable[None]:
    """Keep a draft or a file with the run, replacing any of that name. Awaiting the result is optional.

    It is durable by the time the run's next call is recorded or the run parks. A replay saves nothing.
    """
    ex = frame_for("becalm.save_artifact()").ex
    check_id(name, "artifact name")
    if not isinstance(data, str | bytes | bytearray):
        raise BadInput(f"An artifact is text or bytes, and {name} is a {type(data).__name__}. Try json.dumps.")
    content = data.encode(errors="backslashreplace") if isinstance(data, str) else bytes(data)
    if len(content) > MAX_ARTIFACT_BYTES:
        raise BadInput(
            f"Artifact {name} has {len(content):,} bytes, and the limit is {MAX_ARTIFACT_BYTES:,}. "
            "Store it elsewhere and keep a link."
        )

    def submit() -> None:
        write = Write.doing(ex.claim, lambda tx: artifacts.save(tx, ex.run.n, name, content))
        if ex.live and not ex.void:
            journal.send(ex, write)
        elif not ex.void:
            ex.early_writes.append(write)

    if not Replay.of(ex).replaying:
        if threading.get_ident() == ex.thread:
            submit()
        else:
            portals.post(ex.loop, submit)
    return _Saved()
