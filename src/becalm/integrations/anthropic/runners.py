"""The tools that Anthropic's SDK runs for a model, as becalm calls."""

from collections.abc import Callable, Iterable
from typing import Any

from anthropic.lib.tools import BetaAsyncBuiltinFunctionTool, BetaAsyncFunctionTool, ToolError
from anthropic.lib.tools._beta_runner import BaseAsyncToolRunner
from anthropic.lib.tools._beta_session_runner import SessionToolRunner
from anthropic.resources.beta.messages import AsyncMessages, Messages
from pydantic import ValidationError

from becalm.integrations._sdk_client import RecordingClient
from becalm.integrations._tools.calls import Tool, Tools, any_reviewed, refuse_ungated, require_pausable, tools_of
from becalm.integrations._tools.nesting import hook, to_gate
from becalm.model.errors import BadInput, UsageError
from becalm.runtime.adapters import fail, frame_for


def gate_runners(recording: type[RecordingClient]) -> None:
    """`recording` serves a client that nobody wrapped, with the models of the wrap around it."""

    @hook(AsyncMessages, "tool_runner", "thread")
    def _start(start: Callable[..., Any], messages: Any, /, **options: Any) -> Any:
        if (tools := tools_of(messages._client)) is not None:
            gated = options["tools"] = _gated(options.get("tools") or (), tools)
            tools.check([tool.described for tool in gated if isinstance(tool, _GatedTool)])
            return start(messages, **options)
        if options.get("tools"):
            options["tools"] = list(options["tools"])
        runnable = [tool for tool in options.get("tools") or () if not isinstance(tool, dict)]
        reviewed = any_reviewed(_describe(tool) for tool in runnable if _can_gate(tool))
        if (scope := to_gate(reviewed=reviewed)) is None:
            return start(messages, **options)
        if not runnable or (scope.own is not None and not reviewed and not all(map(_can_gate, runnable))):
            return start(messages, **options)
        require_pausable("runs an agent")
        client = recording(messages._client, scope.models).serving(messages._client)
        return getattr(client.beta.messages, start.__name__)(**options)


@hook(BaseAsyncToolRunner, "add_tools")
def _add_tools(add: Callable[..., Any], runner: Any, /, *added: Any) -> Any:
    tools = tools_of(runner._client)
    return add(runner, *(added if tools is None else _gated(added, tools)))


@hook(Messages, "tool_runner")
def _refuse_unawaited(start: Callable[..., Any], messages: Any, /, **options: Any) -> Any:
    refuse_ungated("the tools of a runner that is not awaited", messages._client, instead="Use AsyncAnthropic")
    return start(messages, **options)


@hook(SessionToolRunner, "__init__")
def _refuse_session(init: Callable[..., Any], runner: Any, /, client: Any, *args: Any, **options: Any) -> None:
    refuse_ungated("the tools of a session's runner", client, instead="Use client.beta.messages.tool_runner")
    init(runner, client, *args, **options)


def _gated(given: Iterable[Any], tools: Tools) -> list[Any]:
    return [tool if isinstance(tool, dict | _GatedTool) else _GatedTool(tool, tools) for tool in given]


def _can_gate(tool: object) -> bool:
    return isinstance(tool, BetaAsyncFunctionTool | BetaAsyncBuiltinFunctionTool)


def _describe(tool: Any) -> Tool:
    schema, fn = getattr(tool, "input_schema", {}), getattr(tool, "func", None)
    return Tool(name=tool.name, schema=schema, fn=fn, tells_model=(ToolError,))


class _GatedTool(BetaAsyncBuiltinFunctionTool):
    def __init__(self, tool: Any, tools: Tools) -> None:
        if not _can_gate(tool):
            raise BadInput(
                f"becalm cannot gate a {type(tool).__name__}, so every resume would run it again. "
                "Give the runner functions marked @anthropic.beta_async_tool."
            )
        self._tool, self._tools, self.described = tool, tools, _describe(tool)

    def to_dict(self) -> Any:
        return self._tool.to_dict()

    async def call(self, input: Any) -> Any:
        try:
            outcome = await self._tools.call(self.described, input, self._run)
        except UsageError as error:
            # The runner would hand it to the model. A run that an earlier release parked may have gone on from there.
            if not (ex := frame_for(self.described.name).ex).history.parked_in_format_1:
                fail(ex, error)
            raise
        if outcome.rejection is not None:
            raise ToolError(outcome.rejection)
        if outcome.note is None:
            return outcome.result
        blocks = outcome.result if isinstance(outcome.result, list) else [{"type": "text", "text": str(outcome.result)}]
        return [{"type": "text", "text": outcome.note}, *blocks]

    async def _run(self, arguments: dict[str, Any]) -> Any:
        try:
            return _plain(await self._tool.call(arguments))
        except ToolError as error:
            error.content = _plain(error.content)
            raise
        except ValueError as error:
            # The SDK names the problems only if they lie in the arguments, and then the function never began.
            if isinstance(error.__cause__, ValidationError) and str(error).partition(self._tool.name)[2]:
                raise ToolError(str(error)) from None
            raise


def _plain(content: Any) -> Any:
    """Content as it can be stored. The blocks of an MCP tool are of a subclass of dict."""
    if isinstance(content, str | dict) or not isinstance(content, Iterable):
        return content
    return [dict(block) if isinstance(block, dict) else block for block in content]
