"""Turns a tree into a fresh value, without running constructors or validators."""

import collections
import dataclasses
import datetime
import enum
from collections.abc import Callable
from typing import Any

from becalm.journal import added, classes, instances
from becalm.journal.classes import Context
from becalm.journal.leaves import FACTORIES, LEAF_BY_TAG
from becalm.journal.trees import Tree, from_text
from becalm.model.errors import Refused


class Decoder:
    """One pass over one tree. It visits parts in the encoder's order, which puts secrets back in place."""

    __slots__ = ("context", "found", "on_error", "secrets_used")

    def __init__(self, context: Context, on_error: Callable[[Tree, Context], BaseException]) -> None:
        self.context = context
        self.on_error = on_error
        self.secrets_used = 0
        self.found: dict[tuple[str, str, str], type] = {}

    def value(self, tree: Tree) -> Any:
        if type(tree) is list:
            return [self.value(item) for item in tree]
        if type(tree) is not dict:
            return tree
        if "$" not in tree:
            copy = tree.copy()
            for key, item in tree.items():
                if type(item) is dict or type(item) is list:
                    copy[key] = self.value(item)
            return copy
        tag = tree["$"]
        if method := _METHODS.get(tag):
            return method(self, tree)
        if tag in _SIMPLE:
            simple, restore = _SIMPLE[tag]
            return restore(self.inner(tree, simple))
        if how := added.for_tree(tree):
            return how.load({name: self.value(item) for name, item in tree.items()})
        raise Refused(f"Cannot load a recorded value with the unknown tag {tag!r}. Upgrade becalm.")

    def inner(self, tree: Tree, expected: type) -> Any:
        """The value under a tag. Its type is checked, since a tuple of a range or a network would fill the memory."""
        value = self.value(tree["value"])
        if type(value) is not expected:
            raise Refused(
                f"Cannot load a recorded {tree['$']}: it is stored as {type(value).__name__}, "
                f"not {expected.__name__}. Roll the code back, or rewind the run."
            )
        return value

    def cls(self, tree: Tree) -> Any:
        key = (tree["$"], tree["$module"], tree["class"])
        if key not in self.found:
            self.found[key] = classes.find(tree, self.context, lambda cls: instances.kind_of(cls) == key[0])
        return self.found[key]

    def mapping(self, tree: Tree) -> object:
        return {self.value(from_text(key)): self.value(item) for key, item in tree["items"].items()}

    def deque(self, tree: Tree) -> object:
        return collections.deque(self.inner(tree, list), tree["maxlen"])

    def defaultdict(self, tree: Tree) -> object:
        factory = None if tree["factory"] is None else FACTORIES[tree["factory"]]
        return collections.defaultdict(factory, self.inner(tree, dict))

    def moment(self, tree: Tree) -> object:
        cls = datetime.datetime if tree["$"] == "datetime" else datetime.time
        value = cls.fromisoformat(tree["value"])
        zone = self.value(tree["zone"]) if "zone" in tree else value.tzinfo
        return value.replace(tzinfo=zone, fold=tree.get("fold", 0))

    def tzinfo(self, tree: Tree) -> object:
        import pydantic_core

        cls: Any = pydantic_core.TzInfo
        return cls(tree["value"])

    def url(self, tree: Tree) -> object:
        import pydantic.networks
        import pydantic_core

        cls, text = self.cls(tree), tree["value"]
        many = issubclass(cls, pydantic.networks._BaseMultiHostUrl | pydantic_core.MultiHostUrl)
        parse: Any = pydantic_core.MultiHostUrl if many else pydantic_core.Url
        url = parse(text)
        if str(url) != text:
            url = parse(text, preserve_empty_path=True)
        if cls is parse:
            return url
        value = object.__new__(cls)
        instances.set_state(value, {"_url": url})
        return value

    def secret(self, tree: Tree) -> object:
        secrets = self.context.secrets or []
        if self.secrets_used >= len(secrets):
            raise Refused("Cannot load a recorded value: it held a secret that the present call does not pass.")
        self.secrets_used += 1
        return secrets[self.secrets_used - 1]

    def error(self, tree: Tree) -> object:
        return self.on_error(tree, self.context)

    def enum_(self, tree: Tree) -> object:
        cls, name = self.cls(tree), tree.get("name")
        if name in cls.__members__:
            return cls.__members__[name]
        if "value" in tree:
            value = self.value(tree["value"])
            if issubclass(cls, enum.Flag):
                return cls(value)
            for member in cls:
                if member._value_ == value:
                    return member
        raise Refused(
            f"Cannot load a recorded {cls.__qualname__}: it no longer has the member {name}. "
            "Put the member back, or rewind the run."
        )

    def subclass(self, tree: Tree) -> object:
        cls = self.cls(tree)
        base: Any = instances.native_base(cls)
        return self.with_attributes(base.__new__(cls, self.inner(tree, base)), tree)

    def namedtuple(self, tree: Tree) -> object:
        cls = self.cls(tree)
        fields = {**getattr(cls, "_field_defaults", {}), **self.value(tree["fields"])}
        for name in cls._fields:
            if name not in fields:
                raise _gained(cls, name)
        return self.with_attributes(tuple.__new__(cls, [fields[name] for name in cls._fields]), tree)

    def dataclass(self, tree: Tree) -> object:
        cls, stored = self.cls(tree), self.value(tree["fields"])
        state = {}
        for field in dataclasses.fields(cls):
            if field.name in stored:
                state[field.name] = stored[field.name]
            elif field.name not in tree.get("absent", ()):
                state[field.name] = _dataclass_default(cls, field)
        value = object.__new__(cls)
        instances.set_state(value, state)
        return self.with_attributes(value, tree)

    def model(self, tree: Tree) -> object:
        cls, stored = self.cls(tree), self.value(tree["fields"])
        value = object.__new__(cls)
        state = vars(value)
        attributes = self.value(tree.get("attributes", {}))
        extra = self.value(tree.get("extra", {}))
        given = {**stored, **extra}
        for name, field in cls.__pydantic_fields__.items():
            if name in given:
                state[name] = given[name]
            elif name not in tree.get("absent", ()):
                if field.is_required():
                    raise _gained(cls, name)
                state[name] = field.get_default(call_default_factory=True, validated_data=state)
        keeps_extra = cls.model_config.get("extra") == "allow" or "extra" in tree
        extra = {name: item for name, item in given.items() if name not in state} if keeps_extra else None
        fields_set = {name for name in tree.get("set", given) if name in state or keeps_extra}
        private = _with_private_defaults(cls, self.value(tree.get("private", {})))
        state.update(attributes)
        object.__setattr__(value, "__pydantic_fields_set__", fields_set)
        # A RootModel has no slots for these two, so setting them needlessly would show in its __dict__.
        if not cls.__pydantic_root_model__:
            object.__setattr__(value, "__pydantic_extra__", extra)
        if not cls.__pydantic_root_model__ or private is not None:
            object.__setattr__(value, "__pydantic_private__", private)
        return value

    def with_attributes(self, value: object, tree: Tree) -> object:
        if "attributes" in tree:
            instances.set_state(value, self.value(tree["attributes"]))
        return value


