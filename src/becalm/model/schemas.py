"""Checks JSON values against a published JSON Schema, as leniently as pydantic's lax mode would.

A refusal here stops a run from starting, so whatever this module does not understand, it accepts. A standard
validator would refuse much that the agent takes, such as "5" for an int, and needs exponential time for nested unions.
"""

import operator
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any
from uuid import UUID

from becalm.model.names import brief, suggestion
from becalm.model.numbers import Number

Schema = dict[str, Any]

UNCHECKED = "x-becalm-unchecked"
FINITE = "x-becalm-finite"
DEFAULTED = "x-becalm-defaulted"
SECRET = "x-becalm-secret"
SCALAR_TYPES = ("integer", "number", "boolean")
"""The JSON types that text can be converted to."""

_JSON_TYPES = (str, int, float, Number, bool, type(None), list, dict)
_SCALARS: dict[str, tuple[type, str]] = {
    "integer": (int, "a whole number, such as 1500"),
    "number": (float, "a number, such as 1500.25"),
    "boolean": (bool, "true or false"),
    "decimal": (Decimal, "a number, such as 1500.25"),
    "date": (date, "a date, such as 2030-01-31"),
    "date-time": (datetime, "a date and time, such as 2030-01-31T09:30:00Z"),
    "time": (time, "a time, such as 09:30"),
    "duration": (timedelta, "a duration, such as PT30S"),
    "uuid": (UUID, "a UUID"),
}
_PLAIN = {str: {"type": "string"}, int: {"type": "integer"}, bool: {"type": "boolean"}}
_BOUNDS = {
    "minimum": (operator.ge, "at least"),
    "maximum": (operator.le, "at most"),
    "exclusiveMinimum": (operator.gt, "more than"),
    "exclusiveMaximum": (operator.lt, "less than"),
}


class Misfit(Exception):
    """A value does not fit. The path leads from the parameter down to the field."""

    def __init__(self, cause: str, path: str = "") -> None:
        self.cause = cause
        self.path = path


def resolve(schema: Schema, root: Schema) -> Schema:
    """Follow a `$ref` to its definition."""
    if "$ref" not in schema:
        return schema
    return {**root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {}), **schema}


def branches(schema: Schema, root: Schema, depth: int = 0) -> list[Schema]:
    """Return the members of a union, or the schema alone."""
    schema = resolve(schema, root)
    members = schema.get("anyOf") or schema.get("oneOf")
    # A type alias may be a member of itself.
    if not members or depth > 8:
        return [schema]
    return [branch for member in members for branch in branches(member, root, depth + 1)]


def exacting(schema: Schema, *, defaults: bool) -> Schema:
    """The schema, refusing fields that validation would drop and, unless `defaults`, gaps that it would fill."""
    result = dict(schema)
    for keyword, part in schema.items():
        if keyword in ("properties", "$defs"):
            result[keyword] = {name: exacting(each, defaults=defaults) for name, each in part.items()}
        elif keyword in ("anyOf", "oneOf", "prefixItems"):
            result[keyword] = [exacting(each, defaults=defaults) for each in part]
        elif keyword in ("items", "additionalProperties") and isinstance(part, dict):
            result[keyword] = exacting(part, defaults=defaults)
    if fields := schema.get("properties"):
        result.setdefault("additionalProperties", False)
        if not defaults:
            result["required"] = [*schema.get("required", ()), *(name for name in fields if DEFAULTED in fields[name])]
    return result


def scalar(kind: str, value: object) -> Any:
    """Convert a value to a JSON Schema type or format, or raise Misfit."""
    target, wanted = _SCALARS[kind]
    if type(value) is target:
        return value
    try:
        return _validator(kind)(value)
    except ValueError:
        raise _expected(wanted, value) from None


@lru_cache
def _validator(kind: str) -> Callable[[object], Any]:
    from pydantic import TypeAdapter

    return TypeAdapter(_SCALARS[kind][0]).validator.validate_python


@lru_cache(maxsize=1024)
def _pattern_validator(pattern: str) -> Callable[[object], Any]:
    from pydantic import Field, TypeAdapter
    from pydantic_core import SchemaError

    try:
        return TypeAdapter(Annotated[str, Field(pattern=pattern)]).validate_python
    except SchemaError:
        return str


def plainly_fits(value: object, schema: Schema) -> bool:
    """A shortcut for the commonest case, which matters in a file of many rows."""
    return schema == _PLAIN.get(type(value))


