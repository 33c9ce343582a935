"""Converts an input, an answer or an edit to an annotation's type, without guessing at ambiguous text."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Any

from becalm.model import numbers
from becalm.model.errors import BadInput
from becalm.model.names import brief, visible
from becalm.model.schemas import Misfit, Schema, check
from becalm.model.signatures import signature_of

if TYPE_CHECKING:
    from pydantic import TypeAdapter

# A thousand in much of the world, though pydantic reads it as 1.
DOTTED_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}\.000")
# A spreadsheet's count of days, or 20300131, though pydantic reads both as seconds since 1970.
DAY_NUMBER = re.compile(r"[0-9]{1,8}(?:\.[0-9]+)?")


class Ambiguous(Misfit):
    """Text that pydantic would convert, but perhaps not to what its writer meant."""


def convert(adapter: "TypeAdapter[Any]", value: object) -> object:
    exact = numbers.holds_a_number(value)
    result = _validated(adapter, value, exact)
    return numbers.floats_in_place(result, set()) if exact else result


def _validated(adapter: "TypeAdapter[Any]", value: object, exact: bool) -> object:
    from pydantic import ValidationError

    try:
        result = adapter.validate_python(value)
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        # Strict types take a date or a tuple in its JSON form only from JSON text.
        if first["type"].endswith("_type") or first["type"] == "is_instance_of":
            with suppress(ValueError, TypeError):
                result = adapter.validate_json(json.dumps(value))
                # That shows that it fits, but it reads every number as a float.
                return adapter.validate_python(value, strict=False) if exact else result
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
        got = "Add it." if first["type"] == "missing" else f"Got {brief(first['input'])}."
        raise Misfit(f"{first['msg'].rstrip('.')}. {got}", path) from None
    except Exception as error:
        raise Misfit(f"its validator raised {type(error).__name__}: {error}") from error
    if type(result) is int and isinstance(value, str) and DOTTED_THOUSANDS.fullmatch(value):
        raise ambiguous_number(value)
    if isinstance(result, date) and isinstance(value, str) and DAY_NUMBER.fullmatch(value):
        raise ambiguous_date(value)
    return result


def ambiguous_date(text: str) -> Misfit:
    return Ambiguous(f"{brief(text)} can be read as several dates. Write it like 2030-01-31.")


def ambiguous_number(text: str) -> Misfit:
    small, large = text.partition(".")[0], text.replace(".", "")
    return Ambiguous(f"{brief(text)} can be read two ways. Write {small} or {large}.")


def coerce(annotation: object, value: object, what: str, scope: Callable[..., object] = lambda: None) -> object:
    """Convert the value to the annotation's type, or raise BadInput. Names are looked up in `scope`'s module."""
    from becalm.model.annotations import adapter_for

    return _fit(partial(convert, adapter_for(annotation, scope)), value, what)


def coerce_result(fn: Callable[..., object], value: object) -> object:
    return coerce(signature_of(fn).return_annotation, value, "the result", fn)


def coerce_parameter(fn: Callable[..., object], name: str, value: object) -> object:
    return coerce(signature_of(fn).parameters[name].annotation, value, name, fn)


def schema_for(annotation: object, scope: Callable[..., object] = lambda: None, *, defaults: bool = True) -> Schema:
    """Describe a value that a person is to give, with its descriptions. Names are looked up in `scope`'s module."""
    from becalm.model.annotations import adapter_for, json_schema_for_people

    return json_schema_for_people(adapter_for(annotation, scope), defaults=defaults)


def result_schema(fn: Callable[..., object]) -> Schema:
    return schema_for(signature_of(fn).return_annotation, fn)


def parameter_schema(fn: Callable[..., object], name: str) -> Schema:
    """Without defaults, which may be secrets: an edit begins from the call's own values."""
    return schema_for(signature_of(fn).parameters[name].annotation, fn, defaults=False)


def takes_a_secret(annotation: object) -> bool:
    from becalm.model.annotations import adapter_for, names_a_secret

    return names_a_secret(adapter_for(annotation))


def check_against(schema: Schema, value: object, what: str) -> None:
    """For when only the stored schema is at hand. Whatever `coerce` accepts passes."""
    _fit(partial(check, schema=schema, root=schema), value, what)


def _fit(validate: Callable[[Any], object], value: object, what: str) -> object:
    try:
        return validate(numbers.unpacked(value))
    except Misfit as misfit:
        raise BadInput(visible(f"That does not fit {what}{misfit.path}: {misfit.cause}")) from None
