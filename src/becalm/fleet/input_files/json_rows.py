"""Splits a JSON array or JSON Lines text into rows."""

import re
from collections.abc import Generator, Iterator

from becalm.model.errors import BadInput
from becalm.model.jsontext import MAX_BYTES, JsonError, read_value, skip_space, too_large

_LINES_SUFFIXES = (".jsonl", ".ndjson")
_SLACK = MAX_BYTES // 4


class _Reader:
    """Parses through a window a little larger than a row may be, so that a huge row is never parsed whole."""

    def __init__(self, text: str) -> None:
        self.text, self.base, self.window = text, 0, text[: MAX_BYTES + _SLACK]

    def value(self, at: int) -> tuple[object, int]:
        cut = self.base + len(self.window) < len(self.text)
        if cut and at - self.base >= _SLACK:
            self.base, self.window = at, self.text[at : at + MAX_BYTES + _SLACK]
            cut = self.base + len(self.window) < len(self.text)
        try:
            value, end = read_value(self.window, at - self.base)
        except JsonError as error:
            offset = self.base + error.offset
            if cut and (offset - at >= MAX_BYTES or str(error).startswith("unterminated string")):
                raise too_large(at) from None
            raise JsonError(str(error), offset) from None
        return value, self.base + end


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
        raise BadInput(error.located(text)) from None


def _values(text: str, suffix: str) -> Iterator[tuple[int, object]]:
    at, reader = skip_space(text, 0), _Reader(text)
    if text.startswith("[", at) and not _starts_lines(text, at, suffix):
        at = yield from _elements(reader, at)
        if at < len(text):
            raise JsonError("more text follows the array. Put all the rows in one [ ].", at)
    first = at
    while at < len(text):
        if suffix in _LINES_SUFFIXES and len(text) - at > MAX_BYTES and text.find("\n", at, at + MAX_BYTES + 1) < 0:
            raise too_large(at)
        value, end = reader.value(at)
        after = skip_space(text, end)
        if after < len(text) and "\n" not in text[end:after]:
            raise JsonError("more text follows the row. Put one row on each line, with no comma.", after)
        if suffix == ".json" and at == first and after == len(text):
            raise JsonError("the file holds one value, not an array of rows. Put the rows in [ ].", at)
        yield at, value
        at = after


def _starts_lines(text: str, at: int, suffix: str) -> bool:
    """Whether the array at the start is the first of several lines, and not the list of all rows."""
    end = text.find("\n", at) + 1 or len(text)
    if end - at > MAX_BYTES + 1:
        return suffix in _LINES_SUFFIXES
    line, more = text[at:end], skip_space(text, end) < len(text)
    if not more and suffix not in _LINES_SUFFIXES:
        return False
    try:
        value, _ = read_value(line, 0)
    except JsonError:
        return False
    if not more and isinstance(value, list) and all(isinstance(item, dict | list) for item in value):
        raise JsonError("this can be one row or many. Put each row on a line, or name the file .json.", at)
    return True


def _elements(reader: _Reader, at: int) -> Generator[tuple[int, object], None, int]:
    text = reader.text
    at = skip_space(text, at + 1)
    more = not text.startswith("]", at)
    while more:
        value, end = reader.value(at)
        yield at, value
        at = skip_space(text, end)
        if more := text.startswith(",", at):
            at = skip_space(text, at + 1)
    if not text.startswith("]", at):
        raise JsonError("expected a comma or ']'. Add it, or check whether the file was cut short.", at)
    return skip_space(text, at + 1)