def _dataclass_default(cls: type, field: dataclasses.Field[Any]) -> object:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    default: Any = field.default
    if classes.derives_from(type(default), "pydantic.fields", "FieldInfo"):
        required = default.is_required()
        default = dataclasses.MISSING if required else default.get_default(call_default_factory=True)
    if default is dataclasses.MISSING:
        raise _gained(cls, field.name)
    return default


def _with_private_defaults(cls: Any, private: dict[str, Any]) -> dict[str, Any] | None:
    import pydantic_core

    for name, attribute in cls.__private_attributes__.items():
        if name in private:
            continue
        if attribute.default_factory is not None:
            private[name] = attribute.default_factory()
        elif attribute.default is not pydantic_core.PydanticUndefined:
            private[name] = attribute.get_default()
    return private if private or cls.__private_attributes__ else None


def _gained(cls: type, name: str) -> Refused:
    return Refused(
        f"Cannot load a recorded {cls.__qualname__}: the class now requires the field {name}, "
        "which was not recorded. Give the field a default."
    )


_SIMPLE: dict[str, tuple[type, Callable[[Any], object]]] = {
    "int": (str, lambda text: int(text, 16)),
    "float": (str, float),
    "tuple": (list, tuple),
    "set": (list, set),
    "frozenset": (list, frozenset),
    **{tag: (leaf.simple, leaf.restore) for tag, leaf in LEAF_BY_TAG.items()},
}
_METHODS: dict[str, Callable[[Decoder, Tree], object]] = {
    "dict": Decoder.mapping,
    "deque": Decoder.deque,
    "defaultdict": Decoder.defaultdict,
    "datetime": Decoder.moment,
    "time": Decoder.moment,
    "tzinfo": Decoder.tzinfo,
    "url": Decoder.url,
    "secret": Decoder.secret,
    "error": Decoder.error,
    "enum": Decoder.enum_,
    "subclass": Decoder.subclass,
    "namedtuple": Decoder.namedtuple,
    "dataclass": Decoder.dataclass,
    "model": Decoder.model,
}
