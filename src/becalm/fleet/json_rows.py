"""Splits a JSON array or JSON Lines text into rows."""

import re
from collections.abc import Generator, Iterator

from becalm.model.errors import BadInput
from becalm.model.jsontext import JsonError, read_value, skip_space

_LINES_SUFFIXES = (".jsonl", ".ndjson")


def is_json(text: str, suffix: str) -> bool:
    if suffix in (".csv", ".tsv"):
        # A title such as [Export] also starts with a bracket.
        return bool(re.match(r'\s*(\[\s*[\[{"]|\{\s*")', text))
    return suffix in (".json", *_LINES_SUFFIXES) or bool(re.match(r"\s*[\[{]", text))


def json_rows(text: str, suffix: str) -> Iterator[tuple[int, object]]:
    """Yield each row's line number and value."""
    line, counted = 1, 0
    try:
        for offset, value in _values(text, suffix):
            line += text.count("\n", counted, offset)
            counted = offset
            yield line, value
    except JsonError as error:
        line, column = error.position(text)
        raise BadInput(f"line {line}, column {column}: {error}") from None


def _values(text: str, suffix: str) -> Iterator[tuple[int, object]]:
    at = skip_space(text, 0)
    if text.startswith("[", at) and not _starts_lines(text, at, suffix):
        at = yield from _elements(text, at)
        if at < len(text):
            raise JsonError("more text follows the array. Put all the rows in one [ ].", at)
    first = at
    while at < len(text):
        value, end = read_value(text, at)
        after = skip_space(text, end)
        if after < len(text) and "\n" not in text[end:after]:
            raise JsonError("more text follows the row. Put one row on each line, with no comma.", after)
        if suffix == ".json" and at == first and after == len(text):
            raise JsonError("the file holds one value, not an array of rows. Put the rows in [ ].", at)
        yield at, value
        at = after


def _starts_lines(text: str, at: int, suffix: str) -> bool:
    """Whether the array at the start is the first of several lines, and not the list of all rows."""
    line, _, rest = text[at:].partition("\n")
    more = bool(rest.strip())
    if not more and suffix not in _LINES_SUFFIXES:
        return False
    try:
        value, _ = read_value(line, 0)
    except JsonError:
        return False
    if not more and isinstance(value, list) and all(isinstance(item, dict | list) for item in value):
        raise JsonError("this can be one row or many. Put each row on a line, or name the file .json.", at)
    return True


def _elements(text: str, at: int) -> Generator[tuple[int, object], None, int]:
    at = skip_space(text, at + 1)
    more = not text.startswith("]", at)
    while more:
        value, end = read_value(text, at)
        yield at, value
        at = skip_space(text, end)
        if more := text.startswith(",", at):
            at = skip_space(text, at + 1)
    if not text.startswith("]", at):
        raise JsonError("expected a comma or ']'. Add it, or check whether the file was cut short.", at)
    return skip_space(text, at + 1)
