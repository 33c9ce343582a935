"""Turning templates into pages."""

from decimal import Decimal
from functools import partial

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from becalm.fleet.fleet import Fleet
from becalm.fleet.results import utc
from becalm.model.duration import human
from becalm.model.events import describe
from becalm.model.names import counted, visible
from becalm.model.status import FINAL, STATUSES
from becalm.web.access import person_of
from becalm.web.console import values
from becalm.web.links import address, link, own_path

PER_PAGE = 50

_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))


def console_page(
    request: Request, fleet: Fleet, template: str, status: int = 200, /, **context: object
) -> HTMLResponse:
    """A page whose navigation counts what waits for a person."""
    return page(request, template, status, tally=fleet._tally(), **context)


def page(request: Request, template: str, status: int = 200, /, **context: object) -> HTMLResponse:
    shared = {
        "link": partial(link, request),
        "here": link(request, address(request)),
        "path": own_path(request),
        "person": person_of(request),
        "tally": None,
    }
    html = _templates.get_template(f"{template}.html").render(shared | context)
    return HTMLResponse(html.encode(errors="backslashreplace"), status)


def _shown(value: object) -> object:
    """Applied to whatever a template prints, so that no page can forget it."""
    return visible(value, lines=True) if isinstance(value, str) and not isinstance(value, Markup) else value


def _roughly(seconds: float) -> str:
    return next((f"{int(seconds // size)} {unit}" for size, unit in _UNITS if seconds >= size), "0 s")


def _usd(amount: Decimal) -> str:
    """In cents, or to two digits where it is less than one."""
    return f"${amount:,.{1 - amount.adjusted() if 0 < amount * 100 < 1 else 2}f}"


_templates = Environment(
    loader=PackageLoader("becalm.web"),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(STATUSES=STATUSES, FINAL=FINAL, PER_PAGE=PER_PAGE)
_templates.filters.update(
    value=values.as_html,
    visible=visible,
    marked=values.marked,
    one_line=values.one_line,
    arguments=values.arguments_line,
    utc=utc,
    roughly=_roughly,
    human=human,
    describe=describe,
    usd=_usd,
    counted=counted,
    number="{:,}".format,
    words=lambda name: name.replace("_", " "),
)
