"""OpenAI's Agents SDK: model calls are steps, tools are effects, and approvals arrive in the review inbox."""

import copy
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, ClassVar, TypeVar, Unpack

from becalm.integrations._extras import needs
from becalm.model.errors import BadInput, UsageError
from becalm.runtime.adapters import portals

with needs("openai-agents"):
    from agents import Agent, FunctionTool, Handoff, RunConfig, RunContextWrapper, RunState
    from agents.run import AgentRunner

    from becalm.integrations._models.calls import ModelOptions, Models
    from becalm.integrations._tools.calls import ToolOptions, Tools, any_reviewed, require_pausable, tools_of
    from becalm.integrations._tools.nesting import hook, leave_alone, to_gate
    from becalm.integrations.openai_agents.models import RecordedModel, model_provider
    from becalm.integrations.openai_agents.tools import check_others, functions_in, gated

__all__ = ["wrap"]

Context = TypeVar("Context")

_MODEL_IN_CONFIG = "RunConfig(model=...) would replace the model that becalm records. Set it on the Agent."


def wrap(agent: Agent[Context], *, tools: ToolOptions | None = None, **options: Unpack[ModelOptions]) -> Agent[Context]:
    """The agent, with those that it hands off to, for use inside a `@becalm.agent`. The original is left as it is.

    Each tool is an effect, unless `tools` has another decorator for its name: `tools={"search": becalm.step}`.
    """
    if not isinstance(agent, Agent):
        raise BadInput(f"wrap takes an agents.Agent, not {type(agent).__name__}.")
    if isinstance(agent, _Wrapped):
        raise BadInput("This agent is wrapped already. Wrap the original, with all its options at once.")
    return _Team(agent, Models(options), tools).member(agent)


@hook(AgentRunner, "run")
async def _run(run: Callable[..., Any], runner: Any, /, starting_agent: Any, input: Any, **options: Any) -> Any:
    agent = _to_run(starting_agent, input, options.get("run_config"))
    with _applied(agent):
        return await run(runner, agent, input, **options)


@hook(AgentRunner, "run_sync")
def _run_sync(run: Callable[..., Any], runner: Any, /, starting_agent: Any, input: Any, **options: Any) -> Any:
    """The SDK would start an event loop of its own, outside the run."""
    agent = _to_run(starting_agent, input, options.get("run_config"))
    if not isinstance(agent, _Wrapped):
        return run(runner, agent, input, **options)
    return portals.call("Runner.run_sync", partial(runner.run, agent, input, **options))


@hook(AgentRunner, "run_streamed")
def _run_streamed(run: Callable[..., Any], runner: Any, /, starting_agent: Any, input: Any, **options: Any) -> Any:
    agent = _to_run(starting_agent, input, options.get("run_config"))
    with _applied(agent):
        return run(runner, agent, input, **options)


def _applied(agent: Agent[Any]) -> AbstractContextManager[None]:
    return agent._team.tools.applied() if isinstance(agent, _Wrapped) else nullcontext()


def _to_run(agent: Agent[Any], input: Any, config: Any) -> Agent[Any]:
    """The agent, wrapped with the options around it if nobody has wrapped it."""
    if isinstance(agent, _Wrapped):
        return agent
    of_client = tools_of(getattr(agent.model, "_client", None))
    its_tools = (tool for each in _reachable(agent, through_tools=True) for tool in each.tools)
    reviewed = any_reviewed(functions_in(its_tools))
    if (scope := to_gate(recorded_model=of_client is not None, reviewed=reviewed)) is None:
        return agent
    models = (of_client and of_client.models) or scope.models
    try:
        if isinstance(input, RunState):
            raise BadInput(f"A RunState would resume {agent.name} unwrapped. Pass its items as the input instead.")
        if getattr(config, "model", None) is not None:
            raise BadInput(_MODEL_IN_CONFIG)
        return _Team(agent, models, None).member(agent)
    except BadInput:
        if scope.own is None or reviewed:
            raise
        leave_alone()
        return agent


class _Team:
    """An agent and all that it can hand off to, which share one set of options."""

    def __init__(self, first: Agent[Any], models: Models, tools: ToolOptions | None) -> None:
        self.models, self.tools = models, Tools(tools, models=models)
        everyone = _reachable(first, through_tools=True)
        own = [tool for agent in everyone for tool in agent.tools]
        check_others(own)
        self.known = list(functions_in(own))
        # An MCP server names its tools only in a run.
        self.with_servers = [agent.name for agent in everyone if agent.mcp_servers]
        self.tools.check(self.known, complete=not self.with_servers)
        # The originals are kept so that their ids stay theirs.
        self._members = {id(agent): (agent, self._clone(agent)) for agent in _reachable(first)}

    def member(self, agent: Agent[Any]) -> Agent[Any]:
        if isinstance(agent, _Wrapped):
            return agent
        return self._members[id(agent)][1] if id(agent) in self._members else self._clone(agent)

    def handoff(self, target: Any) -> Any:
        if not isinstance(target, Handoff):
            return self.member(target)
        if not isinstance(target.on_invoke_handoff, _Transfer):
            target = copy.copy(target)
            target.on_invoke_handoff = _Transfer(self, target.on_invoke_handoff)
        return target

    def _clone(self, agent: Agent[Any]) -> Agent[Any]:
        # Passing the settings on keeps the defaults that the SDK chose for a model's name.
        clone = agent.clone(model_settings=agent.model_settings)
        # On the class, because the SDK's own clones keep that and nothing else.
        clone.__class__ = type(type(agent).__name__, (_Wrapped, type(agent)), {"_team": self})
        return clone


class _Wrapped(Agent[Any]):
    _team: ClassVar[_Team]

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Any]:
        """Every turn begins here, so whatever was changed since `wrap` is covered too."""
        require_pausable("runs an agent")
        team, config = self._team, _run_config()
        if config.model is not None:
            raise UsageError(_MODEL_IN_CONFIG)
        model_provider.set(config.model_provider)
        if not isinstance(self.model, RecordedModel):
            self.model = RecordedModel(self.model, team.models)
        self.handoffs = [team.handoff(target) for target in self.handoffs]
        tools = await super().get_all_tools(run_context)
        check_others(tools)
        if team.with_servers == [self.name]:
            team.tools.check([*team.known, *functions_in(tools)])
        return [gated(tool, team.tools) if isinstance(tool, FunctionTool) else tool for tool in tools]


class _Transfer:
    def __init__(self, team: _Team, choose: Any) -> None:
        self._team, self._choose = team, choose

    async def __call__(self, context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
        return self._team.member(await self._choose(context, arguments))


def _reachable(first: Agent[Any], *, through_tools: bool = False) -> list[Agent[Any]]:
    found = [first]
    for agent in found:
        used = [tool._agent_instance for tool in agent.tools if through_tools and isinstance(tool, FunctionTool)]
        for each in [*agent.handoffs, *used]:
            target = (each._agent_ref and each._agent_ref()) if isinstance(each, Handoff) else each
            if isinstance(target, Agent) and not isinstance(target, _Wrapped) and all(target is not a for a in found):
                found.append(target)
    return found


def _run_config() -> RunConfig:
    """It decides which model is called, and the SDK shows it to no hook that runs before that call."""
    frame = inspect.currentframe()
    while frame is not None:
        if "run_config" in frame.f_code.co_varnames + frame.f_code.co_cellvars:
            config = frame.f_locals.get("run_config")
            if isinstance(config, RunConfig):
                return config
        frame = frame.f_back
    raise UsageError("A wrapped agent must be run by agents.Runner.run, run_sync or run_streamed.")
