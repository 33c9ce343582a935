"""LangChain's models and tools that nobody wrapped: each is gated as it starts, or refused."""

import copy
from collections.abc import Callable
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode

from becalm import sync
from becalm.integrations._tools.calls import Tools, any_reviewed
from becalm.integrations._tools.nesting import Scope, declared, has_asked_a_model, hook, in_force, to_gate
from becalm.integrations.langgraph.models import is_recorded, recorded
from becalm.integrations.langgraph.running import in_thread, is_on_loop
from becalm.integrations.langgraph.tools import describe, gated, own_call, run_by_itself, running
from becalm.model.errors import UsageError
from becalm.runtime.adapters import current


def with_gate(node: ToolNode, tools: Tools) -> ToolNode:
    clone = copy.copy(node)
    clone.func, clone.afunc = clone._func, clone._afunc
    vars(clone)["becalm_tools"] = tools
    return clone


def _model_scope(model: Any) -> Scope | None:
    """A step or an effect of the user's own may call a model, and say itself what that cost."""
    scope = None if is_recorded(model) else to_gate()
    return scope if scope is not None and scope.own is None else None


@hook(BaseChatModel, "agenerate", "astream", "_achat_model_stream_v3", "generate", "stream", "_iter_v2_events")
def _record(call: Callable[..., Any], model: BaseChatModel, /, *args: Any, **kwargs: Any) -> Any:
    if (scope := _model_scope(model)) is not None:
        model = recorded(model, scope.models)
    return call(model, *args, **kwargs)


@hook(BaseLLM, "generate", "agenerate", "stream", "astream")
def _refuse_text_model(call: Callable[..., Any], model: BaseLLM, /, *args: Any, **kwargs: Any) -> Any:
    if _model_scope(model) is not None:
        raise UsageError(
            f"{type(model).__name__} is a text completion model, whose calls becalm cannot record or count. "
            "Use a chat model, or call this one inside a @becalm.step."
        )
    return call(model, *args, **kwargs)


@hook(ToolNode, "_execute_tool_async", "_execute_tool_sync")
def _gate(execute: Callable[..., Any], node: ToolNode, request: Any, /, *rest: Any) -> Any:
    if (tools := getattr(node, "becalm_tools", None)) is None and to_gate(recorded_model=has_asked_a_model()):
        tools = Tools(None)
    return execute(node, request if tools is None else gated(request, tools), *rest)


@hook(BaseTool, "arun")
async def _gate_awaited(arun: Callable[..., Any], tool: BaseTool, /, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
    if not _is_ungated(tool):
        return await arun(tool, tool_input, *args, **kwargs)
    return await run_by_itself(
        tool, lambda given: arun(tool, given, *args, **kwargs), tool_input, kwargs.get("tool_call_id")
    )


@hook(BaseTool, "run")
def _gate_plain(run: Callable[..., Any], tool: BaseTool, /, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
    if own_call(tool) and getattr(tool, "func", None) is None:  # `becalm.step` made its function look async.
        return sync.call(tool.arun, tool_input, *args, **kwargs)
    if not _is_ungated(tool):
        return run(tool, tool_input, *args, **kwargs)
    if is_on_loop():
        raise UsageError(f"The tool {tool.name} was run without await in async code. Use `await tool.ainvoke(...)`.")

    return sync.call(
        run_by_itself,
        tool,
        lambda given: in_thread(run, tool, given, *args, **kwargs),
        tool_input,
        kwargs.get("tool_call_id"),
    )


def _is_ungated(tool: BaseTool) -> bool:
    """Whether code runs the tool itself, where a resume could run it again or a review would be passed over."""
    if running.get() is tool or own_call(tool):
        return False
    reviewed = declared(tool.name) is not None and any_reviewed([describe(tool)])
    return (reviewed or _needs_the_gate(tool)) and to_gate(recorded_model=True, reviewed=reviewed) is not None


def _needs_the_gate(tool: BaseTool) -> bool:
    frame, scope = current.get(), in_force()
    if frame is None:
        return False
    if scope is not None and (not (scope.in_tool or frame.in_effect) or declared(tool.name) is not None):
        return True
    # Otherwise a tool that uses another answers for it, unless a run can park between the two.
    return has_asked_a_model() and not frame.in_effect
