"""The checkpoint or ending with which an execution gives up its run."""

import asyncio
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from becalm.journal import codec
from becalm.journal.codec import Tree
from becalm.journal.entries import Entry, start_entry
from becalm.model.errors import Unstorable
from becalm.model.status import Status
from becalm.runtime.calls.attempts import trace_of
from becalm.runtime.gate import budgets
from becalm.runtime.replay import patches
from becalm.runtime.state.execution import Call, Wait
from becalm.store.group_commit.batch import Batch, Write
from becalm.store.runs import inbox
from becalm.store.runs.claims import Release

if TYPE_CHECKING:
    from becalm.runtime.execution import Execution

_PRESSING = ("doubt", "review", "hold", "backoff", "message", "child", "timer", "sibling")


@dataclass(frozen=True, eq=False)
class Ending:
    """How the agent's code ended."""

    result: Tree = None
    error: BaseException | None = None
    next_input: Tree = None
    """Set by `continue_as_new`."""


def last_write(ex: "Execution") -> Write:
    if ex.refusal is not None or not ex.live:
        if not ex.live:
            ex.log.discard_notes()
        if ex.cancel != "now":
            return Write(ex.claim, release=_untouched(ex), exclusive=True)
    for call in ex.open:
        if call.usd is not None or call.tokens is not None:
            budgets.settle(call, "entered")
    ended = ex.ending is not None and ex.live and not ex.void and not ex.parking.waiting
    if (ended or ex.cancel == "now") and not ex.history.unsure():
        return _end(ex, ex.ending if ended else None)
    return Write(ex.claim, release=_park(ex, over=ended or ex.cancel == "now"), exclusive=True)


def refusal(run_refused_by: str, code: str | None, because: str) -> Release:
    """`code` is the digest of the code that was refused, or None when the journal itself is damaged."""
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


def _untouched(ex: "Execution") -> Release:
    if ex.refusal is not None:
        refused = refusal(ex.run.refused_by, ex.session.worker.code, ex.refusal)
        return replace(refused, data=ex.identity | refused.data)
    if ex.run.refused_by:  # It was stopped before this code could show whether it does better.
        return Release("refused", ex.run.because, ready_now=True, unsure=True, refused_by=ex.run.refused_by)
    return Release("queued", ready_now=True, unsure=bool(ex.history.unsure()))


def _end(ex: "Execution", ending: Ending | None) -> Write:
    cancelled = ending is None or ex.history.cancelled
    if ending is not None and ending.next_input is not None and not cancelled:
        return _continue(ex, ending.next_input)
    entry: Entry = {
        "is": "end",
        "status": "cancelled" if cancelled else "done",
        "at": ex.session.now(),
        "state": ex.state_tree(),
    }
    because, data = None, ex.identity
    if (
        ending is not None
        and ending.error is not None
        and not (cancelled and isinstance(ending.error, asyncio.CancelledError))
    ):
        error = ending.error
        entry.update(
            error=codec.encode_error(error),
            trace=trace_of(error) + ex.errors.trace(error),
            causes=ex.errors.causes(error),
        )
        entry["status"] = "cancelled" if cancelled else "failed"
        because = _storable(f"{type(error).__name__}: {entry['error']['message']}")
        data = {**data, "error": type(error).__name__}
        if ex.made_up.received and not entry["causes"]:
            data["after_answers"] = True  # A retry would be given the same ones.
    elif ending is not None and not cancelled:
        entry["result"] = ending.result
    # Not packed, so that a parent or `ls` can read the result without the rest of the journal.
    leave = Release(entry["status"], because, event=entry["status"], data=data)
    return Write(ex.claim, [codec.dumps(entry)], release=leave, exclusive=True)


def _continue(ex: "Execution", input: Tree) -> Write:
    unread = ex.unclaimed.unread_messages()

    def put_back(batch: Batch) -> tuple[None, tuple[bytes, ...]]:
        inbox.mark(batch.tx, unread, taken=False)
        return None, ()

    start = codec.dumps(start_entry(ex.run.id, ex.run.agent, input, from_json=False))
    leave = Release("queued", ready_now=True, continued=True, reviews_kept=(), event="continued", data=ex.identity)
    return Write(ex.claim, [start], action=put_back, release=leave, exclusive=True)


