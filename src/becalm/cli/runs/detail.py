"""One run, for people: why is it not moving, what will it do next, and what is there to type?"""

from collections.abc import Mapping, Sequence

from becalm.cli import output
from becalm.fleet.budgets import Spent
from becalm.fleet.runs.details import RunDetail
from becalm.fleet.runs.timeline import PendingCall, RecordedCall
from becalm.model.names import counted, shell
from becalm.model.status import in_words

LONG, SHORT = 2000, 60


def describe(run: RunDetail) -> None:
    output.fields(
        {
            "Run": run.id,
            "Agent": run.agent,
            "Status": run.status,
            "Because": None if run.because == run.error else run.because,
            "Labels": output.labels(run.labels),
            "Parent": run.parent,
            "Worker": run.worker,
            "In flight": ", ".join(run.in_flight),
            "Started": output.ago(run.created_at),
            "Input": None if run.input is None else output.value(run.input, LONG),
            "State": output.value(run.state, LONG) if run.state else None,
            "Result": output.value(run.result, LONG) if run.status == "done" else None,
            "Error": run.error,
            "Trace": (run.trace or "").strip(),
            "Spent": f"{output.usd(run.usd)}, {counted(run.tokens, 'token')}" if run.usd or run.tokens else None,
            "Unread": ", ".join(f"{count} on {topic}" for topic, count in run.unread.items()),
        }
    )
    if run.timeline:
        output.heading("Calls" if run.timeline[0].number == 1 else f"The last {len(run.timeline)} calls")
        output.table(["#", "STATUS", "CALL", "OUTCOME"], [call_row(call) for call in run.timeline], indent=2)
    if run.usd or run.tokens:
        spend(run.spend)
    if run.artifacts:
        output.heading("Artifacts")
        for each in run.artifacts:
            output.say(f"  becalm artifact {shell(run.id)} {shell(each.name)}")
    if run.evidence:
        output.heading("Reported by a worker after it had lost the run")
        rows = [[each.name, each.key, each.error or output.value(each.result)] for each in run.evidence]
        output.table(["EFFECT", "KEY", "OUTCOME"], rows, indent=2)
    pending(run.pending, LONG)
    if run.next:
        output.heading("To get it moving")
        output.table(None, [[command] for command in run.next], indent=2)


def call_row(call: RecordedCall) -> list[object]:
    outcome = output.value(call.result, SHORT) if call.status == "done" or not call.error else call.error[: 2 * SHORT]
    nested = "↳ " if call.parent else ""
    known = call.status == "done" or call.error or call.result is not None
    return [call.number, call.status, nested + output.call(call.name, call.args, SHORT), outcome if known else None]


def spend(by_name: Mapping[str, Spent]) -> None:
    output.heading("Spend")
    rows = [[name, each.calls, each.usd, each.tokens, each.estimated or None] for name, each in by_name.items()]
    output.table(["CALL", "ATTEMPTS", "USD", "TOKENS", "ESTIMATED"], rows, indent=2)


def pending(calls: Sequence[PendingCall], limit: int | None) -> None:
    if calls:
        output.heading("Next")
    for call in calls:
        lines = [output.call(call.name, call.args, limit), *(f"  {line}" for line in call.why.split("\n") if line)]
        if call.key:
            lines.append(f"  Idempotency key: {call.key}")
        output.table(None, [[line] for line in lines], indent=2)


def outcome(run: RunDetail) -> None:
    """The result on stdout, or on stderr why there is none."""
    if run.status == "done":
        return output.say(output.value(run.result))
    output.note(f"Run {run.id} is {in_words(run.status)}.")
    if run.because:
        output.note(run.because)
    for command in [f"becalm show {shell(run.id)}", *run.next]:
        output.note(f"  {command}")
    return None
