"""The tools of a ToolNode as becalm calls."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException
from langchain_core.tools.base import _handle_validation_error
from langchain_core.utils.function_calling import convert_to_openai_function
from langchain_core.utils.pydantic import get_fields
from langgraph._internal._constants import CONFIG_KEY_SEND
from pydantic import ValidationError
from pydantic_core import PydanticCustomError

from becalm import sync
from becalm.integrations._tools.calls import Outcome, Tool, Tools
from becalm.integrations.langgraph import deepagents
from becalm.integrations.langgraph.nodes import answering, ask_a_person
from becalm.integrations.langgraph.results import Writes, from_send, to_send, with_targets
from becalm.integrations.langgraph.running import blocking, in_thread
from becalm.runtime.adapters import frame_for, spec_of, tracking

running: ContextVar[BaseTool | None] = ContextVar("becalm_running_tool", default=None)
"""The tool that has passed the gate."""


def describe(tool: BaseTool) -> Tool:
    return Tool(
        name=tool.name,
        schema=convert_to_openai_function(tool).get("parameters", {}),
        fn=own_call(tool) or getattr(tool, "coroutine", None),
        default=deepagents.default_for(tool),
        tells_model=(ToolException, ValidationError),
    )


def own_call(tool: BaseTool) -> object:
    """The tool's function, if the user has made it a step or an effect."""
    return next((fn for fn in (getattr(tool, "coroutine", None), getattr(tool, "func", None)) if spec_of(fn)), None)


def gated(request: Any, tools: Tools) -> Any:
    """A ToolNode's request with the gate inside its middleware and error handling, which could repeat an effect."""
    if request.tool is None or isinstance(request.tool, _GatedTool):
        return request
    return request.override(tool=_GatedTool(request.tool, tools, _surroundings(request)))


def _surroundings(request: Any) -> dict[str, object]:
    """What a tool can change in place. It gets copies of the outermost dicts, and changes messages by its result."""
    state = request.state if isinstance(request.state, dict) else getattr(request.state, "__dict__", {})
    configured = (request.runtime.config or {}).get("configurable", {})
    return {
        "context": request.runtime.context,
        "state": {name: value for name, value in state.items() if name != "messages"},
        "configurable": {
            name: value for name, value in configured.items() if not name.startswith(("__", "checkpoint"))
        },
    }


class _GatedTool:
    def __init__(self, tool: BaseTool, tools: Tools, surroundings: dict[str, object]) -> None:
        self._tool, self._tools, self._surroundings = tool, tools, surroundings

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tool, name)

    def invoke(self, call: dict[str, Any], config: RunnableConfig) -> Any:
        return sync.call(self.ainvoke, call, config)

    async def ainvoke(self, call: dict[str, Any], config: RunnableConfig) -> Any:
        tool = describe(self._tool)
        injected = _injected(self._tool, tool)
        own, changes = spec_of(tool.fn) is not None, Writes(self._surroundings, config)
        if CONFIG_KEY_SEND in config.get("configurable", {}):
            config = {**config, "configurable": {**config["configurable"], CONFIG_KEY_SEND: changes.send}}

        async def run(given: dict[str, Any]) -> Any:
            asked: Any = call | {"args": call["args"] | given}
            if own:
                return await _invoke(self._tool, asked, config)
            strict = _handling_only_bad_arguments(self._tool) if frame_for(tool.name).in_effect else self._tool
            running.set(strict)
            with _only_bad_arguments_prove_anything(self._tool):
                return _stored(await answering(lambda c: _invoke(strict, asked, c), config, ask_a_person))

        token = running.set(self._tool)
        try:
            with tracking(changes):
                outcome = await self._tools.call(
                    tool, {k: v for k, v in call["args"].items() if k not in injected}, run
                )
        finally:
            running.reset(token)
        return _message(outcome, call)


