"""In a store that went back in time, a run's next effects may have happened already."""

from collections.abc import Awaitable

from becalm.journal.entries import Intent
from becalm.runtime import journal
from becalm.runtime.gate.gate import Check, Gate
from becalm.runtime.scheduler.timers import Timers
from becalm.runtime.state.attempts import Attempt
from becalm.runtime.state.execution import Call
from becalm.store.runs.restored_runs import Restored


class Restores(Check):
    """Turns back an effect's attempt if the store may have forgotten an earlier one."""

    def prepare(self, gate: Gate, attempt: Attempt) -> Awaitable[bool] | None:
        return presume(attempt.call, attempt.intent()) if attempt.is_effect and may_have_run(attempt.call) else None


def may_have_run(call: Call) -> bool:
    """Whether the effect may have had an attempt that the store forgot, and the journal does not say so yet."""
    restored, record = call.ex.restored, call.record
    return restored is not None and (record is None or record.intent_position <= _position(call, restored))


async def presume(call: Call, intent: Intent) -> bool:
    """Write the intent that the forgotten attempt would have. Recovery then treats it as one that was cut off."""
    restored = call.ex.restored
    forgotten: Intent = {**intent, "restored": True, "at": restored.since if restored else 0.0}
    await journal.append(call.ex, forgotten if _has_its_forgotten_key(call) else forgotten | {"other_key": True})
    return False


def finding_repeats_the_past(call: Call) -> bool:
    """Whether the result of a look-up leaves the agent just where the forgotten attempt left it."""
    return call.ex.restored is not None and _has_one_course(call)


def _has_its_forgotten_key(call: Call) -> bool:
    """Whether the arguments, and so the key, must come out as they did: the agent has learned nothing new."""
    restored = call.ex.restored
    if restored is None or not restored.same_past or not _has_one_course(call):
        return False
    position = _position(call, restored)
    return position >= 0 and call.ex.history.news_position <= position


def _has_one_course(call: Call) -> bool:
    """Whether recorded outcomes alone lead to this call: no step that runs anew, no branch or timeout that races."""
    ex = call.ex
    return call.frame.call is None and not ex.top.spawned and not Timers.of(ex).pending


def _position(call: Call, restored: Restored) -> int:
    """The last entry from before the restore, or -1 if the run has begun anew since."""
    return max(-1, restored.seq - call.ex.run.base_seq)
