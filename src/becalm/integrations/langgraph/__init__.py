"""LangGraph, by replay: model calls are steps, tools are effects, and interrupts arrive in the review inbox."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar, Unpack, cast

from becalm.integrations._extras import needs
from becalm.model.errors import BadInput

with needs("langgraph"):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.tools import BaseTool
    from langgraph.constants import START
    from langgraph.prebuilt import ToolNode
    from langgraph.pregel import Pregel

    from becalm.integrations._models.calls import ModelOptions, Models
    from becalm.integrations._tools.calls import ToolOptions, Tools, any_reviewed
    from becalm.integrations._tools.nesting import declared, hook, in_force, leave_alone, to_gate
    from becalm.integrations.langgraph import deepagents
    from becalm.integrations.langgraph.models import is_recorded, model_in, recorded, with_model
    from becalm.integrations.langgraph.nesting import with_gate
    from becalm.integrations.langgraph.nodes import Node
    from becalm.integrations.langgraph.tools import describe

__all__ = ["wrap"]

Wrappable = TypeVar("Wrappable", bound=Pregel[Any, Any, Any, Any] | BaseChatModel)


def wrap(target: Wrappable, *, tools: ToolOptions | None = None, **options: Unpack[ModelOptions]) -> Wrappable:
    """A copy of a compiled graph, or of a chat model, for use inside a `@becalm.agent`.

    The options also apply to the models and graphs that its nodes, middleware and tools call.

    Each tool is an effect, unless the graph's `tools` has another decorator for its name.
    The other options are the model's.
    """
    if not isinstance(target, Pregel | BaseChatModel):
        raise BadInput(
            f"wrap takes a compiled graph or a chat model, not {type(target).__name__}. "
            "Wrap a graph after compile(), and a model before bind_tools()."
        )
    if _is_wrapped(target) if isinstance(target, Pregel) else is_recorded(target):
        raise BadInput("This is wrapped already. Wrap the original, with all its options at once.")
    if isinstance(target, BaseChatModel):
        if tools is not None:
            raise BadInput("tools is an option for the graph, not for its model: wrap(graph, tools=...).")
        return cast(Wrappable, recorded(target, Models(options)))
    models = Models(options)
    shown = [model for node in _nodes_of(target) if (model := model_in(node)) is not None]
    if options and shown and all(map(is_recorded, shown)):
        raise BadInput(f"This graph's model is wrapped already. Give {min(options)} to wrap(model, ...).")
    gate = Tools(tools, models=models)
    gate.check([describe(tool) for tool in _tools_of(target)])
    return cast(Wrappable, _graph(target, models, gate))


@hook(Pregel, "astream")
def _wrap_nested(astream: Callable[..., Any], graph: Pregel[Any, Any, Any, Any], /, *args: Any, **kwargs: Any) -> Any:
    """Every awaited run of a graph comes through here."""
    if _is_wrapped(graph):
        return astream(graph, *args, **kwargs)
    reviewed = any_reviewed(describe(tool) for tool in _tools_of(graph) if declared(tool.name))
    if (reviewed or in_force() is not None) and (scope := to_gate(reviewed=reviewed)) is not None:
        try:
            graph = _graph(graph, scope.models, Tools(None))
        except BadInput:
            if scope.own is None or reviewed:
                raise
            leave_alone()
    return astream(graph, *args, **kwargs)


def _graph(graph: Pregel[Any, Any, Any, Any], models: Models, tools: Tools) -> Pregel[Any, Any, Any, Any]:
    if graph.checkpointer not in (None, False):
        raise BadInput(
            "The run's journal takes the place of LangGraph's checkpointer, whose state a replay would add to twice. "
            "Compile the graph without one, and pass earlier messages in the input. interrupt() works without it."
        )
    if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
        raise BadInput("interrupt_before and interrupt_after ask nobody. Call interrupt() in the node instead.")
    deepagents.record_files()
    nodes = dict(graph.nodes)
    known = {tool.name: describe(tool) for tool in _tools_of(graph, sub_agents=False)}
    for name, node in graph.nodes.items():
        bound, subgraphs = node.bound, node.subgraphs
        if isinstance(bound, ToolNode):
            if node.retry_policy or graph.retry_policy:
                raise BadInput(
                    f"When one tool fails, the retry_policy of the node {name} would run the others again. Remove it, "
                    "and retry each tool by itself: wrap(graph, tools={'search': becalm.step(retry=becalm.Retry())})."
                )
            bound = with_gate(bound, tools)
        elif (model := model_in(bound)) is not None and not is_recorded(model):
            bound = with_model(bound, recorded(model, models))
        elif isinstance(bound, Pregel) and not _is_wrapped(bound):
            bound = _graph(bound, models, tools)
            subgraphs = [bound]
        if name != START:
            nodes[name] = node.copy({"bound": Node(name, bound, tools, known), "subgraphs": subgraphs})
    # A node that is answered from a cache makes no calls, so a replay would differ.
    return graph.copy({"nodes": nodes, "cache": None})


def _is_wrapped(graph: Pregel[Any, Any, Any, Any]) -> bool:
    return any(isinstance(node.bound, Node) for node in graph.nodes.values())


def _nodes_of(graph: Pregel[Any, Any, Any, Any]) -> Iterator[object]:
    for node in graph.nodes.values():
        if isinstance(node.bound, Pregel):
            yield from _nodes_of(node.bound)
        else:
            yield node.bound


def _tools_of(graph: Pregel[Any, Any, Any, Any], *, sub_agents: bool = True) -> Iterator[BaseTool]:
    for node in _nodes_of(graph):
        for tool in node.tools_by_name.values() if isinstance(node, ToolNode) else ():
            yield tool
            for inner in deepagents.sub_agents(tool) if sub_agents else ():
                if isinstance(inner, Pregel) and not _is_wrapped(inner):
                    yield from _tools_of(inner, sub_agents=False)