async def run_by_itself(
    tool: BaseTool, run: Callable[[Any], Awaitable[Any]], input: str | dict[str, Any], call_id: str | None
) -> Any:
    """Gate a tool that code runs with no ToolNode. `run` takes its input."""
    described = describe(tool)
    named = input if isinstance(input, dict) else {next(iter(tool.args), "input"): input}
    injected = _injected(tool, described)

    async def body(given: dict[str, Any]) -> Any:
        running.set(tool)
        with _only_bad_arguments_prove_anything(tool):
            result = await run(named | given if isinstance(input, dict) else next(iter(given.values())))
        return _stored(result) if call_id else result

    outcome = await Tools(None).call(described, {k: v for k, v in named.items() if k not in injected}, body)
    if call_id is None:
        return outcome.rejection or outcome.result
    return _message(outcome, {"name": tool.name, "id": call_id})


async def _invoke(tool: BaseTool, call: Any, config: RunnableConfig) -> Any:
    has_plain, has_async = (getattr(tool, name, None) is not None for name in ("func", "coroutine"))
    if has_plain and (blocking.get() or not has_async):
        return await in_thread(tool.invoke, call, config)
    return await tool.ainvoke(call, config)


def _injected(tool: BaseTool, described: Tool) -> set[str]:
    """The state, the store and the like are passed as arguments too, but are not the model's."""
    hidden = get_fields(tool.get_input_schema()).keys() - described.schema.get("properties", {}).keys()
    return {*hidden, *getattr(tool, "_injected_args_keys", ())}


def _message(outcome: Outcome, call: dict[str, Any]) -> Any:
    if outcome.rejection is not None:
        return ToolMessage(outcome.rejection, name=call["name"], tool_call_id=call["id"], status="error")
    return _with_note(_loaded(outcome.result, call), outcome.note)


@contextmanager
def _only_bad_arguments_prove_anything(tool: BaseTool) -> Iterator[None]:
    """A ValidationError counts as proof that the tool did nothing, but its function may raise one too."""
    try:
        yield
    except ValidationError as error:
        if error.title != tool.get_input_schema().__name__:
            raise ValueError(str(error)) from None
        raise _without_inputs(error) from None


def _handling_only_bad_arguments(tool: BaseTool) -> BaseTool:
    """`handle_validation_error` also covers what the function raises, perhaps after it has acted."""
    if not (handling := tool.handle_validation_error):
        return tool

    def handle(error: Any) -> str:
        if (error.title if isinstance(error, ValidationError) else error.model.__name__) != name:
            raise error
        return _handle_validation_error(error, flag=handling)

    name = tool.get_input_schema().__name__
    return tool.model_copy(update={"handle_validation_error": handle})


def _stored(result: Any) -> Any:
    """Plain text is stored as itself, like a result that `reconcile` or a person gives."""
    is_plain = isinstance(result, ToolMessage) and result.status == "success" and result.artifact is None
    return result.content if is_plain and isinstance(result.content, str) else with_targets(result, from_send)


def _loaded(result: Any, call: dict[str, Any]) -> Any:
    if isinstance(result, ToolMessage):
        return result.model_copy(update={"tool_call_id": call["id"]})
    parts = result if isinstance(result, list) and result else [result]
    if all(isinstance(part, ToolOutputMixin) for part in parts):
        return with_targets(result, to_send)
    return ToolMessage(str(result), name=call["name"], tool_call_id=call["id"])


def _with_note(result: Any, note: str | None) -> Any:
    if note is None:
        return result
    parts = result if isinstance(result, list) else [result]
    updates = [part.update for part in parts if isinstance(getattr(part, "update", None), dict)]
    for message in [*parts, *(message for update in updates for message in update.get("messages", ()))]:
        if isinstance(message, ToolMessage):
            said = message.content
            message.content = f"{note}\n{said}" if isinstance(said, str) else [{"type": "text", "text": note}, *said]
    return result


def _without_inputs(error: ValidationError) -> ValidationError:
    """They include the injected arguments, which may hold secrets."""
    lines: Any = [
        {"type": PydanticCustomError(line["type"], line["msg"]), "loc": line["loc"], "input": None}
        for line in error.errors()
    ]
    return ValidationError.from_exception_data(error.title, lines)
