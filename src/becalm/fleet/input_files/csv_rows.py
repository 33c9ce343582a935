"""Splits CSV or TSV text into rows, finding its delimiter and its header."""

import csv
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from becalm.model.errors import BadInput
from becalm.model.jsontext import MAX_BYTES as MAX_ROW
from becalm.model.names import brief
from becalm.model.parameters import fold

MAX_COLUMNS = 20_000

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 10
_SAMPLE_ROWS = 50
_SEP_LINE = re.compile(r'"?sep=([^"\n])"?[,;\t ]*\n', re.IGNORECASE)
_QUOTED = r'"(?:[^"]++|"")*+"'
_LINE = re.compile(r".*\n?")
_NAME = re.compile(r"(?!\d)\w[\w\s()%$€£#?/.-]{0,99}")
_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)


class _Record(NamedTuple):
    """The cells of a row, and the line on which it starts."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def is_names(self) -> bool:
        return all(_NAME.fullmatch(cell) for cell in self.filled)


@dataclass(frozen=True)
class Table:
    """A file's header, and its rows by column name, each with its line."""

    delimiter: str
    header_line: int
    columns: list[str]
    rows: Iterator[tuple[int, dict[str, str]]]


def read_table(text: str, known: Collection[str]) -> Table:
    """Read the header now and the rows lazily. `known` names help to tell the header from a title."""
    delimiters = _DELIMITERS
    if declared := _SEP_LINE.match(text):
        delimiters, text = declared[1], "\n" + text[declared.end() :]
    folded = {fold(name) for name in known}
    guesses = {delimiter: _find_header(_sample(text, delimiter), folded) for delimiter in delimiters}
    delimiter = max(guesses, key=lambda delimiter: guesses[delimiter][0])
    (matches, _, _), index = guesses[delimiter]
    records = _records(text, delimiter)
    if (header := next(islice(records, index, None), None)) is None:
        raise BadInput("it has no rows. Write a header line, and then one line for each run.")
    if not matches and not header.is_names:
        raise BadInput(
            f"line {header.line} does not look like a header: {brief(delimiter.join(header.cells))}. "
            "Start the file with a line that names the agent's parameters."
        )
    if not matches and len(header.filled) == 1:
        for other in delimiters:
            _check_not_title(header, _sample(text, other)[index + 1 :])
    columns = header.cells
    _check_distinct(header)
    return Table(delimiter, header.line, [name for name in columns if name], _rows(records, columns))


def _sample(text: str, delimiter: str) -> list[_Record]:
    sample: list[_Record] = []
    # A wrong delimiter trips over quotes. With the right one, the full read reports the fault.
    with suppress(BadInput):
        for record in islice(_records(text, delimiter), _SAMPLE_ROWS):
            sample.append(record)
    return sample


def _find_header(sample: list[_Record], known: set[str]) -> tuple[tuple[int, bool, int], int]:
    """Return how convincing the best header is, and its index."""
    if not sample:
        return (0, False, 0), 0
    widest = max(len(record.filled) for record in sample)
    scores = []
    for index, record in enumerate(sample[:_TITLE_ROWS]):
        matches = sum(fold(cell) in known for cell in record.filled if len(cell) < 256)
        heads_rest = record.is_names and len(record.filled) == widest
        if index and not matches:
            # With only the shape to go by, skipping lines needs strong evidence, or data would be dropped.
            rest = sample[index + 1 :]
            even = bool(rest) and all(len(later.cells) == len(record.cells) for later in rest)
            heads_rest = heads_rest and even and _is_title(sample[index - 1], record)
        scores.append((matches, heads_rest, len(record.filled) if heads_rest or matches else 0))
        if heads_rest and widest > 1:
            break
    best = max(scores)
    return best, scores.index(best)


def _is_title(record: _Record, below: _Record) -> bool:
    if below.line > record.line + 1 or not record.is_names:
        return True
    return len(record.filled) == 1 and (len(record.cells) > 1 or " " in record.cells[0])


def _check_not_title(header: _Record, below: list[_Record]) -> None:
    if len(below) < 2 or len(below[0].filled) < 2 or not below[0].is_names:
        return
    if all(len(record.cells) == len(below[0].cells) for record in below):
        raise BadInput(
            f"line {header.line} can be a title or the header of one column. "
            "Remove it if it is a title, or else put the cells below it in double quotes."
        )


def _check_distinct(header: _Record) -> None:
    seen = set()
    for cell in header.filled:
        if fold(cell) in seen:
            raise BadInput(f"line {header.line} has two columns named {brief(cell)}. Rename or remove one.")
        seen.add(fold(cell))


def _rows(records: Iterator[_Record], columns: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    width = max(index for index, name in enumerate(columns, 1) if name)
    unnamed = [index for index in range(width) if not columns[index]]
    names = [name for name in columns if name]
    initial = names[0][0].lower()
    for line, cells in records:
        if len(cells) < width:
            raise BadInput(
                f"line {line} has {len(cells)} of the header's {width} cells. "
                "Give it one for each column, even if empty, or remove the line."
            )
        spare = [cells[index] for index in unnamed] + cells[width:] if len(cells) > len(names) else ()
        if stray := next(filter(None, spare), None):
            raise BadInput(
                f"line {line} has {brief(stray)} in a column with no name. Name the column, put double "
                "quotes around a cell that holds the delimiter, or remove any title above the header."
            )
        row = dict(zip(columns, cells, strict=False))
        row.pop("", None)
        if row[names[0]][:1].lower() == initial and all(fold(row[name][:256]) == fold(name) for name in names):
            raise BadInput(f"line {line} repeats the header. Remove it.")
        yield line, row


def is_total(row: dict[str, str]) -> bool:
    """Whether the row looks like the sum that people put under a table."""
    return len(row) > 1 and bool(_TOTAL.fullmatch(next(iter(row.values()))))


def _lines(text: str, delimiter: str) -> Iterator[str]:
    """Yield the lines without what `csv` refuses around a quoted cell: spaces, and a spreadsheet's = in ="007"."""
    stop = re.escape(delimiter)
    pad = rf"[^\S\n{stop}]*+"
    text = re.sub(rf'([{stop}\n]){pad}(?:=?({_QUOTED}){pad}(?![^{stop}\n])|(?="))', r"\1\2", "\n" + text)
    return (found[0] for found in _LINE.finditer(text, 1))


def _records(text: str, delimiter: str) -> Iterator[_Record]:
    """Yield the records that are not blank, each with the line that it starts on."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))  # It holds for the whole process, so it only rises.
    reader = csv.reader(_lines(text, delimiter), delimiter=delimiter, strict=True)
    line = 1
    try:
        for cells in reader:
            if len(cells) > MAX_COLUMNS or sum(map(len, cells)) > MAX_ROW:
                raise csv.Error("over the limit")
            if any(cells := list(map(str.strip, cells))):
                yield _Record(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if "limit" in str(error):
            raise BadInput(f"line {line} is over 16 MiB or {MAX_COLUMNS:,} columns. Make it smaller.") from None
        raise BadInput(
            f"line {line} has a quote that is not closed at its cell's end. "
            'Put the whole cell in double quotes, and write "" for a quote inside it.'
        ) from None
