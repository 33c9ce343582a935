"""Turns a function's annotations into pydantic validators and JSON Schema.

This module imports pydantic, which is slow to load, so import it inside functions.
"""

import inspect
import json
import typing
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import typing_extensions
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from becalm.model.schemas import DEFAULTED, FINITE, SECRET, UNCHECKED, Schema

_OPAQUE_TYPES = ("function-before", "function-wrap", "function-plain", "call", "generator", "named-tuple")
_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
_LOOSENING = ("custom_init", "missing", "on_error", "strip_whitespace", "coerce_numbers_to_str")
_LOOSENING_CONFIG = ("validate_by_name", "populate_by_name", "str_strip_whitespace", "coerce_numbers_to_str")


def adapter_for(annotation: object, fn: Callable[..., object] = lambda: None) -> TypeAdapter[Any]:
    """Return a validator, or one for Any if pydantic cannot read the annotation. Its names are those of `fn`."""
    if annotation is inspect.Parameter.empty:
        return TypeAdapter(Any)
    try:
        # One at a time, so that a name imported only for type checkers spoils just its own parameter.
        holder = SimpleNamespace(__annotations__={"it": annotation})
        names = getattr(inspect.unwrap(fn), "__globals__", {})
        annotation = typing.get_type_hints(holder, names, include_extras=True)["it"]
        with warnings.catch_warnings(action="ignore"):
            adapter: TypeAdapter[Any] = TypeAdapter(_portable(annotation))
    except Exception:
        return TypeAdapter(Any)
    return adapter if adapter.pydantic_complete else TypeAdapter(Any)


def _portable(annotation: Any) -> Any:
    """Pydantic refuses `typing.TypedDict` on Python 3.11, but takes the same from typing_extensions."""
    if not typing.is_typeddict(annotation):
        return annotation
    fields = typing.get_type_hints(annotation, include_extras=True)
    make: Any = typing_extensions.TypedDict
    optional: Any = typing.NotRequired
    for name, hint in fields.items():
        fields[name] = optional[_portable(hint)] if name in annotation.__optional_keys__ else _portable(hint)
    return make(annotation.__name__, fields)


def json_schema(adapter: TypeAdapter[Any], generator: type[GenerateJsonSchema] | None = None) -> Schema:
    """Describe what the validator accepts, or anything if that cannot be said in JSON."""
    try:
        with warnings.catch_warnings(action="ignore"):
            schema = adapter.json_schema(schema_generator=generator or _AsValidated)
        plain: Schema = json.loads(json.dumps(schema, allow_nan=False))
    except Exception:
        return {}
    return plain


def json_schema_for_people(adapter: TypeAdapter[Any], *, defaults: bool) -> Schema:
    """The same, with what a form shows beside its fields."""
    return json_schema(adapter, _WithDefaults if defaults and not names_a_secret(adapter) else _Described)


def names_a_secret(adapter: TypeAdapter[Any]) -> bool:
    """Whether a SecretStr or SecretBytes is anywhere in the type. Only pydantic's own description marks them."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return '"writeOnly": true' in json.dumps(adapter.json_schema())
    except Exception:
        return False


class _AsValidated(GenerateJsonSchema):
    """Describes what validation accepts, and marks the parts where only the agent's own code can tell."""

    def generate_inner(self, schema: Any) -> Schema:
        # Metadata holds hand-written JSON Schema, which need not agree with the validator.
        result = super().generate_inner({**schema, "metadata": {}})
        # Nothing else in a core schema tells a SecretStr, a SecretBytes or a Secret from what it wraps.
        if getattr(schema.get("serialization", {}).get("function"), "__name__", "").startswith("_serialize_secret"):
            result = {**result, SECRET: True}
        if not _accepts_more(schema):
            return result
        if "ref" in schema:
            self.resolve_ref_schema(result)[UNCHECKED] = True
        return {**result, UNCHECKED: True}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}

    def default_schema(self, schema: Any) -> Schema:
        # A default may be a secret, and the description is stored.
        return {**self.generate_inner(schema["schema"]), DEFAULTED: True}

    def decimal_schema(self, schema: Any) -> Schema:
        number = {"type": "number", **({} if schema.get("allow_inf_nan") else {FINITE: True})}
        return {"anyOf": [{"type": "string", "format": "decimal"}, number]}


class _Described(_AsValidated):
    """Adds descriptions, and the bounds of decimals."""

    def generate_inner(self, schema: Any) -> Schema:
        result = super().generate_inner(schema)
        description = schema.get("metadata", {}).get("pydantic_js_updates", {}).get("description")
        return {**result, "description": description} if description else result

    def decimal_schema(self, schema: Any) -> Schema:
        result = super().decimal_schema(schema)
        result["anyOf"][1] |= {word: float(schema[key]) for key, word in _BOUNDS.items() if schema.get(key) is not None}
        return result


class _WithDefaults(_Described):
    """Adds defaults too."""

    def default_schema(self, schema: Any) -> Schema:
        result = super().default_schema(schema)
        with suppress(KeyError, ValueError, TypeError):  # It is made by a function, or JSON cannot hold it.
            result["default"] = json.loads(json.dumps(self.encode_default(schema["default"]), allow_nan=False))
        return result


def _accepts_more(schema: Mapping[str, Any]) -> bool:
    config = schema.get("config") or {}
    # A dataclass lists only names here; its fields are in the schema inside it.
    fields = schema.get("fields", []) if schema["type"] != "dataclass" else []
    fields = fields.values() if isinstance(fields, dict) else fields
    return (
        schema["type"] in _OPAQUE_TYPES
        or any(schema.get(key) for key in _LOOSENING)
        or any(config.get(key) for key in _LOOSENING_CONFIG)
        or any(isinstance(field.get("validation_alias"), list) for field in fields)
    )
