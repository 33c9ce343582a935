"""LangGraph, by replay: model calls are steps, tools are effects, and interrupts arrive in the review inbox."""

from collections.abc import Iterator
from typing import Any, TypeVar, Unpack

from becalm.integrations._extras import needs
from becalm.model.errors import BadInput

with needs("langgraph"):
    from langchain_core.language_models import BaseChatModel
    from langgraph.constants import START
    from langgraph.prebuilt import ToolNode
    from langgraph.pregel import Pregel

    from becalm.integrations._langgraph_models import is_recorded, model_to_record, recorded, with_model
    from becalm.integrations._langgraph_nodes import Node
    from becalm.integrations._langgraph_tools import describe, gated
    from becalm.integrations._models import ModelOptions, Models
    from becalm.integrations._tools import Tool, ToolOptions, Tools

__all__ = ["wrap"]

Wrappable = TypeVar("Wrappable", bound=Pregel[Any, Any, Any, Any] | BaseChatModel)


def wrap(target: Wrappable, *, tools: ToolOptions | None = None, **options: Unpack[ModelOptions]) -> Wrappable:
    """A copy of a compiled graph, or of a chat model, for use inside a `@becalm.agent`.

    A graph from `create_agent` is wrapped with its model. Wrap any other model that a graph calls yourself.

    Each tool is an effect, unless the graph's `tools` has another decorator for its name.
    The other options are the model's.
    """
    wrapped: Any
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
        wrapped = recorded(target, Models(options))
    else:
        models, nodes = Models(options), list(_nodes_of(target))
        if options and all(model_to_record(node) is None for node in nodes):
            raise BadInput(f"This graph shows no model for {min(options)} to apply to. Give it to wrap(model, ...).")
        found = (tool for node in nodes if isinstance(node, ToolNode) for tool in node.tools_by_name.values())
        gate, known = Tools(tools), {tool.name: describe(tool) for tool in found}
        gate.check(known.values())
        wrapped = _graph(target, models, gate, known)
    result: Wrappable = wrapped
    return result


def _graph(
    graph: Pregel[Any, Any, Any, Any], models: Models, tools: Tools, known: dict[str, Tool]
) -> Pregel[Any, Any, Any, Any]:
    if graph.checkpointer not in (None, False):
        raise BadInput(
            "The run's journal takes the place of LangGraph's checkpointer, whose state a replay would add to twice. "
            "Compile the graph without one, and pass earlier messages in the input. interrupt() works without it."
        )
    if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
        raise BadInput("interrupt_before and interrupt_after ask nobody. Call interrupt() in the node instead.")
    nodes = dict(graph.nodes)
    for name, node in graph.nodes.items():
        bound, subgraphs = node.bound, node.subgraphs
        if isinstance(bound, ToolNode):
            if node.retry_policy or graph.retry_policy:
                raise BadInput(
                    f"When one tool fails, the retry_policy of the node {name} would run the others again. Remove it, "
                    "and retry each tool by itself: wrap(graph, tools={'search': becalm.step(retry=becalm.Retry())})."
                )
            bound = gated(bound, tools)
        elif (model := model_to_record(bound)) is not None:
            bound = with_model(bound, recorded(model, models))
        elif isinstance(bound, Pregel) and not _is_wrapped(bound):
            bound = _graph(bound, models, tools, known)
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
