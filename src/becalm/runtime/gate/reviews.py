"""Waiting for people to approve a call or to answer a question."""

import inspect
from collections.abc import Awaitable, Mapping
from typing import Any, cast

from becalm.journal import codec
from becalm.journal.codec import Tree
from becalm.journal.entries import Decided, Entry, FilesShown
from becalm.model.actor import SYSTEM
from becalm.model.conversion import coerce_parameter, parameter_schema
from becalm.model.duration import human, seconds
from becalm.model.errors import BadInput, Rejected, Unstorable, UsageError
from becalm.model.names import new_id
from becalm.rules import reviews as rules
from becalm.runtime import journal
from becalm.runtime.gate.files import FileTurns
from becalm.runtime.gate.gate import Check, Gate
from becalm.runtime.policies import Review
from becalm.runtime.state.arguments import by_name
from becalm.runtime.state.attempts import Attempt
from becalm.runtime.state.execution import Abandoned, Call
from becalm.runtime.state.waits import SOON_S, Wait, WaitPolicy
from becalm.store import reviews
from becalm.store.group_commit.batch import Batch
from becalm.store.reviews import ReviewRow

MAX_SUMMARY = 2000
_DECISION = ("approvals", "edit", "answer", "by", "reason")
REVIEW = WaitPolicy(
    name="review", stops="call_timeouts", is_pause=False, stay_s=SOON_S, status="review", woken_by="store", rank=1
)


class Reviews(Check):
    """Gives an attempt the very arguments that people approved, or raises Rejected."""

    def prepare(self, gate: Gate, attempt: Attempt) -> Awaitable[bool] | None:
        record = attempt.call.record
        if attempt.call.spec.review is None and (record is None or record.review is None):
            return None
        # An effect's first intent has fixed its arguments.
        return None if attempt.is_effect and record and record.intent else _approve(gate, attempt)


async def _approve(gate: Gate, attempt: Attempt) -> bool:
    call = attempt.call
    trees, policy = call.arguments.with_defaults(), call.spec.review or Review()
    if call.record is None or call.record.review is None:
        await gate.wait(call)
        needed, note = await _needed(call, policy, trees)
        if not needed:
            attempt.arguments = trees
            return True
        if call.frame.in_effect:
            raise UsageError(
                f"{call.spec.name} needs a review, and a run cannot park inside an effect. "
                "Make the enclosing call a step."
            )
        await open_review(call, _request(call, policy, trees, note), await _files(call))
    while True:
        note = None
        decision, files = await decided(gate, call), await _files(call)
        shown = call.record.review.get("files") if call.record and call.record.review else None
        if decision is not None and shown is not None and files is not None and files["digest"] != shown["digest"]:
            note = "An earlier approval was dropped, because the files are no longer those that it was given for."
        elif decision is not None:
            try:
                attempt.arguments = _edited(call, decision.get("edit", {}))
                return True
            except (BadInput, Unstorable) as error:
                note = f"An earlier approval was dropped, because its edit does not fit. {error}"
        await open_review(call, _request(call, policy, trees, note), files, dropped=note)


async def _files(call: Call) -> FilesShown | None:
    return await FileTurns.of(call.ex).for_review(call) if FileTurns in call.ex.parts else None


async def open_review(
    call: Call, request: dict[str, Any], files: FilesShown | None = None, dropped: str | None = None
) -> None:
    """`dropped` is why what people decided in the call's last review cannot be used."""
    ex, id = call.ex, new_id("review")
    request = {"name": call.spec.name, "state": journal.state_tree(ex), **request}
    entry = journal.packed(ex, call.entry("review", review=id, sent=request["args"]))
    if files is not None:
        request["files"] = entry["files"] = files
    if dropped and call.record and (decision := call.record.decision):
        request |= {"replaces": decision["review"], "dropped_edit": decision.get("edit", {})}

    def action(batch: Batch) -> tuple[None, Entry]:
        if dropped and "replaces" in request:
            reviews.drop(batch.tx, request["replaces"], id, dropped)
        reviews.open_review(batch.tx, id, ex.run.n, ex.run.id, ex.run.agent, request)
        return None, entry | {"at": batch.tx.now}

    await journal.decide(ex, action)


