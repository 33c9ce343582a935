"""Responses that are not pages."""

import json
import re
from urllib.parse import quote

from fastapi import Response

from becalm.fleet.results import plain


def as_json(value: object, status: int = 200) -> Response:
    # Not pydantic's encoder, which refuses some of what an agent can record, such as half of a surrogate pair.
    return Response(json.dumps(value, default=plain), status, media_type="application/json")


def as_text(value: object) -> Response:
    """JSON for a person to read, with every character outside ASCII spelt out."""
    return Response(json.dumps(value, default=plain, indent=2), media_type="text/plain")


def as_download(name: str, data: bytes | str) -> Response:
    """Never a type that a browser would render: an agent wrote this."""
    file = re.sub(r"[^\w. -]", "_", name.rpartition("/")[2]).strip(". ") or "download"
    disposition = f"attachment; filename*=UTF-8''{quote(file)}"
    return Response(data, media_type="application/octet-stream", headers={"content-disposition": disposition})
