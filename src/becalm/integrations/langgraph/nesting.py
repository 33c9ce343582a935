"""LangChain's models and tools that nobody wrapped: each is gated as it starts, or refused."""

import copy
from collections.abc import Callable
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode

from becalm.integrations._tools.calls import Tools, any_reviewed
from becalm.integrations._tools.nesting import Scope, declared, has_asked_a_model, hook, in_force, to_gate
from becalm.integrations.langgraph.models import is_recorded, recorded
from becalm.integrations.langgraph.tools import describe, gated, running
from becalm.model.errors import UsageError
from becalm.runtime.adapters import current, frame_for, spec_of


def with_gate(node: ToolNode, tools: Tools) -> ToolNode:
    clone = copy.copy(node)
    clone.afunc = clone._afunc
    vars(clone)["becalm_tools"] = tools
    return clone


def _model_scope(model: Any) -> Scope | None:
    """A step or an effect of the user's own may call a model, and say itself what that cost."""
    scope = None if is_recorded(model) else to_gate()
    return scope if scope is not None and scope.own is None else None


@hook(BaseChatModel, "agenerate", "astream", "_achat_model_stream_v3")
def _record(call: Callable[..., Any], model: BaseChatModel, /, *args: Any, **kwargs: Any) -> Any:
    if (scope := _model_scope(model)) is not None:
        model = recorded(model, scope.models)
    return call(model, *args, **kwargs)


@hook(BaseChatModel, "generate", "stream", "_iter_v2_events")
def _refuse_unawaited(call: Callable[..., Any], model: BaseChatModel, /, *args: Any, **kwargs: Any) -> Any:
    if _model_scope(model) is not None:
        raise UsageError(
            f"{type(model).__name__} was called without await, so becalm could not record or count the call. "
            "Make the node or the tool an async def and use ainvoke or astream, or call it inside a @becalm.step."
        )
    return call(model, *args, **kwargs)


@hook(BaseLLM, "generate", "agenerate", "stream", "astream")
def _refuse_text_model(call: Callable[..., Any], model: BaseLLM, /, *args: Any, **kwargs: Any) -> Any:
    if _model_scope(model) is not None:
        raise UsageError(
            f"{type(model).__name__} is a text completion model, whose calls becalm cannot record or count. "
            "Use a chat model, or call this one inside a @becalm.step."
        )
    return call(model, *args, **kwargs)


@hook(ToolNode, "_execute_tool_async")
def _gate(execute: Callable[..., Any], node: ToolNode, request: Any, /, *rest: Any) -> Any:
    if (tools := getattr(node, "becalm_tools", None)) is None and to_gate(recorded_model=has_asked_a_model()):
        tools = Tools(None)
    return execute(node, request if tools is None else gated(request, tools), *rest)


@hook(BaseTool, "run", "arun")
def _refuse_ungated(run: Callable[..., Any], tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
    if running.get() is tool or spec_of(getattr(tool, "coroutine", None)) is not None:
        return run(tool, *args, **kwargs)
    reviewed = declared(tool.name) is not None and any_reviewed([describe(tool)])
    if (reviewed or _needs_the_gate(tool)) and to_gate(recorded_model=True, reviewed=reviewed) is not None:
        call, or_else = frame_for(tool.name).call, "" if reviewed else ", or inside a @becalm.effect"
        raise UsageError(
            f"{'A node' if call is None else call.spec.name} ran the tool {tool.name} itself, so a resume could run it "
            f"again and no review would apply. Run it with a ToolNode and ainvoke{or_else}."
        )
    return run(tool, *args, **kwargs)


def _needs_the_gate(tool: BaseTool) -> bool:
    frame, scope = current.get(), in_force()
    if frame is None:
        return False
    if scope is not None and (frame.call is None or declared(tool.name) is not None):
        return True
    # Otherwise a tool that uses another answers for it, unless a run can park between the two.
    return has_asked_a_model() and not frame.in_effect
