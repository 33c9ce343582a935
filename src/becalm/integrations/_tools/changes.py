"""What a tool changes in the context, deps and usage that its framework gives it."""

import copy
import dataclasses
import inspect
from collections import deque
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property, reduce
from sys import modules
from types import SimpleNamespace
from typing import Any, NamedTuple

from pydantic import BaseModel

from becalm.model.errors import Refused
from becalm.runtime.adapters import is_library

MAX_MEMBERS = 10_000
"""Of a larger list, set or dict only the length is watched."""
MAX_INDEXED = 1_000
"""A longer list is watched as a whole."""

_SCALARS = (str, int, float, bytes, type(None))
_SEQUENCES = (list, set, deque, bytearray)

Path = tuple[str | int, ...]


class _Seen(NamedTuple):
    value: object
    contents: list[object]
    """For a list, its members. For a value whose parts have no names, all that is in it, at any depth."""
    keys: Collection[Any] = ()
    home: Path | None = None
    """Where this very object is watched, if that is elsewhere."""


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
        return _state(self._objects, {}), self._usage and copy.deepcopy(self._usage.copy)

    def changes_since(self, snapshot: tuple[dict[Path, _Seen], object]) -> dict[str, Any]:
        before, used = snapshot
        after = _state(self._objects, before)
        changes: dict[str, Any] = {"set": [], "filled": [], "grown": [], "deleted": [], "shared": []}
        kept: dict[Path, Path] = {(): ()}  # What a replay will have too, and where it was watched before.
        copied: set[Path] = set()
        for path, now in after.items():  # A holder comes before what it holds.
            if path[:-1] not in kept or (path[:-1] in copied and (*kept[path[:-1]], path[-1]) not in before):
                copied.update([path] if path[:-1] in copied else ())
                continue
            was = before.get(earlier := (*kept[path[:-1]], path[-1]))
            if was is None or not _same([was.value], [now.value]):
                if not _is_connection(now.value):
                    copied.add(path)
                    changes["set"] += [] if now.home else [[list(path), now.value]]
                continue
            was = before[earlier := was.home or earlier]
            if now.home or _same(was.contents, now.contents):
                changes["deleted"] += [[[*path, key]] for key in was.keys if key not in now.keys and not now.home]
            elif isinstance(now.value, list) and (start := _grown_from(was, now)) is not None:
                copied.add(path)
                changes["grown"].append([list(path), start, now.value[start:]])
            else:
                copied.add(path)
                changes["filled"].append([list(path), now.value])
                continue
            kept[path] = earlier
        changes["shared"] = [
            [list(path), list(now.home)] for path, now in after.items() if now.home and copied & {path, now.home}
        ]
        changed = [*copied, *(tuple(path) for (path,) in changes["deleted"])]
        holders = dict.fromkeys(path[:end] for path in changed for end in range(2, len(path)))
        changes["clients"] = [list(path) for path in holders if _is_connection(after[path].value)]
        changes["usage"] = self._usage and self._usage.since(used)
        return {name: value for name, value in changes.items() if value}

    def apply(self, changes: dict[str, Any], *, made_here: bool) -> None:
        if "usage" in changes and self._usage is not None:
            self._usage.add(changes["usage"])
        if made_here:
            return
        unopened = [path for path in changes.get("clients", ()) if reduce(_get, path, self._objects) is None]

        def recorded(kind: str) -> list[Any]:
            return [each for each in changes.get(kind, ()) if all(each[0][: len(path)] != path for path in unopened)]

        for path, value in recorded("set"):
            _set(self._at(path[:-1]), path[-1], value)
        for path, value in recorded("filled"):
            _fill(self._at(path), value)
        for path, start, added in recorded("grown"):
            # A list that is as long already has outlived the execution, and may have other runs' items by now.
            if len(present := self._at(path)) < start + len(added):
                present[start:] = added
        for (path,) in recorded("deleted"):
            _delete(self._at(path[:-1]), path[-1])
        for path, home in recorded("shared"):
            with suppress(AttributeError, ValueError):  # A frozen holder keeps its copy.
                _set(self._at(path[:-1]), path[-1], self._at(home))

    def _at(self, path: list[Any]) -> Any:
        found: Any = self._objects
        for key in path:
            if (found := _get(found, key)) is None:
                raise Refused(f"A tool changed {'.'.join(map(str, path))}, and the code no longer has {key}.")
        return found


