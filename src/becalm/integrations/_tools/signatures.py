"""A Python signature for a tool's JSON Schema, so that rules, reviewers and edits see its arguments by name."""

import keyword
import math
from collections.abc import Mapping
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal, Union

from pydantic import BeforeValidator, Field

from becalm.model import numbers

REST = "other_arguments"
MAX_DEPTH = 8

_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "null": None, "object": dict[str, Any]}
_RANGE = {"minimum": "ge", "maximum": "le", "exclusiveMinimum": "gt", "exclusiveMaximum": "lt"}
_BOUNDS = {
    "integer": _RANGE,
    "number": _RANGE,
    "string": {"minLength": "min_length", "maxLength": "max_length"},
    "array": {"minItems": "min_length", "maxItems": "max_length"},
}
"""By type, since a bound in a schema of several types says nothing of the others."""
_ROUNDED_UP = ("ge", "lt", "min_length")


ABSENT = object()
"""The default of an argument that has none in the schema. It cannot be stored, so it is never recorded."""


def signature_for(schema: Mapping[str, Any]) -> Signature:
    """Every parameter is optional, because checking a model's arguments is the framework's job."""
    parameters = [
        Parameter(
            name,
            Parameter.KEYWORD_ONLY,
            default=part.get("default", ABSENT) if isinstance(part, dict) else ABSENT,
            annotation=_described(_annotation(part, schema, 0), part),
        )
        for name, part in (schema.get("properties") or {}).items()
        if name.isidentifier() and not keyword.iskeyword(name) and name != REST
    ]
    return Signature([*parameters, Parameter(REST, Parameter.VAR_KEYWORD)])


def _described(annotation: Any, part: Any) -> Any:
    description = part.get("description") if isinstance(part, dict) else None
    return Annotated[annotation, Field(description=description)] if isinstance(description, str) else annotation


def _annotation(part: Any, root: Mapping[str, Any], depth: int) -> Any:
    if not isinstance(part, dict) or depth > MAX_DEPTH:
        return Any
    if "$ref" in part:
        return _annotation(root.get("$defs", {}).get(part["$ref"].rpartition("/")[2]), root, depth + 1)
    kind = part.get("type")
    branches = [part | {"type": each} for each in kind] if isinstance(kind, list) else part.get("anyOf")
    if branches:
        union: Any = Union[tuple(_annotation(each, root, depth + 1) for each in branches)]  # noqa: UP007
        # A Decimal is described as either of these, and gets as text a number that a float would round.
        kinds = [each.get("type") for each in branches if isinstance(each, dict)]
        return Annotated[union, BeforeValidator(numbers.shown)] if "number" in kinds and "string" in kinds else union
    if part.get("enum") and all(isinstance(each, str | int | None) for each in part["enum"]):
        return Literal[tuple(part["enum"])]
    items: Any = _annotation(part.get("items"), root, depth + 1)
    plain = list[items] if kind == "array" else _TYPES.get(str(kind), Any)
    bounds = _bounds(part, str(kind))
    return Annotated[plain, Field(**bounds)] if bounds else plain


def _bounds(part: Mapping[str, Any], kind: str) -> dict[str, Any]:
    names = _BOUNDS.get(kind, {})
    given = {names[key]: bound for key, bound in part.items() if key in names and _is_number(bound)}
    if kind == "number":
        return given
    # For the others pydantic takes only an int, and a schema may say 10.0 or 0.5.
    return {option: math.ceil(bound) if option in _ROUNDED_UP else math.floor(bound) for option, bound in given.items()}


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))
