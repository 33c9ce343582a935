"""Stores errors and rebuilds them. Neither direction raises: a failure must always be recordable."""

import contextlib
import types
from collections.abc import Callable
from typing import Any

from becalm.journal import classes, instances
from becalm.journal.classes import Context
from becalm.journal.decode import Decoder
from becalm.journal.encode import Encoder, TooDeep
from becalm.journal.leaves import Placeholder
from becalm.journal.masking import Mask, masked
from becalm.journal.trees import MAX_BYTES, MAX_DEPTH, Tree, dumps

MAX_MESSAGE_CHARS = 10_000
MAX_ERROR_BYTES = MAX_BYTES // 4
_MAX_LINKED_ERRORS = 10_000
_STANDS_IN = "__becalm_stands_in__"

# An AttributeError's `obj` is whatever object lacked the attribute, and a group's members go separately.
_SKIPPED_MEMBERS = frozenset({"__suppress_context__", "obj", "message", "exceptions"})


def write_error(error: BaseException, context: Context, depth: int) -> Tree:
    tree = _Writer(context.without_secrets()).error(error, context, depth)
    return tree if context.mask is None else masked(tree, context.mask)


class _Writer:
    """Writes one error and those linked to it, within one allowance of bytes."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.room = MAX_ERROR_BYTES
        self.count = 0
        self.open: set[int] = set()

    def error(self, error: BaseException, _: Context, depth: int) -> Tree:
        if id(error) in self.open or self.count >= _MAX_LINKED_ERRORS or self.room <= 0:
            raise TooDeep
        cls = type(error)
        message = _text(str, error, self.context.mask)
        tree = {"$": "error", **classes.name_of(cls), "message": message, "bases": _bases(cls)}
        if _STANDS_IN not in vars(cls):
            self.context.classes[classes.key_of(cls)] = cls
        self.room -= len(dumps(tree))
        self.count += 1
        self.open.add(id(error))
        with contextlib.suppress(Exception):
            self.add_details(tree, error, depth + 1)
        self.open.remove(id(error))
        return tree

    def add_details(self, tree: Tree, error: BaseException, depth: int) -> None:
        if isinstance(error, BaseExceptionGroup):
            members = (self.piece(member, depth) for member in error.exceptions)
            tree["group"] = {"title": _text(str, error.message), "errors": [each for each in members if each]}
        elif _is_validation_error(type(error)):
            tree["validation"] = self.validation(error, depth)
        else:
            tree["args"] = [self.argument(each, depth) for each in error.args if self.room > 0]
        if state := _state(error):
            tree["attributes"] = {name: self.piece(item, depth) for name, item in state.items() if name.isidentifier()}
        if error.__cause__ is not None and (cause := self.piece(error.__cause__, depth)):
            tree["cause"] = cause

    def validation(self, error: Any, depth: int) -> Tree:
        lines = [
            {name: self.argument(item, depth) for name, item in line.items()}
            for line in error.errors(include_url=False)
            if self.room > 0
        ]
        return {"title": error.title, "lines": lines}

    def argument(self, value: object, depth: int) -> Tree:
        tree = self.piece(value, depth)
        if tree is None and value is not None:
            mask = self.context.mask
            return self.piece(Placeholder(_text(str, value, mask), _text(repr, value, mask)), 0)
        return tree

    def piece(self, value: object, depth: int) -> Tree:
        """Return the value's tree, or None if it cannot be stored or does not fit."""
        room = self.room
        with contextlib.suppress(Exception):
            # Errors within errors take more stack than other values, so they count for more depth.
            encoder = Encoder(self.context, True, self.error)
            encoder.in_error = True
            tree = encoder.tree(value, min(depth + 1, MAX_DEPTH))
            size = len(dumps(tree))
            if size <= room:
                self.room = room - size
                return tree
        self.room = room
        return None


def _text(show: Callable[[object], str], value: object, mask: Mask | None = None) -> str:
    """It is masked before it is cut, which could leave half of a secret."""
    try:
        text = mask(show(value)) if mask else show(value)
    except Exception:
        return f"<unprintable {type(value).__name__}>"
    return text[: MAX_MESSAGE_CHARS - 1] + "…" if len(text) > MAX_MESSAGE_CHARS else str.__str__(text)


def _bases(cls: type) -> list[Tree]:
    if _STANDS_IN in vars(cls):
        return [dict(base) for base in vars(cls)[_STANDS_IN]]
    if cls.__module__ == "builtins":
        return []
    return [classes.name_of(base) for base in cls.__mro__[1:] if _is_error(base) and base is not BaseException]


