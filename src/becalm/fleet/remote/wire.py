"""Arguments, results and errors as JSON, between a client and `becalm serve`.

Each side builds only the classes of becalm's that the action's own signature names. A user's value travels as the tree
that a journal would keep, so the server stores it without knowing its class.
"""

import dataclasses
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import Any, get_args, get_type_hints

from becalm.journal import codec
from becalm.journal.codec import Encoded, Tree
from becalm.journal.encode import MAX_PLAIN_INT_BITS
from becalm.model import errors
from becalm.model.errors import BecalmError, NotVerified
from becalm.model.numbers import Number

PATH = "/api/v1/calls/"
KEY = "idempotency-key"
"""The header with a call's random key, which is the same in each attempt at it."""

Classes = Mapping[str, type]

_WRITE: dict[type, Callable[[Any], Tree]] = {
    int: hex,
    bytes: lambda data: b64encode(data).decode(),
    Decimal: str,
    Number: repr,
    datetime: datetime.isoformat,
    timedelta: lambda span: span // timedelta(microseconds=1),
    Encoded: lambda value: value.tree,
}
_READ: dict[str, Callable[[Any], object]] = {
    "int": lambda text: int(text, 16),
    "bytes": b64decode,
    "Decimal": Decimal,
    "Number": Number,
    "datetime": datetime.fromisoformat,
    "timedelta": lambda count: timedelta(microseconds=count),
    "Encoded": Encoded.checked,
}


def pack(value: Any, classes: Classes, other: Callable[[Any], object] | None = None) -> Tree:
    """`other` turns a value that has no form here into one that has."""
    cls: type = type(value)
    if value is None or cls in (str, bool, float) or (cls is int and value.bit_length() <= MAX_PLAIN_INT_BITS):
        return value
    if cls is list:
        return [pack(item, classes, other) for item in value]
    if cls is dict and all(type(key) is str and key != "$" for key in value):
        return {key: pack(item, classes, other) for key, item in value.items()}
    if cls is dict:
        return {"$": "dict", "value": [pack(list(pair), classes, other) for pair in value.items()]}
    if cls is tuple:
        return {"$": "tuple", "value": pack(list(value), classes, other)}
    if cls in _WRITE:
        return {"$": cls.__name__, "value": _WRITE[cls](value)}
    if classes.get(cls.__name__) is cls:
        return {"$": cls.__name__, "value": {name: pack(getattr(value, name), classes, other) for name in _fields(cls)}}
    if other is None:
        raise TypeError(f"{cls.__name__} has no form in which it can be sent.")
    return pack(other(value), classes, other)


def unpack(tree: Tree, classes: Classes) -> Any:
    """Fields that this release does not know are left out, so that a newer server can add some."""
    if type(tree) is list:
        return [unpack(item, classes) for item in tree]
    if type(tree) is not dict:
        return tree
    if "$" not in tree:
        return {key: unpack(item, classes) for key, item in tree.items()}
    tag, value = tree["$"], tree["value"]
    if tag in ("dict", "tuple"):
        return (dict if tag == "dict" else tuple)(unpack(value, classes))
    if tag in _READ:
        return _READ[tag](value)
    cls = classes[tag]
    return cls(**{name: unpack(value[name], classes) for name in _fields(cls) if name in value})


@cache
def classes_in(*annotations: Any) -> Classes:
    """The dataclasses and named tuples that these annotations name, and that their fields do."""
    found: dict[str, type] = {}
    waiting = list(annotations)
    while waiting:
        hint = waiting.pop()
        if isinstance(hint, type) and _fields(hint) and found.get(hint.__name__) is not hint:
            if found.setdefault(hint.__name__, hint) is not hint:
                raise TypeError(f"Two classes that are sent together have the name {hint.__name__}.")
            waiting += get_type_hints(hint).values()
        waiting += get_args(hint)
    return found


@cache
def _fields(cls: type) -> tuple[str, ...]:
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls) if field.init)
    return getattr(cls, "_fields", ())


def pack_error(error: BecalmError | TypeError) -> dict[str, Any]:
    """As the nearest class that users can name."""
    kind = next(cls for cls in type(error).__mro__ if cls.__module__ in (errors.__name__, "builtins"))
    return {"kind": kind.__name__, "message": str(error), "entry": getattr(error, "entry", None)}


def unpack_error(told: dict[str, Any]) -> Exception:
    kind = TypeError if told["kind"] == "TypeError" else vars(errors).get(told["kind"], BecalmError)
    return NotVerified(told["message"], told["entry"]) if kind is NotVerified else kind(told["message"])


def event(**fields: Tree) -> bytes:
    """A server-sent event. JSON has no line break with which a user's text could end it."""
    return b"data: " + codec.dumps(fields) + b"\n\n"
