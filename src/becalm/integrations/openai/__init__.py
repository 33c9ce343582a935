"""OpenAI's SDK, or any server that speaks its format: every request is a recorded call."""

from dataclasses import replace
from typing import Any, TypeVar, Unpack

from becalm.integrations._extras import needs
from becalm.model.errors import BadInput

with needs("openai"):
    import openai

    from becalm.integrations._models.calls import ModelOptions, Models, warn_of_hosted_tools
    from becalm.integrations._models.conversations import Request, output_limit
    from becalm.integrations._models.prices import Item
    from becalm.integrations._models.routes import OPENAI, Route
    from becalm.integrations._models.usage import objects, terms_in
    from becalm.integrations._sdk_client import RecordingClient
    from becalm.integrations._tools.calls import ToolOptions
    from becalm.integrations.openai.runners import gate_runners

__all__ = ["wrap"]

Client = TypeVar("Client", bound=openai.OpenAI | openai.AsyncOpenAI)

_RUN_BY_THE_CALLER = (
    "function",
    "custom",
    "namespace",
    "computer",
    "computer_use_preview",
    "local_shell",
    "apply_patch",
)


def wrap(client: Client, *, tools: ToolOptions | None = None, **options: Unpack[ModelOptions]) -> Client:
    """A copy of the client for use inside a `@becalm.agent`.

    A function that a Responses tool runner runs is an effect, unless `tools` has another decorator for its name.
    """
    if not isinstance(client, openai.OpenAI | openai.AsyncOpenAI):
        raise BadInput(f"wrap takes an openai.OpenAI or AsyncOpenAI, not {type(client).__name__}.")
    return _Client(client, Models(options), tools).serving(client)


class _Client(RecordingClient):
    provider = "openai"
    routes = OPENAI
    runner = "ResponsesToolRunner and AsyncResponsesToolRunner"

    def describe(self, provider: str, route: Route, body: dict[str, Any]) -> Request:
        fields = route.conversation
        conversation = {name: _without_instructions(body[name]) for name in fields if name in body}
        instructions = [item for name in fields for item in objects(body.get(name)) if _instructs(item)]
        kinds = (tool.get("type", "function") for tool in objects(body.get("tools")))
        warn_of_hosted_tools(kind for kind in kinds if kind not in _RUN_BY_THE_CALLER)
        request = Request(
            provider=provider,
            model=str(body.get("model", "unnamed")),
            conversation=conversation,
            setup=[instructions, {name: value for name, value in body.items() if name not in fields}],
            instructions=[instructions, *(body.get(name) for name in ("instructions", "response_format", "text"))],
            max_tokens=0 if route.name == "embedding" else output_limit(body),
            billed=route.name != "count tokens",
            name=route.name,
            terms=terms_in(body),
            changes_state=route is self.routes["/responses"]
            and bool(body.get("conversation") or body.get("background")),
        )
        if not body.get("background"):
            return request
        most = {"input_tokens": request.input_tokens, "output_tokens": request.output_tokens}
        return replace(request, expected=[Item(most, None, request.terms, estimated=True)])

    def asking_for_usage(self, route: Route, body: dict[str, Any]) -> dict[str, Any] | None:
        is_chat = route in (self.routes["/chat/completions"], self.routes["/completions"])
        given = body.get("stream_options") or {}
        # A chat stream reports its usage only if asked to. `include_usage=False` is for servers that refuse that.
        unasked = is_chat and body.get("stream") and "include_usage" not in given
        return body | {"stream_options": given | {"include_usage": True}} if unasked else None


def _instructs(item: Any) -> bool:
    return isinstance(item, dict) and item.get("role") in ("system", "developer")


def _without_instructions(value: Any) -> Any:
    if isinstance(value, dict) and "id" in value:  # A new version of a stored prompt is an edited instruction.
        return {name: part for name, part in value.items() if name != "version"}
    return [item for item in value if not _instructs(item)] if isinstance(value, list) else value


gate_runners(_Client)
