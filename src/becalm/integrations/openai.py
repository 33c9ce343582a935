"""OpenAI's SDK, or any server that speaks its format: every request is a recorded call."""

from dataclasses import dataclass
from typing import Any, TypeVar, Unpack

from becalm.integrations._extras import needs
from becalm.model.errors import BadInput

with needs("openai"):
    import openai

    from becalm.integrations._conversations import Request
    from becalm.integrations._http import RecordingClient
    from becalm.integrations._meter import Meter
    from becalm.integrations._models import ModelOptions, Models, warn_of_hosted_tools
    from becalm.integrations._usage import chars_in, report

__all__ = ["wrap"]

Client = TypeVar("Client", bound=openai.AsyncOpenAI)

# By the end of the path: genai-prices' name for the format, and the fields that hold the conversation.
_ENDPOINTS = {
    "/chat/completions": ("chat", ("messages",)),
    "/completions": ("chat", ("prompt", "suffix")),
    "/responses": ("responses", ("input", "previous_response_id", "conversation", "prompt")),
    "/responses/compact": ("responses", ("input", "previous_response_id")),
    "/responses/input_tokens": ("responses", ("input", "previous_response_id", "conversation")),
    "/embeddings": ("embeddings", ("input",)),
}
_SAFE = ("/moderations", "/search", "/images/", "/audio/")
_RUN_BY_THE_CALLER = (
    "function",
    "custom",
    "namespace",
    "computer",
    "computer_use_preview",
    "local_shell",
    "apply_patch",
)


def wrap(client: Client, **options: Unpack[ModelOptions]) -> Client:
    """A copy of the client for use inside a `@becalm.agent`. Make the tools that you run steps or effects."""
    if not isinstance(client, openai.AsyncOpenAI):
        raise BadInput(f"wrap takes an openai.AsyncOpenAI, because calls are awaited, not {type(client).__name__}.")
    return client.with_options(http_client=RecordingClient(client, _Wire(), Models(options)))


class _Wire:
    provider = "openai"

    def request(self, provider: str, path: str, body: dict[str, Any]) -> Request | None:
        if (endpoint := _endpoint(path)) is None:
            return None
        flavor, fields = endpoint
        counting = path.endswith("/input_tokens")
        conversation = {name: _without_instructions(body[name]) for name in fields if name in body}
        instructions = [item for name in fields for item in _items(body.get(name)) if _instructs(item)]
        limits = (body.get(name) for name in ("max_completion_tokens", "max_output_tokens", "max_tokens"))
        limit = next((each for each in limits if type(each) is int), None)
        kinds = (tool.get("type", "function") for tool in _items(body.get("tools")) if isinstance(tool, dict))
        warn_of_hosted_tools(kind for kind in kinds if kind not in _RUN_BY_THE_CALLER)
        return Request(
            provider=provider,
            model=str(body.get("model", "unnamed")),
            conversation=conversation,
            setup=[instructions, {name: value for name, value in body.items() if name not in fields}],
            max_tokens=0 if flavor == "embeddings" else limit and limit * (body.get("n") or 1),
            billed=not counting,
            name="count tokens" if counting else "embedding" if flavor == "embeddings" else "model",
        )

    def prepare(self, path: str, body: dict[str, Any]) -> "_Reader":
        flavor, _ = _endpoint(path) or ("chat", ())
        given = body.get("stream_options") or {}
        # A chat stream reports its usage only if asked to. `include_usage=False` is for servers that refuse that.
        unasked = flavor == "chat" and bool(body.get("stream")) and "include_usage" not in given
        if unasked:
            body["stream_options"] = given | {"include_usage": True}
        return _Reader(flavor, hides_usage=unasked)

    def is_safe(self, path: str) -> bool:
        return any(part in path for part in _SAFE)


@dataclass
class _Reader:
    flavor: str
    hides_usage: bool
    """The caller did not ask for the last chunk, and may not expect one with no choices."""
    finished: bool = False

    def whole(self, data: dict[str, Any], meter: Meter) -> None:
        meter.output(chars_in(data.get("choices") or data.get("output")))
        report(meter, "openai", self.flavor, data)

    def event(self, data: dict[str, Any], meter: Meter) -> bool:
        if self.flavor == "responses":
            meter.output(chars_in(data.get("delta")))
            if isinstance(response := data.get("response"), dict) and response.get("usage"):
                report(meter, "openai", self.flavor, response)
            return True
        choices = _items(data.get("choices"))
        meter.output(sum(chars_in(choice.get("delta") or choice.get("text")) for choice in choices))
        self.finished = self.finished or any(choice.get("finish_reason") for choice in choices)
        if data.get("usage"):
            report(meter, "openai", self.flavor, data, final=self.finished)
        return bool(choices or not data.get("usage") or not self.hides_usage)


def _endpoint(path: str) -> tuple[str, tuple[str, ...]] | None:
    return next((endpoint for ending, endpoint in _ENDPOINTS.items() if path.endswith(ending)), None)


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _instructs(item: Any) -> bool:
    return isinstance(item, dict) and item.get("role") in ("system", "developer")


def _without_instructions(value: Any) -> Any:
    if isinstance(value, dict) and "id" in value:  # A new version of a stored prompt is an edited instruction.
        return {name: part for name, part in value.items() if name != "version"}
    return [item for item in value if not _instructs(item)] if isinstance(value, list) else value
