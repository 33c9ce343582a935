"""A model's answer: put together from its stream, cut into pieces of one tool each, and streamed again."""

import json
from collections.abc import Iterator
from typing import Any

from becalm.integrations._models.answers import json_object

Json = dict[str, Any]

_STREAMED = {"text": ("text",), "thinking": ("thinking", "signature")}
"""By a block's type, the fields that the program takes only from deltas."""


class Assembly:
    """Builds a message from its events."""

    def __init__(self) -> None:
        self.message: Json = {}
        self.is_whole = False
        self._input = ""

    def add(self, event: Json) -> None:
        message = self.message
        match event.get("type"):
            case "message_start":
                self.message = event["message"] | {"content": []}
            case "content_block_start":
                message["content"].append(event["content_block"])
            case "content_block_delta":
                self._extend(message["content"][event["index"]], event["delta"])
            case "content_block_stop" if self._input:
                # Input that was cut short is no JSON. The program then tells the model that arguments are missing.
                message["content"][event["index"]]["input"], self._input = json_object(self._input) or {}, ""
            case "message_delta":
                counts = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
                message.update(event["delta"], usage=message.get("usage", {}) | counts)
            case "message_stop":
                self.is_whole = True

    def _extend(self, block: Json, delta: Json) -> None:
        for name, value in delta.items():
            if name == "partial_json":
                self._input += value
            elif name == "citation":
                block["citations"] = [*(block.get("citations") or ()), value]
            elif name != "type":
                block[name] = (block.get(name) or "") + value if isinstance(value, str) else value


def pieces(message: Json) -> list[Json]:
    """Cut an answer after each tool but the last. The pieces share its id, so the program joins them again."""
    content = message["content"]
    cuts = [at + 1 for at, block in enumerate(content) if block["type"] == "tool_use"][:-1]
    starts = [0, *cuts]
    first = [message | {"content": content[a:b], "stop_reason": "tool_use"} for a, b in zip(starts, cuts, strict=False)]
    return [*first, message | {"content": content[starts[-1] :]}]


def tool_in(piece: Json) -> Json:
    """Return the piece's `tool_use` block, which is empty if it has none."""
    return next((block for block in piece["content"] if block["type"] == "tool_use"), {})


def with_tool(piece: Json, **fields: Any) -> Json:
    return piece | {"content": [block | fields if block["type"] == "tool_use" else block for block in piece["content"]]}


def as_stream(message: Json) -> bytes:
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in _events(message)).encode()


def _events(message: Json) -> Iterator[Json]:
    ending = {name: value for name, value in message.items() if name.startswith("stop_")}
    yield {"type": "message_start", "message": message | {"content": []} | dict.fromkeys(ending)}
    for index, block in enumerate(message["content"]):
        names = [name for name in _STREAMED.get(block["type"], ()) if name in block]
        start = block | dict.fromkeys(names, "")
        deltas = [{"type": f"{name}_delta", name: block[name]} for name in names]
        if "input" in block:
            start["input"], deltas = {}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, "usage": message.get("usage", {})}
    yield {"type": "message_stop"}
