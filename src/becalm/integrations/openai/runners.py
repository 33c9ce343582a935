"""The functions that OpenAI's SDK runs for a model, as becalm calls."""

import copy
import importlib
import json
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import replace
from functools import cache
from typing import Any, cast

import openai
from openai.lib._tool_lifecycle import invoke
from openai.lib.decisions_tool_runner import AsyncDecisionsToolRunner, DecisionsToolRunner
from openai.lib.responses_tool_runner import (
    AsyncRegisteredFunction,
    AsyncResponsesToolRunner,
    ResponsesToolRunner,
    ToolRunnerError,
)
from pydantic import BaseModel

from becalm.integrations._sdk_client import RecordingClient
from becalm.integrations._tools.calls import Tool, Tools, any_reviewed, refuse_ungated, require_pausable, tools_of
from becalm.integrations._tools.nesting import hook, to_gate
from becalm.model.errors import BadInput, UsageError
from becalm.runtime.adapters import spec_of


def gate_runners(recording: type[RecordingClient]) -> None:
    """`recording` serves a client that nobody wrapped, with the models of the wrap around it."""

    @hook(AsyncResponsesToolRunner, "iterate")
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
        runner._functions = {name: _gated(function, tools) for name, function in runner._functions.items()}
        return _with_our_errors(iterate(runner, client, *args, **kwargs))


@hook(ResponsesToolRunner, "iterate")
def _refuse_unawaited(iterate: Callable[..., Any], runner: Any, /, client: Any, *args: Any, **kwargs: Any) -> Any:
    refuse_ungated("the functions of a ResponsesToolRunner", client, instead="Use AsyncResponsesToolRunner")
    return iterate(runner, client, *args, **kwargs)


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


def _describe(function: AsyncRegisteredFunction) -> Tool:
    return Tool(name=function.tool["name"], schema=function.tool.get("parameters") or {}, fn=function.execute)


def _gated(function: AsyncRegisteredFunction, tools: Tools) -> AsyncRegisteredFunction:
    async def execute(arguments: Any, cancelled: Any = None) -> Any:
        model = type(arguments) if isinstance(arguments, BaseModel) else None
        plain = arguments.model_dump(mode="json", by_alias=True, exclude_unset=True) if model else arguments

        async def run(given: Any) -> Any:
            if model is not None:
                given = arguments if given == plain else model.model_validate_json(json.dumps(given))
            return await cast(Any, invoke(function.execute, given, cancelled=cancelled))

        outcome = await tools.call(_describe(function), plain, run)
        if outcome.rejection is not None or outcome.note is None:
            return outcome.rejection or outcome.result
        if isinstance(outcome.result, list):
            return [{"type": "input_text", "text": outcome.note}, *outcome.result]
        return f"{outcome.note}\n{outcome.result}"

    return replace(function, execute=execute)


async def _with_our_errors(turns: Any) -> AsyncIterator[Any]:
    """The runner hides why it stopped, but becalm's own errors name their fix."""
    async with aclosing(turns):
        try:
            async for turn in turns:
                yield turn
        except ToolRunnerError as error:
            if isinstance(error.__context__, UsageError | BadInput):
                raise error.__context__ from None
            raise
