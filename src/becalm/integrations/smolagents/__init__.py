"""smolagents: model requests and managed agents are steps, and tools are effects. It uses only public names."""

from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, TypeVar, Unpack, cast

from becalm.errors import BadInput
from becalm.integrations.kit import ModelOptions, PerRun, Recorder

try:
    from smolagents import MultiStepAgent
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"This integration needs {error.name}. Install it: pip install 'becalm[smolagents]'", name=error.name
    ) from None

from becalm.integrations.smolagents.agents import Pausable, Wrapped, check_executors, copy_of, pausable, tools_in

__all__ = ["wrap"]

Agent = TypeVar("Agent", bound=MultiStepAgent)


def wrap(
    agent: Agent, *, tools: Mapping[str, Callable[[Any], Any]] | None = None, **options: Unpack[ModelOptions]
) -> Agent:
    """The agent, with those that it manages, for use inside a plain `def` agent. Each run gets a copy of its own.

    Each tool is an effect, unless `tools` has another decorator for its name: `tools={"search": becalm.step}`.
    """
    if isinstance(agent, Wrapped):
        raise BadInput("This agent is wrapped already. Wrap the original, with all its options at once.")
    if not isinstance(agent, MultiStepAgent):
        raise BadInput(f"wrap takes a smolagents.CodeAgent or ToolCallingAgent, not {type(agent).__name__}.")
    check_executors(agent)
    recorder = Recorder(tools=tools, **options)
    recorder.check(tools_in(agent))
    return cast(Agent, Wrapped(PerRun(pausable(agent, recorder), copy_of)))


_run = MultiStepAgent.run


@wraps(_run)
def _run_nested(agent: Any, *args: Any, **kwargs: Any) -> Any:
    """An agent that nobody wrapped takes the options of the wrap around it."""
    client = getattr(agent.model, "client", None)
    if isinstance(agent, Pausable) or (recorder := Recorder.around(tools_in(agent), client)) is None:
        return _run(agent, *args, **kwargs)
    check_executors(agent)
    own = pausable(agent, recorder)
    agent.memory, agent.monitor = own.memory, own.monitor
    return own.recorded(partial(_run, own), *args, **kwargs)


MultiStepAgent.run = _run_nested
