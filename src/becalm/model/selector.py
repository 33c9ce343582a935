"""Label selectors, in kubectl's grammar."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from becalm.model.errors import BadInput
from becalm.model.names import MAX_NAME, brief, is_label_character, visible

MAX_TERMS = 64
MAX_CHARACTERS = 10_000

_TOKEN = re.compile(r"==|!=|[=!(),]|[^\s=!(),]+")
_ADVICE = "Write terms such as team=web, tier!=free, 'env in (dev,test)', key or '!key', joined by commas."


@dataclass(frozen=True)
class Term:
    """One requirement on a run's labels. `values` of None asks only that the key is there."""

    key: str
    values: tuple[str, ...] | None
    negated: bool

    def matches(self, labels: Mapping[str, str]) -> bool:
        """As in kubectl, `!=` and `notin` match when the key is absent."""
        found = self.key in labels and (self.values is None or labels[self.key] in self.values)
        return found != self.negated

    def implies(self, other: "Term") -> bool:
        if self.key != other.key or self.negated or other.negated:
            return self == other
        return other.values is None or (self.values is not None and set(self.values) <= set(other.values))


def parse_selector(text: str) -> tuple[Term, ...]:
    """Return the selector's terms, all of which must match."""
    if not isinstance(text, str):
        raise BadInput(f"A selector must be text, not {brief(text)}. {_ADVICE}")
    if len(text) > MAX_CHARACTERS:
        raise BadInput(f"The selector has {len(text):,} characters. Use at most {MAX_CHARACTERS:,}.")
    # An unset shell variable must not select the whole fleet.
    if not text.strip():
        raise BadInput(f"The selector is empty. {_ADVICE}")
    terms = _Parser(text).terms()
    if len(terms) > MAX_TERMS:
        raise BadInput(f"The selector has {len(terms):,} terms. Use at most {MAX_TERMS}.")
    return terms


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [(found[0], found.start()) for found in _TOKEN.finditer(text)] + [("", len(text))]
        self.index = 0

    @property
    def token(self) -> str:
        return self.tokens[self.index][0]

    def take(self, *choices: str) -> bool:
        if self.token not in choices:
            return False
        self.index += 1
        return True

    def terms(self) -> tuple[Term, ...]:
        terms = [self.term()]
        while self.take(","):
            terms.append(self.term())
        if self.token:
            raise self.error("expected a comma or the end")
        return tuple(terms)

    def term(self) -> Term:
        if self.take("!"):
            return Term(self.key(), None, True)
        key = self.key()
        negated = self.token in ("!=", "notin")
        if self.take("=", "==", "!="):
            return Term(key, (self.word(),), negated)
        if self.take("in", "notin"):
            return Term(key, self.values(), negated)
        if self.token not in ("", ","):
            raise self.error("expected =, !=, in, notin or a comma")
        return Term(key, None, False)

    def key(self) -> str:
        if not self.token[:1].isalnum():
            raise self.error("expected a label key, which starts with a letter or a digit")
        return self.word()

    def values(self) -> tuple[str, ...]:
        if not self.take("("):
            raise self.error("expected '(' and a list of values")
        if self.token == ")":
            raise self.error("expected at least one value")
        values = [self.word()]
        while self.take(","):
            values.append(self.word())
        if not self.take(")"):
            raise self.error("expected a comma or ')'")
        return tuple(values)

    def word(self) -> str:
        word = self.token
        if word in ("", ",", ")"):
            return ""
        for offset, character in enumerate(word):
            if not is_label_character(character):
                raise self.error(f"a label cannot hold {brief(character)}", offset)
        if len(word) > MAX_NAME:
            raise self.error(f"a label's key or value has at most {MAX_NAME} characters")
        self.index += 1
        return word

    def error(self, cause: str, offset: int = 0) -> BadInput:
        at = self.tokens[self.index][1] + offset
        before, after = visible(self.text[max(0, at - 40) : at]), visible(self.text[at : at + 30])
        return BadInput(
            f"The selector cannot be read at position {at + 1}: {cause}.\n"
            f"  {before}{after}\n  {' ' * len(before)}^\n{_ADVICE}"
        )
