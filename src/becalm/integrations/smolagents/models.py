"""smolagents' model requests as steps."""

from collections.abc import Iterator
from copy import copy
from dataclasses import asdict
from hashlib import sha256
from typing import Any

from smolagents import ChatMessage, ChatMessageStreamDelta, TokenUsage
from smolagents.models import ChatMessageToolCallFunction, ChatMessageToolCallStreamDelta

from becalm.integrations.kit import Recorder, Reply, Request

_PROVIDERS = {"InferenceClientModel": "huggingface", "AmazonBedrockModel": "aws", "OpenAIModel": "openai"}


class RecordedModel:
    """Stands for a model, and has its attributes."""

    def __init__(self, model: Any, recorder: Recorder) -> None:
        self._model, self._recorder = _without_retries(model), recorder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def generate(self, messages: list[Any], **options: Any) -> ChatMessage:
        def send() -> Reply:
            message = self._model.generate(messages, **options)
            calls = message.tool_calls and [asdict(call) for call in message.tool_calls]
            said, used = {"role": _role(message.role), "content": message.content, "tool_calls": calls}, _used(message)
            return Reply(said | {"used": used}, **(used or {}))

        said = self._recorder.request_sync(self._describe(messages, options), send)
        return ChatMessage.from_dict(said, token_usage=said["used"] and TokenUsage(**said["used"]))

    __call__ = generate

    def generate_stream(self, messages: list[Any], **options: Any) -> Iterator[ChatMessageStreamDelta]:
        def send() -> Iterator[Reply]:
            totals: dict[str, Any] = {}
            for delta in self._model.generate_stream(messages, **options):
                used, calls = _used(delta), delta.tool_calls and [_plain_call(call) for call in delta.tool_calls]
                totals |= {name: totals.get(name, 0) + count for name, count in (used or {}).items()}
                yield Reply([delta.content, calls, used], delta.content or "", **totals)

        for content, calls, used in self._recorder.stream_sync(self._describe(messages, options), send):
            yield ChatMessageStreamDelta(content, calls and list(map(_loaded_call, calls)), used and TokenUsage(**used))

    def parse_tool_calls(self, message: ChatMessage) -> ChatMessage:
        """A call that is read from the text gets a random id, and the next request shows it."""
        message = self._model.parse_tool_calls(message)
        for number, call in enumerate(message.tool_calls):
            call.id = f"call_{number}"
        return message

    def _describe(self, messages: list[Any], options: dict[str, Any]) -> Request:
        model, said = self._model, [_plain_message(message) for message in messages]
        tools = [(tool.name, tool.description, tool.inputs) for tool in options.get("tools_to_call_from") or ()]
        kinds = [kind.__name__ for kind in type(model).__mro__]
        provider, name = next((_PROVIDERS[kind] for kind in kinds if kind in _PROVIDERS), "local"), str(model.model_id)
        if "LiteLLMModel" in kinds:  # Its models have names such as "anthropic/claude".
            provider, name = name.split("/", 1) if "/" in name else ("openai", name)
        settings = options | getattr(model, "kwargs", {})
        return Request(
            provider=provider,
            model=name,
            conversation=[message for message in said if message["role"] != "system"],
            instructions=[message for message in said if message["role"] == "system"],
            settings=settings | {"tools_to_call_from": tools},
            max_tokens=next(
                (n for n in map(settings.get, ("max_completion_tokens", "max_tokens")) if type(n) is int), None
            ),
            client=getattr(model, "client", None),
        )


def _without_retries(model: Any) -> Any:
    """smolagents sleeps for minutes after a 429, where no pause can reach it and no other run hears of it."""
    if getattr(getattr(model, "retryer", None), "max_attempts", 1) > 1:
        model = copy(model)
        model.retryer = copy(model.retryer)
        model.retryer.max_attempts = 1
    return model


def _used(message: Any) -> dict[str, Any] | None:
    usage = message.token_usage
    return usage and {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}


def _role(role: Any) -> str:
    return str(getattr(role, "value", role))


def _plain_message(message: Any) -> dict[str, Any]:
    fields = message if isinstance(message, dict) else vars(message)
    content = fields.get("content")
    if isinstance(content, list):
        content = [part | {"image": _digest(part["image"])} if "image" in part else part for part in content]
    return {"role": _role(fields["role"]), "content": content}


def _digest(image: Any) -> str:
    return f"<file {sha256(image.tobytes()).hexdigest()[:16]}>"


def _plain_call(call: Any) -> dict[str, Any]:
    function = call.function and {"name": call.function.name, "arguments": call.function.arguments}
    return {"index": call.index, "id": call.id, "type": call.type, "function": function}


def _loaded_call(call: dict[str, Any]) -> ChatMessageToolCallStreamDelta:
    function = call["function"] and ChatMessageToolCallFunction(**call["function"])
    return ChatMessageToolCallStreamDelta(**call | {"function": function})
