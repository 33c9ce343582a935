"""An agent's input: describing it, naming it, checking it and passing it.

A stored input is a dict by parameter name, or a list of positional values if the names were not known when
the run started. `*args` is a list under its parameter's name, and `**kwargs` a dict.
"""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from becalm.model import numbers
from becalm.model.conversion import Ambiguous, convert
from becalm.model.errors import BadInput
from becalm.model.jsontext import parse_json
from becalm.model.names import brief, visible
from becalm.model.parameters import ARGS, KWARGS, Parameter, by_name, by_position, fold, match_name, sole_parameter
from becalm.model.schemas import SCALAR_TYPES, UNCHECKED, Misfit, Schema, branches, check, plainly_fits, scalar
from becalm.model.signatures import signature_of

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_FEW = 100


def schema_of(fn: Callable[..., object]) -> dict[str, Any]:
    """Describe the function's parameters in JSON. An annotation that cannot be read counts as Any."""
    from becalm.model.annotations import json_schema

    adapters = _adapters(fn)
    return {"parameters": [{**p, "schema": json_schema(adapters[p["name"]])} for p in _outline(fn)]}


def _outline(fn: Callable[..., object]) -> list[Parameter]:
    return [
        {
            "name": p.name,
            "kind": p.kind.name.lower(),
            "required": p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD),
        }
        for p in _parameters(fn)
    ]


@lru_cache(maxsize=1024)
def _parameters(fn: Callable[..., object]) -> tuple[inspect.Parameter, ...]:
    return tuple(signature_of(fn).parameters.values())


@lru_cache(maxsize=1024)
def _adapters(fn: Callable[..., object]) -> "dict[str, TypeAdapter[Any]]":
    from becalm.model.annotations import adapter_for

    return {parameter.name: adapter_for(parameter.annotation, fn) for parameter in _parameters(fn)}


def name_input(agent: str, schema: Schema, given: object) -> dict[str, object]:
    """Name a JSON input: a list is positional, a dict is by name, and anything else is the first argument.

    A list or dict that does not fit that way is the one required argument, if that takes such a value.
    """
    if isinstance(given, dict):
        return _name_dict(agent, schema, given)
    if isinstance(given, list):
        return _name_list(agent, schema, given)
    return by_position(agent, schema, [given])


def _name_dict(agent: str, schema: Schema, given: dict[str, object]) -> dict[str, object]:
    try:
        return by_name(agent, schema, given)
    except BadInput:
        if (sole := sole_parameter(schema, "object")) is None:
            raise
        parameter, shape = sole
        fields = shape.get("properties", {})
        # The argument is there under its own name, so the fault is a misspelt neighbour.
        if isinstance(given.get(parameter["name"]), dict) and parameter["name"] not in fields:
            raise
    if shape.get("additionalProperties") is False and len(given) > len(fields) + _FEW and UNCHECKED not in shape:
        # It will be refused, which a few of its keys are enough for.
        given = dict(islice(given.items(), len(fields) + _FEW)) | {
            name: given[name] for name in fields if name in given
        }
    renamed = {match_name(key, fields) or key: value for key, value in given.items()}
    if len(renamed) < len(given):
        renamed = given
    if shape.get("additionalProperties") is False:
        renamed = {key: value for key, value in renamed.items() if key in fields or fold(key) != "id"}
    return {parameter["name"]: renamed}


def _name_list(agent: str, schema: Schema, given: list[object]) -> dict[str, object]:
    if (sole := sole_parameter(schema, "array")) is None:
        return by_position(agent, schema, given)
    whole: dict[str, object] = {sole[0]["name"]: given}
    try:
        named = by_position(agent, schema, given)
    except BadInput:
        return whole
    if not isinstance(given[0], list | tuple | set | frozenset):
        return whole
    return whole if not _fits(agent, schema, named) and _fits(agent, schema, whole) else named


def _fits(agent: str, schema: Schema, named: Mapping[str, object]) -> bool:
    try:
        check_input(agent, schema, named)
    except BadInput:
        return False
    return True


def check_input(agent: str, schema: Schema, named: Mapping[str, object]) -> None:
    """Check input against a published schema. Whatever `coerce_input` accepts passes."""
    named = by_name(agent, schema, named)
    for parameter in schema["parameters"]:
        name, root = parameter["name"], parameter["schema"]
        if name in named and (parameter["kind"] == ARGS or not plainly_fits(named[name], root)):
            _argument(agent, parameter, named[name], partial(check, schema=root, root=root))


