"""Noticing that a call changed an ignored argument. A replay skips the call, and would lose the change."""

import copy
import dataclasses
import re
import sqlite3
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from becalm.journal import codec
from becalm.model.errors import Unstorable

MAX_MEMBERS = 10_000
"""Of a larger value only the length is watched. People ignore such a value so as not to pay for it at each call."""

_CONTAINERS = (dict, list, tuple, set, deque)
_SCALARS = (str, int, float, bytes, type(None))
_WRITES = re.compile(r"\s*(insert|update|delete|merge|replace)\b", re.IGNORECASE)


class Watch(ExitStack):
    """Watches the ignored arguments of one attempt, for the length of a `with`."""

    def __init__(self, ignored: Iterable[str], values: dict[str, object]) -> None:
        """Data in `values` is replaced by a copy, so that other code's changes are not taken for the call's."""
        super().__init__()
        self._values = values
        self._shapes: dict[str, list[object]] = {}
        self._lengths: dict[str, int] = {}
        self._databases: list[tuple[str, _Alchemy | _Sqlite]] = []
        for name in ignored:
            value = values[name]
            if isinstance(value, _SCALARS):
                continue
            for each in (value, *(() if isinstance(value, _CONTAINERS) else _attributes(value))):
                if (database := self._database(each)) is not None:
                    self._databases.append((name, database))
            if name in ("self", "cls") or not _is_data(value):
                continue
            if (members := _members(value)) is not None:
                shared = {id(each): each for each in members if not _is_data(each)}
                with suppress(Exception):  # Its class may forbid copying, and then it cannot be watched.
                    values[name] = copy.deepcopy(value, shared)
                    self._shapes[name] = _shape(values[name])
            elif isinstance(value, _CONTAINERS):
                values[name] = copy.copy(value)
                self._lengths[name] = len(value)

    def changed(self) -> str | None:
        """The first argument whose data the call has changed."""
        values: dict[str, Any] = self._values
        changed = [name for name, shape in self._shapes.items() if not _same(shape, _shape(values[name]))]
        changed += [name for name, length in self._lengths.items() if len(values[name]) != length]
        return next(iter(changed), None)

    def uncommitted(self) -> str | None:
        """The first argument in whose transaction the call has left writes."""
        return next((name for name, database in self._databases if database.has_new_writes()), None)

    def committed_for_others(self) -> str | None:
        """The first argument whose rows, pending since before the call, are no longer so."""
        return next((name for name, database in self._databases if database.lost_pending()), None)

    def _database(self, value: Any) -> "_Alchemy | _Sqlite | None":
        if isinstance(value, sqlite3.Connection):
            return _Sqlite(value)
        if "sqlalchemy" not in sys.modules or not any(
            c.__module__.startswith("sqlalchemy.") for c in type(value).__mro__
        ):
            return None
        from sqlalchemy import Connection, orm

        value = getattr(value, "sync_session", None) or getattr(value, "sync_connection", value)
        return _Alchemy(value, self) if isinstance(value, orm.Session | Connection) else None


class _Sqlite:
    """A connection of sqlite3."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._changes = self._uncommitted()

    def has_new_writes(self) -> bool:
        return self._uncommitted() > self._changes

    def lost_pending(self) -> bool:
        return False  # Its driver does not tell writes from a bare BEGIN.

    def _uncommitted(self) -> int:
        try:
            return self._connection.total_changes if self._connection.in_transaction else 0
        except sqlite3.ProgrammingError:  # It is closed, or another thread's.
            return 0


class _Alchemy:
    """A Session or a Connection of SQLAlchemy."""

    def __init__(self, target: Any, stack: ExitStack) -> None:
        from sqlalchemy import event, orm

        self._target, self._wrote = target, False
        self._is_session = isinstance(target, orm.Session)
        self._before = self._pending()
        listeners: dict[str, Any] = {"after_cursor_execute": self._executed, "commit": self._end, "rollback": self._end}
        if self._is_session:
            listeners = {
                "after_flush": self._flushed,
                "do_orm_execute": self._executing,
                "after_transaction_end": self._left,
            }
        for name, listener in listeners.items():
            event.listen(target, name, listener)
            stack.callback(event.remove, target, name, listener)

    def has_new_writes(self) -> bool:
        return self._wrote or bool(self._pending() - self._before)

    def lost_pending(self) -> bool:
        return bool(self._before - self._pending())

    def _pending(self) -> set[int]:
        session = self._target
        if not self._is_session:
            return set()
        return {id(row) for row in (*session.new, *session.deleted, *filter(session.is_modified, session.dirty))}

    def _flushed(self, *_: object) -> None:
        self._wrote = True

    def _executing(self, state: Any) -> None:
        if state.is_insert or state.is_update or state.is_delete or _WRITES.match(getattr(state.statement, "text", "")):
            self._wrote = True

    def _executed(self, connection: Any, cursor: object, statement: str, *_: object) -> None:
        levels = (connection.get_execution_options().get("isolation_level"), connection.default_isolation_level)
        autocommit = "AUTOCOMMIT" in levels or getattr(connection.connection, "autocommit", None) is True
        if _WRITES.match(statement) and not autocommit:
            self._wrote = True

    def _left(self, session: object, transaction: Any) -> None:
        if transaction.parent is None:
            self._wrote = False

    def _end(self, *_: object) -> None:
        self._wrote = False


def _attributes(value: object) -> Iterable[object]:
    attributes = getattr(value, "__dict__", None)
    return list(attributes.values()) if type(attributes) is dict else ()


def _is_data(value: object) -> bool:
    """A container, or a dataclass or model that holds nothing but data. One with a client in it is a client."""
    if isinstance(value, _CONTAINERS):
        return type(value).__module__ in ("builtins", "collections")
    if isinstance(value, type) or not (dataclasses.is_dataclass(value) or hasattr(type(value), "model_fields")):
        return False
    try:
        codec.encode(value, "", codec.Context(secrets=[]), portable=False)
    except Unstorable:
        return False
    return True


def _parts(value: Any) -> Iterator[object]:
    if isinstance(value, Mapping):
        yield from (part for pair in list(value.items()) for part in pair)
    elif isinstance(value, _CONTAINERS):
        yield from list(value)
    elif dataclasses.is_dataclass(value):
        yield from (getattr(value, field.name, None) for field in dataclasses.fields(value))
    else:  # A model. Its __dict__ also holds cached properties.
        yield from (vars(value).get(name) for name in type(value).model_fields)
        yield value.model_extra


def _members(value: object) -> list[object] | None:
    """The value and everything in it, level by level. None if that is too much."""
    members, seen = [value], set()
    for each in members:
        if not isinstance(each, _SCALARS) and id(each) not in seen and _is_data(each):
            seen.add(id(each))
            members += [*_parts(each), None]
            if len(members) > MAX_MEMBERS:
                return None
    return members


def _shape(value: object) -> list[object]:
    return _members(value) or []


def _same(before: list[object], after: list[object]) -> bool:
    return len(before) == len(after) and all(
        one is other or (isinstance(one, _SCALARS) and type(one) is type(other) and one == other)
        for one, other in zip(before, after, strict=True)
    )
