"""pydantic-ai's tools as becalm calls.

The gate goes around the agent's whole toolset, not around each part of it as in pydantic-ai's own engines. So it
knows tools by the names that the model sees, and misses none that has no id, is custom, or is added for one run.
"""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import RunContext, RunUsage, ToolFailed, ToolReturn
from pydantic_ai._enqueue import unit_bodies_run_here
from pydantic_ai.durable_exec import JSON_CODEC, BaseDurabilityCapability, CallToolResult, durable_unit_scope
from pydantic_ai.durable_exec._toolset import record_tool_call_result, run_args_validator
from pydantic_ai.messages import ModelResponse
from pydantic_ai.toolsets import ToolsetTool, WrapperToolset
from pydantic_ai.toolsets.function import FunctionToolsetTool
from pydantic_core import SchemaSerializer, core_schema, to_jsonable_python

from becalm.integrations._tools.calls import Outcome, Tool, Tools
from becalm.integrations._tools.changes import Changes, Usage
from becalm.model.errors import BadInput
from becalm.runtime.adapters import frame_for, spec_of, tracking

_SIGNAL = "pydantic_ai"
"""The only key of a stored result that is more than a value: an error for the model, or a value with events."""
_ANYTHING = SchemaSerializer(core_schema.any_schema())


@dataclass
class GatedToolset(WrapperToolset[Any]):
    """Makes each call of the wrapped toolset a becalm call."""

    engine: BaseDurabilityCapability[Any]
    tools: Tools
    check_tools: Callable[[Mapping[str, ToolsetTool[Any]]], None]
    edit_of: Callable[[RunContext[Any], Outcome], Outcome]

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        found = await self.wrapped.get_tools(ctx)
        self.check_tools(found)
        return found

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if tool.tool_def.durable is False:
            if self.tools.declares(name):
                raise BadInput(f"tools names {name!r}, which has durable=False and so is no call. Remove one of them.")
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        described, arguments = describe(tool), _Arguments(tool, tool_args, ctx)
        own, counting = spec_of(described.fn) is not None, replace(ctx, usage=copy.copy(ctx.usage))
        changes = Changes({"deps": ctx.deps, "metadata": ctx.metadata}, _usage(counting.usage, ctx.usage))

        escaped: list[ValidationError] = []

        async def invoke(given: dict[str, Any], ctx: RunContext[Any]) -> Any:
            validated = await arguments.validated(given, ctx)
            try:
                return await self.wrapped.call_tool(name, validated, ctx, _untimed(tool))
            except ValidationError as error:
                escaped.append(error)
                raise

        async def run(given: dict[str, Any]) -> Any:
            if own:
                return await invoke(given, counting)
            with durable_unit_scope(), self.engine._tool_run_context_scope(counting) as inside:
                result = await record_tool_call_result(invoke(given, inside))
            if escaped and frame_for(name).in_effect:
                raise escaped.pop()  # pydantic-ai would ask the model to try again, but the function had begun.
            return _stored(result, tool)

        with unit_bodies_run_here() as run_here, tracking(changes):
            outcome = await self.tools.call(described, arguments.recorded, run)
        if outcome.rejection is not None:
            raise ToolFailed(outcome.rejection)
        result = outcome.result
        if not own:
            result = await self.engine._recorded_tool_result(_loaded(result), ctx, run_here=run_here)
        return _with_note(result, self.edit_of(ctx, outcome))


def describe(tool: ToolsetTool[Any]) -> Tool:
    source = _source(tool)
    schema = getattr(source.call_func, "__self__", None) if isinstance(source, FunctionToolsetTool) else None
    return Tool(
        name=tool.tool_def.name, schema=tool.tool_def.parameters_json_schema, fn=getattr(schema, "function", None)
    )


def _usage(own: RunUsage, shared: RunUsage) -> Usage:
    def since(before: RunUsage) -> dict[str, Any]:
        gained = own - before
        details = {name: count for name, count in gained.details.items() if count}
        return {name: count for name, count in (vars(gained) | {"details": details}).items() if count}

    def add(counts: dict[str, Any]) -> None:
        gained = RunUsage()
        vars(gained).update(counts)  # Providers add counts of their own.
        shared.incr(gained)

    return Usage(own, since, add)


