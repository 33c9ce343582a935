"""Reads the file of `becalm start --from`: one run for each row, all or none."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from becalm.fleet.input_files.csv_rows import is_total, read_table
from becalm.fleet.input_files.json_rows import is_json, json_rows
from becalm.fleet.input_files.row_ids import OTHER_IDS, derived_id, explicit_id, ids_in
from becalm.fleet.input_files.text_files import as_text, read_bytes
from becalm.model.columns import Plan, json_row_reader, known_names, plan_columns, typed_row, with_iso_dates
from becalm.model.dates import day_orders
from becalm.model.errors import BadInput
from becalm.model.inputs import check_input, name_input
from becalm.model.names import brief, suggestion, visible
from becalm.model.parameters import match_name
from becalm.model.schemas import Schema
from becalm.model.secret_inputs import refuse_secrets, takes_secrets

MAX_ROWS = 1_000_000

_CSV_RECORD = re.compile(r'(?:"[^"]*+"|\w)(?:[^"\n]++|"[^"]*+")*+')

T = TypeVar("T")
Records = list[tuple[int, Any]]


@dataclass(frozen=True, slots=True)
class Row:
    """One run to start, and the line of the file on which it begins."""

    line: int
    id: str
    input: object
    record: object = field(default=None, compare=False)
    """As the file has it."""
    derived: bool = field(default=False, compare=False)
    """The id comes from the row's content."""
    iso_id: str = field(default="", compare=False)
    """The id that it would have with its dates in ISO 8601, if that is another."""


@dataclass(frozen=True)
class File:
    rows: list[Row]
    is_csv: bool
    left_out: list[str] | None
    """None if that is not known until a worker reads the rows."""
    reading: dict[str, Any]
    """What `read_row` needs, if there was no schema to read the rows with."""


def read_file(
    path: Path, agent: str, schema: Schema | None, id_column: str | None = "id", content: bytes | None = None
) -> File:
    """Return every row of a CSV, TSV, JSON or JSON Lines file, or raise BadInput naming the first bad line.

    With a schema each input is named and checked. Ids are the same with a schema and without. Given `content`,
    the path is only a name.
    """
    with naming(path):
        text, suffix = as_text(read_bytes(path) if content is None else content), path.suffix.lower()
        if not is_json(text, suffix):
            return _read_csv(text, agent, schema, id_column)
        records = _limited(json_rows(text, suffix))
        reading = {"id_column": id_column, "day_first": day_orders(row for _, row in records)}
        rows = _build(agent, schema, records, _id_column(records, id_column), reading, None)
        return File(rows, False, [], {} if schema else reading)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(visible(f"No run was started from {path}: {error}")) from None


def _read_csv(text: str, agent: str, schema: Schema | None, id_column: str | None) -> File:
    # A rough count, with room for a title, refuses a huge file several times sooner than parsing it.
    if text.count("\n") > MAX_ROWS and any(islice(_CSV_RECORD.finditer(text), MAX_ROWS + 100, None)):
        raise _too_many()
    table = read_table(text, known_names(schema) if schema else ())
    try:
        plan = plan_columns(agent, schema, table.columns, id_column) if schema else None
    except BadInput as error:
        raise BadInput(f"line {table.header_line}: {error}") from None
    records = _limited(table.rows)
    if is_total(records[-1][1]):
        raise BadInput(f"line {records[-1][0]} looks like a total. Remove it, or move it up if it is a run.")
    day_first = day_orders(row for _, row in records)
    reading = {"id_column": id_column, "delimiter": table.delimiter, "day_first": day_first}
    rows = _build(agent, schema, records, _id_column(records, id_column), reading, plan)
    return File(rows, True, plan.left_out, {}) if plan else File(rows, True, None, reading)


def _limited(records: Iterable[T]) -> list[T]:
    taken = list(islice(records, MAX_ROWS + 1))
    if len(taken) > MAX_ROWS:
        raise _too_many()
    if not taken:
        raise BadInput("it has no rows. Add one for each run.")
    return taken


def _too_many() -> BadInput:
    return BadInput(f"it has more than {MAX_ROWS:,} rows. Split it into smaller files.")


def _id_column(records: Records, name: str | None) -> str | None:
    """The column as the file spells it. One that is called id, and is blank in every row, holds no ids."""
    if name is None:
        return None
    if name == "id":
        return name if any(id not in (None, "") for _, record in records for id in ids_in(record, name)) else None
    line, first = records[0]
    keys = list(first) if isinstance(first, dict) else []
    if (found := match_name(name, keys)) is None:
        raise BadInput(f"line {line} has no column {brief(name)} to take its id from.{suggestion(name, keys)}")
    return found.strip()


def _build(
    agent: str,
    schema: Schema | None,
    records: Records,
    id_column: str | None,
    reading: dict[str, Any],
    plan: Plan | None,
) -> list[Row]:
    rows: dict[str, Row] = {}
    seen, seen_as_iso = Counter[bytes](), Counter[bytes]()
    has_secrets = schema is not None and takes_secrets(schema)
    has_dates = plan is not None and any(column.is_date for column in plan.columns.values())
    read_json = json_row_reader(schema, reading) if schema else None
    for line, record in records:
        try:
            own_id = None if id_column is None else explicit_id(record, id_column)
            run_id, iso_id, value = own_id or derived_id(agent, record, seen), "", record
            if run_id in rows:
                raise BadInput(f"the id {brief(run_id)} is also on line {rows[run_id].line}. Change one. {OTHER_IDS}")
            if plan:
                value = typed_row(record, plan, reading["delimiter"], reading["day_first"])
                if has_dates and own_id is None and (iso := with_iso_dates(record, plan, value)) != record:
                    iso_id = derived_id(agent, iso, seen_as_iso)
            elif read_json:
                value = read_json(record)
            if schema:
                value = name_input(agent, schema, value)
                if has_secrets:
                    refuse_secrets(agent, schema, value)
                check_input(agent, schema, value)
        except BadInput as error:
            raise BadInput(f"line {line}: {error}") from None
        rows[run_id] = Row(line, run_id, value, record, own_id is None, iso_id)
    return list(rows.values())
