"""Gives CSV cells, which are all text, the JSON types that an agent's parameters ask for."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass

from becalm.model.conversion import DAY_NUMBER, DOTTED_THOUSANDS, ambiguous_date, ambiguous_number
from becalm.model.errors import BadInput
from becalm.model.jsontext import parse_json
from becalm.model.names import brief, suggestion
from becalm.model.parameters import ARGS, KWARGS, by_name, match_name, of_kind, sole_parameter
from becalm.model.schemas import SCALAR_TYPES, Misfit, Schema, branches, scalar

# Three digits after the comma could as well be thousands.
DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,(?:[0-9]{1,2}|[0-9]{4,})")

_THREE_DECIMALS = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")


@dataclass(frozen=True)
class Column:
    """The parameter, or the field of the only parameter, that a column fills."""

    name: str
    required: bool
    kinds: frozenset[str]


def known_names(schema: Schema) -> list[str]:
    """Return the names that a header could hold."""
    return ["id", *_parameters(schema), *_fields(schema)]


def plan_columns(agent: str, schema: Schema, headers: list[str]) -> dict[str, Column]:
    """Match each header to what it fills, or raise BadInput if the headers cannot fit the agent."""
    targets = _parameters(schema)
    others: Schema = {}
    try:
        by_name(agent, schema, dict.fromkeys(headers))
        others = next((rest["schema"] for rest in of_kind(schema, KWARGS)), {})
    except BadInput:
        if (sole := sole_parameter(schema, "object")) is None:
            raise
        targets = _fields(schema)
        _check_known(headers, sole[0]["name"], targets, sole[1])
        if isinstance(values := sole[1].get("additionalProperties"), dict):
            others = {**values, "$defs": sole[0]["schema"].get("$defs", {})}
    spare = _kinds(others, others)
    return {h: targets.get(match_name(h, targets) or "", Column(h, False, spare)) for h in headers}


def _check_known(headers: list[str], parameter: str, fields: dict[str, Column], shape: Schema) -> None:
    """Refuse a misspelt column, which a model would drop silently in favour of its default."""
    if not fields or shape.get("additionalProperties"):
        return
    unfilled = set(fields) - {match_name(header, fields) for header in headers}
    for header in headers:
        if header != "id" and not match_name(header, fields) and (close := suggestion(header, unfilled)):
            raise BadInput(f"{parameter} has no field {brief(header)}.{close} Rename or remove the column.")


def _parameters(schema: Schema) -> dict[str, Column]:
    return {
        p["name"]: Column(
            p["name"], p["required"], frozenset({"array"}) if p["kind"] == ARGS else _kinds(p["schema"], p["schema"])
        )
        for p in schema["parameters"]
        if p["kind"] != KWARGS
    }


def _fields(schema: Schema) -> dict[str, Column]:
    if (sole := sole_parameter(schema, "object")) is None:
        return {}
    parameter, shape = sole
    return {
        name: Column(name, name in shape.get("required", ()), _kinds(field, parameter["schema"]))
        for name, field in shape.get("properties", {}).items()
    }


def _kinds(schema: Schema, root: Schema) -> frozenset[str]:
    """Return the JSON types on offer, with a string's format in place of its type."""
    return frozenset(str(shape.get("format") or shape.get("type", "any")) for shape in branches(schema, root))


def typed_row(row: dict[str, str], columns: dict[str, Column], delimiter: str) -> dict[str, object]:
    """Convert the cells. One that fits no type stays text, for the input check to judge."""
    typed: dict[str, object] = {}
    for header, cell in row.items():
        column = columns[header]
        if cell:
            try:
                typed[column.name] = _typed(cell, column.kinds, delimiter)
            except Misfit as misfit:
                raise BadInput(f"column {brief(header)}: {misfit.cause}") from None
        elif column.required:
            typed[column.name] = None if "null" in column.kinds else ""
    return typed


def _typed(cell: str, kinds: frozenset[str], delimiter: str) -> object:
    if "string" in kinds or "any" in kinds:
        return cell
    if cell[0] in "[{" and ("array" in kinds or "object" in kinds):
        return parse_json(cell, f"the cell {brief(cell)}")
    if ("date" in kinds or "date-time" in kinds) and DAY_NUMBER.fullmatch(cell):
        raise ambiguous_date(cell)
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
