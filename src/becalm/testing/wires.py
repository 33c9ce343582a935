"""The providers' wire formats: an answer, whole or as a stream."""

import json
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]
Events = Iterator[tuple[str | None, Any]]
"""Pairs of an event's name and its data."""

FRESH, CACHED, OUTPUT = 60, 40, 20
"""The tokens that every answer reports."""
TOKENS = FRESH + CACHED + OUTPUT


@dataclass
class Answer:
    model: str
    words: list[str]
    calls: list[tuple[str, Json]]
    running_totals: bool = False
    fields: Json = field(default_factory=dict)
    """In place of the answer's own, such as its `usage`. An `output` comes before its own."""

    def __post_init__(self) -> None:
        self.id = uuid.uuid4().hex
        self.text = "".join(self.words)


class Chat:
    def usage(self, output: int = OUTPUT) -> Json:
        details = {"prompt_tokens_details": {"cached_tokens": CACHED}}
        totals: Json = {
            "prompt_tokens": FRESH + CACHED,
            "completion_tokens": output,
            "total_tokens": FRESH + CACHED + output,
        }
        return totals | details

    def calls(self, answer: Answer) -> list[Json]:
        return [
            {"id": f"call_{answer.id}{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(a)}}
            for n, (name, a) in enumerate(answer.calls)
        ]

    def head(self, answer: Answer, kind: str) -> Json:
        head: Json = {"id": f"chatcmpl-{answer.id}", "object": kind, "created": 1767225600, "model": answer.model}
        return head | {name: value for name, value in answer.fields.items() if name != "usage"}

    def whole(self, answer: Answer) -> Json:
        message: Json = {"role": "assistant", "content": answer.text or None}
        message |= {"tool_calls": self.calls(answer)} if answer.calls else {}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if answer.calls else "stop"}
        return self.head(answer, "chat.completion") | {"choices": [choice], "usage": self.usage()} | answer.fields

    def events(self, answer: Answer, body: Json) -> Events:
        head = self.head(answer, "chat.completion.chunk")
        deltas: list[Json] = [{"role": "assistant"}, *({"content": word} for word in answer.words)]
        deltas += [{"tool_calls": [{"index": n, **call}]} for n, call in enumerate(self.calls(answer))]
        for n, delta in enumerate(deltas):
            so_far = {"usage": self.usage(n)} if answer.running_totals else {}
            yield None, head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} | so_far
        reason = "tool_calls" if answer.calls else "stop"
        yield None, head | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
        if (body.get("stream_options") or {}).get("include_usage"):
            yield None, head | {"choices": [], "usage": self.usage()} | answer.fields
        yield None, "[DONE]"


class Responses:
    def whole(self, answer: Answer) -> Json:
        part = {"type": "output_text", "text": answer.text, "annotations": []}
        message: Json = {"type": "message", "id": f"msg_{answer.id}", "role": "assistant", "content": [part]}
        calls = [
            {"type": "function_call", "id": f"fc_{answer.id}{n}", "call_id": f"call_{answer.id}{n}"}
            | {"name": name, "arguments": json.dumps(arguments)}
            for n, (name, arguments) in enumerate(answer.calls)
        ]
        return {
            "id": f"resp_{answer.id}",
            "object": "response",
            "created_at": 1767225600,
            "model": answer.model,
            "status": "completed",
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": FRESH + CACHED,
                "input_tokens_details": {"cached_tokens": CACHED},
                "output_tokens": OUTPUT,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": TOKENS,
            },
            **answer.fields,
            "output": [
                item | {"status": "completed"} for item in answer.fields.get("output", []) + (calls or [message])
            ],
        }

    def events(self, answer: Answer, body: Json) -> Events:
        for n, (name, data) in enumerate(self._events(answer)):
            yield f"response.{name}", {"type": f"response.{name}", "sequence_number": n, **data}

    def _events(self, answer: Answer) -> Events:
        whole = self.whole(answer)
        yield "created", {"response": whole | {"status": "in_progress", "output": [], "usage": None}}
        for n, item in enumerate(whole["output"]):
            at = {"output_index": n, "item_id": item["id"]}
            empty: Json = {"content": []} if item["type"] == "message" else {"arguments": ""}
            yield "output_item.added", {"output_index": n, "item": item | empty | {"status": "in_progress"}}
            if item["type"] == "message":
                at |= {"content_index": 0}
                yield "content_part.added", at | {"part": item["content"][0] | {"text": ""}}
                for word in answer.words:
                    yield "output_text.delta", at | {"delta": word, "logprobs": []}
                yield "output_text.done", at | {"text": answer.text, "logprobs": []}
                yield "content_part.done", at | {"part": item["content"][0]}
            elif item["type"] == "function_call":
                yield "function_call_arguments.delta", at | {"delta": item["arguments"]}
                yield "function_call_arguments.done", at | {"arguments": item["arguments"], "name": item["name"]}
            yield "output_item.done", {"output_index": n, "item": item}
        yield "completed", {"response": whole}


class Anthropic:
    def whole(self, answer: Answer) -> Json:
        calls = [
            {"type": "tool_use", "id": f"toolu_{answer.id}{n}", "name": name, "input": arguments}
            for n, (name, arguments) in enumerate(answer.calls)
        ]
        return {
            "id": f"msg_{answer.id}",
            "type": "message",
            "role": "assistant",
            "model": answer.model,
            "content": calls or [{"type": "text", "text": answer.text}],
            "stop_reason": "tool_use" if calls else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": FRESH,
                "cache_read_input_tokens": CACHED,
                "cache_creation_input_tokens": 0,
                "output_tokens": OUTPUT,
            },
            **answer.fields,
        }

    def events(self, answer: Answer, body: Json) -> Events:
        for name, data in self._events(answer):
            yield name, {"type": name, **data}

    def _events(self, answer: Answer) -> Events:
        whole = self.whole(answer)
        late = {
            name: n for name, n in whole["usage"].items() if name in ("output_tokens", "iterations", "server_tool_use")
        }
        early = {name: n for name, n in whole["usage"].items() if name not in late}
        empty: Json
        begun: Json = {"content": [], "stop_reason": None, "usage": early | {"output_tokens": 1}}
        yield "message_start", {"message": whole | begun}
        for n, block in enumerate(whole["content"]):
            if block["type"] == "text":
                empty, deltas = {"text": ""}, [{"type": "text_delta", "text": word} for word in answer.words]
            else:
                empty, deltas = (
                    {"input": {}},
                    [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}],
                )
            yield "content_block_start", {"index": n, "content_block": block | empty}
            for delta in deltas:
                yield "content_block_delta", {"index": n, "delta": delta}
            yield "content_block_stop", {"index": n}
        if answer.running_totals:
            yield "message_delta", {"delta": {"stop_reason": None}, "usage": {"output_tokens": OUTPUT - 5}}
        yield "message_delta", {"delta": {"stop_reason": whole["stop_reason"]}, "usage": late}
        yield "message_stop", {}


BY_PATH: dict[str, Chat | Responses | Anthropic] = {
    "/v1/chat/completions": Chat(),
    "/v1/responses": Responses(),
    "/v1/messages": Anthropic(),
}
