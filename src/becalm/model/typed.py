"""Fitting JSON that a person gave, such as an answer or an edit, to an annotation."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from becalm.model import numbers
from becalm.model.conversion import convert
from becalm.model.errors import BadInput
from becalm.model.names import visible
from becalm.model.schemas import Misfit, Schema, check
from becalm.model.signatures import signature_of

if TYPE_CHECKING:
    from pydantic import TypeAdapter


def coerce(annotation: object, value: object, what: str, scope: Callable[..., object] = lambda: None) -> object:
    """Convert the value to the annotation's type, or raise BadInput. Names are looked up in `scope`'s module."""
    return _fit(partial(convert, _adapter(annotation, scope)), value, what)


def coerce_result(fn: Callable[..., object], value: object) -> object:
    return coerce(signature_of(fn).return_annotation, value, "the result", fn)


def coerce_parameter(fn: Callable[..., object], name: str, value: object) -> object:
    return coerce(signature_of(fn).parameters[name].annotation, value, name, fn)


def schema_for(annotation: object) -> Schema:
    from becalm.model.annotations import json_schema

    return json_schema(_adapter(annotation, lambda: None))


def takes_a_secret(annotation: object) -> bool:
    from becalm.model.annotations import names_a_secret

    return names_a_secret(_adapter(annotation, lambda: None))


def check_against(schema: Schema, value: object, what: str) -> None:
    """For when only the stored schema is at hand. Whatever `coerce` accepts passes."""
    _fit(partial(check, schema=schema, root=schema), value, what)


def _adapter(annotation: object, scope: Callable[..., object]) -> "TypeAdapter[Any]":
    from becalm.model.annotations import adapter_for

    return adapter_for(scope, inspect.Parameter("it", inspect.Parameter.POSITIONAL_ONLY, annotation=annotation))


def _fit(validate: Callable[[Any], object], value: object, what: str) -> object:
    try:
        return validate(numbers.unpacked(value))
    except Misfit as misfit:
        raise BadInput(visible(f"That does not fit {what}{misfit.path}: {misfit.cause}")) from None
