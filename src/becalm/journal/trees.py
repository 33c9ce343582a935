"""The stored form of a value: a tagged JSON tree, its bytes and its limits."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeAlias

from becalm.model.errors import Unstorable

Tree: TypeAlias = Any

MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 100
KEEP_IT_ELSEWHERE = "Keep large data in a file or an object store, and pass its name."

# A quote inside a JSON string is always escaped, so this matches a real key and never a user's text.
_MODULE = re.compile(r',"\$module":"[^"\\]*"')


def _writer(*, sort_keys: bool) -> Callable[[Tree], str]:
    make = vars(json.encoder)["c_make_encoder"]
    # JSONEncoder.encode builds one of these at each call, which costs more than writing a small tree.
    write = make(
        None, json.JSONEncoder().default, json.encoder.encode_basestring, None, ":", ",", sort_keys, False, True
    )
    return lambda tree: "".join(write(tree, 0))


to_text = _writer(sort_keys=False)
from_text = json.JSONDecoder().decode
_to_sorted_text = _writer(sort_keys=True)


def dumps(tree: Tree) -> bytes:
    """Return compact JSON from which `loads` gives back every string exactly."""
    return to_text(tree).encode("utf-8", "surrogatepass")


def loads(data: bytes) -> Tree:
    return from_text(str(data, "utf-8", "surrogatepass"))


def canonical(tree: Tree) -> bytes:
    """Return bytes to compare or digest, which ignore the order of dicts and the modules of classes."""
    text = _to_sorted_text(tree)
    if "$module" in text:
        text = _MODULE.sub("", text)
        if "$module" in text:
            text = _to_sorted_text(_without_modules(tree))
    return text.encode("utf-8", "surrogatepass")


def _without_modules(tree: Tree) -> Tree:
    """The slow way, which also reaches the classes named inside the keys of a tagged dict."""
    if isinstance(tree, list | tuple):
        return [_without_modules(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if tree.get("$") == "dict":
        items = {
            _to_sorted_text(_without_modules(from_text(key))): _without_modules(item)
            for key, item in tree["items"].items()
        }
        return {"$": "dict", "items": items}
    return {key: _without_modules(item) for key, item in tree.items() if key != "$module"}


def check_size(size: int, where: str) -> None:
    """Raise Unstorable if `size` bytes is more than one value may take."""
    if size > MAX_BYTES:
        raise Unstorable(f"Cannot record {where}: it takes {size:,} bytes, {over_the_limit()}")


def over_the_limit() -> str:
    return f"and the limit is {MAX_BYTES:,} bytes ({MAX_BYTES >> 20} MiB). {KEEP_IT_ELSEWHERE}"
