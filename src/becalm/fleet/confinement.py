"""What a token that is confined to a scope may do. Every action passes here, and one that is not listed is refused."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from becalm.fleet import reviews
from becalm.fleet.actions import Action, Operator
from becalm.fleet.runs import starting
from becalm.model.errors import Conflict, Forbidden
from becalm.model.names import check_id, check_text, shell
from becalm.model.scope import Scope, Subject, passing_scope, standing_scope
from becalm.store.confined import ConfinedStore, ConfinedTx, Visible
from becalm.store.connection import Tx
from becalm.store.database import Store
from becalm.store.holds import holds
from becalm.store.runs import runs, started
from becalm.store.runs.restored_runs import LOST_COMMITS

LOOKING = {
    *("status", "ls", "count", "show", "history", "holds", "hold", "reviews", "review", "workers"),
    *("at_risk", "schedules"),
    *("output", "artifact", "files", "file", "archive", "diff", "export"),
    *("budgets", "spend", "breakers", "limits", "priorities"),
    *("_checkpoint", "_checkpoints", "_ending", "_news", "_object", "_to_check", "_unknown_name"),
    *("_agent_names", "_drawn", "_exact_review", "_ledger_standing", "_measures", "_output_tail"),
    *("_hold_picture", "_hold_page", "_holds_by_cause", "_review_fault", "_spend_within"),
    *("_quick_status", "_scope_picture", "_tally"),
}
"""These are given a store that seems to hold nothing else, and that refuses to be written."""


@dataclass
class _Asked:
    op: Operator
    scope: Scope
    action: Action[..., Any]
    given: Mapping[str, Any]

    def seen(self, tx: Tx) -> Tx:
        return ConfinedTx(tx, self.scope)

    def refusal(self, why: str) -> Forbidden:
        return Forbidden(f"Your token is confined to {self.scope}, so nothing was done. {why}")

    @cached_property
    def target(self) -> starting.Target:
        return starting.target_of(self.op, self.given["agent"], self.given.get("labels"))

    @cached_property
    def new_ids(self) -> list[str]:
        if "content" not in self.given:
            id = self.given.get("run", self.given.get("id"))
            return [] if id is None else [check_id(id, "run id")]
        from becalm.fleet.input_files.rows import read_file

        file, id_column = Path(self.given["file"]), self.given.get("id_column", "id")
        read = read_file(file, self.target.name, self.target.schema, id_column, self.given["content"] or b"")
        return [id for row in read.rows for id in (row.id, row.iso_id) if id]


def store_for(op: Operator, scope: Scope, action: Action[..., Any], given: Mapping[str, Any]) -> Store:
    """The store that the action is to use. Raises if the call reaches outside the scope.

    A run, a review or a hold outside it is not found, in the words that are used for one that does not exist.
    """
    if action.name in LOOKING:
        return ConfinedStore(op.store, scope, None, reads_all=False)
    asked = _Asked(op, scope, action, given)
    if (rule := CHANGING.get(action.name)) is None:
        raise asked.refusal("This concerns the whole fleet. Ask for a token that has no scope.")
    with op.store.read() as tx:  # For a dry run too, and so that no other error comes first.
        rule(asked, tx)
    # An agent's parameters must be known to check its input, before the token has any run of it.
    return ConfinedStore(op.store, scope, partial(rule, asked), reads_all=rule is _new_runs)


def _run(asked: _Asked, tx: Tx) -> None:
    runs.get(asked.seen(tx), check_id(asked.given["run"], "run id"))


def _review(asked: _Asked, tx: Tx) -> None:
    reviews.review(asked.seen(tx), asked.given["review"])


def _scope(asked: _Asked, tx: Tx) -> None:
    """A wider scope is refused, and not narrowed: whoever pauses `--all` would take the whole fleet to be quiet."""
    read = standing_scope if asked.action.standing else passing_scope
    scope, seen = read(asked.given.get("ids", ()), asked.given.get("where", {})), asked.seen(tx)
    for id in sorted(set(scope.ids) - {run.id for run in runs.with_ids(seen, scope.ids)}):
        raise runs.not_found(id)
    if not Visible(tx, asked.scope).owns(scope):
        raise asked.refusal(f"Name runs by their ids, or give at least that scope: {asked.scope}")


def _new_hold(asked: _Asked, tx: Tx) -> None:
    _scope(asked, tx)
    if (id := asked.given.get("id")) is not None:
        hold = holds.named(tx, check_id(id, "hold id"))
        if id == LOST_COMMITS or (hold and hold.lifted_at is None and not Visible(tx, asked.scope).owns(hold.scope)):
            raise Conflict(f"The hold id {shell(id)} is taken. Use another --id.")


def _holds(asked: _Asked, tx: Tx) -> None:
    """For an action that looks the name up in a read, and changes only the holds that it found there.

    Finding none is left to it, since an earlier attempt at the same call may have lifted them.
    """
    name, visible = asked.given["hold"], Visible(tx, asked.scope)
    for hold in holds.find(asked.seen(tx), holds.called(check_text(name, "hold id"))):
        if not visible.owns(holds.numbered(tx, hold.number).scope):
            raise asked.refusal(f"Hold {hold.id} covers other runs too. Ask whoever placed it: {hold.actor}")
    if asked.given.get("grant") is not None:
        raise asked.refusal("Budgets belong to the whole fleet, so it cannot grant.")


def _new_runs(asked: _Asked, tx: Tx) -> None:
    """An agent whose own labels put it outside the scope cannot be brought in by giving others."""
    target, scope = asked.target, asked.scope
    own = runs.published_agent(tx, target.name)[1]
    if not all(scope.covers(Subject((), (target.name,), each)) for each in (target.labels, target.labels | own)):
        raise asked.refusal("A new run needs an agent and labels in that scope.")
    taken = {run.id for run in runs.with_ids(tx, asked.new_ids)} | started.pruned(tx, asked.new_ids).keys()
    for id in sorted(taken - {run.id for run in runs.with_ids(asked.seen(tx), list(taken))}):
        raise Conflict(f"The run id {shell(id)} is taken, so nothing was started. Use another id.")


CHANGING: dict[str, Callable[[_Asked, Tx], None]] = {
    **dict.fromkeys(("start", "start_or_send", "_start_rows"), _new_runs),
    **dict.fromkeys(("send", "stop_turn", "resolve"), _run),
    **dict.fromkeys(("cancel", "retry", "accept", "rewind"), _scope),
    **dict.fromkeys(("edit", "approve", "reject", "answer"), _review),
    "pause": _new_hold,
    **dict.fromkeys(("resume", "interrupt_steps"), _holds),
    **dict.fromkeys(("_begin_form", "_end_form"), lambda asked, tx: None),  # They touch no run, and show none.
}
"""What each of these must pass before it begins, and again in every transaction in which it writes."""
