"""LangGraph, by replay: model calls are steps, tools are effects, and interrupts arrive in the review inbox."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar, Unpack, cast

from becalm import sync
from becalm.integrations._extras import needs
from becalm.model.errors import BadInput
from becalm.model.names import suggestion
from becalm.runtime.adapters import current

with needs("langgraph"):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.tools import BaseTool
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.constants import START
    from langgraph.func import _TaskFunction
    from langgraph.prebuilt import ToolNode
    from langgraph.pregel import Pregel

    from becalm.integrations._models.calls import ModelOptions, Models
    from becalm.integrations._tools.calls import ToolOptions, Tools, any_reviewed
    from becalm.integrations._tools.nesting import declared, hook, in_force, leave_alone, to_gate
    from becalm.integrations.langgraph import deepagents, functions, running
    from becalm.integrations.langgraph.models import is_recorded, model_in, recorded, with_model
    from becalm.integrations.langgraph.nesting import with_gate
    from becalm.integrations.langgraph.node_calls import NodeOptions, named_by
    from becalm.integrations.langgraph.node_calls import spec as declared_spec
    from becalm.integrations.langgraph.nodes import Node
    from becalm.integrations.langgraph.stores import RecordedStore
    from becalm.integrations.langgraph.tools import describe
    from becalm.integrations.langgraph.turns import Graph

__all__ = ["wrap"]

Wrappable = TypeVar("Wrappable", bound=Pregel[Any, Any, Any, Any] | BaseChatModel)


def wrap(
    target: Wrappable,
    *,
    tools: ToolOptions | None = None,
    nodes: NodeOptions | None = None,
    **options: Unpack[ModelOptions],
) -> Wrappable:
    """A copy of a compiled graph, or of a chat model, for use inside a `@becalm.agent`.

    The options also apply to the models and graphs that its nodes, middleware and tools call.

    Each tool is an effect, unless the graph's `tools` has another decorator for its name.
    A node is agent code and a `@task` is a step, unless `nodes` has one for its name.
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
        if tools is not None or nodes is not None:
            name = "nodes" if tools is None else "tools"
            raise BadInput(f"{name} is an option for the graph, not for its model: wrap(graph, {name}=...).")
        return cast(Wrappable, recorded(target, Models(options)))
    models = Models(options)
    shown = [model for node in _nodes_of(target) if (model := model_in(node)) is not None]
    if options and shown and all(map(is_recorded, shown)):
        raise BadInput(f"This graph's model is wrapped already. Give {min(options)} to wrap(model, ...).")
    gate = Tools(tools, models=models)
    gate.check([describe(tool) for tool in (*_tools_of(target), *_named_in(target, BaseTool))])
    _check_nodes(target, nodes or {})
    if not target.checkpointer and (target.interrupt_before_nodes or target.interrupt_after_nodes):
        raise BadInput("With no checkpointer, nothing could go on after interrupt_before or interrupt_after. Add one.")
    return cast(Wrappable, _graph(target, models, gate, nodes or {}))


@hook(Pregel, "astream")
def _astream(astream: Callable[..., Any], graph: Graph, /, *args: Any, **kwargs: Any) -> Any:
    """Every awaited run of a graph comes through here."""
    if (wrapped := _wrapped(graph)) is None:
        return astream(graph, *args, **kwargs)
    return running.astream(astream, wrapped, *args, **kwargs)


@hook(Pregel, "stream")
def _stream(stream: Callable[..., Any], graph: Graph, /, *args: Any, **kwargs: Any) -> Any:
    """And every other."""
    # On the loop it can make no call, and each model and tool refuses for itself.
    only_computes = current.get() is not None and running.is_on_loop() and not (_is_wrapped(graph) or _remembers(graph))
    if only_computes or (wrapped := _wrapped(graph)) is None:
        return stream(graph, *args, **kwargs)
    running.require_thread("invoke or stream", "ainvoke or astream")
    awaited: Any = wrapped.astream
    return running.iterate(awaited(*args, becalm_blocking=True, **kwargs))


