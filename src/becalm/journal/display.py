"""Shows a tree to a person or a script, with none of the user's classes loaded."""

import datetime
from collections.abc import Iterable, Iterator

from becalm.journal.trees import Tree, from_text, to_text
from becalm.model import numbers
from becalm.model.names import HIDDEN

_CONSTRUCTORS = {
    "decimal": "Decimal",
    "uuid": "UUID",
    "path": "Path",
    "pureposixpath": "PurePosixPath",
    "purewindowspath": "PureWindowsPath",
    "zoneinfo": "ZoneInfo",
    "counter": "Counter",
    "ordereddict": "OrderedDict",
    "fraction": "Fraction",
}
_TAKES_ARGUMENTS = ("complex", "fraction", "range", "timedelta", "timezone")


def display(tree: Tree) -> Tree:
    """Return plain JSON for a tree. Types are lost, so the result is for reading only."""
    if isinstance(tree, list):
        return [display(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    match tree.get("$"):
        case None | "dict":
            return _object(_pairs(tree))
        case "ordereddict":
            return _object(tree["value"])
        case "dataclass" | "model":
            return _object(_fields(tree))
        case "namedtuple":
            return [display(item) for _, item in _fields(tree)]
        case "number":
            return numbers.shown(tree)
        case "secret":
            return HIDDEN
        case "error":
            return {"class": tree["class"], "message": tree["message"]}
        case "placeholder":
            return tree["value"][0]
        case "timedelta":
            return str(datetime.timedelta(*tree["value"]))
        case "fraction":
            return "/".join(str(part) for part in display(tree["value"]))
        case "complex":
            return str(complex(*(float(part) for part in display(tree["value"]))))
        case "range" | "timezone":
            return render(tree)
        case _:
            return display(tree.get("value", tree.get("name")))


def _pairs(tree: Tree) -> Iterable[tuple[Tree, Tree]]:
    if "$" in tree:
        yield from ((from_text(key), item) for key, item in tree["items"].items())
    else:
        yield from tree.items()


def _fields(tree: Tree) -> list[tuple[Tree, Tree]]:
    return [*_pairs(tree["fields"]), *_pairs(tree.get("extra", {}))]


def _object(pairs: Iterable[tuple[Tree, Tree]]) -> dict[str, Tree]:
    shown: dict[str, Tree] = {}
    for key, item in pairs:
        name = display(key)
        name = name if isinstance(name, str) else to_text(name)
        # The keys 1 and "1" read alike, and a reviewer must still see both values.
        while name in shown:
            name += "'"
        shown[name] = display(item)
    return shown


def render(tree: Tree, limit: int = 200) -> str:
    """Return one line that reads like Python, at most `limit` characters long and safe for a terminal."""
    text = ""
    for piece in _pieces(tree, limit):
        text += piece if piece.isprintable() else "".join(map(_escape, piece))
        if len(text) > limit:
            return text[: limit - 1] + "…" if limit > 0 else ""
    return text


def _escape(character: str) -> str:
    return character if character.isprintable() else character.encode("unicode_escape").decode()


def _pieces(tree: Tree, limit: int) -> Iterator[str]:
    """Lazy, so that a large value costs no more than the part that is shown."""
    if isinstance(tree, str):
        yield to_text(tree[:limit])
    elif isinstance(tree, list):
        yield from _listed("[", tree, "]", limit)
    elif not isinstance(tree, dict):
        yield repr(tree)
    elif tree.get("$", "dict") == "dict":
        yield "{"
        for position, (key, item) in enumerate(_pairs(tree)):
            yield ", " if position else ""
            yield from _pieces(key, limit)
            yield ": "
            yield from _pieces(item, limit)
        yield "}"
    else:
        yield from _tagged(tree, limit)


def _tagged(tree: Tree, limit: int) -> Iterator[str]:
    tag, value = tree["$"], tree.get("value")
    name = tree["class"].rpartition("<locals>.")[2] if "class" in tree else _CONSTRUCTORS.get(tag, tag)
    if "fields" in tree:
        yield f"{name}("
        for position, (key, item) in enumerate(_fields(tree)):
            yield f", {key}=" if position else f"{key}="
            yield from _pieces(item, limit)
        yield ")"
    elif tag == "tuple":
        yield from _listed("(", value, ",)" if len(value) == 1 else ")", limit)
    elif tag == "set" and value:
        yield from _listed("{", value, "}", limit)
    elif tag in ("set", "frozenset"):
        yield from _listed(f"{tag}({{", value, "})", limit) if value else [f"{tag}()"]
    elif tag in ("int", "float", "number"):
        yield value[: limit + 1]
    elif tag == "secret":
        yield HIDDEN
    elif tag == "placeholder":
        yield value[1]
    elif tag == "enum" and "name" in tree:
        yield f"{name}.{tree['name']}"
    else:
        arguments = value if tag in _TAKES_ARGUMENTS else [tree.get("message", value)]
        yield from _listed(f"{name}(", arguments, ")", limit)


def _listed(opening: str, items: list[Tree], closing: str, limit: int) -> Iterator[str]:
    yield opening
    for position, item in enumerate(items):
        yield ", " if position else ""
        yield from _pieces(item, limit)
    yield closing
