"""Strict JSON, for text that people type or save."""

import json
import math
import re
from collections.abc import Iterator
from typing import NoReturn

from becalm.model.errors import BadInput
from becalm.model.names import brief
from becalm.model.numbers import read_number

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 100
MAX_DIGITS = 4000

# The closing quote is optional so that an unclosed string is scanned once, not once for each quote in it.
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_TOKEN = re.compile(rf'{_STRING}|[\[\]{{}}:]|[^\s"\[\]{{}}:,]+', re.DOTALL)
_NOT_A_BRACKET = re.compile(rf'(?:{_STRING}|[^"\[\]{{}}]++)++', re.DOTALL)
_SPACE = re.compile(r"[ \t\r\n]*")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_MAYBE_SURROGATE = re.compile(r"[\ud800-\udfff]|\\u[dD][89a-fA-F]")
_ADVICE = 'JSON has double quotes and no trailing commas, as in {"name": "Ada", "paid": true}.'


class JsonError(BadInput):
    """Text that is not acceptable JSON, and the offset of the fault."""

    def __init__(self, cause: str, offset: int = 0) -> None:
        super().__init__(cause)
        self.offset = offset

    def position(self, text: str) -> tuple[int, int]:
        """Return the fault's line and column."""
        return text.count("\n", 0, self.offset) + 1, self.offset - text.rfind("\n", 0, self.offset)


class _Refused(Exception):
    """Raised by the decoder's hooks, which are not told where in the text they are."""


def parse_json(text: str, what: str) -> object:
    """Return the one JSON value in the text. A number that a float would spell differently is a `Number`."""
    if len(text) > MAX_BYTES or len(text.encode(errors="replace")) > MAX_BYTES:
        raise BadInput(f"Cannot read {what}: it is over 16 MiB. Pass a path or a URL to the data instead.")
    try:
        value, end = read_value(text, skip_space(text, int(text.startswith("\ufeff"))))
        if (end := skip_space(text, end)) < len(text):
            raise JsonError("more text follows the value. Put several values in [ ].", end)
    except JsonError as error:
        line, column = error.position(text)
        raise BadInput(f"Cannot read {what} as JSON at line {line}, column {column}: {error}") from None
    return value


def skip_space(text: str, offset: int) -> int:
    """Return the offset of the next character that is not white space."""
    found = _SPACE.match(text, offset)
    return found.end() if found else offset


def read_value(text: str, start: int) -> tuple[object, int]:
    """Return the value that starts at the offset, and the offset of its end. Raises JsonError."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise JsonError(f"{cause[0].lower()}{cause[1:]}. {_ADVICE}", error.pos) from None
    except (_Refused, RecursionError):
        raise next(_faults(text, start, len(text)), JsonError("it is nested too deeply.", start)) from None
    if end - start > MAX_BYTES:
        raise too_large(start)
    suspect = _too_deep(text[start:end]) or _MAYBE_SURROGATE.search(text, start, end)
    if suspect and (fault := next(_faults(text, start, end), None)):
        raise fault
    return value, end


def too_large(offset: int) -> JsonError:
    return JsonError("the value is over 16 MiB. Pass a path or a URL to the data instead.", offset)


def _too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    depth = 0
    for bracket in _NOT_A_BRACKET.sub("", text):
        depth += 1 if bracket in "[{" else -1
        if depth > MAX_DEPTH:
            return True
    return False


def _faults(text: str, start: int, end: int) -> Iterator[JsonError]:
    """Find where well-formed JSON breaks our stricter rules. Slow, so it runs only on suspect text."""
    open_keys: list[set[str]] = []
    string, string_at = "", start
    for found in _TOKEN.finditer(text, start, end):
        token, at = found[0], found.start()
        if token in "[{":
            open_keys.append(set())
            if len(open_keys) > MAX_DEPTH:
                yield JsonError(f"it is nested more than {MAX_DEPTH} deep. Flatten it.", at)
        elif token in "]}":
            open_keys.pop()
        elif token == ":":
            if string in open_keys[-1]:
                yield JsonError(f"the key {brief(string)} appears twice. Keep one.", string_at)
            open_keys[-1].add(string)
        elif token[0] == '"':
            string, string_at = json.loads(token), at
            if _SURROGATE.search(string):
                yield JsonError("the string is not valid Unicode. Write it as UTF-8.", at)
        else:
            try:
                _DECODER.raw_decode(token)
            except _Refused as refused:
                yield JsonError(str(refused), at)


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise _Refused
    return result


def _integer(token: str) -> int:
    if len(token) > MAX_DIGITS:
        raise _Refused(f"the number has more than {MAX_DIGITS:,} digits. Put it in double quotes.")
    return int(token)


def _float(token: str) -> float:
    if math.isinf(number := read_number(token)):
        raise _Refused(f"the number {brief(token)} is too large. Put it in double quotes.")
    return number


def _constant(token: str) -> NoReturn:
    raise _Refused(f"JSON has no {token}. Write a number, or null.")


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_int=_integer, parse_float=_float, parse_constant=_constant)
