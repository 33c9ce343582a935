"""The tools that Anthropic's SDK runs for a model, as becalm calls."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from anthropic.lib.tools import (
    BetaAsyncBuiltinFunctionTool,
    BetaAsyncFunctionTool,
    BetaBuiltinFunctionTool,
    BetaFunctionTool,
    ToolError,
)
from anthropic.lib.tools._beta_runner import BaseAsyncToolRunner, BaseSyncToolRunner
from anthropic.lib.tools._beta_session_runner import SessionToolRunner
from anthropic.resources.beta.messages import AsyncMessages, Messages
from pydantic import ValidationError

from becalm.integrations._sdk_client import RecordingClient
from becalm.integrations._tools.calls import (
    Outcome,
    Tool,
    Tools,
    any_reviewed,
    failing_on_misuse,
    refuse_ungated,
    require_pausable,
    tools_of,
)
from becalm.integrations._tools.nesting import hook, to_gate
from becalm.model.errors import BadInput


def gate_runners(recording: type[RecordingClient]) -> None:
    """`recording` serves a client that nobody wrapped, with the models of the wrap around it."""

    def _start(start: Callable[..., Any], messages: Any, /, **options: Any) -> Any:
        if (tools := tools_of(messages._client)) is not None:
            kind = _AwaitedTool if isinstance(messages, AsyncMessages) else _BlockingTool
            gated = options["tools"] = _gated(options.get("tools") or (), tools, kind)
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

    for messages in (AsyncMessages, Messages):
        hook(messages, "tool_runner", "thread")(_start)


def _add_tools(add: Callable[..., Any], runner: Any, /, *added: Any) -> Any:
    tools = tools_of(runner._client)
    kind = _AwaitedTool if isinstance(runner, BaseAsyncToolRunner) else _BlockingTool
    return add(runner, *(added if tools is None else _gated(added, tools, kind)))


for _runner in (BaseAsyncToolRunner, BaseSyncToolRunner):
    hook(_runner, "add_tools")(_add_tools)


@hook(SessionToolRunner, "__init__")
def _refuse_session(init: Callable[..., Any], runner: Any, /, client: Any, *args: Any, **options: Any) -> None:
    refuse_ungated("the tools of a session's runner", client, instead="Use client.beta.messages.tool_runner")
    init(runner, client, *args, **options)


def _gated(given: Iterable[Any], tools: Tools, kind: "type[_GatedTool]") -> list[Any]:
    return [tool if isinstance(tool, dict | _GatedTool) else kind(tool, tools) for tool in given]


def _can_gate(tool: object) -> bool:
    return isinstance(tool, _AwaitedTool.takes + _BlockingTool.takes)


def _describe(tool: Any) -> Tool:
    schema, fn = getattr(tool, "input_schema", {}), getattr(tool, "func", None)
    return Tool(name=tool.name, schema=schema, fn=fn, tells_model=(ToolError,))


class _GatedTool:
    takes: ClassVar[tuple[type, ...]]
    decorator: ClassVar[str]

    def __init__(self, tool: Any, tools: Tools) -> None:
        if not isinstance(tool, self.takes):
            raise BadInput(
                f"becalm cannot gate a {type(tool).__name__} here, so every resume would run it again. "
                f"Give the runner functions marked @anthropic.{self.decorator}."
            )
        self._tool: Any = tool
        self._tools, self.described = tools, _describe(tool)

    def to_dict(self) -> Any:
        return self._tool.to_dict()

    @contextmanager
    def _storable_errors(self) -> Iterator[None]:
        try:
            yield
        except ToolError as error:
            error.content = _plain(error.content)
            raise
        except ValueError as error:
            # The SDK names the problems only if they lie in the arguments, and then the function never began.
            if isinstance(error.__cause__, ValidationError) and str(error).partition(self._tool.name)[2]:
                raise ToolError(str(error)) from None
            raise


class _AwaitedTool(_GatedTool, BetaAsyncBuiltinFunctionTool):
    takes, decorator = (BetaAsyncFunctionTool, BetaAsyncBuiltinFunctionTool), "beta_async_tool"

    async def call(self, input: Any) -> Any:
        with failing_on_misuse():
            return _content(await self._tools.call(self.described, input, self._run))

    async def _run(self, arguments: dict[str, Any]) -> Any:
        with self._storable_errors():
            return _plain(await self._tool.call(arguments))


class _BlockingTool(_GatedTool, BetaBuiltinFunctionTool):
    takes, decorator = (BetaFunctionTool, BetaBuiltinFunctionTool), "beta_tool"

    def call(self, input: Any) -> Any:
        with failing_on_misuse():
            return _content(self._tools.call_sync(self.described, input, self._run))

    def _run(self, arguments: dict[str, Any]) -> Any:
        with self._storable_errors():
            return _plain(self._tool.call(arguments))


def _content(outcome: Outcome) -> Any:
    if outcome.rejection is not None:
        raise ToolError(outcome.rejection)
    if outcome.note is None:
        return outcome.result
    blocks = outcome.result if isinstance(outcome.result, list) else [{"type": "text", "text": str(outcome.result)}]
    return [{"type": "text", "text": outcome.note}, *blocks]


def _plain(content: Any) -> Any:
    """Content as it can be stored. The blocks of an MCP tool are of a subclass of dict."""
    if isinstance(content, str | dict) or not isinstance(content, Iterable):
        return content
    return [dict(block) if isinstance(block, dict) else block for block in content]
