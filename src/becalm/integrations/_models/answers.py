"""One answer from a provider, read as it arrives, in OpenAI's formats or Anthropic's."""

import json
from typing import Any

from becalm.integrations._models.prices import Item
from becalm.integrations._models.usage import chars_in, items_in, mapping, objects


class StreamError(ConnectionError):
    """The provider reported an error inside a stream that began with the status 200."""


class Answer:
    """Reads an answer's usage, length and error, from its whole body or event by event."""

    def __init__(self, provider: str) -> None:
        self._provider = provider
        self._message: dict[str, Any] = {}
        self._rest = b""
        self._stopped = False
        self.items: list[Item] = []
        """What it says it has used so far."""
        self.final = False
        self.chars = 0
        self.error: str | None = None

    def whole(self, data: dict[str, Any]) -> None:
        self.chars = chars_in(data.get("choices") or data.get("output") or data.get("content"))
        # A background response has only been queued.
        self._report(data, final=data.get("status") not in ("queued", "in_progress"))

    def events(self, content: bytes) -> list[tuple[bytes, dict[str, Any]]]:
        """Split more of a stream into its server-sent events, each with its blank line and its data."""
        *events, self._rest = (self._rest + content).replace(b"\r\n", b"\n").split(b"\n\n")
        return [(event + b"\n\n", _data(event)) for event in events]

    def rest(self) -> tuple[bytes, dict[str, Any]]:
        """What came after the last blank line."""
        return self._rest, _data(self._rest)

    def event(self, data: dict[str, Any]) -> None:
        kind, response = data.get("type"), mapping(data.get("response"))
        if kind in ("error", "response.failed", "response.error") or data.get("error"):
            self.error = json.dumps(data.get("error") or response.get("error") or data)[:500]
        if kind == "message_start":
            self._message = mapping(data.get("message"))
            self._report(self._message, final=False)
        elif kind == "message_delta":
            # These are running totals, and leave out what has not changed.
            changed = {name: count for name, count in mapping(data.get("usage")).items() if count is not None}
            self._message = self._message | {"usage": mapping(self._message.get("usage")) | changed}
            self._report(self._message, final=bool(mapping(data.get("delta")).get("stop_reason")))
        elif "choices" in data:
            choices = objects(data["choices"])
            self.chars += sum(chars_in(choice.get("delta") or choice.get("text")) for choice in choices)
            self._stopped = self._stopped or any(choice.get("finish_reason") for choice in choices)
            self._report(data, final=self._stopped)
        else:
            self.chars += chars_in(data.get("delta"))
            self._report(response or data, final=response.get("status") not in ("queued", "in_progress"))

    def _report(self, data: dict[str, Any], *, final: bool) -> None:
        if items := items_in(data, self._provider):
            self.items, self.final = items, final


def text_in(event: dict[str, Any]) -> str:
    """What an event adds to the text of the answer, or of its first choice. Reasoning and arguments are not text."""
    if event.get("type") == "response.output_text.delta":
        text = event.get("delta")
    elif event.get("type") == "content_block_delta":
        text = mapping(event.get("delta")).get("text")
    else:
        first = next((choice for choice in objects(event.get("choices")) if not choice.get("index")), {})
        text = mapping(first.get("delta")).get("content") or first.get("text")
    return text if isinstance(text, str) else ""


def json_object(text: str | bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _data(event: bytes) -> dict[str, Any]:
    lines = event.split(b"\n")
    text = b"".join(line[5:] for line in lines if line.startswith(b"data:"))
    data = json_object(text) or {}
    if any(line.replace(b" ", b"") == b"event:error" for line in lines) and not data.get("error"):
        return data | {"error": text.decode(errors="replace").strip() or "error"}
    return data
