"""pydantic-ai: model requests are steps, tools are effects, and approvals arrive in the review inbox."""

from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar, Unpack

from becalm.integrations._extras import needs
from becalm.model.errors import BadInput

with needs("pydantic-ai"):
    from pydantic_ai import direct
    from pydantic_ai.agent import AbstractAgent, Agent, WrapperAgent
    from pydantic_ai.toolsets import FunctionToolset

    from becalm.integrations._models.calls import ModelOptions, Models
    from becalm.integrations._tools.calls import Tool, ToolOptions, Tools, any_reviewed, require_pausable, tools_of
    from becalm.integrations._tools.nesting import hook, to_gate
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
    capabilities = list(kwargs.get("capabilities") or ())
    agent.root_capability.apply(capabilities.append)
    if not any(isinstance(each, Durability) for each in capabilities):
        of_client = tools_of(getattr(kwargs.get("model") or agent.model, "client", None))
        reviewed = any_reviewed(_functions_in([*agent.toolsets, *(kwargs.get("toolsets") or ())]))
        if (scope := to_gate(recorded_model=of_client is not None, reviewed=reviewed)) is not None:
            models = (of_client and of_client.models) or scope.models
            tools = Tools(None, models=models)
            return getattr(_Wrapped(agent, Durability(models, tools), tools), start.__name__)(*args, **kwargs)
    return start(agent, *args, **kwargs)


@hook(direct, "_prepare_model")
def _record_direct_request(prepare: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    model, scope = prepare(*args, **kwargs), to_gate()
    # A step or an effect of the user's own may call a model, and say itself what that cost.
    if scope is None or scope.own is not None or isinstance(model, RecordedModel):
        return model
    return RecordedModel(model, scope.models)
