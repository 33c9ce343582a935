"""The JSON form of what actions return, which the commands and the API share."""

import dataclasses
from decimal import Decimal


def plain(value: object) -> object:
    """A `default` for `json.dumps`. Dollars become text, so that they stay exact."""
    if isinstance(value, Decimal):
        return format(value, "f")
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"{type(value).__name__} has no JSON form.")
