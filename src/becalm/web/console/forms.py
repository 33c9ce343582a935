"""Reading what a form sends."""

from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, Request

from becalm.model.errors import BadInput

MAX_FIELDS = 20_000


async def _read(request: Request) -> dict[str, str]:
    body = await request.body()
    try:
        pairs = parse_qsl(body.decode("ascii"), keep_blank_values=True, errors="strict", max_num_fields=MAX_FIELDS)
    except ValueError:
        raise BadInput("The form could not be read. Reload the page and send it again.") from None
    # Browsers send every line break as CRLF.
    return {name: value.replace("\r\n", "\n") for name, value in pairs}


Form = Annotated[dict[str, str], Depends(_read)]
