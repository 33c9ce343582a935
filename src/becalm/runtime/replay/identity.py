"""Giving a call its id, and finding its record.

An id comes from the enclosing call, the name, a digest of the arguments, and how many such calls came before.
Numbering calls alone would give parallel branches each other's outcomes.
"""

from hashlib import sha256

from becalm.journal import codec
from becalm.journal.record import Record
from becalm.runtime.replay.edited_requests import EditedRequests
from becalm.runtime.replay.validation import Replay
from becalm.runtime.state.arguments import Arguments
from becalm.runtime.state.execution import Call, Frame, frame_for
from becalm.runtime.state.specs import CallSpec


def identify(replay: Replay, frame: Frame, arguments: Arguments) -> tuple[Call, Record | None]:
    """Return the call and any record of it. Raises Refused if another call may have been given its outcome."""
    spec, records = arguments.spec, frame.ex.history.records
    digest, nth = _digest(frame, arguments), frame.count(spec.name)
    while True:
        count = frame.counts.get(digest, 0)
        frame.counts[digest] = count + 1
        id = f"{digest}-{count}"
        if id not in frame.asked:  # Otherwise a call with changed arguments stands in its place.
            break
    if spec.loose:
        record = EditedRequests.of(frame.ex).match(frame, digest, count, arguments, replayed=replay.finished)
    else:
        record = records.get(id)
    if record is None and (not replay.finished if frame.call is None else frame.id in records):
        record = _in_its_place(frame, arguments, nth)
    if record is None and frame.call is not None:
        EditedRequests.of(frame.ex).check_step(frame, arguments)
    if record is None and spec.loose:
        while id in records or id in frame.asked:  # Those differ from it only in loose arguments.
            count += 1
            id = f"{digest}-{count}"
        frame.asked.add(id)
    if record is not None:
        id = record.id
        frame.asked.add(id)
        replay.unasked.pop(id, None)
    return Call(frame, spec, arguments, id, nth), record


def was_recorded(spec: CallSpec, args: tuple[object, ...]) -> bool:
    """Whether the journal has this call, made by the code that asks."""
    frame = frame_for(spec.name)
    id = f"{_digest(frame, Arguments(spec, args, {}, frame.ex.paths))}-0"
    return id in frame.ex.history.records or id in frame.asked  # An early validation drops the records it has passed.


def _digest(frame: Frame, arguments: Arguments) -> str:
    return sha256(f"{frame.id} {arguments.spec.name} ".encode() + arguments.canonical).hexdigest()[:20]


def _in_its_place(frame: Frame, arguments: Arguments, nth: int) -> Record | None:
    """Return the recorded call in the same place, if its outcome may stand although the arguments changed."""
    spec = arguments.spec
    if not (spec.keep or spec.ignore or frame.ex.history.has_accepted):
        return None
    if frame.by_place is None:
        ahead = (r for r in frame.ex.history.records.values() if r.nth + 1 >= frame.nths.get(r.name, 0))
        frame.by_place = {(r.name, r.nth): r for r in ahead if r.parent == frame.id and (r.required or r.optional)}
    record = frame.by_place.get((spec.name, nth))
    if record is None or record.id in frame.asked:
        return None
    stands = record.kind == spec.kind and (spec.keep or _differs_only_in_ignored(frame, record, arguments))
    return record if record.accepted or stands else None


def _differs_only_in_ignored(frame: Frame, record: Record, arguments: Arguments) -> bool:
    """Whether the only change is that a deploy has begun to ignore a parameter that was recorded."""
    if not (ignore := arguments.spec.ignore):
        return False
    recorded = frame.ex.history.parts.unpack(record.args)
    compared = {name: tree for name, tree in recorded.items() if name not in ignore}
    return compared.keys() != recorded.keys() and codec.canonical(compared) == codec.canonical(arguments.trees)
