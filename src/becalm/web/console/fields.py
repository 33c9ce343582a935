"""The fields of the console's forms: how each shows a value, and reads what was typed.

A field's inputs are named by its key, and those of its parts by that key, a dot and a number.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, ClassVar, Literal

from becalm.model import schemas
from becalm.model.errors import BadInput
from becalm.model.names import visible
from becalm.model.numbers import read_number
from becalm.model.schemas import Misfit, Schema
from becalm.web.console.wording import plainly

REQUIRED: Any = object()
OMITTED: Any = object()
MAX_DEPTH = 40

Errors = dict[str, str]
"""By the key of the field that each stands beside."""

_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,100}(\.[0-9]{0,100})?|(\.[0-9]{1,100}))([eE][-+]?[0-9]{1,2})?")
_ESCAPE = re.compile(r"\\(?:[\\nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4})")


class Typed:
    """What is in a form's inputs, by name."""

    def __init__(self, texts: Mapping[str, str], untouched: Mapping[str, object] | None = None) -> None:
        self.texts = texts
        self.untouched = untouched or {}
        """By key, the values of the fields whose inputs are as they were first shown."""
        self._filled: set[str] = set()
        self._parts: dict[str, set[int]] = {}
        for key in (key for key, text in texts.items() if text.strip() and key.count(".") <= MAX_DEPTH):
            while key:
                self._filled.add(key)
                key, _, part = key.rpartition(".")
                if part.isascii() and part.isdigit() and len(part) < 9:
                    self._parts.setdefault(key, set()).add(int(part))

    def __getitem__(self, key: str) -> str:
        return self.texts.get(key, "")

    def is_filled(self, key: str) -> bool:
        return key in self._filled

    def parts(self, key: str) -> list[int]:
        """The numbers of the parts in which anything was typed."""
        return sorted(self._parts.get(key, ()))

    def differing(self, other: "Typed") -> set[str]:
        """The keys of the fields in which any input differs."""
        names = (name for name in {*self.texts, *other.texts} if self[name] != other[name])
        return {".".join(name.split(".")[:depth]) for name in names for depth in range(1, MAX_DEPTH + 2)}


@dataclass(frozen=True, kw_only=True)
class Field:
    """A field with no inputs, which stands only for `blank`."""

    kind: ClassVar[str] = "none"
    """Which of the macros in form.html draws it."""
    label: str
    hint: str = ""
    blank: Any = REQUIRED
    """The value if nothing is typed."""
    schema: Schema = field(default_factory=dict)
    """Its own limits, without those of its parts."""

    @property
    def required(self) -> bool:
        return self.blank is REQUIRED

    def fill(self, key: str, value: Any) -> dict[str, str]:
        """The inputs that show this value."""
        return {name: text for at, each, part in self.walk(key, value) for name, text in each._inputs(at, part).items()}

    def walk(self, key: str, value: Any) -> Iterator[tuple[str, "Field", Any]]:
        """This field and each that is inside it, with its key and its part of the value."""
        yield key, self, value
        for at, each, part in self._parts(key, value):
            yield from each.walk(at, part)

    def _parts(self, key: str, value: Any) -> Iterator[tuple[str, "Field", Any]]:
        return iter(())

    def _inputs(self, key: str, value: Any) -> dict[str, str]:
        return {}

    def read(self, key: str, typed: Typed, errors: Errors) -> Any:
        """The value, which means nothing if this has added to `errors`."""
        if key in typed.untouched:  # Inputs cannot tell every value apart, such as "" from None.
            return typed.untouched[key]
        if not typed.is_filled(key) and not self.required:
            return self.blank
        try:
            before = len(errors)
            value = self._read(key, typed, errors)
            if len(errors) == before:
                self._check(value)
            return value
        except Misfit as misfit:
            errors[key] = misfit.cause[:1].upper() + misfit.cause[1:]
        except BadInput as error:
            errors[key] = plainly(str(error).partition("\n")[0])
        return None

    def _read(self, key: str, typed: Typed, errors: Errors) -> Any:
        raise Misfit("This is nested too deeply to be filled in here.")

    def _check(self, value: Any) -> None:
        schemas.check(value, self.schema, self.schema)


