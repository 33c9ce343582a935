"""Takes secrets out of text that repeats them, such as an error's."""

import base64
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from becalm.journal.classes import derives_from
from becalm.journal.trees import Tree
from becalm.model.names import HIDDEN

Mask = Callable[[str], str]

# Anything shorter turns up by chance, and masking it would damage the error.
MIN_SECRET_CHARS, MIN_IGNORED_CHARS = 4, 6
_MAX_SPELLED_CHARS = 4096
_MAX_VISITED = 2000
_MAX_DEPTH = 5

_CREDENTIAL = re.compile(
    r"(?:^|[-_.]|api|access|secret|subscription)key$|secret|passw(?:or)?d|signature|credential|authorization"
    r"|^(?:sig|pwd|auth|appid)$|(?<!page)(?<!page[-_])(?<!next)(?<!next[-_])token$",
    re.IGNORECASE,
)
_PARAMETER = re.compile(r"""(?<=[?&])([\w.-]{1,64})=[^\s&#'"<>\\)]+""")
_USER = re.compile(r"""(?<=://)[^\s/?#@'"<>:]{0,256}:[^\s/?#@'"<>]{0,4096}@""")
_WORD = re.compile(r"[A-Za-z0-9]+")
_STRUCTURE = frozenset({"$", "$module", "class", "bases", "origin", "parameters", "module", "dtype"})


def without_credentials(text: str) -> str:
    """Mask what any URL in the text gives away: a password, and parameters with names such as `api_key`."""
    text = _USER.sub("", text)
    return _PARAMETER.sub(lambda found: f"{found[1]}={HIDDEN}" if _CREDENTIAL.search(found[1]) else found[0], text)


def mask_for(values: Callable[[], Iterable[object]]) -> Mask:
    """Return a function that masks these secrets and ignored arguments. They are searched only once it is used."""
    texts: list[str] | None = None

    def mask(text: str) -> str:
        nonlocal texts
        if texts is None:
            texts = sorted({each for value in values() for each in _texts(value)}, key=len, reverse=True)
        for secret in texts:
            text = _without(secret, text)
        return without_credentials(text)

    return mask


def masked(tree: Tree, mask: Mask) -> Tree:
    """Return the tree with all of its text masked, apart from the names by which it is loaded."""
    if type(tree) is str:
        return mask(tree)
    if type(tree) is list:
        return [masked(item, mask) for item in tree]
    if type(tree) is not dict:
        return tree
    if tree.get("$") in ("bytes", "bytearray"):
        text = mask(base64.b64decode(tree["value"]).decode(errors="surrogateescape"))
        return {**tree, "value": base64.b64encode(text.encode(errors="surrogateescape")).decode()}
    return {key: item if "$" in tree and key in _STRUCTURE else masked(item, mask) for key, item in tree.items()}


def _without(secret: str, text: str) -> str:
    if len(secret) > len(text):
        return text
    text = text.replace(secret, HIDDEN)
    if len(secret) > _MAX_SPELLED_CHARS or not all(word in text for word in _WORD.findall(secret)):
        return text
    return re.sub("".join(map(_spellings, secret)), HIDDEN, text)


def _spellings(character: str) -> str:
    """A pattern for the character as it is, in a URL, in JSON or in a repr."""
    if character.isascii() and character.isalnum():
        return character
    data = character.encode(errors="surrogatepass")
    ways = {character, "\\" + character, repr(data)[2:-1], f"\\u{ord(character):04x}"}
    ways |= {"".join(f"%{byte:02x}" for byte in data), "+" if character == " " else character}
    return f"(?i:{'|'.join(map(re.escape, sorted(ways, key=len, reverse=True)))})"


def _texts(root: object) -> Iterator[str]:
    """The text in a value. Inside an object, such as a client, only what is named like a credential counts."""
    waiting: deque[tuple[Any, int, bool, int]] = deque([(root, MIN_IGNORED_CHARS, True, 0)])
    for _ in range(_MAX_VISITED):
        if not waiting:
            return
        value, least, counts, depth = waiting.popleft()
        if derives_from(type(value), "pydantic.types", "_SecretBase"):
            inner = value.get_secret_value()
            waiting.appendleft((str(inner) if type(inner) is int else inner, MIN_SECRET_CHARS, True, 0))
        elif isinstance(value, str | bytes):
            text = value.decode(errors="surrogateescape") if isinstance(value, bytes) else str.__str__(value)
            if counts:
                bare = re.sub(r"(?i)^(bearer|basic|token) ", "", text)
                yield from (each for each in (text, bare.strip()) if len(each) >= least)
        elif depth < _MAX_DEPTH:
            parts = islice(_parts(value, counts), _MAX_VISITED - len(waiting) if len(waiting) < _MAX_VISITED else 0)
            waiting.extend((part, least, part_counts, depth + 1) for part, part_counts in parts)


def _parts(value: Any, counts: bool) -> Iterator[tuple[object, bool]]:
    if isinstance(value, list | tuple | set | frozenset):
        yield from ((item, counts) for item in list(islice(value, _MAX_VISITED)))
        return
    if type(value).__name__ in ("Headers", "CaseInsensitiveDict", "CIMultiDict") or isinstance(value, dict):
        named: Mapping[Any, object] = value
    elif isinstance(value, type | ModuleType | FunctionType):
        return
    else:
        try:
            named, counts = object.__getattribute__(value, "__dict__"), False
        except AttributeError:
            return
    for name, item in list(islice(named.items(), _MAX_VISITED)):
        yield item, counts or (isinstance(name, str) and bool(_CREDENTIAL.search(name)))
