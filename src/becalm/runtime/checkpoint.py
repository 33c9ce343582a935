"""The checkpoint or ending with which an execution gives up its run."""

import asyncio
from dataclasses import replace
from typing import cast

from becalm.journal import codec, storage
from becalm.journal.codec import Tree
from becalm.journal.entries import End, Park, Pending, start_entry
from becalm.model.status import Status
from becalm.runtime import journal
from becalm.runtime.calls.attempts import trace_of
from becalm.runtime.calls.doubts import DOUBT
from becalm.runtime.calls.unclaimed import Unclaimed
from becalm.runtime.gate import kept_reservations
from becalm.runtime.gate.checks import gate
from becalm.runtime.replay import patches
from becalm.runtime.scheduler.timers import Timers
from becalm.runtime.state.execution import Call, Ending, Execution
from becalm.runtime.state.raised_errors import RaisedErrors
from becalm.runtime.state.waits import Wait
from becalm.runtime.workspace.workspace import Workspace
from becalm.store.connection import Tx
from becalm.store.group_commit.batch import Write
from becalm.store.runs import contents, inbox
from becalm.store.runs.claims import Release


def last_write(ex: Execution) -> Write:
    """Return the write that parks or ends the run, and gives up the claim."""
    kept_reservations.before_leaving(ex)
    validated = ex.validated.done()
    if not validated:
        ex.unwritten = []
    if (ex.refusal is not None or not validated) and ex.cancel != "now":
        return Write(ex.claim, release=_untouched(ex))
    for call in ex.open:
        gate.release(call, "parked")
    ended = ex.ending is not None and validated and not ex.void and not ex.waiting
    if (ended or ex.cancel == "now") and not ex.history.unsure():
        return _end(ex, ex.ending if ended else None)
    return Write(ex.claim, release=_park(ex, over=ended or ex.cancel == "now"))


def refusal(run_refused_by: str, code: str | None, because: str) -> Release:
    """Return how a refused run stands. `code` is the refused code's digest, or None if the journal is damaged."""
    refused_by = "*" if code is None else f"{run_refused_by} {code}".strip()
    event = None if run_refused_by else "refused"
    return Release(
        "refused",
        because,
        ready_now=code is not None,
        unsure=True,
        refused_by=refused_by,
        event=event,
        data={"damaged": code is None},
    )


def _untouched(ex: Execution) -> Release:
    if ex.refusal is not None:
        refused = refusal(ex.run.refused_by, ex.session.worker.code, ex.refusal)
        return replace(refused, data=_identity(ex) | refused.data)
    if (wait := ex.postponed) is not None:
        unsure, why = bool(ex.history.unsure()), storable(wait.why)
        return Release("waiting", why, ready_at=wait.until, unsure=unsure, wakeups_seen=ex.wakeups)
    if ex.run.refused_by:  # It was stopped before this code could show whether it does better.
        return Release("refused", ex.run.because, ready_now=True, unsure=True, refused_by=ex.run.refused_by)
    return Release("queued", ready_now=True, unsure=bool(ex.history.unsure()))


def _end(ex: Execution, ending: Ending | None) -> Write:
    cancelled = ending is None or ex.history.cancelled
    if ending is not None and ending.next_input is not None and not cancelled:
        return _continue(ex, ending.next_input)
    entry: End = {
        "is": "end",
        "status": "cancelled" if cancelled else "done",
        "at": ex.session.now(),
        "state": journal.state_tree(ex),
    }
    because, data = None, _identity(ex)
    if (
        ending is not None
        and ending.error is not None
        and not (cancelled and isinstance(ending.error, asyncio.CancelledError))
    ):
        error = ending.error
        entry["error"] = codec.encode_error(error)
        entry["trace"] = trace_of(error) + RaisedErrors.of(ex).trace(error)
        entry["causes"] = RaisedErrors.of(ex).causes(error)
        entry["status"] = "cancelled" if cancelled else "failed"
        because = storable(f"{type(error).__name__}: {ex.recorded(entry['error']['message'])}")
        data = {**data, "error": type(error).__name__}
        if ex.received and not entry["causes"]:
            data["after_answers"] = True  # A retry would be given the same ones.
    elif ending is not None and not cancelled:
        entry["result"] = ending.result
    # Not packed, so that a parent or `ls` can read the result without the rest of the journal.
    release = Release(entry["status"], because, event=entry["status"], data=data)
    return Write(ex.claim, [storage.to_bytes(ex.recorded(entry))], release=release)