async def decided(gate: Gate, call: Call) -> Decided | None:
    """Wait for the call's review. None if it lapsed and must be opened anew. Raises Rejected."""
    ex, record = call.ex, call.record
    if record is None or record.review is None:
        return None
    id, asked = record.review["review"], codec.canonical(ex.history.parts.unpack(record.review["sent"]))
    head, files = call.entry("decided", review=id), record.review.get("files")

    def decision(response: dict[str, Any], approved: bool, at: float) -> Decided:
        said = {name: value for name, value in response.items() if name in _DECISION}
        return cast(Decided, {**head, **said, "approved": approved, "at": at})

    def action(batch: Batch) -> tuple[Wait | ReviewRow | None, Decided | None]:
        tx = batch.tx
        row = reviews.get(tx, id)
        # What the reviewers saw must be what the journal says that they were asked.
        shown = row and (codec.canonical(row.request["args"]), row.request.get("files"))
        if row is None or row.status in ("withdrawn", "dropped") or shown != (asked, files):
            reviews.withdraw(tx, id)
            return None, None
        if row.status in ("open", "approved") and rules.is_unchecked(row.response):
            return row, None
        if row.status != "open":
            return None, decision(row.response, row.status in ("approved", "answered"), tx.now)
        left_s = reviews.seconds_left(tx, row, ex.subject)
        if left_s is None or left_s > 0:
            why = f"{call.spec.name} waits for {'an answer' if row.request.get('question') else 'approval'}: {id}."
            return Wait(REVIEW, why, None if left_s is None else tx.now + left_s, ref=id), None
        response = {**row.response, "reason": f"Nobody decided within {human(row.request['timeout_s'])}."}
        reviews.respond(tx, SYSTEM, "expire", row, "expired", response)
        return None, decision(response, False, tx.now)

    async def look() -> Wait | None:
        while isinstance(found := (await journal.decide(ex, action))[0], ReviewRow):
            await _check_edit(call, found)
        return found

    if record.decision is None:
        try:
            await gate.wait_for(call, look)
        except Abandoned:
            if not ex.lost and not ex.void:
                await ex.session.transact(lambda batch: reviews.withdraw(batch.tx, id), exclusive=False)
            raise
    if record.decision is not None and not record.decision["approved"]:
        raise Rejected(record.decision["reason"], record.decision.get("by"))
    return record.decision


async def _check_edit(call: Call, seen: ReviewRow) -> None:
    """Put in the review what only the agent's code can say of an edit: whether it fits, and its summary."""
    summary = problem = None
    try:
        summary = _summary(call, call.spec.review or Review(), _edited(call, seen.response["edit"]))
    except (BadInput, Unstorable) as error:
        problem = str(error)

    def action(batch: Batch) -> tuple[None, None]:
        row = reviews.get(batch.tx, seen.id)
        if row is not None and row.response == seen.response:
            checked = rules.with_check(row.response, summary, problem)
            reviews.respond(batch.tx, SYSTEM, "edit_checked", row, row.status, checked, fits=problem is None)
        return None, None

    await journal.decide(call.ex, action)


async def _needed(call: Call, policy: Review, trees: Mapping[str, Tree]) -> tuple[bool, str | None]:
    if policy.when is None:
        return True, None
    try:
        verdict = policy.when(**by_name(call.spec, policy.when, call.arguments.values(trees)))
        return bool(await verdict if inspect.isawaitable(verdict) else verdict), None
    except Exception as error:
        return True, f"The rule that decides whether this needs a review raised {_told(call, error)}."


def _told(call: Call, error: Exception) -> str:
    """Describe an error without the secrets that its words may quote."""
    has_secrets = any(context.secrets for context in call.arguments.contexts.values())
    return type(error).__name__ if has_secrets else call.mask(repr(error))


def _summary(call: Call, policy: Review, trees: Mapping[str, Tree]) -> str | None:
    summary = policy.summary
    if callable(summary):
        try:
            summary = str(summary(**by_name(call.spec, summary, call.arguments.values(trees))))
        except Exception as error:
            summary = f"The summary raised {_told(call, error)}."
    return summary and summary[:MAX_SUMMARY]


def _request(call: Call, policy: Review, trees: Mapping[str, Tree], note: str | None) -> dict[str, Any]:
    editable = [name for name in call.spec.signature.parameters if name in policy.editable]
    return {
        "args": dict(trees),
        "summary": " ".join(text[:MAX_SUMMARY] for text in (_summary(call, policy, trees), note) if text) or None,
        "fixed_summary": not callable(policy.summary),
        "by": policy.by,
        "quorum": policy.quorum,
        "timeout_s": None if policy.timeout is None else seconds(policy.timeout),
        "editable": {name: parameter_schema(call.spec.fn, name) for name in editable},
    }


def _edited(call: Call, edit: Mapping[str, object]) -> dict[str, Tree]:
    record = call.record
    trees = dict(call.ex.history.parts.unpack(record.review["sent"])) if record and record.review else {}
    for name, value in edit.items():
        if call.spec.review is None or name not in call.spec.review.editable:
            raise BadInput(f"{name} is not editable.")
        trees[name] = call.arguments.encode(name, coerce_parameter(call.spec.fn, name, value))
    return trees
