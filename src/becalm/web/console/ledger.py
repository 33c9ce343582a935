"""The ledger in the console, and its published files for anyone who asks."""

from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, Request, Response

from becalm.fleet.fleet import Fleet
from becalm.ledger.stored import NoLedger
from becalm.model.errors import BecalmError, NotVerified, StoreError
from becalm.model.events import Event
from becalm.web import variants
from becalm.web.access import AsViewer
from becalm.web.console.rendering import console_page

PUBLIC_PATH = "/ledger/"
_TO_ANYONE = {"access-control-allow-origin": "*", "cross-origin-resource-policy": "cross-origin"}

router = APIRouter(include_in_schema=False)


def beside(fleet: Fleet, events: Sequence[Event]) -> dict[str, Any]:
    """What the history page shows of the ledger. A damaged ledger must not take the page down."""
    try:
        found = fleet._ledger_entries([event.n for event in events])
    except StoreError:
        raise
    except BecalmError as error:
        return {"ledger": None, "ledger_problem": str(error), "entries": {}}
    entries = {entry.event: entry for entry in found.entries} if found else {}
    return {"ledger": found, "ledger_problem": found and found.problem, "entries": entries}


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