def _park(ex: "Execution", *, over: bool) -> Release:
    waiting = sorted(
        ex.parking.waiting.items(), key=lambda item: _PRESSING.index(item[1].kind) if item[1].kind in _PRESSING else 99
    )
    waits = [wait for _, wait in waiting]
    if over:
        unsure = ex.history.unsure()
        waiting = [(call, wait) for call, wait in waiting if wait.kind == "doubt"]
        waits = [wait for _, wait in waiting] or [
            Wait(
                "doubt",
                f"{unsure[0].name} may have happened, and the run cannot end until that is known.",
                ref=unsure[0].ref,
            )
        ]
    kinds = {wait.kind for wait in waits}
    new_doubt = any(wait.kind == "doubt" and not _was_announced(ex, wait.ref or "") for wait in waits)
    timers_run = not any(wait.stops_time for wait in waits) and bool(waits)
    now, timers = ex.session.now(), ex.timers.left()
    if ex.live:
        entry: Entry = {
            "is": "park",
            "at": now,
            "pending": [_pending(*item) for item in waiting],
            "state": ex.state_tree(),
        }
        entry["code"] = ex.session.worker.code
        if without := sorted(patches.lacking(ex)):
            entry["without"] = without
        if timers or ex.timers.clock.used:
            entry.update(timers=timers, **{"timers_run": True} if timers_run else {})
        ex.log.note(ex.timers.clock.stamp(entry))
    due = [wait.until for wait in waits if wait.until is not None]
    due += [now + left_s for _, _, left_s in timers if timers_run]
    # A run that was stopped may have had a branch between calls, which nothing else would wake.
    cut_short = not over and (
        not waits
        or "hold" in kinds
        or ex.void
        or bool(ex.stop and ("backoff" in kinds or ex.top.tasks or ex.top.threads))
    )
    status: Status = (
        "in_doubt" if "doubt" in kinds else "review" if "review" in kinds else "queued" if cut_short else "waiting"
    )
    leave = Release(
        status,
        None if status == "queued" else _storable(waits[0].why),
        ready_at=min(due, default=None),
        ready_now=cut_short,
        unsure=status == "in_doubt" or bool(ex.history.unsure()),
        pokes_seen=min(
            (call.pokes_seen for call, wait in waiting if wait.kind not in ("hold", "sibling")), default=ex.pokes
        ),
        reviews_kept=None
        if cut_short or ex.stop
        else [wait.ref for wait in waits if wait.kind == "review" and wait.ref],
        event="in_doubt" if new_doubt else "parked",
        data={**ex.identity, "names": sorted({call.spec.name for call, _ in waiting})},
    )
    upstream = next((wait.upstream for wait in waits if wait.upstream), None)
    return replace(leave, needs=upstream) if upstream and not ex.stop else leave


def _was_announced(ex: "Execution", ref: str) -> bool:
    """Whether the run last parked with this very doubt. After a person's word or another attempt, it is a new one."""
    history, record = ex.history, ex.history.find(ref)
    changed_at = max(history.resolved_position, record.position if record else -1)
    parked_with_it = any(each.get("ref") == ref for each in ex.parked_before)
    return bool(ex.run.because) and parked_with_it and changed_at < history.park_position


def _pending(call: Call, wait: Wait) -> Entry:
    entry = {
        "call": call.id,
        "name": call.spec.name,
        "kind": call.spec.kind,
        "args": call.arguments.trees,
        "waits": wait.kind,
        "why": wait.why,
    }
    return entry | {
        name: value for name, value in (("parent", call.frame.id), ("until", wait.until), ("ref", wait.ref)) if value
    }


def state_tree(state: dict[str, object]) -> Tree:
    """The state is only ever shown, so a value that cannot be stored must not stop a checkpoint."""
    tree = {}
    for name, value in list(state.items()):
        try:
            encoded = codec.encode(value, f"state[{name!r}]", codec.Context(secrets=[]), portable=False)
            codec.check_size(len(codec.dumps(encoded)), f"state[{name!r}]")
        except Unstorable as error:
            encoded = f"<{error}>"
        tree[str(name).replace("$", "＄", 1) if str(name).startswith("$") else str(name)] = encoded  # noqa: RUF001
    return tree


def _storable(text: str) -> str:
    return text[:2000].replace("\0", "\\0").encode(errors="backslashreplace").decode()
