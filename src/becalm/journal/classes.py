"""Names classes in a tree, and finds them again among those that are already loaded."""

import contextlib
import dataclasses
import dis
import functools
import importlib.util
import inspect
import operator
import sys
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any

from becalm.journal.trees import Tree, from_text, to_text
from becalm.model.errors import Refused
from becalm.model.signatures import annotations_of

Fits = Callable[[type], bool]

_CONTAINERS = (list, tuple, dict, set, frozenset)
_MAX_TYPE_DEPTH = 10
RECORDED_AS = "__becalm_recorded_as__"

# Holds names and not classes, so that a module imported afresh is never answered with its old class.
_moved_to: dict[str, str] = {}


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class Context:
    """What an encode and a decode share and the store never sees: live classes and secrets."""

    classes: dict[str, type] = dataclasses.field(default_factory=dict)
    secrets: list[object] | None = None
    added_types: bool = True
    """Whether to store libraries' types and registered ones."""
    mask: Callable[[str], str] | None = None
    """Takes secrets out of errors and URLs."""
    code: Callable[..., object] | None = None
    """The function that made the value. What its body imports may be imported to find a class."""

    def without_secrets(self) -> "Context":
        return dataclasses.replace(self, secrets=None)


def key_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def name_of(cls: type) -> dict[str, Tree]:
    return {"class": cls.__qualname__, "$module": cls.__module__}


def loaded(module: str, qualname: str) -> type | None:
    """Return the class at this address. Reads `__dict__`, since a module's `__getattr__` may import."""
    found: object = sys.modules.get(module)
    for name in qualname.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found if isinstance(found, type) else None


def derives_from(cls: type, module: str, *names: str) -> bool:
    return any(loaded(module, name) in cls.__mro__ for name in names)


def is_model(cls: type) -> bool:
    return derives_from(cls, "pydantic.main", "BaseModel")


def generic_parts(cls: type) -> tuple[Any, tuple[Any, ...]]:
    """Return `Page` and `(Item,)` for the pydantic class `Page[Item]`, and no origin for any other."""
    metadata = vars(cls).get("__pydantic_generic_metadata__") or {}
    return metadata.get("origin"), metadata.get("args", ())


def is_findable(cls: type) -> bool:
    """Whether importing the same code in another process would define this class."""
    if "<locals>" in cls.__qualname__:
        return False
    module = sys.modules.get(cls.__module__)
    if module is None or loaded(cls.__module__, cls.__qualname__):
        return True
    return any(value is cls for value in list(vars(module).values()))


def describe_type(hint: Any, name: Callable[[type], Tree]) -> Tree:
    """Describe a generic model's parameter, or return None if it is more than classes and unions."""
    origin = typing.get_origin(hint)
    if origin is None:
        hint = types.NoneType if hint is None else hint
        return name(hint) if isinstance(hint, type) else None
    parameters = [describe_type(each, name) for each in typing.get_args(hint)]
    if None in parameters:
        return None
    if origin in (typing.Union, types.UnionType):
        return {"union": parameters}
    return {"origin": name(origin), "parameters": parameters} if origin in _CONTAINERS else None


def find(tree: Tree, context: Context, fits: Fits, *, resembles: Fits | None = None) -> Any:
    """Return the loaded class that `tree` names and that `fits`, or raise Refused.

    A class found in another module than the recorded one must pass `resembles` too.
    """
    try:
        return _find(tree, context, fits, resembles)
    except Refused:
        if context.code is not None and _import_as(context.code, tree["$module"]):
            return find(tree, context, fits, resembles=resembles)
        if (cls := _generic_again(tree, context)) is None or not fits(cls):
            raise
        return cls


def _find(tree: Tree, context: Context, fits: Fits, resembles: Fits | None) -> Any:
    module, qualname = tree["$module"], tree["class"]
    key = f"{module}:{qualname}"
    cls = context.classes.get(key)
    if cls is None and "origin" in tree:
        with contextlib.suppress(Refused):
            cls = _parametrize(tree, context)
    cls = cls or loaded(module, qualname)
    if cls is not None:
        if fits(cls):
            return cls
        raise Refused(
            f"Cannot load a recorded {module}.{qualname}: that name is now another kind of class. "
            "Roll the code back, or rewind the run."
        )

    def suits(candidate: type) -> bool:
        return fits(candidate) and (resembles is None or resembles(candidate))

    cls = loaded(_moved_to.get(key, module), qualname)
    if cls is None or not suits(cls):
        cls = _search(module, qualname, context, suits)
        _moved_to[key] = cls.__module__
    return cls


def _import_as(fn: Callable[..., object], module: str) -> bool:
    """Import what the function's body imports from the module's package, as a replay skips that body.

    The code names what is imported, and the store does not. Returns whether anything new was loaded.
    """
    before, fn = len(sys.modules), inspect.unwrap(fn)
    for name in _imports(getattr(fn, "__code__", None)):
        with contextlib.suppress(ImportError, TypeError):
            name = importlib.util.resolve_name(name, fn.__globals__.get("__package__"))
            if name.partition(".")[0] == module.partition(".")[0]:
                importlib.import_module(name)
    return len(sys.modules) > before


def _imports(code: object) -> Iterator[str]:
    if not isinstance(code, types.CodeType):
        return
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            module = "." * level.argval + step.argval
            yield module
            yield from (f"{module}.{name}" if step.argval else module + name for name in names.argval or ())
    for constant in code.co_consts:
        yield from _imports(constant)


