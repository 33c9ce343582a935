"""Responses that are not pages."""

import dataclasses
import json
import re
from decimal import Decimal
from urllib.parse import quote

from fastapi import Response


def as_json(value: object, status: int = 200) -> Response:
    # Not pydantic's encoder, which refuses some of what an agent can record, such as half of a surrogate pair.
    return Response(json.dumps(value, default=_plain), status, media_type="application/json")


def as_text(value: object) -> Response:
    """JSON for a person to read, with every character outside ASCII spelt out."""
    return Response(json.dumps(value, default=_plain, indent=2), media_type="text/plain")


def as_download(name: str, data: bytes) -> Response:
    """Never a type that a browser would render: an agent wrote this."""
    file = re.sub(r"[^\w. -]", "_", name.rpartition("/")[2]).strip(". ") or "download"
    disposition = f"attachment; filename*=UTF-8''{quote(file)}"
    return Response(data, media_type="application/octet-stream", headers={"content-disposition": disposition})


def _plain(value: object) -> object:
    if isinstance(value, Decimal):
        return format(value, "f")
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"{type(value).__name__} has no JSON form.")
