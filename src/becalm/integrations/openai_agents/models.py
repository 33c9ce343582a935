"""The Agents SDK's model calls as steps."""

import inspect
from collections.abc import AsyncIterator
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import openai
from agents import FunctionTool, Model, ModelBehaviorError, ModelProvider, ModelResponse, Usage
from openai.types.responses import ResponseOutputItem, ResponseStreamEvent
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from becalm.integrations._models.answers import text_in
from becalm.integrations._models.calls import Models
from becalm.integrations._models.conversations import Request
from becalm.integrations._models.meter import Meter
from becalm.integrations._models.prices import provider_at
from becalm.integrations._models.sdk_hooks import gate_retries
from becalm.integrations._models.streams import Emit
from becalm.integrations._models.usage import chars_in, items_in, terms_in
from becalm.runtime.adapters import emit_text

model_provider: ContextVar[ModelProvider] = ContextVar("becalm_model_provider")
"""The present run's, for an agent that only names its model."""

_USAGE = TypeAdapter(Usage)
_REQUEST = inspect.signature(Model.get_response)


class _Loaded(openai.BaseModel):
    """Its `construct` is as lenient as the SDK is with a server's answer."""

    event: ResponseStreamEvent
    output: list[ResponseOutputItem]


class RecordedModel(Model):
    def __init__(self, model: Model | str | None, models: Models) -> None:
        self._model, self._models = model, models

    @property
    def _inner(self) -> Any:
        return self._model if isinstance(self._model, Model) else model_provider.get().get_model(self._model)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        model = self._inner

        async def send(meter: Meter) -> dict[str, Any]:
            response = await model.get_response(*args, **kwargs)
            output, usage = [_plain(item) for item in response.output], to_jsonable_python(response.usage)
            meter.output(chars_in(output))
            meter.report(items_in({"usage": usage, "output": output}, meter.request.provider))
            ids = {"response_id": response.response_id, "request_id": response.request_id}
            return {"output": output, "usage": usage, "raw_usage": response.raw_usage, **ids}

        request = _describe(model, _REQUEST.bind_partial(self, *args, **kwargs).arguments)
        answer = await self._models.call(request, send)
        output = _Loaded.construct(output=answer.pop("output")).output
        return ModelResponse(output=output, usage=_USAGE.validate_python(answer.pop("usage")), **answer)

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[ResponseStreamEvent]:
        model, asked = self._inner, _REQUEST.bind_partial(self, *args, **kwargs)
        # The SDK asks only OpenAI's own servers for a stream's usage.
        if (settings := asked.arguments["model_settings"]).include_usage is None:
            asked.arguments["model_settings"] = replace(settings, include_usage=True)

        async def send(meter: Meter, emit: Emit) -> None:
            live = model.stream_response(*asked.args[1:], **asked.kwargs)
            async with aclosing(live):
                async for event in live:
                    data = _plain(event)
                    meter.output(chars_in(data.get("delta")))
                    if response := data.get("response"):
                        response["tools"] = []  # A hosted MCP tool's definition holds its credentials.
                        meter.report(items_in(response, meter.request.provider))
                    # The runner would raise at this event, and close the stream before its failure is recorded.
                    if data.get("type") in ("error", "response.error", "response.failed"):
                        raise ModelBehaviorError(f"The model's stream failed: {(response or data).get('error', data)}")
                    emit(data)
                    emit_text(text_in(data))

        async with aclosing(self._models.stream(_describe(model, asked.arguments), send)) as events:
            async for data in events:
                yield _Loaded.construct(event=data).event

    def get_retry_advice(self, request: Any) -> Any:
        return self._inner.get_retry_advice(request)

    async def close(self) -> None:
        if isinstance(self._model, Model):
            await self._model.close()

    async def _cleanup_on_run_end(self, owner: object) -> None:
        if isinstance(self._model, Model):
            await self._model._cleanup_on_run_end(owner)

    def _supports_default_prompt_cache_key(self) -> bool:
        supports = getattr(self._inner, "_supports_default_prompt_cache_key", None)
        return bool(supports and supports())


def _describe(model: Any, asked: dict[str, Any]) -> Request:
    instructions, input, settings = asked["system_instructions"], asked["input"], asked["model_settings"]
    client = getattr(model, "_client", None)
    gate_retries(client)
    items = [{"role": "user", "content": input}] if isinstance(input, str) else to_jsonable_python(input, fallback=repr)
    system = [item for item in items if item.get("role") in ("system", "developer")]
    said = [{name: value for name, value in item.items() if name != "id"} for item in items if item not in system]
    earlier = [{name: asked[name]} for name in ("previous_response_id", "conversation_id") if asked.get(name)]
    functions = [(t.name, t.description, t.params_json_schema) for t in asked["tools"] if isinstance(t, FunctionTool)]
    output, extra = asked.get("output_schema"), settings.extra_args or {}
    name = str(getattr(model, "model", type(model).__name__))
    # Models that are reached through LiteLLM or any-llm have no client, and names such as "anthropic/claude".
    maker, _, name = name.partition("/") if client is None and "/" in name else ("openai", "", name)
    return Request(
        provider=provider_at(str(getattr(client, "base_url", "")), maker),
        model=name,
        conversation=earlier + said,
        setup=[instructions, system, functions, asked.get("prompt")],
        instructions=[instructions, system, asked.get("prompt"), output and output.name()],
        max_tokens=settings.max_tokens,
        terms=terms_in(extra),
        changes_state=bool(asked.get("conversation_id") or extra.get("conversation") or extra.get("background")),
    )


def _plain(value: Any) -> dict[str, Any]:
    data: dict[str, Any] = value.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    return data
