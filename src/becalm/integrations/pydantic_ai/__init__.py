"""pydantic-ai: model requests are steps, tools are effects, and approvals arrive in the review inbox."""

import sys
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar, Unpack

from becalm.integrations._extras import needs
from becalm.model.errors import BadInput
from becalm.runtime.adapters import portals

with needs("pydantic-ai"):
    from pydantic_ai import direct
    from pydantic_ai.agent import AbstractAgent, Agent, WrapperAgent
    from pydantic_ai.result import StreamedRunResultSync
    from pydantic_ai.toolsets import FunctionToolset

    from becalm.integrations._models.calls import ModelOptions, Models
    from becalm.integrations._tools.calls import Tool, ToolOptions, Tools, any_reviewed, require_pausable, tools_of
    from becalm.integrations._tools.nesting import Scope, hook, to_gate
    from becalm.integrations.pydantic_ai.blocking import Bridge
    from becalm.integrations.pydantic_ai.engine import Durability
    from becalm.integrations.pydantic_ai.models import RecordedModel

__all__ = ["wrap"]

Deps = TypeVar("Deps")
Output = TypeVar("Output")


def wrap(
    agent: AbstractAgent[Deps, Output], *, tools: ToolOptions | None = None, **options: Unpack[ModelOptions]
) -> AbstractAgent[Deps, Output]:
    """The agent for use inside a `@becalm.agent`. The original is left as it is.

    Each tool is an effect, unless `tools` has another decorator for its name: `tools={"search": becalm.step}`.
    """
    if not isinstance(agent, AbstractAgent):
        raise BadInput(f"wrap takes a pydantic_ai.Agent, not {type(agent).__name__}.")
    if isinstance(agent, _Wrapped):
        raise BadInput("This agent is wrapped already. Wrap the original, with all its options at once.")
    models = Models(options)
    gated = Tools(tools, models=models)
    known = list(_functions_in(agent.toolsets))
    # Other kinds of toolset name their tools only in a run, which is then checked.
    complete = all(isinstance(toolset, FunctionToolset) for toolset in agent.toolsets)
    gated.check(known, complete=complete)
    return _Wrapped(agent, Durability(models, gated, known), gated)


def _functions_in(toolsets: Iterable[object]) -> Iterator[Tool]:
    for toolset in toolsets:
        for name, tool in toolset.tools.items() if isinstance(toolset, FunctionToolset) else ():
            yield Tool(name=name, schema=tool.function_schema.json_schema, fn=tool.function)


class _Wrapped(WrapperAgent[Any, Any]):
    def __init__(self, agent: AbstractAgent[Any, Any], engine: Durability, tools: Tools) -> None:
        super().__init__(agent)
        self._engine, self._gate = engine, tools

    @asynccontextmanager
    async def iter(self, *args: Any, capabilities: Any = None, **kwargs: Any) -> AsyncGenerator[Any]:
        """Every way of running an agent comes through here."""
        require_pausable("runs an agent")
        with self._gate.applied():
            async with self.wrapped.iter(*args, capabilities=[*(capabilities or ()), self._engine], **kwargs) as run:
                yield run

    async def compact_history(self, *args: Any, capabilities: Any = None, **kwargs: Any) -> Any:
        return await super().compact_history(*args, capabilities=[*(capabilities or ()), self._engine], **kwargs)


@hook(Agent, "iter", "compact_history")
def _wrap_nested(start: Callable[..., Any], agent: Agent[Any, Any], /, *args: Any, **kwargs: Any) -> Any:
    if (models := _models_around(agent, kwargs)) is None:
        return start(agent, *args, **kwargs)
    tools = Tools(None, models=models)
    return getattr(_Wrapped(agent, Durability(models, tools), tools), start.__name__)(*args, **kwargs)


def _models_around(agent: AbstractAgent[Any, Any], options: dict[str, Any]) -> Models | None:
    """The models to wrap an agent with as it starts, if nobody has wrapped it and no call around it answers for it."""
    capabilities = list(options.get("capabilities") or ())
    agent.root_capability.apply(capabilities.append)
    if any(isinstance(each, Durability) for each in capabilities):
        return None
    of_client = tools_of(getattr(options.get("model") or agent.model, "client", None))
    reviewed = any_reviewed(_functions_in([*agent.toolsets, *(options.get("toolsets") or ())]))
    scope = to_gate(recorded_model=of_client is not None, reviewed=reviewed)
    return None if scope is None else (of_client and of_client.models) or scope.models


@hook(AbstractAgent, "run_sync", "run_stream_sync")
def _run_on_the_loop(start: Callable[..., Any], agent: AbstractAgent[Any, Any], /, *args: Any, **kwargs: Any) -> Any:
    """pydantic-ai would start an event loop of its own, outside the run."""
    if kwargs.get("infer_name", True):
        agent._infer_name(sys._getframe(1))  # It goes by its caller's variables, and this hook stands between.
    inner, kwargs["infer_name"] = agent, False
    while isinstance(inner, WrapperAgent) and not isinstance(inner, _Wrapped):
        inner = inner.wrapped
    if not isinstance(inner, _Wrapped) and _models_around(inner, kwargs) is None:
        return start(agent, *args, **kwargs)
    if start.__name__ == "run_sync":
        return portals.call("Agent.run_sync", partial(agent.run, *args, **kwargs))
    result: Any = object.__new__(StreamedRunResultSync)
    result._bridge = Bridge(agent.run_stream(*args, **kwargs), "Agent.run_stream_sync")
    result._streamed_run_result = result._bridge.stream
    return result


def _records_direct_requests() -> Scope | None:
    # A step or an effect of the user's own may call a model, and say itself what that cost.
    return scope if (scope := to_gate()) is not None and scope.own is None else None


@hook(direct, "_prepare_model")
def _record_direct_request(prepare: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    model, scope = prepare(*args, **kwargs), _records_direct_requests()
    return model if scope is None or isinstance(model, RecordedModel) else RecordedModel(model, scope.models)


@hook(direct, "SyncStreamBridge")
def _stream_directly(bridge: Callable[..., Any], /, manager: Any, **options: Any) -> Any:
    return Bridge(manager, "model_request_stream_sync") if _records_direct_requests() else bridge(manager, **options)