def _record_use_of_threads(name: str) -> None:
    """Inside a run, this method and its async form read and write a thread only through calls."""

    @hook(Pregel, f"a{name}")
    def _awaited(method: Callable[..., Any], graph: Graph, /, *args: Any, **kwargs: Any) -> Any:
        if not _has_recorded_threads(graph):
            return method(graph, *args, **kwargs)
        return getattr(running, f"a{name}")(method, graph, *args, **kwargs)

    @hook(Pregel, name)
    def _plain(method: Callable[..., Any], graph: Graph, /, *args: Any, **kwargs: Any) -> Any:
        if not _has_recorded_threads(graph):
            return method(graph, *args, **kwargs)
        running.require_thread(name.removeprefix("bulk_"), f"a{name.removeprefix('bulk_')}")
        awaited = partial(getattr(graph, f"a{name}"), *args, **kwargs)
        return sync.iterate(awaited()) if name == "get_state_history" else sync.call(awaited)


for _name in ("get_state", "get_state_history", "bulk_update_state"):
    _record_use_of_threads(_name)
functions.watch()


def _wrapped(graph: Graph) -> Graph | None:
    """The graph as it is to run here, or None if the call around it answers for it."""
    if _is_wrapped(graph):
        return graph
    reviewed = any_reviewed(describe(tool) for tool in _tools_of(graph) if declared(tool.name))
    if (reviewed or in_force() is not None or _remembers(graph)) and (scope := to_gate(reviewed=reviewed)) is not None:
        try:
            return _graph(graph, scope.models, Tools(None), {})
        except BadInput:
            if scope.own is None or reviewed:
                raise
            leave_alone()
    return None


def _graph(graph: Graph, models: Models, tools: Tools, options: NodeOptions) -> Graph:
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
            bound = _graph(bound, models, tools, options)
            subgraphs = [bound]
        if name != START:
            nodes[name] = node.copy({"bound": Node(name, bound, tools, known, options), "subgraphs": subgraphs})
    store = None if graph.store is None else RecordedStore(graph.store)
    # A node that is answered from a cache makes no calls, so a replay would differ.
    wrapped = graph.copy({"nodes": nodes, "cache": None, "store": store})
    wrapped._serde_allowlist = graph._serde_allowlist
    return wrapped


def _check_nodes(graph: Graph, options: NodeOptions) -> None:
    names = sorted({*_names_in(graph), *(task.__name__ for task in _named_in(graph, _TaskFunction))})
    for name, declare in options.items():
        if name not in names:
            raise BadInput(
                f"nodes names {name!r}, but there is no such node or task.{suggestion(name, names)} "
                f"They are: {', '.join(names)}."
            )
        if declare is not None:
            declared_spec(name, declare, lambda **arguments: None)


def _names_in(graph: Graph) -> Iterator[str]:
    for name, node in graph.nodes.items():
        if name != START:
            yield name
        if isinstance(node.bound, Pregel):
            yield from _names_in(node.bound)


def _named_in(graph: Graph, kind: type) -> list[Any]:
    """The tools or the tasks that the graph's nodes run themselves."""
    bodies = [getattr(node, "func", None) or getattr(node, "afunc", None) or node for node in _nodes_of(graph)]
    own = [body for body in bodies if not isinstance(getattr(body, "__self__", None), ToolNode)]
    return [found for found in named_by(own) if isinstance(found, kind)]


def _remembers(graph: Graph) -> bool:
    """Whether a replay would read and write its threads or its store again, if nothing recorded that."""
    return isinstance(graph.checkpointer, BaseCheckpointSaver) or graph.store is not None


def _has_recorded_threads(graph: Graph) -> bool:
    return current.get() is not None and (_is_wrapped(graph) or (_remembers(graph) and to_gate() is not None))


def _is_wrapped(graph: Graph) -> bool:
    return any(isinstance(node.bound, Node) for node in graph.nodes.values())


def _nodes_of(graph: Graph) -> Iterator[object]:
    for node in graph.nodes.values():
        if isinstance(node.bound, Pregel):
            yield from _nodes_of(node.bound)
        else:
            yield node.bound


def _tools_of(graph: Graph, *, sub_agents: bool = True) -> Iterator[BaseTool]:
    for node in _nodes_of(graph):
        for tool in node.tools_by_name.values() if isinstance(node, ToolNode) else ():
            yield tool
            for inner in deepagents.sub_agents(tool) if sub_agents else ():
                if isinstance(inner, Pregel) and not _is_wrapped(inner):
                    yield from _tools_of(inner, sub_agents=False)
