"""What a model is asked: the part that identifies the call, and how many tokens it may take."""

import json
import re
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

CHARS_PER_TOKEN = 3
"""English has about four. Fewer allows for code and other languages."""
TOKENS_PER_FILE = 1500
USUAL_OUTPUT_TOKENS = 1024

_ENCODED_FILE = re.compile(r"(data:[^,]{0,200},)?[A-Za-z0-9+/=_-]{4096,}")


@dataclass(frozen=True, kw_only=True)
class Request:
    provider: str
    """genai-prices' id for it, which is also the upstream that a hold can name."""
    model: str
    conversation: Any
    """As plain JSON, without instructions, timestamps or generated ids. A change here refuses a parked run."""
    setup: Any = None
    """Instructions, tool definitions and settings. They may change, and only their digest is stored."""
    max_tokens: int | None = None
    billed: bool = True
    name: str = "model"
    """The call's name. It leaves out the model and the provider, so that a deploy can change them."""

    @property
    def setup_digest(self) -> str:
        return digest(_text(self.setup).encode())

    @property
    def input_tokens(self) -> int:
        """An estimate."""
        return tokens_in([self.conversation, self.setup]) if self.billed else 0

    @property
    def output_tokens(self) -> int:
        """An estimate."""
        return (USUAL_OUTPUT_TOKENS if self.max_tokens is None else self.max_tokens) if self.billed else 0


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