class _Arguments:
    """A call's validated arguments, and the JSON that is recorded of them."""

    def __init__(self, tool: ToolsetTool[Any], validated: dict[str, Any], ctx: RunContext[Any]) -> None:
        self._tool, self._validated = tool, validated
        schema = tool.tool_def.parameters_json_schema
        properties, required = schema.get("properties") or {}, schema.get("required") or ()
        plain = _json(validated)
        # The fields of a function's only parameter are the tool's parameters.
        only = next(iter(plain.values()), None) if len(plain) == 1 else None
        self._flat = isinstance(only, dict) and bool(properties) and plain.keys().isdisjoint(properties)
        self._plain: dict[str, Any] = only if self._flat and only is not None else plain
        sent = _sent(ctx)
        given = {*(self._plain if sent is None else sent), *required}
        # Defaults are left out, because one may be a timestamp or a generated id.
        self.recorded = {
            name: value
            for name, value in self._plain.items()
            if name in given or properties.get(name, {}).get("default", value) != value
        }

    async def validated(self, given: dict[str, Any], ctx: RunContext[Any]) -> dict[str, Any]:
        edit = {name: value for name, value in given.items() if self._plain.get(name, value) != value}
        edit |= {name: given[name] for name in given.keys() - self._plain.keys() if self._flat}
        if not edit:
            return self._validated
        again = self._tool.args_validator.validate_python(self._plain | edit, context=ctx.validation_context)
        validated: dict[str, Any] = again if self._flat else self._validated | {name: again[name] for name in edit}
        if self._tool.args_validator_func is not None:
            await run_args_validator(self._tool, validated, ctx)
        return validated


def _sent(ctx: RunContext[Any]) -> Mapping[str, Any] | None:
    calls = next((message.tool_calls for message in reversed(ctx.messages) if isinstance(message, ModelResponse)), [])
    return next((call.args_as_dict() for call in calls if call.tool_call_id == ctx.tool_call_id), None)


def _json(value: Any) -> Any:
    plain = _ANYTHING.to_python(value, exclude_unset=True, by_alias=True, warnings=False)
    return to_jsonable_python(_in_order(plain), bytes_mode="base64", fallback=repr)


def _in_order(value: Any) -> Any:
    """A set's order differs from one process to the next."""
    if isinstance(value, dict):
        return {key: _in_order(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return [_in_order(item) for item in value] if isinstance(value, list | tuple) else value


def _source(tool: Any) -> Any:
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    return tool


def _untimed(tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
    """A timeout would leave a thread running, and an effect is in flight until it returns."""
    source = _source(tool)
    if not isinstance(source, FunctionToolsetTool) or source.is_async or source.timeout is None:
        return tool
    if not frame_for(tool.tool_def.name).in_effect:
        return tool
    return replace(tool, tool_def=replace(tool.tool_def, timeout=math.inf))


def _stored(result: CallToolResult, tool: ToolsetTool[Any]) -> Any:
    """A plain result is stored as itself, like one that `reconcile` or a person gives."""
    payload = JSON_CODEC.dump(CallToolResult, result)
    timed_out = payload["kind"] == "model_retry" and payload["message"].startswith("Timed out after ")
    if timed_out and frame_for(tool.tool_def.name).in_effect:
        # pydantic-ai would ask the model to try again, but nobody knows whether this attempt did its work.
        raise TimeoutError(payload["message"])
    plain = payload["kind"] == "tool_return" and not any(payload[key] for key in payload.keys() - {"kind", "result"})
    return payload["result"] if plain and not _is_signal(payload["result"]) else {_SIGNAL: payload}


def _loaded(stored: Any) -> CallToolResult:
    payload = stored[_SIGNAL] if _is_signal(stored) else {"kind": "tool_return", "result": stored}
    result: CallToolResult = JSON_CODEC.load(CallToolResult, payload)
    return result


def _is_signal(stored: Any) -> bool:
    return isinstance(stored, dict) and stored.keys() == {_SIGNAL}


def _with_note(result: Any, outcome: Outcome) -> Any:
    if outcome.note is None:
        return result
    if isinstance(result, ToolReturn):
        return replace(result, return_value=[outcome.note, result.return_value])
    return [outcome.note, result]
