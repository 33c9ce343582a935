"""Seeing what waits for a person, and approving, rejecting or answering it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from becalm.fleet.actions import Operator
from becalm.fleet.selection import check_limit
from becalm.journal import codec
from becalm.model import numbers
from becalm.model.errors import Conflict, NotFound
from becalm.model.names import check_id, check_text, shell
from becalm.model.scope import Where, passing_scope
from becalm.rules import reviews as rules
from becalm.store import reviews as rows
from becalm.store import scopes
from becalm.store.connection import Tx
from becalm.store.holds import holds
from becalm.store.reviews import ReviewRow, ReviewStatus
from becalm.store.runs import runs

_AT_ONCE = 200
_LAPSED = {
    "expired": "has expired",
    "withdrawn": "was withdrawn, because its run no longer waits for it",
    "dropped": "was replaced by another, because what was decided could not be used",
}


@dataclass(frozen=True)
class ReviewInfo:
    """A call that needs approval, or a question. Values are as JSON shows them."""

    id: str
    run: str
    agent: str
    name: str
    args: dict[str, Any]
    """What would run, with any edit so far."""
    call: str
    """The same on one line, with the types that JSON loses, and long values cut short."""
    state: dict[str, Any]
    """The agent's state when it asked."""
    status: ReviewStatus
    version: str
    """Changes whenever `args` does. Pass it as `if_version` to decide only on what you saw."""
    summary: str | None
    """Of `args`. None while a worker has yet to make it again after an edit."""
    question: str | None
    answer_schema: dict[str, Any] | None
    editable: dict[str, Any]
    """The JSON Schema of each parameter that a reviewer may change."""
    edited: dict[str, Any]
    """The agent's own value of each parameter that was changed."""
    by: str | None
    quorum: int
    approvals: list[str]
    seconds_left: float | None
    opened_at: float
    closed_at: float | None
    decided_by: str | None
    reason: str | None
    answer: Any
    has_files: bool
    """Whether `diff` has the files that the call would start with."""
    edited_by: str | None
    first_summary: str | None
    """Of the agent's own arguments."""
    summary_pending: bool
    """An edit has outdated the summary, and a worker has yet to make it again."""
    edit_problem: str | None
    """Why the agent's code refuses the edit, or why it dropped the decision."""
    replaces: str | None
    """The review whose decision was dropped, so that this one was opened."""
    dropped_edit: dict[str, Any]
    """The edit that was dropped with it."""
    replaced_by: str | None


def reviews(
    op: Operator,
    *ids: str,
    closed: bool = False,
    limit: int | None = None,
    after: str | None = None,
    **where: Unpack[Where],
) -> list[ReviewInfo]:
    """The open reviews of the runs in a scope, oldest first; or the closed ones, newest first.

    `after` is the last id of the previous page.
    """
    scope, found = passing_scope(ids, where, required=False), list[ReviewInfo]()
    if limit is not None:
        check_limit(limit)
    with op.store.read() as tx:
        for id in scope.ids:
            runs.get(tx, id)
        among = scopes.selected(scope, holds.merged(tx) if scope.status else (), tx.now)
        last = None if after is None else _get(tx, after).n
        while limit is None or len(found) < limit:
            page = rows.page(tx, among, last, _AT_ONCE if limit is None else min(limit, _AT_ONCE), closed=closed)
            if not page:
                break
            found += [info for row in page if (info := _info(tx, row)).status == "open" or closed]
            last = page[-1].n
    return found[:limit]


def review(tx: Tx, review: str) -> ReviewInfo:
    """One review, open or closed."""
    return _info(tx, _get(tx, review))


def exact(tx: Tx, review: str) -> dict[str, Any]:
    """What was asked as it is recorded, with every type named, and the edit as it was given."""
    row = _get(tx, review)
    return {name: row.request[name] for name in ("name", "args", "state")} | {"edit": row.response.get("edit", {})}


def fault(tx: Tx, review: str) -> str | None:
    """What the review says that the history does not bear out, if anything."""
    row = _get(tx, review)
    return rows.fault(row, rows.events_of(tx, [row])[row.id])


def edit(
    op: Operator, review: str, edit: dict[str, object], *, reason: str | None = None, if_version: str | None = None
) -> ReviewInfo:
    """Replace some of a call's editable arguments, without approving it. That voids the approvals given so far.

    A worker then validates the edit and makes the summary again, which `review` shows.
    """
    with op.store.write() as tx:
        row = _decidable(op, tx, review, if_version, edit if isinstance(edit, Mapping) else ())
        response = rules.with_edit(row.id, row.request, row.response, op.actor.name, edit)
        return _respond(op, tx, row, "edit", "open", response, reason=reason, edited=sorted(response["edit"]))


