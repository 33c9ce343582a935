"""The console's forms: reading what they send, and fields with which a reviewer seldom has to write JSON."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl

from fastapi import Depends, Request

from becalm.fleet.reviews import ReviewInfo
from becalm.model.errors import BadInput
from becalm.model.jsontext import parse_json
from becalm.model.names import visible
from becalm.model.schemas import Schema, resolve

MAX_FIELDS = 500
MAX_CHOICES = 12


async def _read(request: Request) -> dict[str, str]:
    body = await request.body()
    try:
        pairs = parse_qsl(body.decode("ascii"), keep_blank_values=True, errors="strict", max_num_fields=MAX_FIELDS)
    except ValueError:
        raise BadInput("The form could not be read. Reload the page and send it again.") from None
    # Browsers send every line break as CRLF.
    return {name: value.replace("\r\n", "\n") for name, value in pairs}


Form = Annotated[dict[str, str], Depends(_read)]


@dataclass(frozen=True)
class Input:
    name: str
    kind: Literal["text", "number", "choice", "json"]
    text: str = ""
    """What the field holds at first."""
    choices: dict[str, str] = field(default_factory=dict)
    """Labels, by the JSON that each stands for."""
    required: bool = True

    @property
    def key(self) -> str:
        return f"value.{self.name}"

    def read(self, form: Mapping[str, str]) -> object:
        if self.key not in form:
            raise BadInput(f"Give a value for {self.name}.")
        return form[self.key] if self.kind == "text" else parse_json(form[self.key], self.name)


def for_edit(review: ReviewInfo) -> dict[str, Input]:
    return {
        name: _holding(name, schema, review.args[name])
        for name, schema in review.editable.items()
        if name in review.args
    }


def edit_from(review: ReviewInfo, form: Mapping[str, str]) -> dict[str, object]:
    """Only the fields that were changed: the others keep their recorded value and its exact type."""
    return {name: each.read(form) for name, each in for_edit(review).items() if form.get(each.key) != each.text}


def for_answer(review: ReviewInfo) -> dict[str, Input]:
    root = review.answer_schema or {}
    if not (fields := _fields(root)):
        return {"answer": _empty("answer", root, root, required=True)}
    required = resolve(root, root).get("required", ())
    return {name: _empty(name, schema, root, required=name in required) for name, schema in fields.items()}


def answer_from(review: ReviewInfo, form: Mapping[str, str]) -> object:
    given = {name: each.read(form) for name, each in for_answer(review).items() if each.required or form.get(each.key)}
    return given if _fields(review.answer_schema or {}) else given["answer"]


def _fields(root: Schema) -> dict[str, Schema]:
    fields: dict[str, Schema] = resolve(root, root).get("properties", {})
    return fields


def _empty(name: str, schema: Schema, root: Schema, *, required: bool) -> Input:
    schema = resolve(schema, root)
    if choices := _choices(schema):
        return Input(name, "choice", choices=choices, required=required)
    kinds: dict[Any, Literal["text", "number"]] = {"string": "text", "integer": "number", "number": "number"}
    return Input(name, kinds.get(str(schema.get("type")), "json"), required=required)


def _holding(name: str, schema: Schema, value: object) -> Input:
    choices = _choices(resolve(schema, schema))
    if json.dumps(value) in choices:
        return Input(name, "choice", json.dumps(value), choices)
    if type(value) in (int, float):
        return Input(name, "number", json.dumps(value))
    if isinstance(value, str) and visible(value, lines=True) == value:
        return Input(name, "text", value)
    # A text box would hide such characters, or change them. JSON spells them out.
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return Input(name, "json", text if visible(text, lines=True) == text else json.dumps(value, indent=2))


def _choices(schema: Schema) -> dict[str, str]:
    if schema.get("type") == "boolean":
        return {"true": "Yes", "false": "No"}
    values = schema.get("enum", ())
    return {json.dumps(value): str(value) for value in values} if len(values) <= MAX_CHOICES else {}
