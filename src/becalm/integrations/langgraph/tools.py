"""The tools of a ToolNode as becalm calls."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException
from langchain_core.tools.base import _handle_validation_error
from langchain_core.utils.function_calling import convert_to_openai_function
from langchain_core.utils.pydantic import get_fields
from langgraph._internal._constants import CONFIG_KEY_SEND
from langgraph.types import Command, Send
from pydantic import ValidationError
from pydantic_core import PydanticCustomError

from becalm.integrations._tools.calls import Tool, Tools
from becalm.integrations._tools.changes import Changes
from becalm.integrations.langgraph import deepagents
from becalm.integrations.langgraph.nodes import answering, ask_a_person
from becalm.runtime.adapters import frame_for, spec_of, tracking

running: ContextVar[BaseTool | None] = ContextVar("becalm_running_tool", default=None)
"""The tool that has passed the gate."""


def describe(tool: BaseTool) -> Tool:
    return Tool(
        name=tool.name,
        schema=convert_to_openai_function(tool).get("parameters", {}),
        fn=getattr(tool, "coroutine", None),
        default=deepagents.default_for(tool),
        tells_model=(ToolException, ValidationError),
    )


def gated(request: Any, tools: Tools) -> Any:
    """A ToolNode's request with the gate inside its middleware and error handling, which could repeat an effect."""
    if request.tool is None or isinstance(request.tool, _GatedTool):
        return request
    return request.override(tool=_GatedTool(request.tool, tools, _surroundings(request)))


class _Changes(Changes):
    """Also what a tool writes straight to the graph's state, as deepagents does with its files."""

    def __init__(self, objects: dict[str, object], config: RunnableConfig) -> None:
        super().__init__(objects)
        self._send: Any = config.get("configurable", {}).get(CONFIG_KEY_SEND)
        self._writes: list[Any] = []

    def send(self, writes: Any) -> None:
        self._writes += map(list, writes)
        self._send(writes)

    def changes_since(self, snapshot: Any) -> dict[str, Any]:
        return super().changes_since(snapshot) | ({"writes": self._writes} if self._writes else {})

    def apply(self, changes: dict[str, Any], *, made_here: bool) -> None:
        super().apply(changes, made_here=made_here)
        if "writes" in changes and not made_here:
            self._send([tuple(write) for write in changes["writes"]])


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

    async def ainvoke(self, call: dict[str, Any], config: RunnableConfig) -> Any:
        tool = describe(self._tool)
        # The state, the store and the like are passed as arguments too, but are not the model's.
        injected = get_fields(self._tool.get_input_schema()).keys() - tool.schema.get("properties", {}).keys()
        injected |= getattr(self._tool, "_injected_args_keys", frozenset())
        own, changes = spec_of(tool.fn) is not None, _Changes(self._surroundings, config)
        if CONFIG_KEY_SEND in config.get("configurable", {}):
            config = {**config, "configurable": {**config["configurable"], CONFIG_KEY_SEND: changes.send}}

        async def run(given: dict[str, Any]) -> Any:
            asked: Any = call | {"args": call["args"] | given}
            if own:
                return await self._tool.ainvoke(asked, config)
            strict = _handling_only_bad_arguments(self._tool) if frame_for(tool.name).in_effect else self._tool
            running.set(strict)
            try:
                return _stored(await answering(lambda c: strict.ainvoke(asked, c), config, ask_a_person))
            except ValidationError as error:
                if error.title != self._tool.get_input_schema().__name__:
                    raise ValueError(str(error)) from None  # The function had begun, so this proves nothing.
                raise _without_inputs(error) from None

        token = running.set(self._tool)
        try:
            with tracking(changes):
                outcome = await self._tools.call(
                    tool, {k: v for k, v in call["args"].items() if k not in injected}, run
                )
        finally:
            running.reset(token)
        if outcome.rejection is not None:
            return ToolMessage(outcome.rejection, name=tool.name, tool_call_id=call["id"], status="error")
        return _with_note(_loaded(outcome.result, call), outcome.note)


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
    return result.content if is_plain and isinstance(result.content, str) else _with_targets(result, _from_send)


def _loaded(result: Any, call: dict[str, Any]) -> Any:
    if isinstance(result, ToolMessage):
        return result.model_copy(update={"tool_call_id": call["id"]})
    parts = result if isinstance(result, list) and result else [result]
    if all(isinstance(part, ToolOutputMixin) for part in parts):
        return _with_targets(result, _to_send)
    return ToolMessage(str(result), name=call["name"], tool_call_id=call["id"])


def _with_targets(result: Any, convert: Callable[[Any], Any]) -> Any:
    """A Command can be stored, but a Send in its `goto` cannot."""
    if isinstance(result, list):
        return [_with_targets(part, convert) for part in result]
    if not isinstance(result, Command):
        return result
    goto = result.goto
    return replace(result, goto=type(goto)(map(convert, goto)) if isinstance(goto, list | tuple) else convert(goto))


def _from_send(target: Any) -> Any:
    return {"node": target.node, "arg": target.arg, "timeout": target.timeout} if isinstance(target, Send) else target


def _to_send(target: Any) -> Any:
    return Send(target["node"], target["arg"], timeout=target["timeout"]) if isinstance(target, dict) else target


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
