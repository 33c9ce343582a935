"""Keeps secrets out of an agent's input, which is stored and shown."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from becalm.model.errors import BadInput
from becalm.model.jsontext import parse_json
from becalm.model.names import HIDDEN
from becalm.model.parameters import ARGS, KWARGS, match_name
from becalm.model.schemas import SECRET, Schema, branches, resolve

INSTEAD = "Give the name of the secret instead, and read its value inside the call that needs it."


def takes_secrets(schema: Schema) -> bool:
    return SECRET in json.dumps(schema)


def secret_parameter(schema: Schema, named: Mapping[str, object]) -> str | None:
    """The first parameter that is given a secret, or something that holds one."""
    masked = without_secrets(schema, named)
    return next((name for name in named if masked[name] != named[name] or named[name] == HIDDEN), None)


def refuse_secrets(agent: str, schema: Schema, named: Mapping[str, object]) -> None:
    if name := secret_parameter(schema, named):
        raise BadInput(f"Agent {agent} is given a secret in {name}, and a run's input is stored and shown. {INSTEAD}")


def without_secrets(schema: Schema, named: Mapping[str, object]) -> dict[str, object]:
    masked = dict(named)
    for parameter in schema["parameters"]:
        name, root = parameter["name"], parameter["schema"]
        if name in named:
            shape = {ARGS: {"items": root}, KWARGS: {"additionalProperties": root}}.get(parameter["kind"], root)
            masked[name] = _masked(named[name], shape, root)
    return masked


def _masked(value: Any, schema: object, root: Schema) -> Any:
    if value is None or not isinstance(schema, dict):
        return value
    if any(SECRET in shape for shape in (resolve(schema, root), *branches(schema, root))):
        return HIDDEN
    for shape in branches(schema, root):
        value = _masked_inside(value, shape, root)
    return value


def _masked_inside(value: Any, shape: Schema, root: Schema) -> Any:
    if isinstance(value, dict):
        fields, others = shape.get("properties", {}), shape.get("additionalProperties")
        return {key: _masked(item, fields.get(match_name(key, fields), others), root) for key, item in value.items()}
    if isinstance(value, list):
        first = shape.get("prefixItems", [])
        return [
            _masked(item, first[at] if at < len(first) else shape.get("items"), root) for at, item in enumerate(value)
        ]
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):  # As a CSV cell holds an object.
        with suppress(BadInput):
            parsed = parse_json(value, "the text")
            return value if (masked := _masked_inside(parsed, shape, root)) == parsed else masked
    return value
