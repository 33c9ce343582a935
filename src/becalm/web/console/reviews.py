"""The console's review inbox, and the page on which a person decides."""

from collections.abc import Callable

from fastapi import APIRouter, Request, Response

from becalm.fleet.fleet import Fleet
from becalm.fleet.reviews import ReviewInfo
from becalm.model.errors import BadInput, Conflict, Refused, StoreUnavailable
from becalm.web.access import AsReviewer, AsViewer
from becalm.web.console import forms
from becalm.web.console.forms import Form
from becalm.web.console.rendering import PER_PAGE, console_page
from becalm.web.links import go_to
from becalm.web.paging import page_of
from becalm.web.replies import as_text

router = APIRouter(include_in_schema=False)


@router.get("/reviews")
def inbox(request: Request, fleet: AsViewer, closed: bool = False, cursor: str | None = None) -> Response:
    found = page_of(fleet.reviews(closed=closed, limit=PER_PAGE + 1, after=cursor), PER_PAGE, lambda review: review.id)
    return console_page(request, fleet, "reviews", reviews=found, closed=closed)


@router.get("/reviews/{id}")
def review(request: Request, fleet: AsViewer, id: str, edit: bool = False) -> Response:
    return _page(request, fleet, id, 200, editing=edit, error=None, typed={})


@router.get("/reviews/{id}/exact")
def exact(fleet: AsViewer, id: str) -> Response:
    return as_text(fleet._exact_review(id))


@router.post("/reviews/{id}/approve")
def approve(request: Request, fleet: AsReviewer, id: str, form: Form, edit: bool = False) -> Response:
    def decide() -> None:
        changes = forms.edit_from(fleet.review(id), form) if edit else None
        fleet.approve(id, changes or None, if_version=form.get("version", ""))

    return _deciding(request, fleet, id, form, decide, editing=edit)


@router.post("/reviews/{id}/reject")
def reject(request: Request, fleet: AsReviewer, id: str, form: Form) -> Response:
    reason, version = form.get("reason", ""), form.get("version", "")
    return _deciding(request, fleet, id, form, lambda: fleet.reject(id, reason=reason, if_version=version))


@router.post("/reviews/{id}/answer")
def answer(request: Request, fleet: AsReviewer, id: str, form: Form) -> Response:
    return _deciding(request, fleet, id, form, lambda: fleet.answer(id, forms.answer_from(fleet.review(id), form)))


def _deciding(
    request: Request, fleet: Fleet, id: str, form: Form, decide: Callable[[], object], editing: bool = False
) -> Response:
    try:
        decide()
    except Conflict as error:
        return _page(request, fleet, id, 409, editing=False, error=str(error).partition(" Look at")[0], typed={})
    except BadInput as error:
        return _page(request, fleet, id, 400, editing=editing, error=str(error), typed=form)
    return go_to(request, "/reviews", id)


def _changes(fleet: Fleet, review: ReviewInfo) -> dict[str, object]:
    try:
        return {"diff": fleet.diff(review.run, review=review.id) if review.has_files else None, "diff_error": None}
    except (Refused, StoreUnavailable) as error:  # It must still be possible to reject it.
        return {"diff": None, "diff_error": f"The files cannot be shown. {error}"}


def _page(
    request: Request, fleet: Fleet, id: str, status: int, editing: bool, error: str | None, typed: Form
) -> Response:
    review, actor = fleet.review(id), fleet._actor
    if typed.get("version") != review.version:
        typed = {}  # What was typed over other arguments must not be offered as an edit of these.
    return console_page(
        request,
        fleet,
        "review",
        status,
        review=review,
        **_changes(fleet, review),
        editing=editing and review.status == "open" and bool(review.editable),
        inputs=forms.for_edit(review) if review.question is None else forms.for_answer(review),
        in_group=actor.may_decide_for(review.by),
        approved=actor.name in review.approvals,
        error=error,
        typed=typed,
    )
