"""The short way through a replay, for a lone branch that asks for the very step that the journal has next.

Plain arguments are compared with the recorded ones, which comes to the same as encoding them and comparing digests.
"""

from becalm.journal.entries import Outcome
from becalm.journal.record import Record
from becalm.runtime.calls.reruns import rerunning
from becalm.runtime.calls.unclaimed import Unclaimed
from becalm.runtime.replay.validation import Replay
from becalm.runtime.state.execution import Frame
from becalm.runtime.state.specs import CallSpec

_PLAIN = frozenset({str, int, bool, type(None)})


def take(frame: Frame, spec: CallSpec, args: tuple[object, ...], kwargs: dict[str, object]) -> Outcome | None:
    """Return the step's result as the agent receives it, or None, with nothing changed, if it has to be identified."""
    ex, names = frame.ex, spec.plain_step_names
    replay: Replay = ex.parts[Replay]
    if names is None or not replay.events or frame is not ex.top or frame.tasks:
        return None
    record = replay.events[0][1]
    if type(record) is not Record or record.name != spec.name or record.kind != "step":
        return None
    outcome, recorded = record.outcome, record.args
    if outcome is None or "error" in outcome or "fault" in outcome or "changes" in outcome:
        return None
    if ex.paths is not None or ex.parts[Unclaimed].effects or rerunning.get() is not None:
        return None
    if kwargs:
        if kwargs.keys() != set(rest := names[len(args) :]):
            return None
        args += tuple(kwargs[name] for name in rest)
    if not len(args) == len(names) == len(recorded):
        return None
    for name, value in zip(names, args):  # noqa: B905 (a keyword makes it twice as slow)
        was = recorded.get(name, recorded)
        if type(was) is not type(value) or type(value) not in _PLAIN or was != value:
            return None
    id, counts, nths = record.id, frame.counts, frame.nths
    digest, _, count = id.partition("-")
    asked_before = counts.get(digest, 0)
    if count != (str(asked_before) if asked_before else "0") or id in frame.asked:
        return None
    counts[digest], nths[spec.name] = asked_before + 1, nths.get(spec.name, 0) + 1
    frame.asked.add(id)
    replay.unasked.pop(id, None)
    replay.events.popleft()
    ex.received += 1
    if "clock" in outcome:
        ex.clock.reach(outcome)
    return outcome
