"""Making a form's field from the JSON Schema of a type, so that nobody has to write JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from becalm.model import schemas
from becalm.model.names import visible
from becalm.model.schemas import Misfit, Schema, branches, resolve
from becalm.web.console import fields
from becalm.web.console.fields import OMITTED, REQUIRED, Checks, Choice, Either, Field, Group, Lines, Number, Rows, Text
from becalm.web.console.values import one_line

MAX_BUTTONS = 6
MAX_CHECKS = 30
MAX_INPUTS = 1000

_KINDS: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    list: "array",
    dict: "object",
}
_NAMES = {"string": "Text", "integer": "A whole number", "number": "A number", "decimal": "A number"}
_NAMES |= {"boolean": "Yes or no", "array": "A list", "object": "Named values", "null": "Nothing"}
_SCALARS = [{"type": kind} for kind in ("string", "number", "boolean")]
_ANYTHING: list[Schema] = [
    *_SCALARS,
    {"type": "array", "items": {"type": "string"}},
    {"type": "object", "additionalProperties": {"anyOf": _SCALARS}},
]
_LIMITS = {
    "minimum": "At least {}.",
    "exclusiveMinimum": "More than {}.",
    "maximum": "At most {}.",
    "exclusiveMaximum": "Less than {}.",
    "minLength": "At least {} characters.",
    "maxLength": "At most {} characters.",
    "minItems": "At least {}.",
    "maxItems": "At most {}.",
    "pattern": "It must match {}",
}
_FORMATS = {"date-time": "Such as 2030-01-31T09:30:00Z.", "time": "Such as 09:30.", "duration": "Such as PT30S."}


def for_new_value(schema: Schema, label: str) -> Field:
    """For an answer or a result. With no type, the person says of which kind it is, and nothing is taken as blank."""
    return _Maker(schema, editing=False).field(schema, label, [])


def for_edit(schema: Schema, label: str, value: object) -> Field:
    """For changing this value. Where the type says nothing, the value's own shape counts."""
    made = _Maker(schema, editing=True).field(schema, label, [value])
    if len(made.fill("", value)) > MAX_INPUTS:  # The page would be too large to open, or its form to send.
        return Field(label=label, hint="It has too many parts to be edited here.")
    return made


