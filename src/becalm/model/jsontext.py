"""Strict JSON, for text that people type or save."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import NoReturn

from becalm.model.errors import BadInput
from becalm.model.names import brief
from becalm.model.numbers import read_number

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 100
MAX_DIGITS = 4000

_SPACE = re.compile(r"[ \t\r\n]*")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_ADVICE = 'JSON has double quotes and no trailing commas, as in {"name": "Ada", "paid": true}.'


class JsonError(BadInput):
    """Text that is not acceptable JSON, and the offset of the fault or of the value that holds it."""

    def __init__(self, cause: str, offset: int = 0) -> None:
        super().__init__(cause)
        self.offset = offset

    def located(self, text: str) -> str:
        """Return the cause after its line and column."""
        place = json.JSONDecodeError("", text, self.offset)
        return f"line {place.lineno}, column {place.colno}: {self}"


def parse_json(text: str, what: str) -> object:
    """Return the one JSON value in the text. A number that a float would spell differently is a `Number`."""
    if len(text) > MAX_BYTES or len(text.encode(errors="replace")) > MAX_BYTES:
        raise BadInput(f"Cannot read {what}: it is over 16 MiB. Pass a path or a URL to the data instead.")
    try:
        value, end = read_value(text, skip_space(text, int(text.startswith("\ufeff"))))
        if (end := skip_space(text, end)) < len(text):
            raise JsonError("more text follows the value. Put several values in [ ].", end)
    except JsonError as error:
        raise BadInput(f"Cannot read {what} as JSON at {error.located(text)}") from None
    return value


def skip_space(text: str, offset: int) -> int:
    """Return the offset of the next character that is not white space."""
    found = _SPACE.match(text, offset)
    return found.end() if found else offset


def read_value(text: str, start: int) -> tuple[object, int]:
    """Return the value that starts at the offset, and the offset of its end. Raises JsonError."""
    try:
        value, end = _DECODER.raw_decode(text, start)
        _check_parts([value], 0)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise JsonError(f"{cause[0].lower()}{cause[1:]}. {_ADVICE}", error.pos) from None
    except RecursionError:
        raise JsonError(f"it is nested more than {MAX_DEPTH} deep. Flatten it.", start) from None
    except BadInput as error:  # The decoder does not tell its hooks where it is.
        raise JsonError(str(error), start) from None
    if end - start > MAX_BYTES:
        raise too_large(start)
    return value, end


def too_large(offset: int) -> JsonError:
    return JsonError("the value is over 16 MiB. Pass a path or a URL to the data instead.", offset)


def _check_parts(parts: Iterable[object], depth: int) -> None:
    """Refuse what the decoder has no hook for: deep nesting, and half of a surrogate pair."""
    if depth > MAX_DEPTH:
        raise RecursionError
    for part in parts:
        if type(part) is list:
            _check_parts(part, depth + 1)
        elif type(part) is dict:
            _check_parts([*part, *part.values()], depth + 1)
        elif type(part) is str and not part.isascii() and _SURROGATE.search(part):
            raise BadInput(f"the string {brief(part)} is not valid Unicode. Write it as UTF-8.")


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(result := dict(pairs)) < len(pairs):
        twice = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise BadInput(f"the key {brief(twice)} appears twice. Keep one.")
    return result


def _integer(token: str) -> int:
    if len(token) > MAX_DIGITS:
        raise BadInput(f"the number has more than {MAX_DIGITS:,} digits. Put it in double quotes.")
    return int(token)


def _float(token: str) -> float:
    if math.isinf(number := read_number(token)):
        raise BadInput(f"the number {brief(token)} is too large. Put it in double quotes.")
    return number


def _constant(token: str) -> NoReturn:
    raise BadInput(f"JSON has no {token}. Write a number, or null.")


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_int=_integer, parse_float=_float, parse_constant=_constant)
