"""Reads the file of `becalm start --from`: one run for each row, all or none."""

import base64
import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from becalm.fleet.cells import DECIMAL_COMMA, known_names, plan_columns, typed_row
from becalm.fleet.csv_rows import is_total, read_table
from becalm.fleet.json_rows import is_json, json_rows
from becalm.fleet.text_files import read_text
from becalm.model.errors import BadInput
from becalm.model.inputs import check_input, name_input
from becalm.model.jsontext import parse_json
from becalm.model.names import brief, check_id, visible
from becalm.model.parameters import fold
from becalm.model.schemas import Schema

MAX_ROWS = 1_000_000

_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")
_EXPONENT = re.compile(r"-?[0-9](?:\.[0-9]+)?[eE][-+][0-9]{1,3}")
_CSV_RECORD = re.compile(r'(?:"[^"]*+"|\w)(?:[^"\n]++|"[^"]*+")*+')
_ROUNDED = re.compile(r"[0-9][.,][0-9]+E\+[0-9]{2}")

T = TypeVar("T")


@dataclass(frozen=True)
class Row:
    """One run to start, and the line of the file on which it begins."""

    line: int
    id: str
    input: object


def read_rows(path: Path, agent: str, schema: Schema | None) -> list[Row]:
    """Return every row of a CSV, TSV, JSON or JSON Lines file, or raise BadInput naming the first bad line.

    With a schema each input is named and checked. Ids are the same with a schema and without.
    """
    try:
        text, suffix = read_text(path), path.suffix.lower()
        if is_json(text, suffix):
            return _build(agent, schema, _limited(json_rows(text, suffix)), lambda value: value)
        return _read_csv(text, agent, schema)
    except BadInput as error:
        raise BadInput(visible(f"No run was started from {path}: {error}")) from None


def _read_csv(text: str, agent: str, schema: Schema | None) -> list[Row]:
    # A rough count, with room for a title, refuses a huge file several times sooner than parsing it.
    if text.count("\n") > MAX_ROWS and any(islice(_CSV_RECORD.finditer(text), MAX_ROWS + 100, None)):
        raise _too_many()
    table = read_table(text, known_names(schema) if schema else ())
    try:
        columns = plan_columns(agent, schema, table.columns) if schema else None
    except BadInput as error:
        raise BadInput(f"line {table.header_line}: {error}") from None
    records = _limited(table.rows)
    if is_total(records[-1][1]):
        raise BadInput(f"line {records[-1][0]} looks like a total. Remove it, or move it up if it is a run.")
    if columns is None:
        # An empty cell must not override a default, and which parameters have one is not known yet.
        return _build(agent, schema, records, lambda row: {name: cell for name, cell in row.items() if cell})
    return _build(agent, schema, records, lambda row: typed_row(row, columns, table.delimiter))


def _limited(records: Iterable[T]) -> list[T]:
    taken = list(islice(records, MAX_ROWS + 1))
    if len(taken) > MAX_ROWS:
        raise _too_many()
    if not taken:
        raise BadInput("it has no rows. Add one for each run.")
    return taken


def _too_many() -> BadInput:
    return BadInput(f"it has more than {MAX_ROWS:,} rows. Split it into smaller files.")


def _build(
    agent: str, schema: Schema | None, records: list[tuple[int, Any]], to_input: Callable[[Any], object]
) -> list[Row]:
    rows: dict[str, Row] = {}
    seen: Counter[bytes] = Counter()
    for line, record in records:
        try:
            run_id = _explicit_id(record) or _derived_id(agent, record, seen)
            if run_id in rows:
                raise BadInput(f"the id {brief(run_id)} is also on line {rows[run_id].line}. Change one.")
            value = to_input(record)
            if schema:
                value = name_input(agent, schema, value)
                check_input(agent, schema, value)
        except BadInput as error:
            raise BadInput(f"line {line}: {error}") from None
        rows[run_id] = Row(line, run_id, value)
    return list(rows.values())


def _explicit_id(record: object) -> str | None:
    if not isinstance(record, dict):
        return None
    ids = [value for key, value in record.items() if key.strip().lower() == "id"]
    if not ids:
        return None
    if len(ids) > 1:
        raise BadInput("the row has two id keys. Keep one.")
    if ids[0] in (None, ""):
        raise BadInput("the id is empty. Give every row an id, or none of them.")
    if type(ids[0]) not in (str, int):
        raise BadInput(f"the id {brief(ids[0])} is neither text nor a whole number. Put it in double quotes.")
    if _ROUNDED.fullmatch(text := str(ids[0])):
        raise BadInput(f"a spreadsheet has rounded the id to {text}. Format the column as text.")
    return check_id(text, "run id")


def _derived_id(agent: str, record: object, seen: Counter[bytes]) -> str:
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
    digest = hashlib.sha256(b"%b%d" % (content, seen[content])).digest()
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
