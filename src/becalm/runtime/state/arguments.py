"""A call's arguments: as they are recorded, and as its function receives them."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from becalm.journal import codec
from becalm.journal.codec import Context, Tree
from becalm.model.errors import Unstorable
from becalm.model.signatures import signature_of
from becalm.runtime.state.paths import Paths
from becalm.runtime.state.specs import CallSpec

_SCALARS = frozenset({str, bool, type(None)})
_SMALL = 2**53


class Arguments:
    """The arguments of one call, bound to its parameters and encoded."""

    __slots__ = ("canonical", "contexts", "ignored", "paths", "spec", "trees")

    def __init__(
        self, spec: CallSpec, args: tuple[object, ...], kwargs: dict[str, object], paths: Paths | None
    ) -> None:
        self.spec, self.paths = spec, paths
        self.trees: dict[str, Tree] = {}
        """The arguments that were passed, by parameter."""
        self.ignored: dict[str, object] = {}
        self.contexts: dict[str, Context] = {}
        for name, value in _bind(spec, args, kwargs):
            if name in spec.ignore:
                self.ignored[name] = value
            elif (type(value) is int and -_SMALL < value < _SMALL) or type(value) in _SCALARS:
                self.trees[name] = value
            else:
                self._add(name, value)
        if paths is not None:
            self.trees = paths.recorded(self.trees)
        strict = {name: self.trees[name] for name in self.trees.keys() - spec.loose} if spec.loose else self.trees
        self.canonical = codec.canonical(strict)
        if len(self.canonical) > codec.MAX_BYTES:
            codec.check_size(len(self.canonical), f"the arguments of {spec.name}")

    def _add(self, name: str, value: object) -> None:
        try:
            self.trees[name] = self.encode(name, value)
        except Unstorable as error:
            if name not in ("self", "cls"):
                raise Unstorable(
                    f"{error} A client that keeps nothing between calls can be left out: ignore=[{name!r}]. "
                    "Open a database session, a transaction or a file inside the call, and finish with it there."
                ) from None
            self.ignored[name] = value

    def encode(self, name: str, value: object) -> Tree:
        context = self.contexts[name] = Context(secrets=[])
        # An object that holds a frame or a response is working state, and is left out as one with a client is.
        context.added_types = name not in ("self", "cls")
        return self._recorded(codec.encode(value, f"the argument {name} of {self.spec.name}", context, portable=False))

    def _recorded(self, tree: Tree) -> Tree:
        return tree if self.paths is None else self.paths.recorded(tree)

    def with_defaults(self) -> dict[str, Tree]:
        """Every argument that can be recorded, so that a deploy cannot change a default under a retry."""
        trees = {}
        for name, parameter in self.spec.signature.parameters.items():
            if name in self.trees:
                trees[name] = self.trees[name]
            elif parameter.default is not parameter.empty and name not in self.ignored and name not in self.spec.ignore:
                with suppress(Unstorable):
                    trees[name] = self.encode(name, parameter.default)
        return trees

    def values(self, trees: Mapping[str, Tree]) -> dict[str, object]:
        """A private copy of these recorded arguments, with the live secrets and ignored arguments."""
        paths = self.paths
        values = {**self.ignored, **(trees if paths is None else paths.local(dict(trees)))}
        if trees is self.trees and not self.contexts:  # Nothing in them can be changed.
            return values
        for name, tree in trees.items():
            if type(tree) is dict or type(tree) is list:
                context = self.contexts.get(name)
                live = self.trees.get(name)
                # Secrets are handed back in order, and equal dicts can differ in order.
                if context and context.secrets and codec.canonical(live) == codec.canonical(tree):
                    tree = live
                values[name] = codec.decode(tree if paths is None else paths.local(tree), context)
        return values

    def changed(self, values: Mapping[str, object], trees: Mapping[str, Tree]) -> str | None:
        """The first of these arguments that the function has changed."""
        for name, tree in trees.items():
            if type(tree) is dict or type(tree) is list:
                try:
                    after = self._recorded(codec.encode(values[name], name, Context(secrets=[]), portable=False))
                except Unstorable:
                    return name
                if after != tree and codec.canonical(after) != codec.canonical(tree):
                    return name
        return None

    def result_context(self) -> Context:
        classes = dict(self.spec.classes)
        for context in self.contexts.values():
            classes |= context.classes
        result = Context(classes=classes)
        result.code = self.spec.fn
        return result

    def unrecorded(self) -> Iterator[object]:
        """The secrets and the ignored arguments, defaults included."""
        yield from self.ignored.values()
        for context in self.contexts.values():
            yield from context.secrets or ()
        for name, parameter in self.spec.signature.parameters.items():
            passed = name in self.trees or name in self.ignored
            if not passed and (name in self.spec.ignore or hasattr(parameter.default, "get_secret_value")):
                yield parameter.default


def _bind(spec: CallSpec, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    names = spec.plain_names
    if names is not None and not kwargs and len(args) == len(names):
        return zip(names, args)  # noqa: B905 (a keyword makes it twice as slow)
    try:
        bound = spec.signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise TypeError(f"{spec.name}(): {error}") from None
    parameters = spec.signature.parameters
    return [
        (name, list(value) if parameters[name].kind is inspect.Parameter.VAR_POSITIONAL else value)
        for name, value in bound.items()
    ]


def invoke(spec: CallSpec, values: dict[str, object]) -> Any:
    names = spec.plain_names
    if names is not None and tuple(values) == names:
        return spec.fn(*values.values())
    bound = spec.signature.bind_partial()
    bound.arguments.update(values)
    return spec.fn(*bound.args, **bound.kwargs)


def by_name(
    spec: CallSpec, fn: Callable[..., Any], values: Mapping[str, object], *, skip: int = 0
) -> dict[str, object]:
    """The arguments that a rule such as `when` or `reconcile` asks for, after its first `skip` parameters."""
    flat = {name: p.default for name, p in spec.signature.parameters.items() if p.default is not p.empty}
    for name, value in values.items():
        parameter = spec.signature.parameters.get(name)
        spread = parameter is not None and parameter.kind is parameter.VAR_KEYWORD and isinstance(value, dict)
        flat |= value if spread and isinstance(value, dict) else {name: value}
    parameters = list(signature_of(fn).parameters.values())
    taken = {p.name for p in parameters[:skip] if p.kind is p.POSITIONAL_OR_KEYWORD}
    wanted = flat.keys() if any(p.kind is p.VAR_KEYWORD for p in parameters) else {p.name for p in parameters}
    return {name: value for name, value in flat.items() if name in wanted and name not in taken}