def _state(error: BaseException) -> dict[str, Any]:
    state = instances.state_of(error)
    for base in filter(instances.is_native, type(error).__mro__):
        # An unset member reads as None, yet OSError prints differently once None is assigned to it.
        for name, item in instances.members_of(error, base).items():
            if item is not None and name not in _SKIPPED_MEMBERS:
                state[name] = item
    return state


def _is_error(cls: type) -> bool:
    return issubclass(cls, BaseException) and _STANDS_IN not in vars(cls)


def _is_validation_error(cls: type) -> bool:
    return classes.derives_from(cls, "pydantic_core", "ValidationError")


def read_error(tree: Tree, context: Context) -> BaseException:
    context = context.without_secrets()
    with contextlib.suppress(Exception):
        error = _build(_find(tree, context), tree, context)
        if _text(str, error) == tree["message"]:
            return error
    # The class is gone, or its __str__ needs something that could not be stored.
    for bases in _loaded_bases(tree, context):
        with contextlib.suppress(Exception):
            return _build(_stand_in(tree, bases), tree, context)
    return Exception(tree.get("message", "") if isinstance(tree, dict) else "")


def _find(tree: Tree, context: Context) -> Any:
    def has_the_same_bases(cls: type) -> bool:
        # Many libraries have a TimeoutError of their own, so a name alone does not show that a class moved.
        names = [base["class"] for base in _bases(cls)]
        return cls.__module__ != "builtins" and names == [base["class"] for base in tree.get("bases", ())]

    return classes.find(tree, context, _is_error, resembles=has_the_same_bases)


def _loaded_bases(tree: Tree, context: Context) -> list[tuple[type, ...]]:
    """Return the choices of bases for a stand-in, the most faithful first."""
    found: list[type] = []
    with contextlib.suppress(Exception):
        lineage = [tree, *tree.get("bases", ())]
        for position, name in enumerate(lineage):
            with contextlib.suppress(Exception):
                found.append(_find({**name, "bases": lineage[position + 1 :]}, context))
    nearest = tuple(cls for cls in found if not any(cls in other.__mro__[1:] for other in found))
    return [bases for bases in (nearest, *((cls,) for cls in found), (Exception,)) if bases]


def _stand_in(tree: Tree, bases: tuple[type, ...]) -> type:
    message = str(tree["message"])
    namespace = {
        "__module__": tree["$module"],
        "__qualname__": tree["class"],
        "__str__": lambda _: message,
        _STANDS_IN: [dict(base) for base in tree.get("bases", ())],
    }
    return type(tree["class"].rpartition(".")[2], bases, namespace)


def _build(cls: Any, tree: Tree, context: Context) -> BaseException:
    def piece(part: Tree) -> Any:
        try:
            return Decoder(context, read_error).value(part)
        except Exception:
            return None

    error: BaseException
    if issubclass(cls, BaseExceptionGroup):
        members = [piece(member) for member in tree["group"]["errors"]]
        error = BaseExceptionGroup.__new__(cls, tree["group"]["title"], members)
    elif _is_validation_error(cls):
        lines = [{name: piece(item) for name, item in line.items()} for line in tree["validation"]["lines"]]
        # Pydantic takes any title, and then panics past `except Exception` when it prints one that is not UTF-8.
        title = tree["validation"]["title"].encode().decode()
        error = cls.from_exception_data(title, [_line_error(line) for line in lines])
    else:
        error = _allocate(cls)
        vars(BaseException)["args"].__set__(error, tuple(piece(each) for each in tree.get("args", ())))
    for name, item in tree.get("attributes", {}).items():
        with contextlib.suppress(AttributeError, TypeError):  # A member written in C may be read-only.
            instances.set_state(error, {name: piece(item)})
    if "cause" in tree:
        # Through the descriptor, since a frozen dataclass forbids assignment.
        vars(BaseException)["__cause__"].__set__(error, piece(tree["cause"]))
    return error


def _allocate(cls: type) -> BaseException:
    for base in cls.__mro__:
        new = vars(base).get("__new__")
        if isinstance(new, types.BuiltinFunctionType):
            with contextlib.suppress(TypeError):  # Of several bases, only one has the right layout.
                error: BaseException = new(cls)
                return error
    raise TypeError(f"{cls.__qualname__} cannot be made without its constructor")


def _line_error(line: dict[str, Any]) -> Any:
    """Return one line of a pydantic ValidationError in the form that rebuilds it."""
    import pydantic_core

    details = line.get("ctx") if isinstance(line.get("ctx"), dict) else None
    with contextlib.suppress(KeyError, TypeError):
        if pydantic_core.PydanticKnownError(line["type"], details).message() == line["msg"]:
            return line
    return {**line, "type": pydantic_core.PydanticCustomError(line["type"], line["msg"], details)}
