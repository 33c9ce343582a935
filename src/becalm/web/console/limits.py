"""The console's page about limits and priorities."""

from fastapi import APIRouter

from becalm.fleet.fleet import Fleet
from becalm.fleet.limits import MAX_AT_ONCE, LimitInfo
from becalm.model.rates import parse_rate
from becalm.web.access import AsViewer
from becalm.web.console.fields import Field, Number, Text
from becalm.web.console.pages import ActionForm, Preview, Values, View, page

router = APIRouter(include_in_schema=False)

_POSITIVE = {"type": "number", "minimum": 1, "maximum": MAX_AT_ONCE}
_AMOUNTS: dict[str, Field] = {
    "rate": Text(label="Calls", hint="Such as 50/s", check=lambda text: parse_rate(text, "This")),
    "tokens": Text(label="Tokens", hint="Such as 100000/m", check=lambda text: parse_rate(text, "This")),
    "at_once": Number(label="Calls at once", type="integer", schema=_POSITIVE),
    "runs": Number(label="Runs at once", type="integer", schema=_POSITIVE),
}


@page(router, "/limits")
def limits(fleet: AsViewer) -> View:
    found = fleet.limits()
    forms = [(_end_slowdown if each.learnt_rate else _change)(fleet, each) for each in found]
    return View("limits", {"limits": found, "priorities": fleet.priorities()}, forms)


def _change(fleet: Fleet, limit: LimitInfo) -> ActionForm:
    amounts = {name: amount for name in _AMOUNTS if (amount := getattr(limit, name)) is not None}

    def preview(values: Values) -> Preview:
        changes = [(_AMOUNTS[name].label, str(amounts[name]), str(new)) for name, new in values.items()]
        return Preview(title=f"Change the limit {limit.name}?", button="Change it", changes=changes)

    return ActionForm(
        id=f"limit-{limit.name}",
        button="Change the limit…",
        tone="plain",
        whole_fleet=True,
        version=f"{limit.scope} {limit.summary}",
        fields={name: _AMOUNTS[name] for name in amounts},
        editing=amounts,
        preview=preview,
        act=lambda values: fleet.set_limit(limit.name, **values),
    )


def _end_slowdown(fleet: Fleet, limit: LimitInfo) -> ActionForm:
    preview = Preview(
        title=f"End {limit.name}?",
        button="End it",
        changes=[("Calls", limit.summary, "as fast as the runs make them")],
        warning="If the upstream says to slow down again, a new slowdown begins.",
    )
    return ActionForm(
        id=f"limit-{limit.name}",
        button="End the slowdown…",
        tone="plain",
        whole_fleet=True,
        preview=lambda _: preview,
        act=lambda _: fleet.remove_limit(limit.name),
    )