def _generic_again(tree: Tree, context: Context) -> type | None:
    """A class for a generic model that no loaded code has given these parameters, such as `Page[Literal["a"]]`."""
    name, bracket, _ = tree["class"].partition("[")
    if not bracket and "origin" not in tree:
        return None
    with contextlib.suppress(Refused):
        # Only under its recorded name, which is part of the digest of any call that is given the value.
        if "origin" in tree and (cls := _parametrize(tree, context, True)).__qualname__ == tree["class"]:
            return typing.cast(type, cls)
    named = tree.get("origin") or {"class": name, "$module": tree["$module"]}
    try:
        origin = find(named, context, is_model)
    except Refused:  # The name leaves out any class that it is defined in.
        found = [cls for cls in _all_classes() if (cls.__name__, cls.__module__) == (name, tree["$module"])]
        if not found or not is_model(origin := found[-1]):
            return None
    recorded = {key: tree[key] for key in ("class", "$module", "origin", "parameters") if key in tree}
    return _stand_in(origin, to_text(recorded))


@functools.lru_cache(maxsize=1024)
def _stand_in(origin: Any, recorded: str) -> type:
    """A subclass that equals the original and is recorded as it was. It does not check its parameters."""
    name = from_text(recorded)
    cls: Any = type(origin)(name["class"], (origin,), {"__module__": name["$module"], "__qualname__": name["class"]})
    cls.__pydantic_generic_metadata__ = {"origin": origin, "args": (), "parameters": ()}
    setattr(cls, RECORDED_AS, name)
    return typing.cast(type, cls)


def _parametrize(tree: Tree, context: Context, with_none: bool = False) -> Any:
    """Rebuild `Page[Item]`, which may have existed only inside a step that replay skips."""
    if "union" in tree:
        return functools.reduce(operator.or_, (_parameter(each, context, with_none) for each in tree["union"]))
    origin = find(tree["origin"], context, lambda cls: cls in _CONTAINERS or is_model(cls))
    return origin[tuple(_parameter(each, context, with_none) for each in tree["parameters"])]


def _parameter(tree: Tree, context: Context, with_none: bool) -> Any:
    if with_none and tree == name_of(types.NoneType):
        return types.NoneType
    return find(tree, context, lambda _: True) if "class" in tree else _parametrize(tree, context, with_none)


def _search(module: str, qualname: str, context: Context, suits: Fits) -> type:
    named = [cls for cls in _all_classes() if cls.__qualname__ == qualname and suits(cls)]
    if module.startswith("becalm."):  # Our own classes move between releases, and a user's may have the same name.
        named = [cls for cls in named if cls.__module__.startswith("becalm.")]
    # Earlier imports of a module leave their classes behind until they are collected.
    found = (
        [cls for cls in named if context.classes.get(key_of(cls)) is cls]
        or [cls for cls in named if loaded(cls.__module__, qualname) is cls]
        or [cls for cls in named if _is_unlisted(cls)]
    )
    found = [cls for cls in found if cls.__module__ == module] or found
    if len(found) == 1:
        return found[0]
    if found:
        modules = ", ".join(sorted({cls.__module__ for cls in found}))
        raise Refused(
            f"Cannot load a recorded {module}.{qualname}: several classes have that name (in {modules}). "
            f"Import the right one into {module}."
        )
    raise Refused(
        f"Cannot load a recorded {module}.{qualname}: no such class is loaded. "
        "Import it at the top of the agent's module, or keep its old name as an alias."
    )


def _is_unlisted(cls: type) -> bool:
    """Whether a class may be in use although its module does not list it under its own name."""
    if "<locals>" in cls.__qualname__ or generic_parts(cls)[0] is not None:
        return True
    return loaded(cls.__module__, cls.__qualname__) is None and is_findable(cls)


def _all_classes() -> Iterator[type]:
    seen: set[int] = set()
    waiting: list[type] = [object]
    while waiting:
        subclasses: list[type] = type.__subclasses__(waiting.pop())
        for cls in subclasses:
            if id(cls) not in seen:
                seen.add(id(cls))
                waiting.append(cls)
                yield cls


def classes_near(fn: Callable[..., object]) -> dict[str, type]:
    """Return the classes in a function's closure and annotations, and those that their fields name."""
    fn = inspect.unwrap(fn)
    found: dict[str, type] = {}
    for cell in getattr(fn, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # The variable is not assigned yet.
            _collect(cell.cell_contents, found, 0)
    for hint in _hints(fn):
        _collect(hint, found, 0)
    return found


def _collect(hint: object, found: dict[str, type], depth: int) -> None:
    inner: list[object]
    if (origin := typing.get_origin(hint)) is not None:
        inner = [origin, *typing.get_args(hint)] if depth < _MAX_TYPE_DEPTH else []
        depth += 1
    elif isinstance(hint, type) and hint.__module__ != "builtins" and key_of(hint) not in found:
        found[key_of(hint)] = hint
        inner, depth = _field_types(hint), 0
    else:
        return
    for each in inner:
        _collect(each, found, depth)


def _field_types(cls: type) -> list[object]:
    if is_model(cls):
        origin, parameters = generic_parts(cls)
        fields = getattr(cls, "__pydantic_fields__", {})
        return [origin, *parameters, *(field.annotation for field in fields.values())]
    if dataclasses.is_dataclass(cls) or issubclass(cls, tuple | dict):
        return [hint for base in cls.__mro__ for hint in _hints(base)]
    return []


def _hints(owner: Any) -> list[object]:
    """Annotations that are text are skipped: they can name only classes that a module lists."""
    try:
        return list(annotations_of(owner).values())
    except (NameError, TypeError, ValueError):
        return []