@dataclass(frozen=True)
class _Maker:
    """`samples` are the values that a field will be asked to show."""

    root: Schema
    editing: bool
    inside: tuple[str, ...] = ()
    """The definitions that enclose the field, since a type can hold itself."""

    def field(self, schema: Schema, label: str, samples: Sequence[Any], optional: bool = False) -> Field:
        about, given = resolve(schema, self.root), [each for each in samples if each is not None]
        members = [each for each in branches(schema, self.root) if each.get("format") != "decimal"]
        if len(members) < len(branches(schema, self.root)):
            members = [each | {"type": "decimal"} if each.get("type") == "number" else each for each in members]
        nullable = any(each.get("type") == "null" for each in members)
        members = [each for each in members if each.get("type") != "null"]
        if not all({"type", "enum", "const"} & each.keys() for each in members):
            members, nullable = _like(given), len(given) < len(samples)
            members += [] if samples or optional else [{"type": "null"}]
        made = self._of_any(members, label, given)
        if optional and not self.editing:
            made = replace(made, blank=OMITTED)
        elif nullable:
            made = replace(made, blank=None)
        default = (
            f"If left empty: {_label(about['default'])}." if about.get("default") not in (None, "", [], {}) else ""
        )
        return replace(made, hint=" ".join(filter(None, [str(about.get("description", "")), made.hint, default])))

    def _of_any(self, members: list[Schema], label: str, samples: list[Any]) -> Field:
        if not members:
            return Field(label=label, hint="It has no value.")
        if all(map(_choices, members)):
            choices = [choice for each in members for choice in _choices(each)]
            return Choice(label=label, choices=choices, menu=len(choices) > MAX_BUTTONS)
        if len(members) == 1:
            return self._of_one(members[0], label, samples)
        takers = [partial(self._takes, each) for each in members]
        made = [
            self._of_one(
                each, each.get("title") or _NAMES.get(str(each.get("type")), "One of these"), [*filter(takes, samples)]
            )
            for each, takes in zip(members, takers, strict=True)
        ]
        return Either(label=label, branches=list(zip(made, takers, strict=True)))

    def _takes(self, schema: Schema, value: object) -> bool:
        kind = schema.get("type")
        wanted = {"integer": ("number",), "decimal": ("number", "string")}.get(str(kind), (kind,))
        try:
            schemas.check(value, schema | {"type": "number"} if kind == "decimal" else schema, self.root)
        except Misfit:
            return False
        return kind is None or _KINDS.get(type(value), "null") in wanted

    def _of_one(self, schema: Schema, label: str, samples: list[Any]) -> Field:
        kind, ref = schema.get("type"), schema.get("$ref")
        limits = {word: schema[word] for word in (*_LIMITS, "format", "uniqueItems") if word in schema}
        hints = [words.format(_label(schema[word])) for word, words in _LIMITS.items() if word in schema]
        own: dict[str, Any] = {"label": label, "hint": " ".join(hints), "schema": {"type": kind, **limits}}
        if kind == "null":
            return Field(label=label, blank=None)
        if choices := _choices(schema):
            return Choice(label=label, choices=choices, menu=len(choices) > MAX_BUTTONS)
        if kind in ("integer", "number", "decimal"):
            own["hint"] = " ".join(["A whole number.", *hints] if kind == "integer" else hints)
            own["schema"]["type"] = "number"
            return Number(type=kind, **own)
        if kind == "string":
            return self._text(schema, own, samples)
        if (ref and self.inside.count(ref) > 1 and not samples) or len(self.inside) > fields.MAX_DEPTH // 3:
            return Field(label=label, hint="It is nested too deeply to be filled in here.")
        inner = replace(self, inside=(*self.inside, ref or ""))
        if kind == "array":
            return inner._list(schema, own, [each for each in samples if isinstance(each, list)])
        return inner._object(schema, own, [each for each in samples if isinstance(each, dict)])

    def _text(self, schema: Schema, own: dict[str, Any], samples: list[Any]) -> Text:
        format = schema.get("format")
        escaped = any(visible(str(each), lines=True) != str(each) for each in samples)
        spelt = "What cannot be seen is spelt out, as \\u200b is, and a backslash is doubled." if escaped else ""
        own["hint"] = " ".join(filter(None, [own["hint"], _FORMATS.get(str(format)), spelt]))
        may_be_empty = self.editing and not format and not schema.get("minLength")
        input: Any = "date" if format == "date" else "text" if format else "lines"
        return Text(input=input, escaped=escaped, blank="" if may_be_empty else REQUIRED, **own)

    def _list(self, schema: Schema, own: dict[str, Any], samples: list[list[Any]]) -> Field:
        if first := schema.get("prefixItems"):
            members = {
                str(n): self.field(part, f"Item {n + 1}", [each[n] for each in samples if n < len(each)])
                for n, part in enumerate(first)
            }
            return replace(Group(members=members, ordered=True, **own), hint="")
        items = [item for each in samples for item in each]
        item = self.field(schema.get("items") or ({} if items else {"anyOf": _SCALARS}), "Item", items)
        if isinstance(item, Choice) and len(item.choices) <= MAX_CHECKS:
            # Ticks cannot show an order or a repeat.
            if all(each == [value for _, value in item.choices if value in each] for each in samples):
                return Checks(choices=item.choices, **own)
        elif isinstance(item, Text | Number) and all(map(_fits_a_line, items)):
            return replace(Lines(item=item, **own), hint=f"One to a line. {own['hint']}".strip())
        return Rows(item=item, **own)

    def _object(self, schema: Schema, own: dict[str, Any], samples: list[dict[str, Any]]) -> Field:
        if properties := schema.get("properties"):
            members = {}
            for name, part in properties.items():
                optional, held = (
                    name not in schema.get("required", ()),
                    [each[name] for each in samples if name in each],
                )
                member = self.field(part, name, held, optional)
                # An edit gives every field that has a default. A TypedDict's key may be absent.
                absent = optional and schemas.DEFAULTED not in part and len(held) < max(1, len(samples))
                members[name] = replace(member, blank=OMITTED) if absent else member
            return Group(members=members, **own)
        part, values = schema.get("additionalProperties"), [value for each in samples for value in each.values()]
        name = self.field({"type": "string", "minLength": 1}, "Name", [name for each in samples for name in each])
        value = self.field(part if isinstance(part, dict) else {} if values else {"anyOf": _SCALARS}, "Value", values)
        pair = Group(label="Item", members={"name": replace(name, hint=""), "value": value}, ordered=True)
        return Rows(item=pair, named=True, **own)


def _like(samples: Sequence[Any]) -> list[Schema]:
    """The types of these values, or of anything if there are none."""
    if len(samples) == 1 and isinstance(samples[0], dict) and samples[0]:
        return [{"type": "object", "properties": {name: {} for name in samples[0]}, "required": list(samples[0])}]
    return [{"type": kind} for kind in dict.fromkeys(_KINDS[type(each)] for each in samples)] or list(_ANYTHING)


def _choices(schema: Schema) -> list[tuple[str, Any]]:
    listed = [schema["const"]] if "const" in schema else schema.get("enum")
    return [(_label(value), value) for value in listed or ([True, False] if schema.get("type") == "boolean" else [])]


def _label(value: object) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    return value if isinstance(value, str) else one_line(value).removesuffix(".0")


def _fits_a_line(item: object) -> bool:
    return item is not None and (text := str(item)) == text.strip() != "" and "\n" not in text
