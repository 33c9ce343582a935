"""Decisions about a run's journal. Each is stored, and the run's next execution applies it."""

from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

from becalm.fleet.actions import Operator
from becalm.fleet.selection import Changed, select
from becalm.journal.chain import BrokenChain
from becalm.journal.entries import Decision
from becalm.journal.history import History
from becalm.model.errors import BadInput, Conflict, Refused
from becalm.model.names import check_id, shell
from becalm.model.scope import Scope, Where, passing_scope
from becalm.model.status import in_words
from becalm.store import events, scopes
from becalm.store.connection import Tx
from becalm.store.events import NewEvent
from becalm.store.runs import checkpoints, inbox, runs
from becalm.store.runs.runs import RunRow
from becalm.store.scopes import Sql

_AT_ONCE = 200
_CHANGEABLE = scopes.either(runs.UNFINISHED, runs.FAILED)


def retry(op: Operator, *ids: str, reason: str | None = None, dry_run: bool = False, **where: Unpack[Where]) -> Changed:
    """Set aside the error that ended each failed run, and let it go on. Nothing that succeeded runs again.

    A refused run is validated once more, and a run in doubt gets another look-up.
    """

    def decide(run: RunRow, history: Callable[[], History]) -> Decision | str | None:
        if run.status == "failed":
            return {"is": "retry"}
        if run.status in ("refused", "in_doubt"):
            return None
        return f"It is {run.status}, and only a failed run can be retried."

    scope = passing_scope(ids, where)
    return _decide(op, "retry", scope, scopes.TRUE if scope.status else runs.FAILED, decide, reason, dry_run, {})


def accept(
    op: Operator, *ids: str, name: str, reason: str | None = None, dry_run: bool = False, **where: Unpack[Where]
) -> Changed:
    """Let the recorded outcomes of the named call stand, although the code now gives it other arguments."""
    check_id(name, "call name")

    def decide(run: RunRow, history: Callable[[], History]) -> Decision | str:
        if run.status in ("done", "cancelled"):
            return f"It is {in_words(run.status)}."
        known = any(record.name == name for record in history().records.values())
        return {"is": "accept", "name": name} if known else f"It has no recorded call named {name}."

    return _decide(op, "accept", passing_scope(ids, where), _CHANGEABLE, decide, reason, dry_run, {"name": name})


def rewind(
    op: Operator,
    *ids: str,
    to: int | None = None,
    reason: str | None = None,
    dry_run: bool = False,
    **where: Unpack[Where],
) -> Changed:
    """Set aside the steps from the first that the code no longer makes, or all after call number `to`.

    An effect that happened is never repeated: the same call takes it over, and a changed one waits in doubt.
    """
    if to is not None and (type(to) is not int or to < 0):
        raise BadInput(f"--to is the number of the last call to keep, as `show` prints it, or 0 for none; not {to!r}.")

    def decide(run: RunRow, history: Callable[[], History]) -> Decision | str:
        if run.worker is not None:
            return f"It is running. Pause it first: becalm pause {shell(run.id)} --reason TEXT"
        if run.status in ("done", "cancelled"):
            return f"It is {in_words(run.status)}."
        journal = history()
        return {"is": "rewind"} if to is None else _set_aside_after(journal, to)

    return _decide(op, "rewind", passing_scope(ids, where), _CHANGEABLE, decide, reason, dry_run, {"to": to})


def decided_history(tx: Tx, run: RunRow) -> History:
    try:
        return checkpoints.load(tx, [run])[0].decided_history()
    except BrokenChain as error:
        raise Refused(f"The checkpoint of {run.id} is damaged ({error}), and nothing overrides that.") from None


def _set_aside_after(history: History, number: int) -> Decision | str:
    later = [record for record in history.records.values() if record.number > number]
    # The calls inside a finished step that is kept stay with it.
    later = [
        record
        for record in later
        if not any(outer.number <= number and outer.outcome for outer in history.ancestors(record))
    ]
    if not later:
        return f"It has no call after number {number}."
    kept = (record.position for record in history.records.values() if record.number <= number)
    return {"is": "set_aside", "calls": [record.id for record in later], "from": max(kept, default=0)}


def _decide(
    op: Operator,
    kind: str,
    scope: Scope,
    among: Sql,
    decide: Callable[[RunRow, Callable[[], History]], Decision | str | None],
    reason: str | None,
    dry_run: bool,
    data: dict[str, Any],
) -> Changed:
    """`decide` returns the decision, None if the run need only be queued again, or why it is skipped."""
    with op.store.read() as tx:
        numbers = [run.n for run in select(tx, scope, among)][::-1]
    changed: list[str] = []
    skipped: dict[str, str] = {}
    damaged = False
    stuck = ("refused",) if kind == "accept" else ("refused", "failed", "in_doubt", "waiting", "review")
    for at in range(0, len(numbers), _AT_ONCE):  # In parts, so that workers can commit in between.
        with op.changing(dry_run) as tx:
            made: list[tuple[RunRow, Decision | None]] = []
            for run in runs.with_numbers(tx, numbers[at : at + _AT_ONCE])[::-1]:
                try:
                    decision = decide(run, partial(decided_history, tx, run))
                except Refused as error:
                    decision, damaged = str(error), True
                if isinstance(decision, str):
                    skipped[run.id] = decision
                    continue
                if decision is not None:
                    decision["by"] = op.actor.name
                made.append((run, decision))
            changed += [run.id for run, _ in made]
            if made and not dry_run:
                inbox.add_decisions(tx, [(run.n, entry) for run, entry in made if entry is not None])
                runs.requeue(tx, [run.n for run, _ in made if run.status in stuck])
                told = [NewEvent(kind, run.id, reason, {"agent": run.agent, **data}) for run, _ in made]
                events.add_all(tx, op.actor, told)
    if scope.ids and skipped and not changed:
        id, why = next(iter(skipped.items()))
        raise (Refused if damaged else Conflict)(f"Cannot {kind} {id}. {why}")
    return Changed(changed, skipped, dry_run)