def approve(
    op: Operator,
    review: str,
    edit: Mapping[str, object] | None = None,
    *,
    reason: str | None = None,
    if_version: str | None = None,
) -> ReviewInfo:
    """Approve a call, with `edit` replacing some of its editable arguments. It runs once the quorum is met.

    An edit voids the approvals that were given to other arguments. With `if_version`, it is refused if the arguments
    have changed since; without, if someone else has edited them.
    """
    with op.store.write() as tx:
        row = _decidable(op, tx, review, if_version, edit if isinstance(edit, Mapping) else ())
        response = rules.with_approval(row.id, row.request, row.response, op.actor.name, edit)
        complete = len(response["approvals"]) >= row.request["quorum"]
        if complete:
            response |= {"by": op.actor.name, "reason": reason}
        told = {"reason": reason, "edited": sorted(response["edit"]), "complete": complete}
        return _respond(op, tx, row, "approve", "approved" if complete else "open", response, **told)


def reject(op: Operator, review: str, *, reason: str, if_version: str | None = None) -> ReviewInfo:
    """Refuse a call or decline a question. The agent gets `Rejected`, with the reason."""
    check_text(reason, "reason")
    with op.store.write() as tx:
        row = _decidable(op, tx, review, if_version)
        response = {**row.response, "by": op.actor.name, "reason": reason}
        return _respond(op, tx, row, "reject", "rejected", response, reason=reason)


def answer(op: Operator, review: str, value: object) -> ReviewInfo:
    """Answer a question that an agent put with `ask`."""
    with op.store.write() as tx:
        row = _decidable(op, tx, review, None)
        response = {"by": op.actor.name, "answer": rules.checked_answer(row.id, row.request, value)}
        return _respond(op, tx, row, "answer", "answered", response)


def _get(tx: Tx, id: str) -> ReviewRow:
    if (row := rows.get(tx, check_id(id, "review id"))) is None:
        raise NotFound(f"There is no review {shell(id)}. See what there is: becalm reviews")
    return row


def _decidable(op: Operator, tx: Tx, id: str, if_version: str | None, replacing: Collection[str] = ()) -> ReviewRow:
    """With no version, a person is taken to have seen the agent's arguments, and any edit that they approved."""
    row = _get(tx, id)
    rules.check_group(row.id, row.request, op.actor)
    info = _info(tx, row)
    if info.status != "open":
        how = _LAPSED.get(info.status, f"was already {info.status} by {info.decided_by}")
        raise Conflict(f"Review {row.id} {how}, so your decision was not recorded.")
    if if_version is not None and if_version != info.version:
        raise Conflict(
            f"Review {row.id} is no longer as you saw it, so your decision was not recorded. "
            f"Look at its arguments again: becalm reviews {shell(row.run_id)}"
        )
    unseen = sorted(info.edited.keys() - set(replacing))
    if if_version is None and unseen and op.actor.name not in (info.edited_by, *info.approvals):
        raise Conflict(
            f"{info.edited_by} has edited {', '.join(unseen)} in {row.id}, so your decision was not recorded. "
            f"Look at its arguments, and decide with --if-version: becalm reviews {shell(row.run_id)}"
        )
    return row


def _respond(
    op: Operator, tx: Tx, row: ReviewRow, kind: str, status: ReviewStatus, response: dict[str, Any], **told: Any
) -> ReviewInfo:
    rows.respond(tx, op.actor, kind, row, status, response, **told)
    if status != "open":
        runs.requeue(tx, [row.run])
    elif rules.is_unchecked(response):
        runs.wake(tx, [row.run])
    return _info(tx, _get(tx, row.id))


def _info(tx: Tx, row: ReviewRow) -> ReviewInfo:
    request, response = row.request, row.response
    asked, edit = rules.shown_arguments(request), numbers.shown(response.get("edit", {}))
    left_s = None
    if row.status == "open" and request.get("timeout_s") is not None:
        left_s = rows.seconds_left(tx, row, runs.get(tx, row.run_id).subject)
    lapsed = left_s is not None and left_s <= 0
    latest, outdated = rules.latest_edit(response), bool(edit) and not rules.has_fixed_summary(request)
    return ReviewInfo(
        id=row.id,
        run=row.run_id,
        agent=row.agent,
        name=request["name"],
        args=asked | edit,
        call=rules.call_text(request, response),
        state=codec.display(request["state"]),
        status="expired" if lapsed else row.status,
        version=rules.version(row.id, request, response),
        summary=(latest if outdated else request).get("summary"),
        question=asked["question"] if request.get("question") else None,
        answer_schema=request.get("schema"),
        editable=request.get("editable", {}),
        edited={name: asked.get(name) for name in edit},
        by=request.get("by"),
        quorum=request["quorum"],
        approvals=response.get("approvals", []),
        seconds_left=None if left_s is None or lapsed else round(left_s, 3),
        opened_at=row.opened_at,
        closed_at=row.closed_at,
        decided_by=response.get("by"),
        reason=response.get("reason"),
        answer=numbers.shown(response.get("answer")),
        has_files="files" in request,
        edited_by=latest.get("by"),
        first_summary=request.get("summary"),
        summary_pending=outdated and rules.is_unchecked(response),
        edit_problem=response.get("dropped") or latest.get("problem"),
        replaces=request.get("replaces"),
        dropped_edit=numbers.shown(request.get("dropped_edit", {})),
        replaced_by=response.get("replaced_by"),
    )