def check(value: object, schema: Schema, root: Schema) -> None:
    """Raise Misfit if the annotation behind the schema is sure to refuse the value."""
    schema = resolve(schema, root)
    if UNCHECKED in schema or type(value) not in _JSON_TYPES:
        return
    kind = schema.get("type")
    if members := schema.get("anyOf") or schema.get("oneOf"):
        _check_union(value, members, root)
    elif "enum" in schema or "const" in schema:
        _check_choice(value, schema)
    elif kind in SCALAR_TYPES:
        _check_bounds(scalar(kind, value), schema)
        if FINITE in schema:
            scalar("decimal", value)
    elif kind == "string":
        _check_string(value, schema)
    elif kind == "array":
        _check_array(value, schema, root)
    elif kind == "object":
        _check_object(value, schema, root)
    elif kind == "null" and value is not None:
        raise _expected("null", value)


def _expected(wanted: str, value: object) -> Misfit:
    return Misfit(f"expected {wanted}, but got {brief(value)}.")


def _check_union(value: object, members: list[Schema], root: Schema) -> None:
    misfits = []
    for member in members:
        try:
            return check(value, member, root)
        except Misfit as misfit:
            misfits.append(misfit)
    # The member that got furthest is most likely the one that was meant.
    raise max(misfits, key=lambda misfit: len(misfit.path))


def _check_choice(value: object, schema: Schema) -> None:
    choices = schema["enum"] if "enum" in schema else [schema["const"]]
    kind = schema.get("type")
    if value in choices or (kind in SCALAR_TYPES and scalar(kind, value) in choices):
        return
    more = ", ..." if len(choices) > 20 else ""
    raise _expected(f"one of {', '.join(map(brief, choices[:20]))}{more}", value)


def _check_bounds(number: float, schema: Schema) -> None:
    for keyword, (holds, words) in _BOUNDS.items():
        if isinstance(bound := schema.get(keyword), int | float) and not holds(number, bound):
            raise _expected(f"{words} {bound}", number)


def _check_size(size: int, least: int | None, most: int | None, unit: str) -> None:
    if least is not None and size < least:
        raise Misfit(f"expected at least {least} {unit}, but got {size}.")
    if most is not None and size > most:
        raise Misfit(f"expected at most {most} {unit}, but got {size}.")


def _check_string(value: object, schema: Schema) -> None:
    if "format" in schema:
        if schema["format"] in _SCALARS:
            scalar(schema["format"], value)
        return
    if not isinstance(value, str):
        raise _expected("text in double quotes", value)
    _check_size(len(value), schema.get("minLength"), schema.get("maxLength"), "characters")
    if "pattern" in schema:
        try:
            _pattern_validator(schema["pattern"])(value)
        except ValueError:
            raise _expected(f"text that matches {schema['pattern']}", value) from None


def _check_array(value: object, schema: Schema, root: Schema) -> None:
    if not isinstance(value, list):
        raise _expected('a JSON list, such as ["a", "b"]', value)
    # A set drops repeats before it counts.
    most = None if schema.get("uniqueItems") else schema.get("maxItems")
    _check_size(len(value), schema.get("minItems"), most, "items")
    first = schema.get("prefixItems", [])
    for index, item in enumerate(value):
        _check_part(item, first[index] if index < len(first) else schema.get("items"), root, f"[{index}]")


def _check_object(value: object, schema: Schema, root: Schema) -> None:
    if not isinstance(value, dict):
        raise _expected('a JSON object, such as {"name": "value"}', value)
    fields, others = schema.get("properties", {}), schema.get("additionalProperties")
    for name in schema.get("required", ()):
        if name not in value:
            raise Misfit("this field is required. Add it.", f".{name}")
    # Plain fields go first. They tell a union's members apart, or each member would walk the whole tree below.
    for name, item in sorted(value.items(), key=lambda field: isinstance(field[1], dict | list)):
        if others is False and name not in fields:
            raise Misfit(f"there is no such field.{suggestion(str(name), fields)}", f".{name}")
        _check_part(item, fields.get(name, others), root, f".{name}")


def _check_part(value: object, schema: object, root: Schema, step: str) -> None:
    if isinstance(schema, dict):
        try:
            check(value, schema, root)
        except Misfit as misfit:
            raise Misfit(misfit.cause, step + misfit.path) from None