def _state(objects: dict[str, object], before: dict[Path, _Seen]) -> dict[Path, _Seen]:
    """An object that is held twice is watched where it was `before`, if it is still there."""
    state: dict[Path, _Seen] = {}
    homes = {
        id(seen.value): path
        for path, seen in before.items()
        if (seen.keys or seen.contents) and reduce(_get, path, objects) is seen.value
    }
    waiting: deque[tuple[Path, Any]] = deque([((name,), value) for name, value in objects.items()])
    while waiting:
        path, value = waiting.popleft()
        if (home := homes.get(id(value), path)) != path:
            state[path] = _Seen(value, [], home=home)
            continue
        parts = _named_parts(value, private=len(path) == 1)
        if isinstance(value, list | tuple) and len(value) <= MAX_INDEXED:
            state[path] = _Seen(value, list(value) if isinstance(value, list) else [])
            parts = {index: part for index, part in enumerate(value) if not isinstance(part, _SCALARS)}
        elif parts is None:
            state[path] = _Seen(value, _contents(value) if isinstance(value, (*_SEQUENCES, dict)) else [])
        else:
            state[path] = _Seen(value, [], parts.keys())
        if isinstance(value, (*_SEQUENCES, dict)) or (parts is not None and not isinstance(value, tuple)):
            homes[id(value)] = path
        waiting.extend(((*path, key), part) for key, part in (parts or {}).items())
    return state


def _named_parts(value: Any, *, private: bool = False) -> dict[Any, object] | None:
    """None for a value that is watched as a whole. A library's object is a client, and only its identity counts."""
    if isinstance(value, (*_SCALARS, *_SEQUENCES, tuple, type, Enum)) or callable(value):
        return None
    if isinstance(value, dict):
        return dict(value) if len(value) <= MAX_MEMBERS and all(type(key) in (str, int) for key in value) else None
    if is_library(getattr(modules.get(type(value).__module__), "__file__", None) or "<") and not _is_users(value):
        return None
    if (row := _row_state(value)) is not None:  # Its database has the rest, and its session loads and drops that.
        return {name: vars(value)[name] for name in row.committed_state if name in vars(value)}
    names = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    declared = bool(names) or isinstance(value, BaseModel | SimpleNamespace)
    names += [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
    if isinstance(value, BaseModel):
        names += [*(value.model_extra or ()), *(value.__private_attributes__ if private else ())]
    # A cache is filled again at the next need, often with a key or a client.
    names = [name for name in names if not isinstance(inspect.getattr_static(type(value), name, None), cached_property)]
    # The private attributes of a client of the user's own are its connections and tokens.
    shown = (name for name in names if not name.startswith("__") and (private or declared or name[0] != "_"))
    return {name: getattr(value, name) for name in shown if hasattr(value, name)}


def _row_state(value: object) -> Any:
    """SQLAlchemy's account of a row that is in a session."""
    state = getattr(value, "__dict__", {}).get("_sa_instance_state")
    return state if state is not None and state.persistent else None


def _is_users(value: object) -> bool:
    """Agents may be installed as a package, and a script's classes have no file."""
    return (_is_data(value) and not _can_close(value)) or type(value).__module__ == "__main__"


def _is_data(value: object) -> bool:
    return dataclasses.is_dataclass(value) or isinstance(value, BaseModel | SimpleNamespace)


def _is_connection(value: object) -> bool:
    """One that a tool opens at its first need is opened again at the next. A ticket can be closed too."""
    if _is_data(value) and not hasattr(value, "__aexit__"):
        return _can_close(value) and any(_can_close(part) and not _is_data(part) for part in _contents(value))
    return _can_close(value)


def _can_close(value: object) -> bool:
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


def _same(ones: list[object], others: list[object]) -> bool:
    return len(ones) == len(others) and all(
        one is other or (isinstance(one, _SCALARS) and type(one) is type(other) and one == other)
        for one, other in zip(ones, others, strict=True)
    )


def _grown_from(was: _Seen, now: _Seen) -> int | None:
    """For a list that is longer than it was: the index from which it is new."""
    if isinstance(now.value, list) and len(now.value) > MAX_INDEXED:
        return 0 if len(now.contents) > len(was.contents) else None
    return len(was.contents) if _same(was.contents, now.contents[: len(was.contents)]) else None


def _get(holder: Any, key: Any) -> Any:
    if isinstance(holder, dict):
        return holder.get(key)
    if isinstance(key, int):
        return holder[key] if isinstance(holder, list | tuple) and key < len(holder) else None
    return getattr(holder, key, None)


def _set(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, dict | list):
        holder[key] = value
    elif not isinstance(holder, tuple):
        setattr(holder, key, value)


def _fill(present: Any, value: Any) -> None:
    """In place, because other code may hold the list, set or dict too."""
    present.clear()
    getattr(present, "update" if isinstance(present, set | dict) else "extend")(value)


def _delete(holder: Any, key: Any) -> None:
    if isinstance(holder, dict):
        holder.pop(key, None)
    elif (row := _row_state(holder)) is not None:  # The change has been written since.
        row.session.expire(holder, [key])
    elif hasattr(holder, key):
        delattr(holder, key)
