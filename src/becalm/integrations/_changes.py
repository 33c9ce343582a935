"""What a tool changes in the context, deps and usage that its framework gives it."""

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Mapping
from sys import modules
from types import SimpleNamespace
from typing import Any, NamedTuple

from pydantic import BaseModel

from becalm.model.errors import Refused
from becalm.runtime.stacks import is_library

MAX_MEMBERS = 10_000
"""Of a larger list, set or dict only the length is watched."""

_SCALARS = (str, int, float, bytes, type(None))
_SEQUENCES = (list, set, deque, bytearray)

Path = tuple[str | int, ...]


class _Seen(NamedTuple):
    value: object
    contents: list[object]
    """For a value whose parts have no names: all that is in it, at any depth."""
    length: int


class Usage(NamedTuple):
    """The tool counts in a copy of its own, since other calls change the framework's meanwhile."""

    copy: object
    since: Callable[[Any], dict[str, Any] | None]
    """What the copy has gained on an earlier state of it, as plain data."""
    add: Callable[[dict[str, Any]], None]
    """Adds that to the framework's."""


class Changes:
    """The changes to some objects, by name. A replay makes them again in the objects that then have those names."""

    def __init__(self, objects: Mapping[str, object], usage: Usage | None = None) -> None:
        self._objects, self._usage = dict(objects), usage

    def snapshot(self) -> tuple[dict[Path, _Seen], object]:
        return _state(self._objects), self._usage and copy.deepcopy(self._usage.copy)

    def changes_since(self, snapshot: tuple[dict[Path, _Seen], object]) -> dict[str, Any]:
        (before, used), after = snapshot, _state(self._objects)
        replaced: set[Path] = set()
        changes: dict[str, Any] = {"set": [], "grown": []}
        for path, now in after.items():  # A holder comes before what it holds.
            if path[:-1] in replaced:
                replaced.add(path)
            elif path not in before or not _same(before[path], now):
                replaced.add(path)
                if not _is_connection(now.value):
                    changes["grown" if _has_grown(before.get(path), now) else "set"].append([list(path), now.value])
        kept = after.keys() - replaced
        changes["deleted"] = [list(path) for path in before if path not in after and path[:-1] in kept]
        changes["usage"] = self._usage and self._usage.since(used)
        return {name: value for name, value in changes.items() if value}

    def apply(self, changes: dict[str, Any], *, made_here: bool) -> None:
        if "usage" in changes and self._usage is not None:
            self._usage.add(changes["usage"])
        if made_here:
            return
        # A list that is as long already has outlived the execution, and may have other runs' items by now.
        grown = [(path, value) for path, value in changes.get("grown", ()) if not self._is_as_long(path, value)]
        for path, value in (*changes.get("set", ()), *grown):
            _set(self._holder(path), path[-1], value)
        for path in changes.get("deleted", ()):
            _delete(self._holder(path), path[-1])

    def _is_as_long(self, path: list[Any], value: list[object]) -> bool:
        present = _get(self._holder(path), path[-1])
        return isinstance(present, list) and len(present) >= len(value)

    def _holder(self, path: list[Any]) -> Any:
        holder: Any = self._objects
        for key in path[:-1]:
            if (holder := _get(holder, key)) is None:
                raise Refused(f"A tool changed {'.'.join(map(str, path))}, and the code no longer has {key}.")
        return holder


def _state(objects: dict[str, object]) -> dict[Path, _Seen]:
    state: dict[Path, _Seen] = {}
    entered: set[int] = set()
    waiting: deque[tuple[Path, object]] = deque([((name,), value) for name, value in objects.items()])
    while waiting:
        path, value = waiting.popleft()
        parts = None if id(value) in entered else _named_parts(value, private=len(path) == 1)
        contents = _contents(value) if parts is None and id(value) not in entered else []
        state[path] = _Seen(value, contents, len(value) if isinstance(value, list) else 0)
        if parts is not None:
            entered.add(id(value))
            waiting.extend(((*path, key), part) for key, part in parts.items())
    return state


def _named_parts(value: Any, *, private: bool = False) -> dict[Any, object] | None:
    """None for a value that is watched as a whole. A library's object is a client, and only its identity counts."""
    if isinstance(value, (*_SCALARS, *_SEQUENCES, tuple, type)) or callable(value):
        return None
    if isinstance(value, dict):
        return dict(value) if len(value) <= MAX_MEMBERS and all(type(key) in (str, int) for key in value) else None
    if is_library(getattr(modules.get(type(value).__module__), "__file__", None) or "<") and not _is_users(value):
        return None
    names = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    declared = bool(names) or isinstance(value, BaseModel | SimpleNamespace)
    names += [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
    # The private attributes of a client of the user's own are its connections and tokens.
    shown = (name for name in names if not name.startswith("__") and (private or declared or name[0] != "_"))
    return {name: getattr(value, name) for name in shown if hasattr(value, name)}


def _is_users(value: object) -> bool:
    """Agents may be installed as a package, and a script's classes have no file."""
    is_data = dataclasses.is_dataclass(value) or isinstance(value, BaseModel | SimpleNamespace)
    return (is_data and not _is_connection(value)) or type(value).__module__ == "__main__"


def _is_connection(value: object) -> bool:
    """One that a tool opens at its first need is opened again at the next."""
    return any(callable(getattr(type(value), name, None)) for name in ("close", "aclose", "__aexit__"))


def _contents(value: object) -> list[object]:
    found, entered = [value], set()
    for each in found:
        if isinstance(each, _SCALARS) or id(each) in entered:
            continue
        entered.add(id(each))
        if isinstance(each, (*_SEQUENCES, tuple, dict)):
            inside = [*each, *each.values()] if isinstance(each, dict) else list(each)
            found += [len(each), *(inside if len(found) + len(each) <= MAX_MEMBERS else ())]
        else:
            found += (_named_parts(each) or {}).values()
    return found


def _same(before: _Seen, after: _Seen) -> bool:
    ones, others = [before.value, *before.contents], [after.value, *after.contents]
    return len(ones) == len(others) and all(
        one is other or (isinstance(one, _SCALARS) and type(one) is type(other) and one == other)
        for one, other in zip(ones, others, strict=True)
    )


def _has_grown(before: _Seen | None, now: _Seen) -> bool:
    return before is not None and before.value is now.value and before.length < now.length


def _get(holder: Any, key: Any) -> Any:
    return holder.get(key) if isinstance(holder, dict) else getattr(holder, key, None)


def _set(holder: Any, key: Any, value: Any) -> None:
    """A list, set or dict is filled anew, because other code may hold it too."""
    present = _get(holder, key)
    if type(present) is type(value) and isinstance(present, (*_SEQUENCES, dict)):
        present.clear()
        getattr(present, "update" if isinstance(present, set | dict) else "extend")(value)
    elif isinstance(holder, dict):
        holder[key] = value
    else:
        setattr(holder, key, value)


def _delete(holder: Any, key: Any) -> None:
    if isinstance(holder, dict):
        holder.pop(key, None)
    elif hasattr(holder, key):
        delattr(holder, key)
