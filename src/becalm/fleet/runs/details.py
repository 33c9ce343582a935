"""Looking at one run: why is it not moving, what will it do next, and what is there to type?"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from typing import Any

from becalm.fleet.actions import Operator
from becalm.fleet.budgets import Spent
from becalm.fleet.runs import seal_checks, timeline
from becalm.fleet.runs.timeline import PendingCall, RecordedCall
from becalm.fleet.selection import Run, check_limit
from becalm.fleet.workers import served_agents, worker_infos
from becalm.journal import codec
from becalm.journal.chain import BrokenChain, NewerRelease
from becalm.journal.entries import End, Error
from becalm.journal.history import History
from becalm.journal.record import Record
from becalm.model import inputs
from becalm.model.duration import Duration, seconds
from becalm.model.errors import BadInput, NotFound, Refused, RunFailed, StoreUnavailable, TimedOut
from becalm.model.names import HIDDEN, check_id, shell
from becalm.model.parameters import by_position
from becalm.model.secret_inputs import takes_secrets, without_secrets
from becalm.model.status import FINAL, in_words
from becalm.rules import long_histories
from becalm.rules.holds import Hold, covering
from becalm.runtime.state.agents import Agent
from becalm.store import events
from becalm.store.budgets import spend
from becalm.store.connection import Tx
from becalm.store.holds import holds
from becalm.store.runs import artifacts, checkpoints, inbox, runs
from becalm.store.runs.runs import RunRow
from becalm.store.scopes import Sql
from becalm.store.workers import early_validations, workers

POLL_S = 0.05


@dataclass(frozen=True)
class Artifact:
    name: str
    size: int
    saved_at: float


@dataclass(frozen=True)
class Evidence:
    """What a worker learned of an effect after it had lost the run."""

    name: str
    key: str
    worker: str
    result: Any
    error: str | None


@dataclass(frozen=True)
class RunDetail(Run):
    """Everything about a run. Values are as JSON shows them."""

    parent: str | None
    worker: str | None
    usd: Decimal
    tokens: int
    holds: list[str]
    next: list[str]
    """Commands that would get it moving."""
    spend: dict[str, Spent]
    """By call name."""
    artifacts: list[Artifact]
    unread: dict[str, int]
    evidence: list[Evidence]
    in_flight: list[str]
    cancelling: bool = False
    """It is to end as cancelled, with no further call, once nothing of it is in flight or in doubt."""
    input: Any = None
    result: Any = None
    error: str | None = None
    trace: str | None = None
    state: dict[str, Any] = field(default_factory=dict)
    pending: list[PendingCall] = field(default_factory=list)
    timeline: list[RecordedCall] = field(default_factory=list)
    has_workspace: bool = False
    warning: str | None = None
    """Set once its history is so long that it should continue as new."""


def show(op: Operator, run: str, *, last: int = 50, before: int | None = None) -> RunDetail:
    """Everything about a run, with its `last` calls numbered below `before`."""
    check_limit(last)
    keys = seal_checks.own_keys(op.store)
    with op.store.read() as tx:
        in_force = holds.bearing_on(tx, runs.get(tx, check_id(run, "run id")).subject.ids)
        row = runs.get(tx, run, in_force)
        if row.status == "cancelled":
            row = replace(row, because=_who_cancelled(tx, row) or row.because)
        (checkpoint,) = checkpoints.load(tx, seal_checks.checked(tx, keys, [row]))
        held = [] if row.status in FINAL else covering(in_force, row.subject)
        schema, _ = runs.published_agent(tx, row.agent)
        stale, served = workers.stale_claimants(tx, row.n), row.agent in served_agents(worker_infos(tx))
        worker = workers.get(tx, row.worker) if row.worker else None
        report = worker.report if worker else {}
        stored = _stored(tx, row, report)
        refused = early_validations.would_be_refused(tx, runs.numbered([row.n]))
        foreseen = [why for _, why in early_validations.refusals(tx, refused)]
    mending = []
    try:
        with checkpoints.reading():
            history = checkpoint.decided_history()
            journal = _journal(history, row, schema, last, before)
            mending = _after_failure(row.id, history) if row.status == "failed" else []
        because = _because(row, held, stale, served, foreseen or report.get("waits", {}).get(row.id, []))
    except NewerRelease as error:
        journal, because = {}, str(error)
    except BrokenChain as error:
        journal, because = ({}, row.because if row.status == "refused" else f"Its checkpoint is damaged: {error}.")
    return RunDetail(
        **vars(Run.of(replace(row, because=because))),
        parent=row.ancestors[0][0] if row.ancestors else None,
        worker=row.worker,
        cancelling=row.cancel == "now" and row.status not in FINAL,
        holds=[hold.id for hold in held],
        next=mending or _next(row, held, stale, served, journal.get("pending", [])),
        warning=_warning(row),
        **stored,
        **journal,
    )


def result(op: Operator, run: str, *, timeout: Duration | None = None, agent: Agent[..., Any] | None = None) -> Any:
    """Wait for a run to end and return its exact result. Raises RunFailed, TimedOut or Refused.

    `agent` is needed only if the result's class is defined inside a function.
    """
    return wait_for_result(partial(ending, op, run), timeout, agent, POLL_S)


def wait_for_result(
    look: Callable[[], tuple[Run, End | None]], timeout: Duration | None, agent: Agent[..., Any] | None, poll_s: float
) -> Any:
    deadline = None if timeout is None else time.monotonic() + seconds(timeout, "timeout")
    row, end = look()
    while True:
        if end is not None and "result" in end:
            return codec.decode(end["result"], codec.Context(classes=codec.classes_near(agent.fn) if agent else {}))
        if row.status in FINAL:
            cause = codec.decode_error(end["error"]) if end else None
            raise RunFailed(f"Run {row.id} failed: {row.because}" if end else f"Run {row.id} was cancelled.") from cause
        if deadline is not None and time.monotonic() >= deadline:
            raise TimedOut(f"Run {row.id} is still {in_words(row.status)}. See why: becalm show {shell(row.id)}")
        time.sleep(poll_s)
        with suppress(StoreUnavailable):  # The run outlasts an outage, so the wait does too.
            row, end = look()


def ending(op: Operator, run: str) -> tuple[Run, End | None]:
    """The run, and the entry that it ended with if it is done or has failed."""
    with op.store.read() as tx:
        row = runs.get(tx, check_id(run, "run id"), holds.merged(tx))
        if row.status not in ("done", "failed"):
            return Run.of(row), None
        try:
            if (end := checkpoints.ending(tx, *seal_checks.checked(tx, seal_checks.own_keys(op.store), [row]))) is None:
                raise BrokenChain("its journal has no ending")
        except BrokenChain as error:
            raise Refused(f"Run {row.id} is {row.status}, but {error}. Restore its rows from a backup.") from None
        return Run.of(row), end


def artifact(op: Operator, run: str, name: str) -> bytes:
    """The latest content that the run saved under this name."""
    with op.store.read() as tx:
        row = runs.get(tx, check_id(run, "run id"))
        if (data := artifacts.get(tx, row.n, check_id(name, "artifact name"))) is None:
            raise NotFound(f"Run {row.id} has no artifact {shell(name)}. See what it has: becalm show {shell(row.id)}")
        return data


def _who_cancelled(tx: Tx, row: RunRow) -> str | None:
    for event in events.latest(tx, Sql("run = ? AND kind = 'cancel' AND at >= ?", (row.id, row.created_at)), 1):
        return f"Cancelled by {event.actor}" + (f": {event.reason}" if event.reason else ".")
    return None


def _stored(tx: Tx, row: RunRow, report: dict[str, Any]) -> dict[str, Any]:
    totals = spend.totals(tx, "name", run=row.n)
    total = Spent.of(*totals.values())
    return {
        "usd": total.usd,
        "tokens": total.tokens,
        "spend": {name: Spent.of(each) for name, each in totals.items()},
        "artifacts": [Artifact(**each) for each in artifacts.of_run(tx, row.n)],
        "unread": inbox.unread(tx, row.n),
        "evidence": [
            Evidence(
                entry["name"], key, entry["worker"], codec.display(entry.get("result")), timeline.error_text(entry)
            )
            for key, entry in inbox.evidence(tx, row.n)
        ],
        "in_flight": [call["name"] for call in report.get("in_flight", ()) if call["run"] == row.id],
    }


def _journal(
    history: History, row: RunRow, schema: dict[str, Any] | None, last: int, before: int | None
) -> dict[str, Any]:
    given, end = codec.display(history.start["input"]), history.end if row.status in FINAL else None
    if schema is not None and not isinstance(given, dict):
        with suppress(BadInput):
            given = (inputs.name_input if history.start["json"] else by_position)(row.agent, schema, given)
    if schema is not None and takes_secrets(schema):
        given = _without_secrets(row.agent, schema, given)
    return {
        "input": given,
        "result": codec.display(end and end.get("result")),
        "error": timeline.error_text(end),
        "trace": end and end.get("trace"),
        "state": timeline.shown(history, left.get("state", {})) if (left := end or history.park) else {},
        "pending": [] if row.status in FINAL else timeline.pending(history, cancelled=row.cancel == "now"),
        "timeline": [_in_flight_as_open(call, row) for call in timeline.recorded(history, last, before)],
        "has_workspace": history.files.ever,
    }


def _in_flight_as_open(call: RecordedCall, row: RunRow) -> RecordedCall:
    """A journal cannot tell an effect in flight from one that was cut off. One that began under this claim is."""
    began_here = row.worker is not None and call.error is None and (call.at or 0) >= row.updated_at
    return replace(call, status="open") if call.status == "unknown" and began_here else call


def _without_secrets(agent: str, schema: dict[str, Any], given: object) -> object:
    """Input that was stored before a schema could refuse it may hold a secret."""
    try:
        return without_secrets(schema, inputs.name_input(agent, schema, given))
    except BadInput:
        return HIDDEN


def _warning(row: RunRow) -> str | None:
    if row.status in FINAL or (entries := row.head_seq - row.base_seq) < long_histories.LONG_ENTRIES:
        return None
    return f"{long_histories.describe(row.id, entries)} {long_histories.REMEDY}"


def _because(row: RunRow, held: list[Hold], stale: list[str], served: bool, waits: list[str]) -> str | None:
    if row.status in FINAL:
        return row.because
    reasons = [row.because] if row.because and row.status not in ("paused", "running") else []
    reasons += waits
    if row.cancel:
        reasons.append("It is being cancelled.")
    reasons += [hold.describe() for hold in held if hold.scope.uses in (None, row.needs)]
    if row.status == "paused" and not reasons:
        reasons.append("Its hold is lifted, and it waits for its turn in the ramp.")
    reasons += [f"Worker {worker} lost it, and may still have a call in flight." for worker in stale]
    if not served and row.worker is None:
        reasons.append(f"No live worker knows the agent {row.agent}.")
    elif row.status == "queued":
        reasons.append("It waits for a worker to have room.")
    return "\n".join(reasons) or None


def _next(row: RunRow, held: list[Hold], stale: list[str], served: bool, pending: list[PendingCall]) -> list[str]:
    run = shell(row.id)
    if row.status in FINAL:
        return [f"becalm retry {run}"] if row.status == "failed" else []
    commands = [f"becalm workers forget {shell(worker)}" for worker in stale]
    for call in pending if row.status not in ("running", "queued", "refused") else ():
        ref = shell(call.ref or "")
        if call.waits == "doubt" and row.status == "in_doubt":
            which = f" --call {ref}" if sum(each.waits == "doubt" for each in pending) > 1 else ""
            commands += [
                f"becalm resolve {run}{which} --happened --result JSON --if-version {call.version}",
                f"becalm resolve {run}{which} --not-happened --if-version {call.version}",
            ]
        elif call.waits == "review" and row.status == "review":
            commands += [
                f"becalm answer {ref} JSON" if call.kind == "handover" else f"becalm approve {ref}",
                f"becalm reject {ref} --reason TEXT",
            ]
        elif call.waits == "limit" and row.status == "waiting" and "becalm limit ls" not in commands:
            commands.append("becalm limit ls")
        elif call.waits in ("message", "child", "lock"):
            commands.append(f"becalm send {run} {ref} JSON" if call.waits == "message" else f"becalm show {ref}")
    if row.status == "refused":
        commands.append(f"becalm cancel {run}" if row.refused_by == "*" else f"becalm check FILE {run}")
    commands += [f"becalm resume {shell(hold.id)}" for hold in held]
    return commands if served or row.worker else [*commands, "becalm worker FILE"]


def _after_failure(run: str, history: History) -> list[str]:
    """The commands to offer, the likeliest first. `retry` sets aside only an error, so it cannot mend a bad answer."""
    end: Error = history.end or {}
    retry = f"becalm retry {shell(run)}"
    causes = [history.records[id] for id in end.get("causes", ()) if id in history.records]
    if causes:
        # A step that raised on what its inner calls gave it would be given the same again.
        step = causes[0]
        inner = [] if causes[1:] or step.kind != "step" else history.under({step.id})
        return [retry, _rewind(run, step)] if not step.parent and any(map(_is_an_answer, inner)) else [retry]
    answers = [record for record in history.records.values() if not record.parent and _is_an_answer(record)]
    if not answers or ("error" in end and end["error"]["class"].endswith(("UsageError", "Unstorable"))):
        return [retry]  # Only other code can help, and then nothing need be set aside.
    # If asking again has not helped, an earlier answer may be the bad one.
    asked_once = [record for record in answers if not record.generation]
    return [_rewind(run, asked_once[-1] if asked_once else answers[0])]


def _is_an_answer(record: Record) -> bool:
    return record.kind == "step" and record.result is not None


def _rewind(run: str, before: Record) -> str:
    return f"becalm rewind {shell(run)} --to {before.number - 1}"
