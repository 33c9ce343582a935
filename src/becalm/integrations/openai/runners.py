"""The functions that OpenAI's SDK runs for a model, as becalm calls."""

import copy
import importlib
import json
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

import openai
from openai.lib._tool_lifecycle import invoke
from openai.lib.decisions_tool_runner import AsyncDecisionsToolRunner, DecisionsToolRunner
from openai.lib.responses_tool_runner import AsyncResponsesToolRunner, ResponsesToolRunner, ToolRunnerError
from pydantic import BaseModel

from becalm.integrations._sdk_client import RecordingClient
from becalm.integrations._tools.calls import (
    Outcome,
    Tool,
    Tools,
    any_reviewed,
    refuse_ungated,
    require_pausable,
    tools_of,
)
from becalm.integrations._tools.nesting import hook, to_gate
from becalm.model.errors import BadInput, UsageError
from becalm.runtime.adapters import spec_of


def gate_runners(recording: type[RecordingClient]) -> None:
    """`recording` serves a client that nobody wrapped, with the models of the wrap around it."""

    def _iterate(iterate: Callable[..., Any], runner: Any, /, client: Any, *args: Any, **kwargs: Any) -> Any:
        tools = tools_of(client)
        reviewed = any_reviewed(map(_describe, runner._functions.values()))
        scope = to_gate(recorded_model=tools is not None, reviewed=reviewed)
        if runner.browser is not None or runner.computer is not None:
            refuse_ungated("a tool runner's browser and computer actions", client)
            return iterate(runner, client, *args, **kwargs)
        # In an effect, only a declared review could make a difference.
        if scope is None and not (tools is not None and any(map(tools.declares, runner._functions))):
            return iterate(runner, client, *args, **kwargs)
        require_pausable("runs an agent")
        client = recording(client, scope.models).serving(client) if scope and tools is None else client
        tools = cast(Tools, tools_of(client))
        runner = copy.copy(runner)
        tools.check([_describe(function) for function in runner._functions.values()])
        is_async = isinstance(runner, AsyncResponsesToolRunner)
        runner._functions = {name: _gated(function, tools, is_async) for name, function in runner._functions.items()}
        return (_awaited_turns if is_async else _turns)(iterate(runner, client, *args, **kwargs))

    for runner in (AsyncResponsesToolRunner, ResponsesToolRunner):
        hook(runner, "iterate")(_iterate)


def _refuse_decisions(run: Callable[..., Any], runner: Any, /, client: Any, *args: Any, **kwargs: Any) -> Any:
    refuse_ungated("the actions of a decisions runner", client)
    return run(runner, client, *args, **kwargs)


def _refuse_handlers(init: Callable[..., Any], dispatcher: Any, sessions: Any, handlers: Any, **options: Any) -> None:
    if any(spec_of(handler) is None for handler in (handlers or {}).values()):
        refuse_ungated("a session's tool_handlers", sessions._client)
    init(dispatcher, sessions, handlers, **options)


@cache
def _hook_sessions() -> None:
    importlib.import_module("openai.resources.beta.agents.sessions")  # The other order is circular.
    from openai.lib.streaming.agents._dispatch import AsyncToolDispatcher, ToolDispatcher

    for dispatcher in (AsyncToolDispatcher, ToolDispatcher):
        hook(dispatcher, "__init__")(_refuse_handlers)


def _load_beta(load: Callable[..., Any], client: Any) -> Any:
    """The SDK's beta part takes long to import, so it is hooked only once the program uses it."""
    beta = load(client)
    _hook_sessions()
    return beta


for _runner in (AsyncDecisionsToolRunner, DecisionsToolRunner):
    hook(_runner, "run")(_refuse_decisions)
for _client in (openai.AsyncOpenAI, openai.OpenAI):
    hook(vars(_client)["beta"], "func")(_load_beta)
if "openai.resources.beta" in sys.modules:
    _hook_sessions()


def _describe(function: Any) -> Tool:
    return Tool(name=function.tool["name"], schema=function.tool.get("parameters") or {}, fn=function.execute)


def _gated(function: Any, tools: Tools, is_async: bool) -> Any:
    def run(arguments: Any, cancelled: Any, given: Any) -> Any:
        if isinstance(arguments, BaseModel):
            given = arguments if given == _plain(arguments) else arguments.model_validate_json(json.dumps(given))
        return invoke(function.execute, given, cancelled=cancelled)

    async def awaited(arguments: Any, cancelled: Any = None) -> Any:
        return _output(await tools.call(_describe(function), _plain(arguments), partial(run, arguments, cancelled)))

    def blocking(arguments: Any, cancelled: Any = None) -> Any:
        return _output(tools.call_sync(_describe(function), _plain(arguments), partial(run, arguments, cancelled)))

    return replace(function, execute=awaited if is_async else blocking)


def _plain(arguments: Any) -> Any:
    is_model = isinstance(arguments, BaseModel)
    return arguments.model_dump(mode="json", by_alias=True, exclude_unset=True) if is_model else arguments


def _output(outcome: Outcome) -> Any:
    if outcome.rejection is not None or outcome.note is None:
        return outcome.rejection or outcome.result
    if isinstance(outcome.result, list):
        return [{"type": "input_text", "text": outcome.note}, *outcome.result]
    return f"{outcome.note}\n{outcome.result}"


async def _awaited_turns(turns: Any) -> AsyncIterator[Any]:
    async with aclosing(turns):
        with _our_errors():
            async for turn in turns:
                yield turn


def _turns(turns: Any) -> Iterator[Any]:
    with _our_errors():
        yield from turns


@contextmanager
def _our_errors() -> Iterator[None]:
    """The runner hides why it stopped, but becalm's own errors name their fix."""
    try:
        yield
    except ToolRunnerError as error:
        if isinstance(error.__context__, UsageError | BadInput):
            raise error.__context__ from None
        raise
