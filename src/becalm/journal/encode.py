"""Turns a value into a tree, or says which part of it cannot be stored."""

import collections
import dataclasses
import datetime
import enum
import math
import zoneinfo
from collections.abc import Callable, Iterable
from typing import Any

from becalm.journal import added, classes, instances
from becalm.journal.classes import Context
from becalm.journal.display import display, render
from becalm.journal.leaves import FACTORIES, LEAF_BY_CLASS
from becalm.journal.trees import MAX_BYTES, MAX_DEPTH, Tree, canonical, over_the_limit, to_text

# Python refuses to print or parse a decimal integer of more than 4,300 digits.
MAX_PLAIN_INT_BITS = 14_000
_WORTH_REMEMBERING_BYTES = 4096
_USE_DATA = "Use plain data, a dataclass or a pydantic model, or add the type with becalm.register_type."


class Obstacle(Exception):
    """Why a value cannot be stored. Its path is collected on the way out, so success pays nothing."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.trail: list[tuple[str, object]] = []

    def within(self, container: object, step: str) -> None:
        self.trail.append((step, container))

    def explain(self) -> str:
        return f"{_path(reversed(self.trail))} {self.problem}"


class TooLarge(Obstacle):
    def explain(self) -> str:
        return f"it {self.problem}"


class TooDeep(Obstacle):
    def __init__(self) -> None:
        super().__init__(f"is nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")

    def explain(self) -> str:
        trail = self.trail[::-1]
        seen = set()
        for position, (_, container) in enumerate(trail):
            if id(container) in seen:
                path = _path(trail[:position])
                return f"{path} refers back to a value that contains it. Break the cycle with an id."
            seen.add(id(container))
        return f"it {self.problem}"


def _path(trail: Iterable[tuple[str, object]]) -> str:
    return "".join(step for step, _ in trail).removeprefix(".") or "it"


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")


@dataclasses.dataclass(frozen=True, slots=True)
class Encoded:
    """A value that a client has encoded. A server stores it as it is, and never looks for the classes that it names."""

    tree: Tree

    @classmethod
    def checked(cls, tree: Tree) -> "Encoded":
        """Raises what showing or comparing it would, so that a malformed one is never stored."""
        display(tree), render(tree), canonical(tree)
        return cls(tree)


class Encoder:
    """One pass over one value. `size` is a lower bound on the bytes of the tree so far."""

    __slots__ = ("added", "context", "in_error", "kinds", "large", "on_error", "portable", "size")

    def __init__(
        self, context: Context, portable: bool, on_error: Callable[[BaseException, Context, int], Tree]
    ) -> None:
        self.context = context
        self.portable = portable
        self.on_error = on_error
        self.in_error = False
        self.size = 0
        self.added: dict[type, added.Added | None] = {}
        self.kinds: dict[type, str | None] = {}
        self.large: dict[tuple[int, int], tuple[object, Tree, int]] = {}

    def tree(self, value: Any, depth: int) -> Tree:
        cls = type(value)
        if cls is str:
            self.grow(len(value))
            return value
        if cls is int:
            if value.bit_length() > MAX_PLAIN_INT_BITS:
                self.grow(value.bit_length() // 4)
                return {"$": "int", "value": hex(value)}
            return value
        if value is None or cls is bool:
            return value
        if cls is float:
            return value if math.isfinite(value) else {"$": "float", "value": repr(value)}
        if depth >= MAX_DEPTH:
            raise TooDeep
        if self.large and (known := self.large.get((id(value), depth))):
            self.grow(known[2])
            return known[1]
        before = self.size
        tree = _BUILTINS.get(cls, Encoder.other)(self, value, depth + 1)
        # A structure that repeats its parts then reaches the size limit without being walked in full.
        if self.size - before > _WORTH_REMEMBERING_BYTES and not self.context.secrets:
            self.large[id(value), depth] = (value, tree, self.size - before)
        return tree

    def grow(self, size: int) -> None:
        self.size += size
        if self.size > MAX_BYTES:
            raise TooLarge(f"takes at least {self.size:,} bytes, {over_the_limit()}")

    def items(self, value: Any, depth: int) -> list[Tree]:
        self.grow(2 * len(value))
        trees: list[Tree] = []
        try:
            for item in value:
                trees.append(self.tree(item, depth))
        except Obstacle as obstacle:
            obstacle.within(value, f"[{len(trees)}]")
            raise
        return trees

    def mapping(self, value: dict[Any, Any], depth: int, owner: object = None) -> Tree:
        """Encode a dict, or the attributes of `owner`."""
        size = 0
        for key in value:
            if type(key) is not str or (key and key[0] == "$"):
                return self.tagged_mapping(value, depth)
            size += len(key) + 5
        self.grow(size)
        tree = {}
        try:
            for key, item in value.items():
                tree[key] = self.tree(item, depth)
        except Obstacle as obstacle:
            if owner is None:
                obstacle.within(value, f"[{to_text(key[:60])}]")
            else:
                obstacle.within(owner, f".{key}")
            raise
        return tree

    def tagged_mapping(self, value: dict[Any, Any], depth: int) -> Tree:
        self.grow(5 * len(value))
        items = {}
        for key, item in value.items():
            text = to_text(self.member(key, value, "<key>", depth))
            if text in items:
                raise Obstacle("has two keys that would be stored alike. Use keys that compare by value.")
            try:
                items[text] = self.tree(item, depth)
            except Obstacle as obstacle:
                obstacle.within(value, f"[{text[:60]}]")
                raise
        return {"$": "dict", "items": items}

    def member(self, value: object, container: object, step: str, depth: int) -> Tree:
        """Encode a key or a set's element."""
        secrets = len(self.context.secrets or ())
        try:
            tree = self.tree(value, depth)
            if len(self.context.secrets or ()) > secrets:
                raise Obstacle("holds a secret, which only a list or a dict's value can put back in place.")
        except Obstacle as obstacle:
            obstacle.within(container, step)
            raise
        return tree

    def tuple_(self, value: tuple[Any, ...], depth: int) -> Tree:
        self.grow(20)
        return {"$": "tuple", "value": self.items(value, depth)}

    def set_(self, value: set[Any], depth: int) -> Tree:
        self.grow(2 * len(value))
        members = [self.member(item, value, "<element>", depth) for item in value]
        return {"$": type(value).__name__, "value": sorted(members, key=canonical)}

    def deque(self, value: collections.deque[Any], depth: int) -> Tree:
        return {"$": "deque", "value": self.items(value, depth), "maxlen": value.maxlen}

    def defaultdict(self, value: collections.defaultdict[Any, Any], depth: int) -> Tree:
        factory = value.default_factory
        if factory is not None and factory not in FACTORIES.values():
            raise Obstacle("is a defaultdict whose factory is not a builtin type. Convert it with dict().")
        name = None if factory is None else factory.__name__
        return {"$": "defaultdict", "value": self.mapping(value, depth), "factory": name}

    def moment(self, value: datetime.datetime | datetime.time, depth: int) -> Tree:
        self.grow(30)
        tree: Tree = {"$": type(value).__name__, "value": value.isoformat()}
        if value.tzinfo is not None and value.tzinfo is not datetime.UTC:
            tree["zone"] = self.member(value.tzinfo, value, ".tzinfo", 0)
        if value.fold:
            tree["fold"] = value.fold
        return tree

    def other(self, value: Any, depth: int) -> Tree:
        cls = type(value)
        if leaf := LEAF_BY_CLASS.get(cls):
            if cls is zoneinfo.ZoneInfo and value.key is None:
                raise Obstacle("is a time zone without a name. Use ZoneInfo(name).")
            self.grow(15)
            return {"$": leaf.tag, "value": self.tree(leaf.simplify(value), depth - 1)}
        if cls not in self.kinds:
            self.kinds[cls] = instances.kind_of(cls)
            self.added[cls] = added.for_class(cls) if self.context.added_types else None
        if (how := self.added[cls]) and (self.in_error or not how.only_in_errors):
            return self.added_type(how, value, depth)
        kind = self.kinds[cls]
        if kind is None:
            raise Obstacle(f"is a {_full_name(cls)}, which cannot be stored exactly. {_USE_DATA}")
        if kind == "error":
            tree = self.on_error(value, self.context, depth)
            self.grow(len(to_text(tree)))
            return tree
        if kind == "secret":
            return self.secret(value)
        if kind == "tzinfo":
            return {"$": kind, "value": value.utcoffset(None).total_seconds()}
        self.grow(30)
        return {"$": kind, **self.name(cls), **_INSTANCES[kind](self, value, depth)}

    def added_type(self, how: added.Added, value: object, depth: int) -> Tree:
        try:
            fields = how.dump(value)
        except added.Unsupported as problem:
            raise Obstacle(str(problem)) from None
        if how.trim is not None:
            how.trim(fields, self.context.mask, self.in_error)
        self.grow(30)
        return {"$": how.tag, **self.mapping(fields, depth, value)}

    def name(self, cls: type) -> dict[str, Tree]:
        if classes.RECORDED_AS in vars(cls):
            return dict(vars(cls)[classes.RECORDED_AS])
        known, key = self.context.classes, classes.key_of(cls)
        tree = classes.name_of(cls)
        origin, hints = classes.generic_parts(cls)
        if origin is not None:
            tree["origin"] = self.name(origin)
            tree["parameters"] = [classes.describe_type(hint, self.name) for hint in hints]
            if None in tree["parameters"]:
                tree = classes.name_of(cls)
        if known.get(key) is cls or cls.__module__ == "builtins":
            return tree
        if self.portable and origin is None and not classes.is_findable(cls):
            raise Obstacle(
                f"is a {_full_name(cls)}, a class that is made inside a function, where a resumed run "
                "cannot find it. Define it at the top level of a module."
            )
        if key in known and known[key] in self.kinds:
            raise Obstacle(f"is one of two different classes named {_full_name(cls)}. Rename one.")
        known[key] = cls
        return tree

    def secret(self, value: object) -> Tree:
        if self.context.secrets is None:
            raise Obstacle(
                f"is a secret ({type(value).__name__}), and secrets are never stored. "
                "Read it inside the call that needs it, or pass it to that call as an argument."
            )
        self.context.secrets.append(value)
        return {"$": "secret"}

    def enum_(self, value: enum.Enum, depth: int) -> Tree:
        cls = type(value)
        tree = {"name": value._name_} if cls.__members__.get(value._name_) is value else {}
        if not tree and not isinstance(value, enum.Flag):
            raise Obstacle(f"is not one of the declared members of {_full_name(cls)}. Use its value.")
        try:
            # The name is what finds the member again, so a value that cannot be stored is no loss.
            return {**tree, "value": Encoder(Context(), True, self.on_error).tree(value._value_, depth)}
        except Obstacle:
            return tree

    def url(self, value: object, depth: int) -> Tree:
        return {"value": self.tree(str(value), depth)}

    def subclass(self, value: object, depth: int) -> Tree:
        plain = instances.PLAIN_VALUE[instances.native_base(type(value))](value)
        attributes = instances.state_of(value)
        return {"value": self.tree(plain, depth), **self.optional(value, depth, attributes=attributes)}

    def namedtuple(self, value: Any, depth: int) -> Tree:
        fields = self.mapping(dict(zip(value._fields, tuple.__iter__(value), strict=True)), depth, value)
        return {"fields": fields, **self.optional(value, depth, attributes=instances.dict_state(value))}

    def dataclass(self, value: Any, depth: int) -> Tree:
        names = [field.name for field in dataclasses.fields(value)]
        return self.fields(value, names, instances.state_of(value), depth)

    def model(self, value: Any, depth: int) -> Tree:
        names = type(value).__pydantic_fields__
        state = vars(value)
        state = dict(state) if state.keys() == names.keys() else instances.dict_state(value)
        extra, private = value.__pydantic_extra__, value.__pydantic_private__
        tree = self.fields(value, names, state, depth)
        tree.update(self.optional(value, depth, extra=extra, private=private))
        if value.__pydantic_fields_set__ != {*names, *(extra or ())}:
            tree["set"] = sorted(value.__pydantic_fields_set__)
        return tree

    def fields(self, value: object, names: Iterable[str], state: dict[str, Any], depth: int) -> Tree:
        # Tells a field that had no value from one that the class gained later.
        absent = [name for name in names if name not in state]
        fields = {name: state.pop(name) for name in names if name in state}
        tree = {"fields": self.mapping(fields, depth, value), **self.optional(value, depth, attributes=state)}
        return {**tree, "absent": absent} if absent else tree

    def optional(self, owner: object, depth: int, **sections: dict[str, Any] | None) -> dict[str, Tree]:
        return {name: self.mapping(state, depth, owner) for name, state in sections.items() if state}


_Method = Callable[[Encoder, Any, int], Tree]
_BUILTINS: dict[type, _Method] = {
    Encoded: lambda encoder, value, depth: value.tree,
    dict: Encoder.mapping,
    list: Encoder.items,
    tuple: Encoder.tuple_,
    set: Encoder.set_,
    frozenset: Encoder.set_,
    collections.deque: Encoder.deque,
    collections.defaultdict: Encoder.defaultdict,
    datetime.datetime: Encoder.moment,
    datetime.time: Encoder.moment,
}
_INSTANCES: dict[str, _Method] = {
    "enum": Encoder.enum_,
    "url": Encoder.url,
    "subclass": Encoder.subclass,
    "namedtuple": Encoder.namedtuple,
    "dataclass": Encoder.dataclass,
    "model": Encoder.model,
}
