"""The history and the ledger in the console, and the ledger's published files for anyone who asks."""

from fastapi import APIRouter, Request, Response

from becalm.fleet.fleet import Fleet
from becalm.fleet.history import read_time
from becalm.fleet.ledger import LedgerPage
from becalm.ledger.stored import NoLedger
from becalm.model.errors import BecalmError, NotVerified, StoreError
from becalm.model.events import WORDS
from becalm.web import variants
from becalm.web.access import AsViewer
from becalm.web.console.fields import OMITTED, Choice, Field, Filled, Text, Typed
from becalm.web.console.holds import named
from becalm.web.console.rendering import PER_PAGE, console_page
from becalm.web.paging import number_in, page_of

PUBLIC_PATH = "/ledger/"
_TO_ANYONE = {"access-control-allow-origin": "*", "cross-origin-resource-policy": "cross-origin"}

router = APIRouter(include_in_schema=False)


_KINDS = [(kind.replace("_", " "), kind) for kind in sorted(WORDS)]
_SEARCH: dict[str, Field] = {
    "actor": named("Person", "name"),
    "run": named("Run", "run id"),
    "kind": Choice(label="Kind", choices=_KINDS, by_value=True, menu=True, blank=OMITTED, unset="Any"),
    "since": Text(label="From (UTC)", input="date", blank=OMITTED, check=lambda text: read_time(text, 0)),
    "until": Text(label="To (UTC)", input="date", blank=OMITTED, check=lambda text: read_time(text, 0)),
}


@router.get("/history")
def history(request: Request, fleet: AsViewer, everything: bool = False, cursor: str | None = None) -> Response:
    search = Filled(_SEARCH, Typed(request.query_params))
    given, (ledger, problem) = search.read(), _standing(fleet)
    found = (
        []
        if search.errors
        else fleet.history(everything=everything, before=number_in(cursor), limit=PER_PAGE + 1, **given)
    )
    context = {"search": search, "given": given, "everything": everything, "ledger": ledger, "ledger_problem": problem}
    events = page_of(found, PER_PAGE, lambda event: event.n)
    return console_page(request, fleet, "history", 400 if search.errors else 200, events=events, **context)


def _standing(fleet: Fleet) -> tuple[LedgerPage | None, str | None]:
    """The ledger, and what is wrong with it. A damaged ledger must not take the page down."""
    try:
        found = fleet._ledger_standing()
    except StoreError:
        raise
    except BecalmError as error:
        return None, str(error)
    return found, found.problem if found else None


@router.get("/history/verify")
def verify(request: Request, fleet: AsViewer) -> Response:
    try:
        found, problem = variants.verify_ledger(fleet), None
    except NotVerified as error:
        found, problem = None, str(error)
    return console_page(request, fleet, "verified", found=found, problem=problem)


def public_files(fleet: Fleet) -> APIRouter:
    public = APIRouter(include_in_schema=False)

    @public.api_route(PUBLIC_PATH + "{path:path}", methods=["GET", "HEAD"])
    def public_file(path: str) -> Response:
        try:
            data = fleet._ledger_file(path)
        except NoLedger:
            data = None
        except BecalmError:  # Its words may name runs and paths.
            return Response("The ledger cannot be served just now.\n", 503, _TO_ANYONE, "text/plain")
        if data is None:
            return Response("There is no such file.\n", 404, _TO_ANYONE, "text/plain")
        if path.startswith("tile/"):
            lasting = _TO_ANYONE | {"cache-control": "public, max-age=31536000, immutable"}
            return Response(data, headers=lasting, media_type="application/octet-stream")
        return Response(
            data, headers=_TO_ANYONE, media_type="text/plain" if path == "checkpoint" else "application/json"
        )

    return public
