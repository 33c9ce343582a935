"""In a store that went back in time, a run's next effects may have happened already."""

from becalm.journal.entries import Entry
from becalm.runtime.state.execution import Call
from becalm.store.runs.restored_runs import Restored


def may_have_run(call: Call) -> bool:
    """Whether the effect may have had an attempt that the store forgot, and the journal does not say so yet."""
    restored, record = call.ex.restored, call.record
    return restored is not None and (record is None or record.intent_position <= _position(call, restored))


def forgotten_intent(call: Call, intent: Entry) -> Entry:
    """The intent that the forgotten attempt would have written. Recovery then treats it as one that was cut off."""
    restored = call.ex.restored
    forgotten = {**intent, "restored": True, "at": restored.since if restored else 0.0}
    return forgotten if _has_its_forgotten_key(call) else forgotten | {"other_key": True}


def finding_repeats_the_past(call: Call) -> bool:
    """Whether the result of a look-up leaves the agent just where the forgotten attempt left it."""
    return call.ex.restored is not None and _has_one_course(call)


def _has_its_forgotten_key(call: Call) -> bool:
    """A key follows from the arguments, which may come out differently once the agent has learned anything new."""
    restored = call.ex.restored
    if restored is None or not restored.same_past or not _has_one_course(call):
        return False
    position = _position(call, restored)
    return position >= 0 and call.ex.history.news_position <= position


def _has_one_course(call: Call) -> bool:
    """Whether recorded outcomes alone lead to this call: no body that runs anew, no branch or timeout that races."""
    ex = call.ex
    return call.frame.call is None and not ex.top.spawned and not ex.timers.pending


def _position(call: Call, restored: Restored) -> int:
    """The last entry from before the restore, or -1 if the run has begun anew since."""
    return max(-1, restored.seq - call.ex.run.base_seq)