def coerce_input(
    agent: str, fn: Callable[..., object], named: Mapping[str, object], *, exact: bool = True
) -> dict[str, object]:
    """Validate input against the function's annotations, and convert it to their types.

    Unless `exact`, the numbers in JSON that a cell holds are read as floats, as they were for runs of format 1.
    """
    outline, adapters = _outline(fn), _adapters(fn)

    def validate(name: str, value: object) -> object:
        return convert(adapters[name], value if exact else numbers.as_floats(value))

    named = by_name(agent, {"parameters": outline}, named)
    return {
        name: _argument(agent, parameter, named[name], partial(validate, name))
        for parameter in outline
        if (name := parameter["name"]) in named
    }


def _argument(agent: str, parameter: Parameter, value: object, validate: Callable[[Any], object]) -> object:
    name, kind = parameter["name"], parameter["kind"]
    if kind == KWARGS and isinstance(value, dict):
        return {key: _value(agent, key, item, validate) for key, item in value.items()}
    if kind == ARGS:
        items = _value(agent, name, value, _as_list)
        return [_value(agent, f"{name}[{index}]", item, validate) for index, item in enumerate(items)]
    return _value(agent, name, value, validate)


def _as_list(value: object) -> list[object]:
    if not isinstance(value, list | tuple):
        raise Misfit(f'expected a JSON list, such as ["a", "b"], but got {brief(value)}.')
    return list(value)


def _value(agent: str, name: str, value: object, validate: Callable[[Any], Any]) -> Any:
    try:
        return _or_as_json(value, validate)
    except Misfit as misfit:
        cause = f"{name}{misfit.path}: {misfit.cause}"
    except RecursionError:
        cause = f"{name}: it is nested too deeply. Flatten it."
    raise BadInput(visible(f"The input does not fit agent {agent} at {cause}"))


def _or_as_json(value: object, validate: Callable[[Any], object]) -> object:
    """Validate the value, or else the JSON that it spells, which is how a CSV cell holds a list."""
    try:
        return validate(value)
    except Misfit as misfit:
        if not isinstance(value, str) or isinstance(misfit, Ambiguous):
            raise
        try:
            parsed = parse_json(value, "the text")
        except BadInput:
            raise misfit from None
        try:
            return validate(parsed)
        except Misfit as inner:
            raise (inner if inner.path else misfit) from None


def call_arguments(fn: Callable[..., object], named: Mapping[str, object]) -> tuple[list[object], dict[str, object]]:
    """Return the positional and keyword arguments with which to call the function."""
    agent = getattr(fn, "__name__", "function")
    values: dict[str, Any] = by_name(agent, {"parameters": _outline(fn)}, named)
    spread = any(p.kind is p.VAR_POSITIONAL and p.name in values for p in _parameters(fn))
    args: list[object] = []
    kwargs: dict[str, object] = {}
    for p in _parameters(fn):
        if p.kind is p.VAR_POSITIONAL:
            args.extend(_value(agent, p.name, values.get(p.name, []), _as_list))
        elif p.kind is p.VAR_KEYWORD:
            kwargs.update(values.get(p.name, {}))
        elif p.kind is p.POSITIONAL_ONLY or (spread and p.kind is p.POSITIONAL_OR_KEYWORD):
            args.append(values.get(p.name, p.default))
        elif p.name in values:
            kwargs[p.name] = values[p.name]
    return args, kwargs


def same_input(agent: str, schema: Schema, one: object, other: object) -> bool:
    """Whether two JSON inputs mean the same to the agent, as "5" in a CSV cell and 5 do for an int."""
    try:
        first, second = (name_input(agent, schema, given) for given in (one, other))
    except BadInput:
        return False
    schemas = {parameter["name"]: parameter["schema"] for parameter in schema["parameters"]}
    return first.keys() == second.keys() and all(_same(first[name], second[name], schemas[name]) for name in first)


def _same(one: object, other: object, schema: Schema) -> bool:
    if isinstance(one, str) == isinstance(other, str):
        return one == other and isinstance(one, bool) == isinstance(other, bool)
    text, value = (one, other) if isinstance(one, str) else (other, one)
    kinds = {str(branch.get("type")) for branch in branches(schema, schema)}
    for kind in kinds & {*SCALAR_TYPES, "array", "object"}:
        with suppress(Misfit, BadInput):
            if (parse_json(str(text), "the text") if kind in ("array", "object") else scalar(kind, text)) == value:
                return True
    return False
