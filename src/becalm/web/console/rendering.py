"""Turning templates into pages."""

from decimal import Decimal
from functools import partial
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from becalm.fleet.fleet import Fleet
from becalm.fleet.results import utc
from becalm.model.duration import human
from becalm.model.names import counted, visible
from becalm.model.status import FINAL, STATUSES
from becalm.web.access import person_of
from becalm.web.console import values
from becalm.web.console.wording import plainly, scope_in_words
from becalm.web.links import address, link, own_path

PER_PAGE = 50
MAX_TRAIL = 20
MAX_PLACES = 6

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
        "alert": None,
        "paging": partial(_paging, request),
    }
    html = _templates.get_template(f"{template}.html").render(shared | context)
    return HTMLResponse(html.encode(errors="backslashreplace"), status)


def _shown(value: object) -> object:
    """Applied to whatever a template prints, so that no page can forget it."""
    return visible(value, lines=True) if isinstance(value, str) and not isinstance(value, Markup) else value


def _roughly(seconds: float) -> str:
    return next((f"{int(seconds // size)} {unit}" for size, unit in _UNITS if seconds >= size), "0 s")


def usd(amount: Decimal) -> str:
    """With every digit down to a millionth of a dollar, and to two digits where it is less than that."""
    places = len(f"{amount:.{MAX_PLACES}f}".partition(".")[2].rstrip("0"))
    return f"${amount:,.{max(2, 1 - amount.adjusted() if 0 < amount * 10**MAX_PLACES < 1 else places)}f}"


def _paging(request: Request, next: str | None) -> tuple[str | None, str | None]:
    """The addresses of a list's previous and next pages. The way back is kept in the address, as earlier cursors."""
    query = request.query_params
    kept = [(name, value) for name, value in query.multi_items() if name not in ("cursor", "back")]
    trail = [*query.getlist("back"), *query.getlist("cursor")][-MAX_TRAIL:]

    def through(cursors: list[str]) -> str:
        pairs = [*kept, *(("back", each) for each in cursors[:-1]), *(("cursor", each) for each in cursors[-1:])]
        return link(request, own_path(request)) + (f"?{urlencode(pairs, errors='replace')}" if pairs else "")

    return through(trail[:-1]) if trail else None, through([*trail, next]) if next else None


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
    plainly=plainly,
    scope=scope_in_words,
    usd=usd,
    counted=counted,
    number="{:,}".format,
    words=lambda name: name.replace("_", " "),
)
