"""Types and defaults, in words that are the same on every Python."""

import dataclasses
import types
import typing


def spelt(annotation):
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return " | ".join(map(spelt, inner))
    if origin is typing.Literal:
        return "str"
    if origin is not None:
        return f"{origin.__name__}[{', '.join(map(spelt, inner))}]"
    return "None" if annotation is types.NoneType else annotation.__name__


def fields(annotation):
    """Of every result type that the annotation reaches. --json and the API print the same fields."""
    if dataclasses.is_dataclass(annotation) and isinstance(annotation, type):
        hints = typing.get_type_hints(annotation)
        for field in dataclasses.fields(annotation):
            name, hint = f"{annotation.__name__}.{field.name}", hints[field.name]
            yield f"result {name}: {spelt(hint)}"
            yield from (f"result {name} may be {word}" for word in _words(hint))
            yield from fields(hint)
    for inner in typing.get_args(annotation):
        yield from fields(inner)


def default(value):
    if isinstance(value, type):
        return value.__name__
    return "nothing" if type(value) is object else repr(value)


def _words(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return typing.get_args(annotation)
    return [word for inner in typing.get_args(annotation) for word in _words(inner)]
