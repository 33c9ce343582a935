"""becalm's own calls: time, recorded values, messages and questions."""

import uuid as uuids
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TypeVar, cast, overload

from becalm.journal import codec
from becalm.journal.entries import Began, Outcome
from becalm.model.conversion import coerce, schema_for, takes_a_secret
from becalm.model.duration import Duration, human, seconds
from becalm.model.errors import BadInput, Rejected, Unstorable, UsageError
from becalm.model.names import check_id, check_text
from becalm.runtime import journal
from becalm.runtime.calls.builtins import builtin, decide_outcome, raising, returning, taken_over
from becalm.runtime.calls.dispatch import make_call
from becalm.runtime.calls.unawaited import awaited_or_blocking
from becalm.runtime.gate import reviews
from becalm.runtime.gate.checks import gate
from becalm.runtime.state.execution import Call
from becalm.runtime.state.specs import CallSpec
from becalm.runtime.state.waits import SOON_S, Wait, WaitPolicy
from becalm.store.group_commit.batch import Batch
from becalm.store.holds import holds
from becalm.store.runs import inbox

T = TypeVar("T")

TIMER = WaitPolicy(
    name="timer", stops="nothing", is_pause=False, stay_s=SOON_S, status="waiting", woken_by="time", rank=6
)
MESSAGE = WaitPolicy(
    name="message", stops="nothing", is_pause=False, stay_s=SOON_S, status="waiting", woken_by="store", rank=4
)


@awaited_or_blocking("becalm.sleep")
async def sleep(duration: Duration) -> None:
    """Wait on the store's clock. The wait outlives the process, and a long one frees the worker."""
    await make_call(_SLEEP, (seconds(duration, "sleep"),), {})


async def _sleep(call: Call) -> Outcome:
    ex = call.ex
    await gate.wait(call)
    if call.record is None or call.record.began is None:
        await journal.append(ex, call.entry("began", until=ex.session.now() + call.arguments.trees["seconds"]))
    until = _began(call)["until"]

    async def look() -> Wait | None:
        when = datetime.fromtimestamp(until, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
        return None if ex.session.now() >= until else Wait(TIMER, f"It sleeps until {when}.", until)

    await gate.wait_for(call, look)
    return returning(call, None)


def _began(call: Call) -> Began:
    return cast(Began, call.ex.history.records[call.id].began)


@awaited_or_blocking("becalm.now")
async def now() -> datetime:
    """Return the store's time in UTC, recorded so that every replay sees the same."""
    value: datetime = await make_call(_NOW, (), {})
    return value


async def _now(call: Call) -> Outcome:
    await gate.wait(call)
    return returning(call, datetime.fromtimestamp(call.ex.session.now(), UTC))


@awaited_or_blocking("becalm.uuid")
async def uuid() -> uuids.UUID:
    """Return a random UUID, recorded so that every replay sees the same."""
    value: uuids.UUID = await make_call(_UUID, (), {})
    return value


async def _uuid(call: Call) -> Outcome:
    await gate.wait(call)
    return returning(call, uuids.uuid4())


@awaited_or_blocking("becalm.receive")
async def receive(topic: str, *, timeout: Duration | None = None) -> Any:
    """Take the oldest unread message on a topic. Raises TimeoutError after `timeout`, not counting holds."""
    timeout_s = None if timeout is None else seconds(timeout, "timeout")
    return await make_call(_receive_spec(check_id(topic, "topic")), (topic, timeout_s), {})


@lru_cache(maxsize=1024)
def _receive_spec(topic: str) -> CallSpec:
    return builtin(f"receive {topic}", "handover", lambda topic, timeout: None, _receive, ignore=("timeout",))


async def _receive(call: Call) -> Outcome | None:
    if (outcome := await taken_over(call)) is not None:
        return outcome
    ex, topic = call.ex, call.arguments.trees["topic"]
    timeout_s: Any = call.arguments.ignored["timeout"]
    if timeout_s is not None and (call.record is None or call.record.began is None):
        await journal.append(ex, call.entry("began", at=ex.session.now()))

    async def look() -> Wait | None:
        head = call.entry("outcome")

        def action(batch: Batch) -> tuple[Wait | None, Outcome | None]:
            tx = batch.tx
            if (taken := inbox.take_message(tx, ex.run.n, topic)) is not None:
                return None, {**head, "result": taken[1], "message": taken[0], "at": tx.now}
            left_s = None if timeout_s is None else timeout_s - holds.unheld_seconds(tx, ex.subject, _began(call)["at"])
            if left_s is None or left_s > 0:
                return Wait(MESSAGE, f"It waits for a message on {topic}.", left_s and tx.now + left_s, ref=topic), None
            error = TimeoutError(f"No message came on {topic} within {human(timeout_s)}.")
            return None, {**head, "error": codec.encode_error(error), "at": tx.now}

        return await decide_outcome(call, action, exclusive=False)

    await gate.wait_for(call, look)
    return None


@overload
async def ask(question: str, *, by: str | None = None, timeout: Duration | None = None) -> str: ...
@overload
async def ask(question: str, type: type[T], *, by: str | None = None, timeout: Duration | None = None) -> T: ...
@overload
async def ask(question: str, type: object, *, by: str | None = None, timeout: Duration | None = None) -> Any: ...
@awaited_or_blocking("becalm.ask")
async def ask(question: str, type: object = str, *, by: str | None = None, timeout: Duration | None = None) -> Any:
    """Park until a person, of the group `by` if given, answers with a value of this type.

    Raises Rejected if they decline, or after `timeout`, not counting holds.
    """
    policy = {"by": by and check_id(by, "group"), "timeout_s": None if timeout is None else seconds(timeout, "timeout")}
    return await make_call(_ASK, (check_text(question, "question"), type, policy), {})


async def _ask(call: Call) -> Outcome:
    if (call.record is None or call.record.review is None) and (outcome := await taken_over(call)):
        return outcome
    given: dict[str, Any] = call.arguments.ignored
    if takes_a_secret(given["type"]):
        problem = "ask cannot take a secret, because answers are stored and shown. Read it inside a call instead."
        return raising(call, UsageError(problem))
    note = None
    while True:
        try:
            if (decision := await reviews.decided(gate, call)) is not None:
                return returning(call, coerce(given["type"], decision["answer"], "the answer"))
        except Rejected as error:
            return raising(call, error)
        except (BadInput, Unstorable) as error:
            note = f"An earlier answer did not fit. {error}"
        request = {
            "question": True,
            "args": call.arguments.trees,
            "summary": note,
            "quorum": 1,
            "schema": schema_for(given["type"]),
        }
        await reviews.open_review(call, request | given["policy"], dropped=note)
        note = None


# A sleep's length is often computed or jittered, so the recorded one stands.
_SLEEP = builtin("sleep", "wait", lambda seconds: None, _sleep, keep=True)
_NOW = builtin("now", "step", lambda: None, _now)
_UUID = builtin("uuid", "step", lambda: None, _uuid)
_ASK = builtin("ask", "handover", lambda question, type, policy: None, _ask, ignore=("type", "policy"))