@dataclass(frozen=True, kw_only=True)
class Text(Field):
    """Text, taken as it is typed."""

    kind = "text"
    input: Literal["text", "lines", "date"] = "text"
    escaped: bool = False
    """It holds characters that a text box would hide or change, so those are spelt out."""
    check: Callable[[str], object] | None = None
    suggestions: Sequence[str] = ()

    def _inputs(self, key: str, value: Any) -> dict[str, str]:
        text = "" if value is None else str(value)
        return {key: visible(text.replace("\\", "\\\\"), lines=True) if self.escaped else text}

    def _read(self, key: str, typed: Typed, errors: Errors) -> str:
        if not typed.is_filled(key):
            raise Misfit("Fill this in.")
        text = typed[key] if self.input == "lines" else typed[key].strip()
        if self.check is not None:
            self.check(text)
        return _ESCAPE.sub(lambda found: found[0].encode().decode("unicode_escape"), text) if self.escaped else text


@dataclass(frozen=True, kw_only=True)
class Number(Field):
    """A number. A decimal stays text, so that it keeps every digit."""

    kind = "number"
    type: Literal["integer", "number", "decimal"]

    def _inputs(self, key: str, value: Any) -> dict[str, str]:
        return {key: "" if value is None else format(value, "f") if isinstance(value, Decimal) else str(value)}

    def _read(self, key: str, typed: Typed, errors: Errors) -> object:
        if not (text := typed[key].strip()):
            raise Misfit("Fill this in.")
        if "," in text:
            raise Misfit("A comma can be read two ways. Write it without one.")
        found = _NUMBER.fullmatch(text if self.type == "integer" else text.removeprefix("$").strip())
        whole = found is not None and not any(found.groups())
        # 45.00 or $45 in a field for cents is surely meant as dollars, and must not become 45.
        if self.type == "integer" and not whole:
            raise Misfit("This takes a whole number, such as 1500, with no decimal point or currency sign.")
        if found is None:
            raise Misfit("This takes a number, such as 1500.25.")
        exact = format(Decimal(found[0]), "f")
        return exact if self.type == "decimal" else int(exact) if whole else read_number(exact)

    def _check(self, value: Any) -> None:
        try:
            super()._check(read_number(value) if isinstance(value, str) else value)
        except Misfit as misfit:  # What was typed is beside the error, and not rounded.
            raise Misfit(re.sub(r"(\.0)?, but got .*", ".", misfit.cause)) from None


@dataclass(frozen=True, kw_only=True)
class Choice(Field):
    """One of a few values, each with its label."""

    kind = "choice"
    choices: Sequence[tuple[str, Any]]
    by_value: bool = False
    """Its input is the value, which is text, and not the value's place: an address then stays good."""
    menu: bool = False
    unset: str = "Not given"

    @property
    def options(self) -> dict[str, str]:
        """Labels, by what the input sends."""
        return {value if self.by_value else str(place): label for place, (label, value) in enumerate(self.choices)}

    def _inputs(self, key: str, value: Any) -> dict[str, str]:
        pairs = zip(self.options, self.choices, strict=True)
        return {key: next((sent for sent, (_, it) in pairs if (type(it), it) == (type(value), value)), "")}

    def _read(self, key: str, typed: Typed, errors: Errors) -> object:
        for sent, (_, value) in zip(self.options, self.choices, strict=True):
            if sent == typed[key]:
                return value
        raise Misfit("Choose one.")


@dataclass(frozen=True, kw_only=True)
class Checks(Field):
    """A list of any of a few values."""

    kind = "checks"
    choices: Sequence[tuple[str, Any]]

    def _inputs(self, key: str, value: Any) -> dict[str, str]:
        chosen = value if isinstance(value, list) else []
        return {f"{key}.{place}": "on" for place, (_, it) in enumerate(self.choices) if it in chosen}

    def _read(self, key: str, typed: Typed, errors: Errors) -> list[object]:
        return [value for place, (_, value) in enumerate(self.choices) if typed[f"{key}.{place}"]]


@dataclass(frozen=True, kw_only=True)
class Lines(Field):
    """A list of short texts or numbers, one to a line."""

    kind = "lines"
    item: Field

    def _inputs(self, key: str, value: Any) -> dict[str, str]:
        return {key: "\n".join(self.item.fill(key, each)[key] for each in value) if isinstance(value, list) else ""}

    def _read(self, key: str, typed: Typed, errors: Errors) -> list[object]:
        items, faults = [], Errors()
        for number, line in enumerate(typed[key].split("\n"), 1):
            if line.strip():
                items.append(self.item.read("item", Typed({"item": line.strip()}), faults))
            if faults:
                raise Misfit(f"Line {number}: {faults['item']}")
        return items


