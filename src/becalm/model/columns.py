"""Gives CSV cells, which are all text, the JSON types that an agent's parameters ask for."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from becalm.model.conversion import DAY_NUMBER, DOTTED_THOUSANDS, ambiguous_date, ambiguous_number
from becalm.model.dates import read_date
from becalm.model.errors import BadInput
from becalm.model.jsontext import parse_json
from becalm.model.names import brief, suggestion
from becalm.model.parameters import ARGS, KWARGS, by_name, fold, match_name, of_kind, sole_parameter
from becalm.model.schemas import SCALAR_TYPES, UNCHECKED, Misfit, Schema, branches, scalar

# Three digits after the comma could as well be thousands.
DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,(?:[0-9]{1,2}|[0-9]{4,})")

_DATES = frozenset({"date", "date-time"})
_NULLS = ("null", "\\n")
_THREE_DECIMALS = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")


@dataclass(frozen=True)
class Column:
    """The parameter, or the field of the only parameter, that a column fills."""

    name: str
    required: bool
    kinds: frozenset[str]
    spare: bool = False
    """It fills a key of a dict or of **kwargs, where no default could stand in for an empty cell."""
    unchecked: bool = False
    """The agent's own validator reads it, and may know ways to write a date or a NULL."""

    @property
    def is_date(self) -> bool:
        return bool(self.kinds & _DATES) and not self.kinds & {"string", "any"} and not self.unchecked


@dataclass(frozen=True)
class Plan:
    """What each header of a file fills, and the headers that the agent does not take."""

    columns: dict[str, Column]
    left_out: list[str]


def known_names(schema: Schema) -> list[str]:
    """Return the names that a header could hold."""
    return ["id", *_parameters(schema), *_fields(schema)]


def plan_columns(agent: str, schema: Schema, headers: list[str], id_column: str | None = None) -> Plan:
    """Match each header to what it fills, or raise BadInput if the headers cannot fit the agent."""
    targets = _parameters(schema)
    try:
        by_name(agent, schema, dict.fromkeys(headers))
    except BadInput:
        if (sole := sole_parameter(schema, "object")) is not None:
            return _plan_fields(headers, id_column, _fields(schema), *sole)
        unknown = [header for header in headers if not match_name(header, targets)]
        left_out = _left_out(unknown, id_column)
        # A misspelt column would be dropped in favour of a default, so it is kept for `by_name` to refuse.
        unfilled = set(targets) - {match_name(header, targets) for header in headers}
        kept = [h for h in headers if h not in unknown or (h in left_out and _misspelt(h, unfilled))]
        by_name(agent, schema, dict.fromkeys(kept or headers))
        return Plan({header: targets[match_name(header, targets) or ""] for header in kept}, left_out)
    others: Schema = next((rest["schema"] for rest in of_kind(schema, KWARGS)), {})
    kinds = _kinds(others, others)
    return Plan({h: targets.get(match_name(h, targets) or "", Column(h, False, kinds, True)) for h in headers}, [])


def _plan_fields(
    headers: list[str], id_column: str | None, fields: dict[str, Column], parameter: dict[str, Any], shape: Schema
) -> Plan:
    known = {header: fields[name] for header in headers if (name := match_name(header, fields))}
    unknown = [header for header in headers if header not in known]
    values = shape.get("additionalProperties")
    if not fields or values:
        others = {**values, "$defs": parameter["schema"].get("$defs", {})} if isinstance(values, dict) else {}
        return Plan({h: known.get(h, Column(h, False, _kinds(others, others), True)) for h in headers}, [])
    left_out, unfilled = _left_out(unknown, id_column), set(fields) - {column.name for column in known.values()}
    for header in left_out:
        if close := _misspelt(header, unfilled):
            raise BadInput(f"{parameter['name']} has no field {brief(header)}.{close} Rename or remove the column.")
    if UNCHECKED in shape and values is not False:  # The model's own code may take other names.
        text = frozenset({"any"})
        return Plan({h: known.get(h, Column(_snake_case(h), False, text)) for h in headers}, [])
    if not known:
        raise BadInput(f"no column names a field of {parameter['name']}. It has {', '.join(fields)}.")
    return Plan(known, left_out)


def _left_out(unknown: list[str], id_column: str | None) -> list[str]:
    return [header for header in unknown if id_column is None or fold(header) != fold(id_column)]


def _misspelt(header: str, unfilled: set[str]) -> str:
    return suggestion(_snake_case(header), unfilled)


def _snake_case(header: str) -> str:
    return re.sub(r"[\s-]+|(?<=[a-z])(?=[A-Z])", "_", header).lower()


def _parameters(schema: Schema) -> dict[str, Column]:
    return {
        p["name"]: Column(
            p["name"],
            p["required"],
            frozenset({"array"}) if p["kind"] == ARGS else _kinds(p["schema"], p["schema"]),
            unchecked=_is_unchecked(p["schema"], p["schema"]),
        )
        for p in schema["parameters"]
        if p["kind"] != KWARGS
    }


def _fields(schema: Schema) -> dict[str, Column]:
    if (sole := sole_parameter(schema, "object")) is None:
        return {}
    root, shape = sole[0]["schema"], sole[1]
    return {
        name: Column(
            name,
            name in shape.get("required", ()),
            _kinds(field, root),
            unchecked=UNCHECKED in shape or _is_unchecked(field, root),
        )
        for name, field in shape.get("properties", {}).items()
    }


