"""A LangChain chat model's calls as steps."""

import copy
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from contextvars import ContextVar
from functools import partial
from types import CellType, FunctionType
from typing import Any, ClassVar

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, SystemMessage, messages_from_dict
from langchain_core.messages.ai import add_usage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langgraph.constants import TAG_NOSTREAM
from pydantic_core import to_jsonable_python

from becalm import sync
from becalm.integrations._models.calls import Models, warn_of_hosted_tools
from becalm.integrations._models.conversations import Request
from becalm.integrations._models.meter import Meter, metering
from becalm.integrations._models.prices import Item, provider_at
from becalm.integrations._models.sdk_hooks import gate_retries
from becalm.integrations._models.streams import Emit
from becalm.integrations._models.threads import from_thread
from becalm.integrations._models.usage import chars_in, items_in, mapping, terms_in
from becalm.integrations.langgraph.running import is_on_loop, setting
from becalm.model.errors import UsageError
from becalm.runtime.adapters import emit_text

_RUN_BY_THE_CALLER = ("function", "custom", "bash", "computer", "text_editor", "memory", "apply_patch", "local_shell")
_hidden: ContextVar[bool] = ContextVar("becalm_hidden_text", default=False)
"""The call has LangGraph's tag for text that is not meant for the user."""


def is_recorded(model: BaseChatModel) -> bool:
    return isinstance(model, _Recorded)


def recorded(model: BaseChatModel, models: Models) -> BaseChatModel:
    """A copy of the same class, so that `bind_tools` and `with_structured_output` are the provider's own."""
    kind = type(model)
    # A call that is answered from a cache is not recorded, so a replay would differ.
    update: dict[str, Any] = {"cache": False}
    if getattr(model, "stream_usage", False) is None:
        update["stream_usage"] = True
    if kind._stream is BaseChatModel._stream and kind._astream is BaseChatModel._astream:
        update["disable_streaming"] = True
    clone = model.model_copy(update=update)
    subclass: Any = type(kind.__name__, (_Recorded, kind), {"__module__": kind.__module__})
    subclass._becalm_models = models
    # LangChain then makes these events from `_astream` and `_stream`.
    subclass._astream_chat_model_events = subclass._stream_chat_model_events = None
    object.__setattr__(clone, "__class__", subclass)
    return clone


def model_in(node: Any) -> BaseChatModel | None:
    """The model in `create_agent`'s node. Only the node's closure holds it."""
    fn = getattr(node, "afunc", None)
    if not isinstance(fn, FunctionType) or fn.__module__ != "langchain.agents.factory":
        return None
    cell = _cells(fn).get("model")
    model = cell and cell.cell_contents
    return model if isinstance(model, BaseChatModel) else None


def with_model(node: Any, model: BaseChatModel) -> Any:
    """A copy of `create_agent`'s node that calls this model. The original graph keeps its own."""
    clone = copy.copy(node)
    for name in ("func", "afunc"):
        fn = getattr(node, name)
        cells = _cells(fn) | {"model": CellType(model)}
        setattr(
            clone, name, FunctionType(fn.__code__, fn.__globals__, fn.__name__, fn.__defaults__, (*cells.values(),))
        )
    return clone


def _cells(fn: FunctionType) -> dict[str, CellType]:
    return dict(zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True))