@dataclass(frozen=True, kw_only=True)
class Group(Field):
    """An object's fields by name or, if `ordered`, a tuple's."""

    kind = "group"
    members: Mapping[str, Field]
    ordered: bool = False

    def _parts(self, key: str, value: Any) -> Iterator[tuple[str, Field, Any]]:
        named = dict(zip(self.members, value, strict=False)) if isinstance(value, list | tuple) else value
        for place, (name, member) in enumerate(self.members.items()):
            if isinstance(named, dict) and name in named:
                yield f"{key}.{place}", member, named[name]

    def _read(self, key: str, typed: Typed, errors: Errors) -> object:
        members = enumerate(self.members.items())
        values = {name: member.read(f"{key}.{place}", typed, errors) for place, (name, member) in members}
        given = {name: value for name, value in values.items() if value is not OMITTED}
        return list(given.values()) if self.ordered else given


@dataclass(frozen=True, kw_only=True)
class Rows(Field):
    """A list of anything or, if `named`, a mapping, whose item is then a tuple of a name and a value."""

    kind = "items"
    item: Field
    named: bool = False

    def _parts(self, key: str, value: Any) -> Iterator[tuple[str, Field, Any]]:
        items = list(value.items()) if isinstance(value, dict) else value if isinstance(value, list) else []
        return ((f"{key}.{place}.0", self.item, each) for place, each in enumerate(items))

    def _inputs(self, key: str, value: Any) -> dict[str, str]:
        """Marks each item, so that one which is empty is not taken for a spare row."""
        return {f"{key}.{place}.kept": "on" for place, _ in enumerate(self._parts(key, value))}

    def _read(self, key: str, typed: Typed, errors: Errors) -> object:
        places = [place for place in typed.parts(key) if not typed[f"{key}.{place}.remove"]]
        before, items = len(errors), [self.item.read(f"{key}.{place}.0", typed, errors) for place in places]
        if not self.named or len(errors) > before:
            return items
        if len(dict(items)) < len(items):
            raise Misfit("Two of these have the same name.")
        return dict(items)


@dataclass(frozen=True, kw_only=True)
class Either(Field):
    """A value of one of several types, each with what tells that a value is of it."""

    kind = "either"
    branches: Sequence[tuple[Field, Callable[[object], bool]]]

    def _parts(self, key: str, value: Any) -> Iterator[tuple[str, Field, Any]]:
        for place, (branch, takes) in enumerate(self.branches):
            if takes(value):
                yield f"{key}.{place}", branch, value
                return

    def _inputs(self, key: str, value: Any) -> dict[str, str]:
        return {key: next((at.rpartition(".")[2] for at, _, _ in self._parts(key, value)), "")}

    def _read(self, key: str, typed: Typed, errors: Errors) -> object:
        for place, (branch, _) in enumerate(self.branches):
            if typed[key] == str(place):
                return branch.read(f"{key}.{place}", typed, errors)
        raise Misfit("Choose one.")


@dataclass(frozen=True)
class Filled:
    """Fields, with what is in them and what is wrong with that."""

    fields: Mapping[str, Field]
    typed: Typed
    errors: Errors = field(default_factory=dict)

    @classmethod
    def showing(cls, fields: Mapping[str, Field], values: Mapping[str, object]) -> "Filled":
        inputs = (fields[key].fill(key, value) for key, value in values.items())
        return cls(fields, Typed({name: text for each in inputs for name, text in each.items()}))

    def read(self, editing: Mapping[str, object] | None = None) -> dict[str, Any]:
        """The values that were given. It adds to `errors`.

        If the fields began with the values in `editing`, only those that were changed, with their other parts kept.
        """
        differing = self.typed.differing(Filled.showing(self.fields, editing).typed) if editing else set()
        parts = (each for key, value in (editing or {}).items() for each in self.fields[key].walk(key, value))
        typed = Typed(self.typed.texts, {at: part for at, _, part in parts if at not in differing})
        values = {
            key: each.read(key, typed, self.errors) for key, each in self.fields.items() if key not in typed.untouched
        }
        return {key: value for key, value in values.items() if value is not OMITTED}
