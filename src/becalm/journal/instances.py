"""Reads and writes an instance's state directly, so that none of its class's code runs."""

import contextlib
import dataclasses
import enum
import functools
import types
from typing import Any

from becalm.journal.classes import derives_from, is_model

_HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8
_BOOKKEEPING = frozenset({"__orig_class__", "__pydantic_private__", "__pydantic_extra__"})

# Not `str(value)` and so on, which a subclass may override.
PLAIN_VALUE: dict[type, Any] = {str: str.__str__, int: int.__int__, float: float.__float__}


def is_native(cls: type) -> bool:
    return not cls.__flags__ & _HEAP_TYPE or bool(cls.__flags__ & _IMMUTABLE_TYPE)


def native_base(cls: type) -> type:
    """Return the nearest base written in C, whose state is in no attribute."""
    return next(base for base in cls.__mro__ if is_native(base))


def kind_of(cls: type) -> str | None:
    """Return the tag under which instances of this class are stored, if they can be."""
    if issubclass(cls, BaseException):
        return "error"
    if issubclass(cls, enum.Enum):
        return "enum"
    base = native_base(cls)
    if base is object and is_model(cls):
        return "model"
    if base is object and dataclasses.is_dataclass(cls):
        return "dataclass"
    if base is tuple and hasattr(cls, "_fields"):
        return "namedtuple"
    if base in PLAIN_VALUE:
        return "subclass"
    if derives_from(cls, "pydantic.types", "_SecretBase"):
        return "secret"
    if derives_from(cls, "pydantic.networks", "_BaseUrl", "_BaseMultiHostUrl"):
        return "url"
    if cls.__module__.startswith("pydantic_core"):
        return {"Url": "url", "MultiHostUrl": "url", "TzInfo": "tzinfo"}.get(cls.__name__)
    return None


def dict_state(value: object) -> dict[str, Any]:
    """Return the instance's `__dict__`, without what it can compute again."""
    cls = type(value)
    return {
        name: item
        for name, item in getattr(value, "__dict__", {}).items()
        if name not in _BOOKKEEPING and not isinstance(_declared(cls, name), functools.cached_property)
    }


def state_of(value: object) -> dict[str, Any]:
    """Return the instance's attributes, slots included."""
    state = dict_state(value)
    for base in type(value).__mro__:
        if "__slots__" in vars(base):
            state.update(members_of(value, base))
    return state


def members_of(value: object, base: type) -> dict[str, Any]:
    """Return the slots, or the C struct's members, that one base gives to an instance."""
    members = {}
    for name, member in vars(base).items():
        if isinstance(member, types.MemberDescriptorType) and name not in ("__dict__", "__weakref__"):
            with contextlib.suppress(AttributeError):  # The slot is empty.
                members[name] = member.__get__(value)
    return members


def set_state(value: object, state: dict[str, Any]) -> None:
    cls = type(value)
    for name, item in state.items():
        member = _declared(cls, name)
        if isinstance(member, types.MemberDescriptorType):
            member.__set__(value, item)
        elif hasattr(value, "__dict__"):
            vars(value)[name] = item


def _declared(cls: type, name: str) -> object:
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None
