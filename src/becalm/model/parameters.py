"""Matches values to an agent's parameters by position or by name. Their types are checked in `inputs`."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from becalm.model.errors import BadInput
from becalm.model.names import brief, suggestion, visible
from becalm.model.schemas import Schema, branches

Parameter = dict[str, Any]

POSITIONAL = ("positional_only", "positional_or_keyword")
ARGS = "var_positional"
KWARGS = "var_keyword"


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Reduce a name to what stays the same across `Customer ID`, `customer-id` and `customerId`."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def match_name(key: str, names: Collection[str]) -> str | None:
    """Return the name that the key spells exactly, or else the only one that it spells loosely."""
    if key in names:
        return key
    loose = [name for name in names if fold(name) == fold(str(key))]
    return loose[0] if len(loose) == 1 else None


def of_kind(schema: Schema, *kinds: str) -> list[Parameter]:
    return [parameter for parameter in schema["parameters"] if parameter["kind"] in kinds]


def sole_parameter(schema: Schema, json_type: str) -> tuple[Parameter, Schema] | None:
    """Return the agent's only required parameter and its shape, if it takes that JSON type."""
    required = [parameter for parameter in schema["parameters"] if parameter["required"]]
    if len(required) != 1:
        return None
    root = required[0]["schema"]
    shapes = [shape for shape in branches(root, root) if shape.get("type") == json_type]
    if not shapes:
        return None
    return required[0], shapes[0] if len(shapes) == 1 else {"type": json_type}


def by_position(agent: str, schema: Schema, args: Sequence[object]) -> dict[str, object]:
    """Name positional arguments exactly as a Python call would."""
    names = [parameter["name"] for parameter in of_kind(schema, *POSITIONAL)]
    named = dict(zip(names, args, strict=False))
    if len(args) > len(names):
        if not (rest := of_kind(schema, ARGS)):
            cause = f"was given {len(args)} argument{'s' * (len(args) != 1)} by position, but takes {len(names)}."
            if of_kind(schema, "keyword_only"):
                cause += " A keyword-only parameter goes by name, in input= or --input."
            raise _mismatch(agent, schema, cause)
        named[rest[0]["name"]] = list(args[len(names) :])
    return _complete(agent, schema, named)


def by_name(agent: str, schema: Schema, given: Mapping[str, object]) -> dict[str, object]:
    """Return the values under their parameters' names. Doing so twice changes nothing."""
    kinds = {parameter["name"]: parameter["kind"] for parameter in schema["parameters"]}
    rest = next((name for name, kind in kinds.items() if kind == KWARGS), None)
    named: dict[str, object] = {}
    extra: dict[str, object] = {}
    for key, value in given.items():
        name = match_name(key, kinds)
        if name is not None and name != rest:
            if name in named:
                raise _mismatch(agent, schema, f"was given {name} twice. Keep one.")
            named[name] = value
        elif key == rest and isinstance(value, dict):
            extra.update(value)
        elif rest is not None:
            extra[key] = value
        # A file's id column names the run, and is stored with the input when the parameters are unknown.
        elif fold(str(key)) != "id":
            raise _mismatch(agent, schema, f"has no parameter {brief(key)}.{suggestion(str(key), kinds)}")
    if twice := [key for key in extra if kinds.get(key) in ("positional_or_keyword", "keyword_only")]:
        raise _mismatch(agent, schema, f"was given {twice[0]} twice. Keep one.")
    if rest is not None and extra:
        named[rest] = extra
    return _complete(agent, schema, named)


def _complete(agent: str, schema: Schema, named: dict[str, object]) -> dict[str, object]:
    parameters = schema["parameters"]
    if missing := [p["name"] for p in parameters if p["required"] and p["name"] not in named]:
        raise _mismatch(agent, schema, f"is missing a value for {', '.join(missing)}.")
    return {p["name"]: named[p["name"]] for p in parameters if p["name"] in named}


def _mismatch(agent: str, schema: Schema, cause: str) -> BadInput:
    signature = f"{agent}({', '.join(_spelled(schema['parameters']))})"
    return BadInput(visible(f"Agent {agent} {cause} Give input that fits {signature}."))


def _spelled(parameters: list[Parameter]) -> Iterable[str]:
    starred = False
    for parameter in parameters:
        name, kind = parameter["name"], parameter["kind"]
        if kind == "keyword_only" and not starred:
            yield "*"
        starred = starred or kind in (ARGS, "keyword_only")
        if kind in (ARGS, KWARGS):
            yield f"*{name}" if kind == ARGS else f"**{name}"
        else:
            yield name if parameter["required"] else f"{name}=..."
