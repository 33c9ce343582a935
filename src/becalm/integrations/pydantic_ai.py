"""pydantic-ai: model requests are steps, tools are effects, and approvals arrive in the review inbox."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import Any, TypeVar, Unpack

from becalm.integrations._extras import needs
from becalm.model.errors import BadInput

with needs("pydantic-ai"):
    from pydantic_ai.agent import AbstractAgent, WrapperAgent
    from pydantic_ai.toolsets import FunctionToolset

    from becalm.integrations._models import ModelOptions, Models
    from becalm.integrations._pydantic_ai_engine import Durability
    from becalm.integrations._tools import Tool, ToolOptions, Tools, require_pausable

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
    gated = Tools(tools)
    toolsets = [toolset for toolset in agent.toolsets if isinstance(toolset, FunctionToolset)]
    known = [
        Tool(name=name, schema=tool.function_schema.json_schema, fn=tool.function)
        for toolset in toolsets
        for name, tool in toolset.tools.items()
    ]
    # Other kinds of toolset name their tools only in a run, which is then checked.
    complete = len(toolsets) == len(agent.toolsets)
    gated.check(known, complete=complete)
    return _Wrapped(agent, Durability(Models(options), gated, known))


class _Wrapped(WrapperAgent[Any, Any]):
    def __init__(self, agent: AbstractAgent[Any, Any], engine: Durability) -> None:
        super().__init__(agent)
        self._engine = engine

    @asynccontextmanager
    async def iter(self, *args: Any, capabilities: Any = None, **kwargs: Any) -> AsyncGenerator[Any]:
        """Every way of running an agent comes through here."""
        require_pausable("runs an agent")
        async with self.wrapped.iter(*args, capabilities=[*(capabilities or ()), self._engine], **kwargs) as run:
            yield run

    async def compact_history(self, *args: Any, capabilities: Any = None, **kwargs: Any) -> Any:
        return await super().compact_history(*args, capabilities=[*(capabilities or ()), self._engine], **kwargs)
