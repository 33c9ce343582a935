"""Copies of smolagents' agents whose model, tools and managed agents are recorded."""

import copy
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from smolagents import ActionStep, CodeAgent, FinalAnswerTool, LocalPythonExecutor, Monitor, MultiStepAgent

from becalm import sync
from becalm.errors import BadInput
from becalm.integrations.kit import PerRun, Recorder, Tool
from becalm.integrations.smolagents.models import RecordedModel
from becalm.integrations.smolagents.tools import GatedTool, describe


class Wrapped:
    """What `wrap` returns. It stands for the present run's copy of the agent."""

    _copies: PerRun[Any]

    def __init__(self, copies: PerRun[Any]) -> None:
        vars(self)["_copies"] = copies

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._copies.get())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._copies.get(), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._copies.get(), name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._copies.get()(*args, **kwargs)

    def __enter__(self) -> Any:
        return self._copies.get().__enter__()

    def __exit__(self, *raised: object) -> None:
        self._copies.get().__exit__(*raised)


class Pausable(MultiStepAgent):  # type: ignore[misc]
    """Comes before the agent's own class. Its tools and model may be replaced at any time, so each step looks."""

    recorder: Recorder
    notes: list[str]
    unseen: list[ActionStep]
    """The steps that have ended since the model was last asked."""
    model: Any
    tools: dict[str, Any]
    managed_agents: dict[str, Any]

    def run(self, *args: Any, **kwargs: Any) -> Any:
        return self.recorded(super().run, *args, **kwargs)

    def recorded(self, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self.recorder.running():
            self._gate()
            result = run(*args, **kwargs)
        return self._while_running(result) if kwargs.get("stream", args[1:2] == (True,)) else result

    def write_memory_to_messages(self, *args: Any, **kwargs: Any) -> Any:
        self._gate()
        while self.unseen:
            self._settle(self.unseen.pop(0))
        return super().write_memory_to_messages(*args, **kwargs)

    def _while_running(self, events: Iterator[Any]) -> Iterator[Any]:
        with self.recorder.running():
            yield from events

    def _gate(self) -> None:
        if not isinstance(self.model, RecordedModel):
            self.model = RecordedModel(self.model, self.recorder)
        for name, tool in self.tools.items():
            if not isinstance(tool, GatedTool) and type(tool) is not FinalAnswerTool:
                self.tools[name] = GatedTool(tool, tool, self.recorder, self.notes)
        for name, agent in self.managed_agents.items():
            if not isinstance(agent, GatedTool):
                self.managed_agents[name] = GatedTool(agent, partial(self._delegate, agent), self.recorder, self.notes)

    def _delegate(self, agent: Any, **arguments: Any) -> Any:
        """Each task gets a new copy, since a replay skips the earlier tasks and whatever they left behind."""
        return (copy_of(agent._copies.get()) if type(agent) is Wrapped else pausable(agent, self.recorder))(**arguments)

    def _settle(self, step: ActionStep) -> None:
        """Decide, once for the run, what the model is told of a step."""
        if self.notes:
            step.observations = "\n".join([*sorted(self.notes), step.observations or ""])
            self.notes.clear()
        if isinstance(self, CodeAgent):
            # A replay runs the model's code again, and it may print the time, a random number or an address.
            told: list[Any] = [step.observations, step.error and str(step.error)]
            step.observations, error = sync.step(name="code_output")(lambda code: told)(step.code_action)
            if step.error is not None and error is not None:
                step.error.args = (error,)


def pausable(agent: Any, recorder: Recorder) -> Any:
    own = copy_of(agent)
    own.__class__, own.recorder = _with_pausable(agent.__class__), recorder
    return own


def copy_of(agent: Any) -> Any:
    """One that shares the model, the tools and the callbacks, and nothing that a run changes."""
    own = copy.copy(agent)
    own.state, own.notes, own.unseen = dict(agent.state), [], []
    own.tools, own.managed_agents = _ungated(agent.tools), _ungated(agent.managed_agents)
    own.memory = copy.copy(agent.memory)
    own.memory.steps = list(agent.memory.steps)
    own.monitor = Monitor(agent.model, agent.logger)
    own.step_callbacks = type(agent.step_callbacks)()
    for kind, callbacks in agent.step_callbacks._callbacks.items():
        for callback in callbacks:
            is_monitors = isinstance(getattr(callback, "__self__", None), Monitor)
            if callback is not _note_step:
                own.step_callbacks.register(kind, own.monitor.update_metrics if is_monitors else callback)
    own.step_callbacks.register(ActionStep, _note_step)
    if isinstance(agent, CodeAgent):
        executor = own.python_executor = copy.copy(agent.python_executor)
        executor.state, executor.custom_tools = dict(executor.state), dict(executor.custom_tools)
        # It cannot stop the code, and only turns a late result into an error. That would count a wait for a review.
        executor.timeout_seconds = None
        executor.send_tools = partial(_send_as_functions, executor)
    return own


def tools_in(agent: Any) -> Iterator[Tool]:
    """Its tools and managed agents, and theirs."""
    yield from map(describe, [*_ungated(agent.tools).values(), *_ungated(agent.managed_agents).values()])
    for managed in agent.managed_agents.values():
        yield from tools_in(managed)


def check_executors(agent: Any) -> None:
    if isinstance(agent, CodeAgent) and not isinstance(agent.python_executor, LocalPythonExecutor):
        raise BadInput(
            f"becalm cannot gate the tools that a {type(agent.python_executor).__name__} runs, so every resume would "
            'run them again. Use executor_type="local", or run the unwrapped agent inside a @becalm.effect.'
        )
    for managed in agent.managed_agents.values():
        check_executors(managed)


def _send_as_functions(executor: Any, tools: dict[str, Any]) -> None:
    """Given the tool itself, the model's code could pass the gate by, as with `tool.forward(...)`."""

    def as_function(tool: Any) -> Callable[..., Any]:
        return lambda *args, **kwargs: tool(*args, **kwargs)

    type(executor).send_tools(executor, {name: as_function(tool) for name, tool in tools.items()})


def _note_step(step: ActionStep, agent: Pausable) -> None:
    agent.unseen.append(step)


def _ungated(tools: dict[str, Any]) -> dict[str, Any]:
    return {name: tool.original if isinstance(tool, GatedTool) else tool for name, tool in tools.items()}


@cache
def _with_pausable(kind: type) -> type:
    return type(kind.__name__, (Pausable, kind), {})