class _Recorded:
    """Comes before a chat model's class. Inside a model call it stands aside, as these methods call each other."""

    _becalm_models: ClassVar[Models]

    def _inner(self, method: str) -> Callable[..., Any]:
        inner: Callable[..., Any] = getattr(super(), method)
        return inner

    def _generate_with_cache(self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> Any:
        with setting(_hidden, TAG_NOSTREAM in getattr(run_manager, "tags", ())):
            return self._inner("_generate_with_cache")(messages, stop, run_manager, **kwargs)

    async def _agenerate_with_cache(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Any:
        with setting(_hidden, TAG_NOSTREAM in getattr(run_manager, "tags", ())):
            return await self._inner("_agenerate_with_cache")(messages, stop, run_manager, **kwargs)

    def _generate(self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> Any:
        generate = partial(self._inner("_generate"), messages, stop=stop, **kwargs)
        if metering.get() is not None:
            return generate()

        async def in_thread() -> Any:
            return [result async for result in from_thread(lambda: [generate()])].pop()

        _require_thread(self)
        return sync.call(self._answered, _describe(self, messages, kwargs, plain=True), in_thread)

    async def _agenerate(self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> Any:
        generate = partial(self._inner("_agenerate"), messages, stop=stop, **kwargs)
        return await (
            generate() if metering.get() is not None else self._answered(_describe(self, messages, kwargs), generate)
        )

    def _stream(self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> Any:
        stream = partial(self._inner("_stream"), messages, stop=stop, **kwargs)
        if metering.get() is not None:
            return stream()
        _require_thread(self)
        if getattr(self._inner("_stream"), "__func__", None) is BaseChatModel._stream:  # It streams only if awaited.
            return sync.iterate(self._astream(messages, stop, **kwargs))
        return sync.iterate(self._streamed(_describe(self, messages, kwargs, plain=True), partial(from_thread, stream)))

    def _astream(self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> Any:
        stream = partial(self._inner("_astream"), messages, stop=stop, **kwargs)
        return stream() if metering.get() is not None else self._streamed(_describe(self, messages, kwargs), stream)

    async def _answered(self, request: Request, generate: Callable[[], Awaitable[Any]]) -> ChatResult:
        async def send(meter: Meter) -> dict[str, Any]:
            result = await generate()
            message, output = result.generations[0].message, result.llm_output or {}
            meter.output(_chars(message))
            _report(meter, message.usage_metadata, output | message.response_metadata, final=True)
            return {"generations": [_dumped(each) for each in result.generations], "llm_output": _plain(output)}

        answer = await type(self)._becalm_models.call(request, send)
        generations = [ChatGeneration(**_loaded(each)) for each in answer["generations"]]
        return ChatResult(generations=generations, llm_output=answer["llm_output"])

    async def _streamed(self, request: Request, stream: Callable[[], Any]) -> AsyncIterator[Any]:
        is_shown = not _hidden.get()

        async def send(meter: Meter, emit: Emit) -> None:
            details: dict[str, Any] = {}
            usage, totals = None, _client(self) is not None
            async with aclosing(stream()) as live:
                async for chunk in live:
                    details |= (chunk.generation_info or {}) | chunk.message.response_metadata
                    if reported := chunk.message.usage_metadata:
                        # LangChain adds them up, but OpenAI's format and Anthropic's give running totals.
                        usage = reported if totals and reported["input_tokens"] else add_usage(usage, reported)
                    meter.output(_chars(chunk.message))
                    _report(meter, usage, details, final=False)
                    emit(_dumped(chunk))
                    if is_shown:
                        emit_text(str(chunk.message.text))
            _report(meter, usage, details, final=True)

        async with aclosing(type(self)._becalm_models.stream(request, send)) as chunks:
            async for data in chunks:
                yield ChatGenerationChunk(**_loaded(data))


def _require_thread(model: object) -> None:
    if is_on_loop("A wrapped model"):
        raise UsageError(f"{type(model).__name__} was called without await in async code. Use ainvoke or astream.")


def _client(model: Any) -> Any:
    return getattr(model, "root_async_client", None) or getattr(model, "_async_client", None)


def _describe(model: Any, messages: list[BaseMessage], kwargs: dict[str, Any], *, plain: bool = False) -> Request:
    client, about = _client(model), model._get_ls_params(**kwargs)
    gate_retries((getattr(model, "root_client", None) or getattr(model, "_client", None)) if plain else client)
    kinds = [tool.get("type") or "function" for tool in kwargs.get("tools") or () if isinstance(tool, dict)]
    warn_of_hosted_tools(kind for kind in kinds if not kind.startswith(_RUN_BY_THE_CALLER))
    system = [message.content for message in messages if isinstance(message, SystemMessage)]
    given = {**vars(model), **mapping(getattr(model, "model_kwargs", None)), **kwargs}
    return Request(
        provider=provider_at(str(getattr(client, "base_url", "")), about.get("ls_provider") or "model"),
        model=about.get("ls_model_name") or type(model).__name__,
        conversation=[said(message) for message in messages if not isinstance(message, SystemMessage)],
        setup=[system, kwargs],
        instructions=[system, getattr(kwargs.get("response_format"), "__name__", kwargs.get("response_format"))],
        max_tokens=about.get("ls_max_tokens"),
        terms=terms_in(given),
        changes_state=hasattr(client, "responses") and bool(given.get("conversation") or given.get("background")),
    )


def said(message: BaseMessage) -> Any:
    content: Any = message.content
    if isinstance(content, list):
        content = [
            {k: v for k, v in block.items() if k not in ("id", "cache_control")} if isinstance(block, dict) else block
            for block in content
        ]
    calls = [{"name": call["name"], "args": call["args"]} for call in getattr(message, "tool_calls", ())]
    return _plain({"role": message.type, "content": content} | ({"tool_calls": calls} if calls else {}))


def _chars(message: BaseMessage) -> int:
    return chars_in([message.content, getattr(message, "tool_call_chunks", None) or getattr(message, "tool_calls", [])])


def _report(meter: Meter, usage: Any, details: dict[str, Any], *, final: bool) -> None:
    model = details.get("model_name")
    # Some models pass the provider's own usage along.
    if (
        final
        and (items := items_in({**details, "model": model}, meter.request.provider))
        and items[0].tokens >= (usage or {}).get("total_tokens", 0)
    ):
        meter.report(items)
    elif usage:
        inputs, outputs = (usage.get(f"{side}_token_details") or {} for side in ("input", "output"))

        def count(*endings: str) -> int:
            return sum(n or 0 for key, n in inputs.items() if key.endswith(endings))  # A service tier comes before.

        counts = {
            "input_tokens": usage["input_tokens"],
            "output_tokens": usage["output_tokens"],
            "cache_read_tokens": count("cache_read"),
            "cache_write_tokens": max(count("cache_creation"), count("_input_tokens")),
            "cache_write_1h_tokens": count("1h_input_tokens"),
            "input_audio_tokens": count("audio"),
            "output_audio_tokens": outputs.get("audio") or 0,
        }
        meter.report([Item({unit: n for unit, n in counts.items() if n}, model, terms_in(details))], final=final)


def _dumped(generation: ChatGeneration) -> dict[str, Any]:
    message = generation.message
    data = {name: value for name, value in message if value or name == "content"}
    info = dict(generation.generation_info or {})
    # Response headers can hold cookies.
    info.pop("headers", None)
    data["response_metadata"] = {k: v for k, v in message.response_metadata.items() if k != "headers"}
    return {"message": {"type": message.type, "data": _plain(data)}, "info": _plain(info)}


def _loaded(stored: dict[str, Any]) -> dict[str, Any]:
    return {"message": messages_from_dict([stored["message"]])[0], "generation_info": stored["info"] or None}


def _plain(value: Any) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", fallback=repr)
