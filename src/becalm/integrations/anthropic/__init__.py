"""Anthropic's SDK: every request is a recorded call, and so is every tool that its tool runner runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, Unpack

from becalm.integrations._extras import needs
from becalm.model.errors import BadInput, UsageError

with needs("anthropic"):
    import anthropic

    from becalm.integrations._models.calls import ModelOptions, Models, warn_of_hosted_tools
    from becalm.integrations._models.conversations import Request
    from becalm.integrations._models.routes import ANTHROPIC, Route
    from becalm.integrations._models.usage import terms_in
    from becalm.integrations._sdk_client import RecordingClient
    from becalm.integrations._tools.calls import ToolOptions
    from becalm.integrations.anthropic.runners import gate_runners

__all__ = ["wrap"]

Client = TypeVar("Client", bound=anthropic.Anthropic | anthropic.AsyncAnthropic)

_RUN_BY_THE_CALLER = ("custom", "bash", "computer", "text_editor", "memory", "browser")


def wrap(client: Client, *, tools: ToolOptions | None = None, **options: Unpack[ModelOptions]) -> Client:
    """A copy of the client for use inside a `@becalm.agent`.

    A tool given to `beta.messages.tool_runner` is an effect, unless `tools` has another decorator for its name.
    """
    if not isinstance(client, anthropic.Anthropic | anthropic.AsyncAnthropic):
        raise BadInput(f"wrap takes an anthropic.Anthropic or AsyncAnthropic, not {type(client).__name__}.")
    return _Client(client, Models(options), tools).serving(client)


class _Misuse(UsageError, anthropic.AnthropicError):
    """The SDK would retry any other error, and then call it a connection error."""


class _Client(RecordingClient):
    provider = "anthropic"
    routes = ANTHROPIC
    runner = "client.beta.messages.tool_runner"

    def describe(self, provider: str, route: Route, body: dict[str, Any]) -> Request:
        kinds = [tool.get("type") or "custom" for tool in body.get("tools") or ()]
        warn_of_hosted_tools(kind for kind in kinds if not kind.startswith(_RUN_BY_THE_CALLER))
        messages = [_without_cache_marks(message) for message in body.get("messages") or ()]
        system = [message for message in messages if isinstance(message, dict) and message.get("role") == "system"]
        said = [message for message in messages if message not in system]
        earlier = (body.get("thread") or {}).get("previous_message_id")
        return Request(
            provider=provider,
            model=str(body.get("model", "unnamed")),
            conversation={"messages": said} | ({"after": earlier} if earlier else {}),
            setup=[system, {name: value for name, value in body.items() if name != "messages"}],
            instructions=[system, body.get("system"), body.get("output_config")],
            max_tokens=body.get("max_tokens"),
            billed=route.name != "count tokens",
            name=route.name,
            terms=terms_in(body),
        )

    @contextmanager
    def reporting_misuse(self) -> Iterator[None]:
        try:
            yield
        except _Misuse:
            raise
        except UsageError as error:
            raise _Misuse(str(error)) from error


def _without_cache_marks(message: Any) -> Any:
    content = message.get("content") if isinstance(message, dict) else None
    if not isinstance(content, list):
        return message
    return message | {"content": [{k: v for k, v in block.items() if k != "cache_control"} for block in content]}


gate_runners(_Client)
