"""Errors and scopes for someone who has no terminal at hand."""

import re

_SENTENCE_END = re.compile(r"(?<=[.?!]) +|\n")
_FOR_A_TERMINAL = re.compile(r"(?:[:`] ?|^)becalm [a-z]|(?<![\w'=-])--[a-z]|\bJSON\b")
_SCOPE_FLAGS = {"--agent": "agent", "-l": "labels", "--uses": "calls to"}


def scope_in_words(scope: str) -> str:
    return " ".join(_SCOPE_FLAGS.get(word, word) for word in scope.split(" "))


def plainly(message: object) -> str:
    """Without the sentences that give a command, a flag or JSON. The page has its own ways on."""
    kept = [sentence for sentence in _SENTENCE_END.split(str(message)) if not _FOR_A_TERMINAL.search(sentence)]
    return " ".join(kept) or "That cannot be done as it stands."
