"""JSON numbers as they were written, so that one meant for a Decimal never passes through a float."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any, Self


class Number(float):
    """A float that remembers its text. Pydantic makes a Decimal from a float's `str`, and a float from its value."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __repr__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Number, (self.text,)


def read_number(text: str) -> float:
    """A plain float, if that prints as the text does."""
    number = float(text)
    return number if repr(number) == text else Number(text)


def packed(value: Any) -> Any:
    """Plain JSON, with each Number as the codec stores it: `{"$": "number", "value": "19.90"}`."""
    return _replaced(value, lambda number: {"$": "number", "value": number.text})


def unpacked(value: Any) -> Any:
    return _replaced(value, lambda number: number)


def as_floats(value: Any) -> Any:
    return _replaced(value, float)


def shown(value: Any) -> Any:
    """Plain JSON for people, with a number as text if a float would round it."""
    return _replaced(value, _shown)


def _shown(number: Number) -> float | str:
    with suppress(ArithmeticError):  # Its exponent is beyond a Decimal's.
        if Decimal(repr(float(number))) == Decimal(number.text):
            return float(number)
    return number.text


def _replaced(value: Any, replace: Callable[[Number], object]) -> Any:
    """Replace the numbers in JSON, whether they are packed or not."""
    cls = type(value)
    if cls is list:
        return [_replaced(item, replace) for item in value]
    if cls is dict:
        if len(value) == 2 and value.get("$") == "number" and type(value.get("value")) is str:
            with suppress(ValueError):
                return replace(Number(value["value"]))
        return {key: _replaced(item, replace) for key, item in value.items()}
    return replace(value) if cls is Number else value


def holds_a_number(value: Any) -> bool:
    cls = type(value)
    return cls is Number or (cls in (list, dict) and any(map(holds_a_number, value.values() if cls is dict else value)))


def floats_in_place(value: Any, seen: set[int]) -> Any:
    """Make floats of the Numbers that validation passed on untouched, as it does for `Any`."""
    if type(value) is Number:
        return float(value)
    if isinstance(value, tuple | frozenset | set):
        items = [floats_in_place(item, seen) for item in value]
        same = all(new is old for new, old in zip(items, value, strict=True))
        return value if same else getattr(type(value), "_make", type(value))(items)
    if id(value) in seen:
        return value
    seen.add(id(value))
    if isinstance(value, dict | list | deque):
        for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
            value[key] = floats_in_place(item, seen)
    elif hasattr(type(value), "__pydantic_fields__") or hasattr(type(value), "__dataclass_fields__"):
        names = getattr(type(value), "__dataclass_fields__", None) or vars(value)
        for name in [*names, "__pydantic_extra__"]:
            if (new := floats_in_place(old := getattr(value, name, None), seen)) is not old:
                object.__setattr__(value, name, new)
    return value
