"""The id of the run that a row of a file starts: its own, or one derived from its content."""

import base64
import hashlib
import json
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from decimal import Decimal

from becalm.model.columns import DECIMAL_COMMA
from becalm.model.errors import BadInput
from becalm.model.jsontext import parse_json
from becalm.model.names import brief, check_id
from becalm.model.parameters import fold

OTHER_IDS = "To take the ids from another column: --id-column NAME. To use none: --no-id-column"

_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")
_EXPONENT = re.compile(r"-?[0-9](?:\.[0-9]+)?[eE][-+][0-9]{1,3}")
_ROUNDED = re.compile(r"[0-9][.,][0-9]+E\+[0-9]{2}")


def ids_in(record: object, column: str) -> list[object]:
    if not isinstance(record, dict):
        return []
    return [value for key, value in record.items() if key.strip().lower() == column.lower()]


def explicit_id(record: object, column: str) -> str | None:
    if not (ids := ids_in(record, column)):
        return None
    if len(ids) > 1:
        raise BadInput("the row has two id keys. Keep one.")
    if ids[0] in (None, ""):
        raise BadInput(f"the id is empty. Give every row an id. {OTHER_IDS}")
    if type(ids[0]) not in (str, int):
        raise BadInput(f"the id {brief(ids[0])} is neither text nor a whole number. Put it in double quotes.")
    if _ROUNDED.fullmatch(text := str(ids[0])):
        raise BadInput(f"a spreadsheet has rounded the id to {text}. Format the column as text.")
    return check_id(text, "run id")


def derived_id(agent: str, record: object, seen: Counter[bytes]) -> str:
    """Changing this, or `_plain`, makes files that were already started start again."""
    if isinstance(record, dict):
        record = sorted(
            (fold(unicodedata.normalize("NFC", key)), _plain(value))
            for key, value in record.items()
            if value not in (None, "")
        )
    else:
        record = _plain(record)
    content = hashlib.sha256(json.dumps([agent, record]).encode()).digest()
    seen[content] += 1
    return spelled(b"%b%d" % (content, seen[content]))


def spelled(data: bytes) -> str:
    digest = hashlib.sha256(data).digest()
    # Longer than a random id: a collision here would silently drop a row.
    return "run-" + base64.b32encode(digest[:10]).decode().lower()


def _plain(value: object) -> str:
    """Spell a value in a way that survives a trip through a spreadsheet, or from JSON to CSV."""
    if not isinstance(value, str):
        value = json.dumps(value, sort_keys=True)
    elif value.startswith(("[", "{")):
        with suppress(BadInput):
            value = json.dumps(parse_json(value, "the cell"), sort_keys=True)
    text = unicodedata.normalize("NFC", value.strip()).replace("\xa0", " ")
    if not text[-1:].isdigit():
        return text.lower() if text.lower() in ("true", "false") else text
    if _EXPONENT.fullmatch(text):
        text = f"{Decimal(text):f}"
    if DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    return text.rstrip("0").removesuffix(".") if _DECIMAL.fullmatch(text) else text