def _continue(ex: Execution, input: Tree) -> Write:
    unread = Unclaimed.of(ex).unread_messages()
    start = start_entry(ex.run.id, ex.run.agent, ex.recorded(input), from_json=False)
    cycle, listed, needed = ex.run.base_seq + ex.history.position + 1, {}, set[str]()
    if ex.history.files.by_call:
        start["files"], data, needed = Workspace.of(ex).carried_over()
        listed[start["files"]["changes"]] = data

    def change(tx: Tx) -> None:
        inbox.mark(tx, unread, taken=False)
        contents.add(tx, ex.run, listed)
        contents.carry_over(tx, ex.run.n, needed, cycle)

    release = Release("queued", ready_now=True, continued=True, reviews_kept=(), event="continued", data=_identity(ex))
    return Write.doing(ex.claim, change, entries=[storage.to_bytes(start)], release=release)


def _park(ex: Execution, *, over: bool) -> Release:
    """Write the checkpoint. `over` says that the run would end, but for an effect in doubt."""
    waiting = sorted(ex.waiting.items(), key=lambda item: item[1].policy.rank)
    if over:
        waiting = [(call, wait) for call, wait in waiting if wait.policy.status == "in_doubt"]
    waits = [wait for _, wait in waiting]
    if over and not waits:
        unsure = ex.history.unsure()[0]
        why = f"{unsure.name} may have happened, and the run cannot end until that is known."
        waits = [Wait(DOUBT, why, ref=unsure.ref)]
    # Before the new checkpoint is in the history, where it would stand after every change.
    announced = all(_was_announced(ex, wait.ref or "") for wait in waits if wait.policy.status == "in_doubt")
    timers_run = bool(waits) and not any(wait.stops_time for wait in waits)
    now, timers = ex.session.now(), Timers.of(ex).left()
    if ex.validated.done():
        pending = [_pending(*item) for item in waiting]
        entry: Park = {"is": "park", "at": now, "pending": pending, "state": journal.state_tree(ex)}
        entry["code"] = ex.session.worker.code
        if without := sorted(patches.lacking(ex)):
            entry["without"] = without
        if timers or ex.clock.used:
            entry.update({"timers": timers, "timers_run": True} if timers_run else {"timers": timers})
        if ex.clock.used:
            entry["clock"] = ex.clock.ticks()
        journal.note(ex, entry)
    due = [wait.until for wait in waits if wait.until is not None]
    due += [now + left_s for _, _, left_s in timers if timers_run]
    ready = not over and _was_cut_short(ex, waits)
    doubts, reviews = (
        [wait.ref or "" for wait in waits if wait.policy.status == each] for each in ("in_doubt", "review")
    )
    status: Status = "in_doubt" if doubts else "review" if reviews else "queued" if ready else "waiting"
    seen = [call.wakeups_seen for call, wait in waiting if wait.policy.woken_by in ("store", "time")]
    return Release(
        status,
        None if status == "queued" else storable(waits[0].why),
        ready_at=min(due, default=None),
        ready_now=ready,
        needs=None if ex.stop else next((wait.upstream for wait in waits if wait.upstream), None),
        unsure=bool(doubts or ex.history.unsure()),
        wakeups_seen=min(seen, default=ex.wakeups),
        reviews_kept=None if ready or ex.stop else reviews,
        held=any(hold.scope.uses is None for hold in ex.holds),
        event="parked" if announced else "in_doubt",
        data={**_identity(ex), "names": sorted({call.spec.name for call, _ in waiting})},
    )


def _was_cut_short(ex: Execution, waits: list[Wait]) -> bool:
    """Whether the run has work that no wait would wake it for, as when it was stopped with a branch between calls."""
    if not waits or ex.void or any(wait.policy.status == "queued" for wait in waits):
        return True
    return bool(ex.stop and (ex.top.tasks or ex.top.threads or any(wait.policy.queued_if_stopped for wait in waits)))


def _identity(ex: Execution) -> dict[str, object]:
    worker = ex.session.worker
    return {"version": ex.agent.version, "owner": ex.agent.owner, "code": worker.code, "worker": worker.id}


def _was_announced(ex: Execution, ref: str) -> bool:
    """Whether the run last parked with this very doubt. After a person's word or another attempt, it is a new one."""
    history, record = ex.history, ex.history.find(ref)
    changed_at = max(history.resolved_position, record.position if record else -1)
    parked_with_it = any(each.get("ref") == ref for each in ex.was_pending)
    return bool(ex.run.because) and parked_with_it and changed_at < history.park_position


def _pending(call: Call, wait: Wait) -> Pending:
    entry: Pending = {
        "call": call.id,
        "name": call.spec.name,
        "kind": call.spec.kind,
        "args": call.arguments.trees,
        "waits": wait.policy.name,
        "why": wait.why,
    }
    optional = {"parent": call.frame.id, "until": wait.until, "ref": wait.ref, "schema": wait.answer_schema}
    return cast(Pending, {**entry, **{name: value for name, value in optional.items() if value}})


def storable(text: str) -> str:
    return text[:2000].replace("\0", "\\0").encode(errors="backslashreplace").decode()