def _is_unchecked(schema: Schema, root: Schema) -> bool:
    return any(UNCHECKED in shape for shape in (schema, *branches(schema, root)))


def _kinds(schema: Schema, root: Schema) -> frozenset[str]:
    """Return the JSON types on offer, with a string's format in place of its type."""
    return frozenset(str(shape.get("format") or shape.get("type", "any")) for shape in branches(schema, root))


def typed_row(row: Mapping[str, str], plan: Plan, delimiter: str, day_first: Mapping[str, bool]) -> dict[str, object]:
    """Convert the cells. One that fits no type stays text, for the input check to judge.

    `day_first` is what the dates of each column show.
    """
    typed: dict[str, object] = {}
    for header, column in plan.columns.items():
        cell, kinds = row[header], column.kinds
        is_text = "string" in kinds or "any" in kinds
        if cell and is_text:
            typed[column.name] = cell
        elif cell and (column.unchecked or len(cell) > 4 or cell.lower() not in _NULLS):
            try:
                typed[column.name] = _typed(cell, column, delimiter, day_first.get(header))
            except Misfit as misfit:
                raise BadInput(f"column {brief(header)}: {misfit.cause}") from None
        elif column.spare and is_text:
            typed[column.name] = ""
        elif "null" in kinds and (cell or column.required or column.spare):
            typed[column.name] = None
        elif column.required:
            typed[column.name] = cell
    return typed


def with_iso_dates(row: dict[str, str], plan: Plan, typed: Mapping[str, object]) -> dict[str, object]:
    """The row's cells, with its dates as `typed_row` wrote them."""
    dated = (header for header, column in plan.columns.items() if column.is_date and column.name in typed)
    return {**row, **{header: typed[plan.columns[header].name] or row[header] for header in dated}}


def _typed(cell: str, column: Column, delimiter: str, day_first: bool | None) -> object:
    kinds = column.kinds
    if cell[0] in "[{" and ("array" in kinds or "object" in kinds):
        return parse_json(cell, f"the cell {brief(cell)}")
    if kinds & _DATES:
        if DAY_NUMBER.fullmatch(cell):
            raise ambiguous_date(cell)
        if column.is_date and (date := _date(cell, column, day_first)) is not None:
            return date
    if "number" in kinds:
        # Spreadsheets write semicolons where the comma is the decimal mark, and the dot marks thousands.
        if delimiter == ";" and _THREE_DECIMALS.fullmatch(cell):
            raise Misfit(f"{brief(cell)} can be read two ways. Write {cell}0 or {cell.replace('.', '')}.")
        if DECIMAL_COMMA.fullmatch(cell):
            cell = cell.replace(",", ".")
    elif "integer" in kinds and DOTTED_THOUSANDS.fullmatch(cell):
        raise ambiguous_number(cell)
    # A float would lose a decimal's digits.
    return cell if "decimal" in kinds else _scalar(cell, kinds)


def _date(cell: str, column: Column, day_first: bool | None) -> str | None:
    """The cell in ISO 8601, if it is a date that is written in another way."""
    with suppress(Misfit):
        scalar("date-time" if "date-time" in column.kinds else "date", cell)
        return None
    moment = read_date(cell, day_first)
    return None if moment is None else moment.isoformat().removesuffix("T00:00:00")


def read_row(agent: str, schema: Schema, row: Any, reading: Mapping[str, Any]) -> object:
    """The input that a row gives. `reading` has its file's `id_column`, `day_first` and, for CSV, `delimiter`."""
    if "delimiter" in reading:
        plan = plan_columns(agent, schema, list(row), reading["id_column"])
        return typed_row(row, plan, reading["delimiter"], reading["day_first"])
    return json_row_reader(schema, reading)(row) if reading else row


def json_row_reader(schema: Schema, reading: Mapping[str, Any]) -> Callable[[object], object]:
    """JSON has types of its own, so only its dates are read, and an id that the agent does not take is dropped."""
    dates = {name: column for name, column in (_fields(schema) | _parameters(schema)).items() if column.is_date}
    id_column, sole = reading["id_column"], sole_parameter(schema, "object")
    takes_any = of_kind(schema, KWARGS) or (sole and sole[1].get("additionalProperties") is not False)
    keeps_id = id_column is None or takes_any or match_name(id_column, known_names(schema))
    if keeps_id and not dates:
        return lambda row: row
    return partial(_json_row, dates, None if keeps_id else fold(id_column), reading["day_first"])


def _json_row(dates: dict[str, Column], dropped: str | None, day_first: Mapping[str, bool], row: object) -> object:
    if not isinstance(row, dict):
        return row
    read = {key: value for key, value in row.items() if fold(key) != dropped}
    for key, value in read.items():
        if isinstance(value, str) and (name := match_name(key, dates)):
            try:
                read[key] = _date(value, dates[name], day_first.get(key)) or value
            except Misfit as misfit:
                raise BadInput(f"key {brief(key)}: {misfit.cause}") from None
    return read


def _scalar(cell: str, kinds: frozenset[str]) -> object:
    value: object = cell
    for kind in SCALAR_TYPES:
        if kind in kinds:
            with suppress(Misfit):
                value = scalar(kind, cell)
                break
    if isinstance(value, float) and not math.isfinite(value):
        raise Misfit(f"{brief(cell)} is not a finite number. Write one, or leave the cell empty.")
    return value
