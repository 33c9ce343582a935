"""What a model is asked: the part that identifies the call, and how many tokens it may take."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from becalm.integrations._models.prices import Item

CHARS_PER_TOKEN = 3
"""English has about four. Fewer allows for code and other languages."""
TOKENS_PER_FILE = 1500
USUAL_OUTPUT_TOKENS = 1024
SAMPLED_WORDS = 16

_ENCODED_FILE = re.compile(r"(data:[^,]{0,200},)?[A-Za-z0-9+/=_-]{4096,}")


@dataclass(frozen=True, kw_only=True)
class Request:
    """A request to a model, in terms that every provider and framework shares."""

    provider: str
    """genai-prices' id for it, which is also the upstream that a hold can name."""
    model: str
    conversation: Any
    """As plain JSON, without instructions, timestamps or generated ids. A change here refuses a parked run."""
    setup: Any = None
    """Instructions, tool definitions and settings. They may change, and only their digest is stored."""
    instructions: Any = None
    """The part of the setup that says what is wanted: the instructions, and the format of the answer."""
    max_tokens: int | None = None
    billed: bool = True
    name: str = "model"
    """The call's name. It leaves out the model and the provider, so that a deploy can change them."""
    terms: Mapping[str, str] = field(default_factory=dict)
    """The service tier and the like that it asks for, which raise its reservation."""
    changes_state: bool = False
    """It adds to a conversation that the provider keeps, or starts a job there, so it is an effect."""
    expected: Sequence[Item] | None = None
    """What it is charged if its answer does not say, where the answer's length is no guide."""

    @property
    def setup_digest(self) -> str:
        return digest(_text(self.setup).encode())

    @property
    def wording(self) -> str:
        """A digest of the instructions, and a MinHash of their words, which an edit leaves mostly the same."""
        text = _text(self.instructions)
        words = sorted({digest(word.encode())[:4] for word in set(re.findall(r"\w+", text))})
        return f"{digest(text.encode())}{''.join(words[:SAMPLED_WORDS])}"

    @property
    def input_tokens(self) -> int:
        """An estimate."""
        return tokens_in([self.conversation, self.setup]) if self.billed else 0

    @property
    def output_tokens(self) -> int:
        """An estimate."""
        return (USUAL_OUTPUT_TOKENS if self.max_tokens is None else self.max_tokens) if self.billed else 0


def likeness(one: Mapping[str, Any], other: Mapping[str, Any]) -> float:
    """How alike two model calls' instructions are: the share of words in common, or 2 if they are the same."""
    wordings = [arguments.get("wording") for arguments in (one, other)]
    if None in wordings:
        return 0
    first, second = ({str(each)[at : at + 4] for at in range(16, len(str(each)), 4)} for each in wordings)
    return 2 if wordings[0] == wordings[1] else len(first & second) / max(1, len(first | second))


def output_limit(body: Mapping[str, Any]) -> int | None:
    """The most output that a request's body allows, if it says."""
    limits = (body.get(name) for name in ("max_completion_tokens", "max_output_tokens", "max_tokens"))
    limit, choices = next((each for each in limits if type(each) is int), None), body.get("n")
    return limit and limit * (choices if type(choices) is int else 1)


def without_files(value: Any) -> Any:
    """Attachments are compared by their digest, so that a few images do not pass the limit on a value's size."""
    if isinstance(value, dict):
        return {key: without_files(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_files(item) for item in value]
    return f"<file {digest(value.encode())}>" if isinstance(value, str) and _ENCODED_FILE.fullmatch(value) else value


def tokens_in(value: Any) -> int:
    text = _text(without_files(value))
    return len(text.encode(errors="replace")) // CHARS_PER_TOKEN + TOKENS_PER_FILE * text.count('"<file ')


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:16]


def _text(value: Any) -> str:
    return (
        json.dumps(value, ensure_ascii=False, default=lambda other: type(other).__name__)
        .encode(errors="replace")
        .decode()
    )
