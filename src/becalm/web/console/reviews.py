"""The console's review inbox, and the page on which a person decides."""

from collections.abc import Iterator

from fastapi import APIRouter, Request, Response

from becalm.fleet.fleet import Fleet
from becalm.fleet.reviews import ReviewInfo
from becalm.model.errors import Refused, StoreUnavailable
from becalm.web.access import AsViewer
from becalm.web.console import from_types
from becalm.web.console.pages import ActionForm, Preview, Values, View, page, reason
from becalm.web.console.rendering import PER_PAGE, console_page
from becalm.web.paging import page_of
from becalm.web.replies import as_text

router = APIRouter(include_in_schema=False)

_ARGUMENT = "argument:"


@router.get("/reviews")
def inbox(request: Request, fleet: AsViewer, closed: bool = False, cursor: str | None = None) -> Response:
    found = page_of(fleet.reviews(closed=closed, limit=PER_PAGE + 1, after=cursor), PER_PAGE, lambda review: review.id)
    return console_page(request, fleet, "reviews", reviews=found, closed=closed)


@page(router, "/reviews/{id}", "reviewer")
def review(fleet: AsViewer, id: str) -> View:
    found, fault = fleet.review(id), fleet._review_fault(id)
    in_group, approved = fleet._actor.may_decide_for(found.by), fleet._actor.name in found.approvals
    forms = []
    if found.status == "open" and in_group:
        forms = [_reject(fleet, found), *([] if fault else _ways_to_consent(fleet, found, approved))]
    context = {"review": found, "fault": fault, "in_group": in_group, "approved": approved}
    return View("review", context | _changes(fleet, found), forms)


@router.get("/reviews/{id}/exact")
def exact(fleet: AsViewer, id: str) -> Response:
    return as_text(fleet._exact_review(id))


def _ways_to_consent(fleet: Fleet, review: ReviewInfo, approved: bool) -> Iterator[ActionForm]:
    if review.question is not None:
        yield ActionForm(
            id="answer",
            button="Send the answer",
            fields={"answer": from_types.for_new_value(review.answer_schema or {}, "Your answer")},
            act=lambda values: fleet.answer(review.id, values["answer"]),
        )
        return
    if not (approved or review.summary_pending or review.edit_problem):
        yield ActionForm(
            id="approve",
            button="Approve with the edit" if review.edited else "Approve",
            version=review.version,
            preview=lambda _: _despite_a_dropped_edit(review),
            act=lambda _: fleet.approve(review.id, if_version=review.version),
        )
    if names := [name for name in review.editable if name in review.args]:
        yield _edit(fleet, review, names)
    if review.edited:
        yield ActionForm(
            id="undo",
            button="Undo the edit",
            tone="plain",
            version=review.version,
            act=lambda _: fleet.edit(review.id, review.edited, if_version=review.version),
        )


def _edit(fleet: Fleet, review: ReviewInfo, names: list[str]) -> ActionForm:
    """It approves nothing. The page that follows shows old and new, with the summary made again."""

    def edit(values: Values) -> None:
        changes = {key.removeprefix(_ARGUMENT): value for key, value in values.items()}
        fleet.edit(review.id, changes, if_version=review.version)

    return ActionForm(
        id="edit",
        button="Check the edit",
        version=review.version,
        fields={
            _ARGUMENT + name: from_types.for_edit(review.editable[name], name, review.args[name]) for name in names
        },
        editing={_ARGUMENT + name: review.args[name] for name in names},
        act=edit,
    )


def _despite_a_dropped_edit(review: ReviewInfo) -> Preview | None:
    lost = [
        (name, value, review.args.get(name)) for name, value in review.dropped_edit.items() if name not in review.edited
    ]
    if not lost:
        return None
    return Preview(
        title="Approve it without the edit that was dropped?",
        button="Approve it as the agent asked",
        changes=lost,
        facts={"Summary": review.summary} if review.summary else {},
    )


def _reject(fleet: Fleet, review: ReviewInfo) -> ActionForm:
    return ActionForm(
        id="reject",
        button="Reject" if review.question is None else "Decline",
        tone="danger",
        version=review.version,
        fields=reason("Why? The agent is told.", required=True, input="lines"),
        act=lambda values: fleet.reject(review.id, reason=values["reason"], if_version=review.version),
    )


def _changes(fleet: Fleet, review: ReviewInfo) -> dict[str, object]:
    try:
        return {"diff": fleet.diff(review.run, review=review.id) if review.has_files else None, "diff_error": None}
    except (Refused, StoreUnavailable) as error:  # It must still be possible to reject it.
        return {"diff": None, "diff_error": f"The files cannot be shown. {error}"}
