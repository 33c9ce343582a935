"""What actions return, as JSON and as text. The commands, the console and the API share these forms."""

import dataclasses
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, TypeVar

T = TypeVar("T")


def from_row(result: type[T], row: object, /, **given: Any) -> T:
    """Make a result whose fields, apart from those given, are the row's attributes of the same names."""
    return result(**{name: getattr(row, name) for name in result.__annotations__ if name not in given}, **given)


def plain(value: object) -> object:
    """A `default` for `json.dumps`. Dollars become text, so that they stay exact."""
    if isinstance(value, Decimal):
        return format(value, "f")
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"{type(value).__name__} has no JSON form.")


def utc(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC"
