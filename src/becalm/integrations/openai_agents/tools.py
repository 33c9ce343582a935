"""The Agents SDK's tools as becalm calls."""

import copy
import inspect
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import agents
from agents import FunctionTool, ModelBehaviorError, ToolOutputText, ToolTimeoutError, usage
from agents import tool as sdk
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

from becalm.integrations._models.calls import warn_of_hosted_tools
from becalm.integrations._tools.calls import Outcome, Tool, Tools
from becalm.integrations._tools.changes import Changes, Usage
from becalm.model.errors import BadInput, NotHappened, UsageError
from becalm.runtime.adapters import step, tracking

_HOSTED = (
    agents.WebSearchTool,
    agents.FileSearchTool,
    agents.CodeInterpreterTool,
    agents.ImageGenerationTool,
    agents.HostedMCPTool,
    agents.ToolSearchTool,
    agents.ProgrammaticToolCallingTool,
)
_STRUCTURED = (ToolOutputText, agents.ToolOutputImage, agents.ToolOutputFileContent)
_INVALID = "Invalid JSON input for tool"


class BadArguments(ModelBehaviorError, NotHappened):
    """The SDK turned the arguments down, so the function never began."""


def describe(tool: FunctionTool) -> Tool:
    return Tool(
        name=tool.qualified_name,
        schema=tool.params_json_schema,
        fn=getattr(tool, "__wrapped__", None),
        default=None if tool._agent_instance is None else step,
    )


def functions_in(tools: Iterable[Any]) -> Iterator[Tool]:
    return (describe(tool) for tool in tools if isinstance(tool, FunctionTool))


def check_others(tools: Iterable[Any]) -> None:
    """Refuse each tool that is no function, unless the provider runs it."""
    for tool in tools:
        if isinstance(tool, _HOSTED) or (isinstance(tool, agents.ShellTool) and tool.executor is None):
            warn_of_hosted_tools([tool.name])
        elif not isinstance(tool, FunctionTool):
            raise BadInput(
                f"becalm cannot gate a {type(tool).__name__}, so every resume would run it again. "
                "Give the agent a @function_tool that does the same."
            )


def gated(tool: FunctionTool, tools: Tools) -> FunctionTool:
    """A copy whose approval and timeout apply inside the call, and whose error handling applies after it."""
    outer = copy.copy(tool)
    outer.on_invoke_tool, outer.needs_approval, outer.timeout_seconds = _Gate(tool, tools).invoke, False, None
    return outer


class _Gate:
    def __init__(self, tool: FunctionTool, tools: Tools) -> None:
        self._tool, self._tools = tool, tools

    async def invoke(self, context: ToolContext[Any], text: str) -> Any:
        tool = self._tool
        try:
            arguments = _parse(tool, text)
            approval = await evaluate_function_tool_approval(tool, context, text, context.tool_call_id)
            with _counting_apart(context) as counted, tracking(Changes({"context": context.context}, counted)):
                run, review = partial(self._run, context), approval.outcome != "invoke"
                outcome = await self._tools.call(describe(tool), arguments, run, review=review)
        except UsageError:
            raise
        except Exception as error:
            if (message := await self._for_the_model(context, error)) is None:
                raise
            return message
        return outcome.rejection or _with_note(outcome)

    async def _run(self, context: ToolContext[Any], arguments: dict[str, Any]) -> Any:
        # The SDK would turn every error into words for the model, even one that leaves an effect in doubt.
        bare = sdk.set_function_tool_failure_error_function(copy.copy(self._tool), None)
        bare.timeout_behavior = "raise_exception"
        context.tool_arguments = json.dumps(arguments)
        try:
            return await sdk.invoke_function_tool(function_tool=bare, context=context, arguments=context.tool_arguments)
        except ModelBehaviorError as error:
            if str(error).startswith(f"{_INVALID} {context.tool_name}"):
                raise BadArguments(str(error)) from None
            raise

    async def _for_the_model(self, context: ToolContext[Any], error: Exception) -> str | None:
        """What the SDK would have said of this error."""
        tool = self._tool
        if not isinstance(error, ToolTimeoutError):
            if not hasattr(tool.on_invoke_tool, "__agents_bind_function_tool__"):  # Made by hand, with no handling.
                return None
            return await sdk.maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )
        if tool.timeout_behavior == "raise_exception":
            return None
        message = str(error) if tool.timeout_error_function is None else tool.timeout_error_function(context, error)
        return await message if inspect.isawaitable(message) else message


@contextmanager
def _counting_apart(context: ToolContext[Any]) -> Iterator[Usage]:
    """Each tool call has a ToolContext of its own, and they all have the run's usage."""
    shared = context.usage
    own = context.usage = copy.deepcopy(shared)

    def since(before: agents.Usage) -> dict[str, Any] | None:
        gained = usage._usage_delta(before, own)
        gained.request_usage_entries = own.request_usage_entries[len(before.request_usage_entries) :]
        return usage.serialize_usage(gained) if gained.requests or gained.total_tokens else None

    try:
        yield Usage(own, since, lambda counts: shared.add(usage.deserialize_usage(counts)))
    finally:
        context.usage = shared


def _parse(tool: FunctionTool, text: str) -> dict[str, Any]:
    try:
        arguments = json.loads(text or "{}")
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):
        raise BadArguments(f"{_INVALID} {tool.name}")
    return arguments


def _with_note(outcome: Outcome) -> Any:
    if outcome.note is None:
        return outcome.result
    parts = outcome.result if isinstance(outcome.result, list) else [outcome.result]
    if parts and all(isinstance(part, _STRUCTURED) for part in parts):
        return [ToolOutputText(text=outcome.note), *parts]
    return f"{outcome.note}\n{outcome.result}"
