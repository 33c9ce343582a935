"""The one way in which the console acts: a page offers forms, and each is sent back to that page's own address.

The page is then made again, so a form acts only if the page would still offer it, in the version that was seen.
"""

import json
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from becalm.fleet.fleet import Fleet
from becalm.model.actor import Role
from becalm.model.errors import BadInput, Conflict, Forbidden, NotFound, Refused
from becalm.model.names import check_text
from becalm.web.access import AsViewer, acting_as, person_of
from becalm.web.console.fields import OMITTED, REQUIRED, Field, Filled, Text, Typed
from becalm.web.console.forms import Form
from becalm.web.console.rendering import console_page
from becalm.web.console.wording import plainly
from becalm.web.links import address, link

STALE = "This changed after you saw it, so nothing was done. Here it is as it is now."

Values = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Preview:
    """What a form is about to do, for the person to confirm."""

    title: str
    button: str
    changes: Sequence[tuple[str, object, object]] = ()
    """What changes, from what, and to what."""
    facts: Mapping[str, object] = field(default_factory=dict)
    warning: str = ""


@dataclass(frozen=True, kw_only=True)
class ActionForm:
    """A form that changes something."""

    id: str
    button: str
    act: Callable[[Values], object]
    version: str = ""
    """Stands for all on the page that the decision rests on."""
    fields: Mapping[str, Field] = field(default_factory=dict)
    editing: Mapping[str, object] | None = None
    """The values that its fields begin with. Only those that were changed are then passed on."""
    preview: Callable[[Values], Preview | None] = lambda values: None
    leads_to: Callable[[Any], str] | None = None
    """Given what `act` returned, the page to go to, if not this one."""
    whole_fleet: bool = False
    """It is not offered to a token that is confined to a scope, which would be refused."""
    tone: Literal["primary", "danger", "plain"] = "primary"


@dataclass(frozen=True)
class View:
    """A page, before it is rendered."""

    template: str
    context: Mapping[str, object]
    forms: Sequence[ActionForm] = ()
    status: int = 200


@dataclass(frozen=True)
class Shown:
    """A form as a template draws it."""

    form: ActionForm
    filled: Filled
    sent: bool = False
    """It is being shown again with what was typed, so it must be unfolded."""
    error: str | None = None
    once: str = field(default_factory=lambda: secrets.token_urlsafe(16))


def reason(label: str = "Reason", *, required: bool = False, **options: Any) -> dict[str, Field]:
    blank = REQUIRED if required else OMITTED
    return {"reason": Text(label=label, blank=blank, check=lambda text: check_text(text, "reason"), **options)}


def page(router: APIRouter, path: str, role: Role = "operator") -> Callable[[Callable[..., View]], Callable[..., View]]:
    """Serve the function's view, and take its forms from those who have the role."""

    def register(make: Callable[..., View]) -> Callable[..., View]:
        @router.get(path)
        def show(request: Request, fleet: AsViewer, view: Annotated[View, Depends(make)]) -> Response:
            may_act = (person := person_of(request)) is not None and person.can(role)
            return _render(request, fleet, view if may_act else replace(view, forms=()))

        @router.post(path)
        def take(
            request: Request,
            fleet: Annotated[Fleet, Depends(acting_as(role))],
            sent: Form,
            view: Annotated[View, Depends(make)],
        ) -> Response:
            return _take_once(request, fleet, view, sent)

        return make

    return register


def _take_once(request: Request, fleet: Fleet, view: View, sent: dict[str, str]) -> Response:
    if not sent.get("once"):
        raise BadInput("That did not come from one of this page's forms, so nothing was done.")
    id, led_to = _digest([fleet._actor.name, sent["once"]]), None
    try:
        if (earlier := fleet._begin_form(id, _digest([address(request), sent]))) is not None:
            return RedirectResponse(earlier, 303)
    except Conflict as error:
        return _render(request, fleet, view, 409, alert=str(error))
    # If the store goes away now, nobody knows whether the form acted, so it stays marked as begun.
    response = _take(request, fleet, view, sent)
    if isinstance(response, RedirectResponse):
        led_to = response.headers["location"]
    fleet._end_form(id, led_to)
    return response


def _take(request: Request, fleet: Fleet, view: View, sent: dict[str, str]) -> Response:
    form = next((each for each in view.forms if each.id == sent.get("form")), None)
    if form is None or form.version != sent.get("version"):
        return _render(request, fleet, view, 409, alert=STALE)
    typed = Typed({name: text for name, text in sent.items() if name not in ("form", "version", "once", "then")})
    filled, then = Filled(form.fields, typed), sent.get("then")
    if then == "show":
        return _render(request, fleet, view, shown=Shown(form, filled, sent=True))
    values = filled.read(form.editing)
    if filled.errors:
        return _render(request, fleet, view, 400, shown=Shown(form, filled, sent=True))
    try:
        if form.editing is not None and not values:
            raise BadInput("Nothing was changed.")
        if then != "confirm" and (preview := form.preview(values)) is not None:
            return console_page(request, fleet, "confirm", preview=preview, shown=Shown(form, filled))
        done = form.act(values)
    except (Conflict, NotFound) as error:  # It changed in the moment since the view was made.
        return console_page(request, fleet, "too_late", 409, message=plainly(error))
    except (BadInput, Forbidden, Refused) as error:
        shown = Shown(form, filled, sent=True, error=plainly(error))
        return _render(
            request,
            fleet,
            view,
            400 if isinstance(error, BadInput) else 403 if isinstance(error, Forbidden) else 409,
            shown=shown,
        )
    return RedirectResponse(form.leads_to(done) if form.leads_to else link(request, address(request)), 303)


def _render(
    request: Request, fleet: Fleet, view: View, status: int = 0, *, shown: Shown | None = None, alert: str | None = None
) -> Response:
    forms = {
        form.id: shown if shown and shown.form is form else Shown(form, Filled.showing(form.fields, form.editing or {}))
        for form in view.forms
        if fleet._actor.scope is None or not form.whole_fleet
    }
    return console_page(request, fleet, view.template, status or view.status, forms=forms, alert=alert, **view.context)


def _digest(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
