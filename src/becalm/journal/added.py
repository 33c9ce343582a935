"""Types that the codec does not know by itself: those of well-known libraries, and those that users register."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from becalm.journal.classes import key_of
from becalm.model.errors import BadInput, Refused

T = TypeVar("T")
Fields = dict[str, Any]


class Added(NamedTuple):
    """How a type is stored: as its tag and some storable fields, of which `value` is the one that people are shown."""

    tag: str
    dump: Callable[[Any], Fields]
    load: Callable[[Fields], object]
    only_in_errors: bool = False
    """So much is left out that the copy can only be read. As an argument it would do the wrong thing."""
    trim: Callable[[Fields, Callable[[str], str] | None, bool], None] | None = None
    """Changes the fields, given the call's mask and whether they are part of an error."""


def by_tag(*types: Added) -> dict[str, Added]:
    return {added.tag: added for added in types}


class Unsupported(Exception):
    """This value of a known type cannot be stored. The text completes the sentence "It …"."""


# Each of these modules has `TYPES`, and `tag_of(cls)`. It is imported when a value of its library is first met.
_LIBRARIES = {
    "aiohttp": "http",
    "httpx": "http",
    "httpx2": "http",
    "multidict": "http",
    "numpy": "arrays",
    "pandas": "frames",
    "requests": "http",
    "stripe": "stripe_objects",
}
_by_class: dict[type, Added] = {}
_by_name: dict[str, tuple[type, Added]] = {}


def register_type(
    cls: type[T], *, dump: Callable[[T], object], load: Callable[[Any], T], name: str | None = None
) -> None:
    """Let instances of exactly this class be recorded: `dump` gives storable data, and `load` rebuilds one from it.

    Call it at the top level of a module that every worker imports. Records hold `name`, by default the class's.
    """
    if not isinstance(cls, type) or not callable(dump) or not callable(load):
        raise BadInput("register_type takes a class and two functions: register_type(Money, dump=str, load=Money).")
    name = cls.__qualname__ if name is None else name
    if name in _by_name and key_of(other := _by_name[name][0]) != key_of(cls):
        raise BadInput(f"The name {name} is already registered, for {key_of(other)}. Give this class another: name=...")
    added = Added("registered", lambda value: {"class": name, "value": dump(value)}, lambda kept: load(kept["value"]))
    _by_class[cls], _by_name[name] = added, (cls, added)


def for_class(cls: type) -> Added | None:
    if cls in _by_class:
        return _by_class[cls]
    library = _library(str(cls.__module__))
    added: Added | None = library and library.TYPES.get(library.tag_of(cls))
    return added


def for_tree(tree: dict[str, Any]) -> Added | None:
    if tree["$"] == "registered":
        if tree["class"] not in _by_name:
            raise Refused(
                f"Cannot load a recorded {tree['class']}: no type of that name is registered. "
                "Call becalm.register_type for it at the top of the agent's module."
            )
        return _by_name[tree["class"]][1]
    library = _library(tree["$"])
    added: Added | None = library and library.TYPES.get(tree["$"])
    return added


def _library(dotted: str) -> Any:
    name = _LIBRARIES.get(dotted.partition(".")[0])
    return name and importlib.import_module(f"becalm.journal.libraries.{name}")
