"""pydantic-ai's model requests as steps. Its own durable model hands a stream over only once it has ended."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, TypeVar

from genai_prices import Usage
from pydantic_ai import RunContext
from pydantic_ai.durable_exec import JSON_CODEC, durable_unit_scope
from pydantic_ai.messages import (
    FinalResultEvent,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelResponse,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from becalm.integrations._models.calls import Models, warn_of_hosted_tools
from becalm.integrations._models.conversations import Request
from becalm.integrations._models.meter import Meter
from becalm.integrations._models.prices import Item, provider_at
from becalm.integrations._models.sdk_hooks import gate_retries
from becalm.integrations._models.streams import Emit, Stream
from becalm.integrations._models.usage import chars_in, terms_in
from becalm.runtime.adapters import emit_text

T = TypeVar("T")
_SAID = ("part_kind", "tool_name", "args", "content")


class RecordedModel(WrapperModel):
    def __init__(self, wrapped: Model, models: Models) -> None:
        super().__init__(wrapped)
        self._models = models

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        arguments = (messages, model_settings, model_request_parameters)
        return await self._call(self._describe(*arguments), ModelResponse, lambda: self.wrapped.request(*arguments))

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        arguments = (messages, model_settings, model_request_parameters)

        async def send(meter: Meter, emit: Emit) -> Any:
            with durable_unit_scope():
                async with self.wrapped.request_stream(*arguments, run_context) as live:
                    return await _relay(live, meter, emit)

        async with aclosing(self._models.stream(self._describe(*arguments), send)) as chunks:
            head = await anext(chunks)
            parameters = self._as_sent(model_settings, model_request_parameters, head["output_mode"])
            yield _Streamed(parameters, chunks, JSON_CODEC.load(ModelResponse, head["response"]))

    async def compact_messages(
        self, request_context: ModelRequestContext, *, instructions: str | None = None
    ) -> ModelResponse:
        context = request_context
        request = self._describe(context.messages, context.model_settings, context.model_request_parameters)
        request = replace(request, name="compaction", changes_state=False)
        return await self._call(
            request, ModelResponse, lambda: self.wrapped.compact_messages(context, instructions=instructions)
        )

    async def count_tokens(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> RequestUsage:
        arguments = (messages, model_settings, model_request_parameters)
        request = replace(self._describe(*arguments), name="count tokens", billed=False, changes_state=False)
        return await self._call(request, RequestUsage, lambda: self.wrapped.count_tokens(*arguments))

    async def cancel_suspended_response(self, response: ModelResponse) -> None:
        request = self._describe([response], None, ModelRequestParameters())
        request = replace(request, name="cancel response", billed=False, changes_state=False)
        await self._call(request, None, lambda: self.wrapped.cancel_suspended_response(response))

    def _with_serving_wrapper(self, wrap: Callable[[Model], Model]) -> Model:
        # Such a wrapper may send the request itself, as the one for batches does, so it belongs inside the step.
        served = wrap(self.wrapped)
        return self if served is self.wrapped else RecordedModel(served, self._models)

    def _start_request_deadline(self, model_settings: ModelSettings | None, *, stream: bool) -> Any:
        return super()._start_request_deadline(model_settings, stream=False)

    async def _call(self, request: Request, returns: Any, ask: Callable[[], Awaitable[T]]) -> T:
        async def send(meter: Meter) -> Any:
            with durable_unit_scope():
                answer = await ask()
            dumped = JSON_CODEC.dump(returns, answer)
            if isinstance(answer, ModelResponse):
                meter.output(chars_in([_said(part) for part in dumped["parts"]]))
                meter.report(_used(answer))
            return dumped

        loaded: T = JSON_CODEC.load(returns, await self._models.call(request, send))
        return loaded

    def _describe(
        self, messages: list[ModelMessage], settings: ModelSettings | None, parameters: ModelRequestParameters
    ) -> Request:
        models = _candidates(self.wrapped)
        for model in models:
            gate_retries(getattr(model, "client", None))
        warn_of_hosted_tools(tool.kind for tool in parameters.native_tools)
        dumped = ModelMessagesTypeAdapter.dump_python(messages, mode="json", fallback=repr)
        parts = [_said(part) for message in dumped for part in message["parts"]]
        system = [part for part in parts if part["part_kind"] == "system-prompt"]
        instructions = next((m["instructions"] for m in reversed(dumped) if m.get("instructions")), None)
        tools = [
            (tool.name, tool.description, tool.parameters_json_schema)
            for tool in (*parameters.function_tools, *parameters.output_tools)
        ]
        first = models[0]
        given: dict[str, Any] = {**(first.settings or {}), **(settings or {})}
        polls = bool(dumped) and dumped[-1].get("state") == "suspended"  # It asks after a response that has begun.
        return Request(
            provider=provider_at(first.base_url or "", first.system),
            model=first.model_name,
            conversation=[part for part in parts if part["part_kind"] != "system-prompt"],
            setup=[system, instructions, tools, settings],
            instructions=[system, instructions, parameters.output_object and parameters.output_object.json_schema],
            max_tokens=(settings or {}).get("max_tokens"),
            terms=terms_in({name.removeprefix("openai_").removeprefix("anthropic_"): given[name] for name in given}),
            changes_state=not polls and bool(given.get("openai_conversation_id") or given.get("openai_background")),
        )

    def _as_sent(
        self, settings: ModelSettings | None, parameters: ModelRequestParameters, output_mode: Any
    ) -> ModelRequestParameters:
        if parameters.output_mode == "auto" and output_mode in ("tool", "native", "prompted"):
            parameters = parameters.with_default_output_mode(output_mode)
            parameters = parameters if output_mode == "tool" else replace(parameters, output_tools=[])
        return self.wrapped.prepare_request(settings, parameters)[1]


async def _relay(live: StreamedResponse, meter: Meter, emit: Emit) -> Any:
    meter.began()
    mode = live.model_request_parameters.output_mode
    emit({"response": JSON_CODEC.dump(ModelResponse, replace(live.get(), parts=[])), "output_mode": mode})
    try:
        async for event in live:
            dumped = JSON_CODEC.dump(ModelResponseStreamEvent, event)
            meter.output(chars_in(dumped.get("delta")))
            emit(_without_nulls(dumped))
            emit_text(_text_in(event))
    except BaseException:
        meter.report(_used(live.get()), final=False)
        raise
    meter.report(_used(live.get()))
    return JSON_CODEC.dump(ModelResponse, live.get())


@dataclass
class _Streamed(StreamedResponse):
    chunks: Stream
    response: ModelResponse
    """Without parts or usage until the stream has ended."""

    def __aiter__(self) -> AsyncIterator[ModelResponseStreamEvent]:
        # The base class would add the events that mark ends and results, and these are recorded with the rest.
        if self._event_iterator is None:
            self._event_iterator = self._get_event_iterator()
        return self._event_iterator

    async def _get_event_iterator(self) -> AsyncIterator[ModelResponseStreamEvent]:
        async for chunk in self.chunks:
            event = JSON_CODEC.load(ModelResponseStreamEvent, chunk)
            self._parts_manager.apply_event(event)
            if isinstance(event, FinalResultEvent):
                self.final_result_event = event
            yield event
        if self.chunks.result is not None and not self.cancelled:
            self.response, self._finished = JSON_CODEC.load(ModelResponse, self.chunks.result), True
            self.state = self.response.state

    def get(self) -> ModelResponse:
        if self._finished:
            return self.response
        state: Any = "interrupted" if self.cancelled else "incomplete"
        return replace(self.response, parts=self._parts_manager.get_parts(), state=state)

    async def close_stream(self) -> None:
        await self.chunks.aclose()

    @property
    def usage(self) -> RequestUsage:
        return self.response.usage

    @property
    def model_name(self) -> str:
        return self.response.model_name or ""

    @property
    def provider_name(self) -> str | None:
        return self.response.provider_name

    @property
    def provider_url(self) -> str | None:
        return self.response.provider_url

    @property
    def timestamp(self) -> datetime:
        return self.response.timestamp


def _used(response: ModelResponse) -> list[Item]:
    counts = {unit: n for unit, n in vars(Usage.from_raw(response.usage)).items() if n}
    return [Item(counts, response.model_name, terms_in(response.provider_details or {}))]


def _text_in(event: ModelResponseStreamEvent) -> str:
    if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
        return event.part.content
    if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
        return event.delta.content_delta
    return ""


def _said(part: dict[str, Any]) -> dict[str, Any]:
    return {name: part[name] for name in _SAID if part.get(name) is not None}


def _without_nulls(event: dict[str, Any]) -> dict[str, Any]:
    """A stream has thousands of deltas, and most of their fields are empty."""
    if "delta" not in event:
        return event
    delta = {name: value for name, value in event["delta"].items() if value is not None}
    return {name: value for name, value in event.items() if value is not None} | {"delta": delta}


def _candidates(model: Model) -> list[Model]:
    if isinstance(model, WrapperModel):
        return _candidates(model.wrapped)
    if isinstance(model, FallbackModel):
        return [each for candidate in model.models for each in _candidates(candidate)]
    return [model]
