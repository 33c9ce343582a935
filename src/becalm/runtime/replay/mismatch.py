"""Telling a person how the code and the journal differ."""

from collections.abc import Mapping, Sequence

from becalm.journal import codec
from becalm.journal.codec import Tree
from becalm.journal.history import describe_call
from becalm.journal.record import Record
from becalm.model.names import shell
from becalm.runtime.replay import nondeterminism
from becalm.runtime.state.execution import Call, Execution

SHORT, AROUND = 120, 50


def explain(ex: Execution, missing: Record, new_calls: Sequence[Call]) -> str:
    run = shell(ex.run.id)
    namesakes = [call for call in new_calls if call.spec.name == missing.name]
    in_its_place = next((call for call in namesakes if call.nth == missing.nth), None)
    now = in_its_place or next(iter(namesakes or new_calls), None)
    lines = [
        f"Run {ex.run.id} was not resumed: the code no longer makes its {_ordinal(missing.number)} recorded call.",
        f"  recorded  {ex.history.describe(missing, SHORT)}",
        f"  now       {_instead(ex) if now is None else describe_call(now.spec.name, now.arguments.trees, SHORT)}",
    ]
    remedy, cause = f"set aside the steps from there on: becalm rewind {run}", None
    if in_its_place is not None:
        recorded = ex.history.parts.unpack(missing.args)
        lines += _hidden_difference(recorded, in_its_place.arguments.trees)
        remedy = f"let the recorded call stand: becalm accept {run} --name {shell(missing.name)}"
        if nondeterminism.differ_only_in_such(codec.canonical(recorded), codec.canonical(in_its_place.arguments.trees)):
            cause = f"Only a time or an id differs, as when one is made outside any call. {nondeterminism.ADVICE}"
    if cause is None and _code_is_unchanged(ex):
        cause = "The agent's files are as they were. Look for a library's upgrade, or for what it reads outside calls."
    if cause is None:
        return "\n".join([*lines, f"Nothing ran. Roll the code back, or {remedy}"])
    return "\n".join([*lines, cause, f"Nothing ran. To go on, {remedy}"])


def as_forecast(refusal: str) -> str:
    return refusal.replace(" was not resumed: ", " would be refused: ", 1).replace("\nNothing ran. ", "\n", 1)


def _code_is_unchanged(ex: Execution) -> bool:
    """Whether this worker's code parked the run. A rehearsal has no worker, and so no digest of its code."""
    return hasattr(ex, "session") and (ex.history.park and ex.history.park.get("code")) == ex.session.worker.code


def _instead(ex: Execution) -> str:
    if ex.ending is None:
        return "no call: the agent waits for something else"
    if ex.ending.error is not None:
        return f"no call: the agent raised {ex.ending.error!r}"[: 3 * SHORT]
    return "no call: the agent ended"


def _hidden_difference(recorded: Mapping[str, Tree], now: Mapping[str, Tree]) -> list[str]:
    """Show the place where two long values part, which the lines above cut short."""
    for name in (name for name in recorded if name in now):
        before, after = (codec.render(trees[name], codec.MAX_BYTES) for trees in (recorded, now))
        at = next(
            (i for i, (a, b) in enumerate(zip(before, after, strict=False)) if a != b), min(len(before), len(after))
        )
        if before != after and at > SHORT - AROUND:
            start, end = at - AROUND, at + AROUND
            return [f"{name} differs here:", f"  recorded  …{before[start:end]}", f"  now       …{after[start:end]}"]
    return []


def _ordinal(number: int) -> str:
    suffix = "th" if 10 < number % 100 < 14 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"
