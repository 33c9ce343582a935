"""Ids, labels and reasons: what they may hold, and how to show text that others wrote."""

import difflib
import re
import reprlib
import secrets
import shlex
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from becalm.model.errors import BadInput

MAX_NAME = 255
MAX_TEXT = 10_000
MAX_LABELS = 64
HIDDEN = "**********"

_BASE32 = "abcdefghijklmnopqrstuvwxyz234567"
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")
# Unicode counts these as printable, but they draw nothing and can carry hidden text.
_BLANK_GLYPH = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def check_id(text: str, what: str) -> str:
    """Return the text if it can serve as an id or a name."""
    _check_length(text, what, MAX_NAME)
    if found := _CONTROL.search(text):
        raise BadInput(f"The {what} {brief(text)} holds the character {visible(found[0])}. Remove it.")
    if text != text.strip():
        raise BadInput(f"The {what} {brief(text)} starts or ends with a space. Write {brief(text.strip())}.")
    return text


def check_text(text: str, what: str) -> str:
    """Return the text if it can serve as a reason or a note."""
    _check_length(text, what, MAX_TEXT)
    if found := _UNSTORABLE.search(text):
        raise BadInput(f"The {what} holds {visible(found[0])}, which is not valid text. Remove it.")
    return text


def _check_length(text: object, what: str, limit: int) -> None:
    if not isinstance(text, str):
        raise BadInput(f"The {what} must be text, not {type(text).__name__} {brief(text)}. Pass a str.")
    if len(text) > limit:
        raise BadInput(f"The {what} has {len(text):,} characters. Shorten it to at most {limit:,}.")
    if not text.strip():
        raise BadInput(f"The {what} is empty. Give at least one character that is not a space.")


def is_label_character(character: str) -> bool:
    """Whether labels, and so selectors, may hold this character."""
    if character.isalnum() or character in "-_./:@+":
        return not _BLANK_GLYPH.match(character)
    # Many scripts write vowels and accents as combining marks.
    return unicodedata.category(character) in ("Mn", "Mc") and not _BLANK_GLYPH.match(character)


def check_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    """Return a copy of the labels if a selector can name each key and value."""
    if labels is None:
        return {}
    if not isinstance(labels, Mapping):
        raise BadInput(f"Labels must be a mapping, not {brief(labels)}. Pass {{'team': 'checkout'}}.")
    if len(labels) > MAX_LABELS:
        raise BadInput(f"There are {len(labels):,} labels. Give at most {MAX_LABELS}.")
    for key, value in labels.items():
        _check_label_part(key, "label key")
        if not key[:1].isalnum():
            raise BadInput(f"The label key {brief(key)} must start with a letter or a digit, as in team=web.")
        if value != "":
            _check_label_part(value, f"value of label {key}")
    return dict(labels)


def _check_label_part(text: str, what: str) -> None:
    _check_length(text, what, MAX_NAME)
    for character in text:
        if not is_label_character(character):
            raise BadInput(
                f"The {what}, {brief(text)}, holds {brief(character)}, which a selector cannot name. "
                "Use letters, digits and -_./:@+ only."
            )


def parse_labels(pairs: Sequence[str]) -> dict[str, str]:
    """Read repeated `-l key=value` options, each of which may hold several pairs."""
    labels: dict[str, str] = {}
    for pair in (pair for option in pairs for pair in option.split(",")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise BadInput(f"The label {brief(pair)} has no '='. Write key=value, such as team=checkout.")
        if labels.setdefault(key, value) != value:
            raise BadInput(
                f"The label {brief(key)} is given as both {brief(labels[key])} and {brief(value)}. Keep one."
            )
    return check_labels(labels)


def new_id(prefix: str) -> str:
    """Return a random id such as run-k3vq7mzt2xab."""
    return f"{prefix.removesuffix('-')}-{''.join(secrets.choice(_BASE32) for _ in range(12))}"


def visible(text: str, lines: bool = False) -> str:
    """Escape whatever could hide text, reorder it or drive a terminal. `lines` keeps newlines."""
    if text.isprintable() and not _BLANK_GLYPH.search(text):
        return text
    return "".join(c if _shows(c) or (lines and c == "\n") else ascii(c)[1:-1] for c in text)


def _shows(character: str) -> bool:
    return character.isprintable() and not _BLANK_GLYPH.match(character)


def shell(text: str) -> str:
    """Quote one word of a command that a person will paste into a shell."""
    if visible(text) == text:
        return shlex.quote(text)
    # Bytes rather than \u escapes, which the bash that macOS ships does not know.
    data = text.encode(errors="surrogatepass")
    return "$'" + "".join(chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\x{b:02x}" for b in data) + "'"


def brief(value: object) -> str:
    """Show any value in a message: short, on one line, and safe for a terminal."""
    if isinstance(value, str):
        return visible(repr(value if len(value) <= 60 else value[:57] + "..."))
    try:
        return visible(reprlib.repr(value))
    except ValueError:
        return "(a number too long to show)"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean …?" if a known name is close, and otherwise nothing."""
    close = difflib.get_close_matches(name[:MAX_NAME], list(known), n=1)
    return f" Did you mean {brief(close[0])}?" if close else ""
