"""becalm as one of pydantic-ai's durable engines."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, ToolApproved, ToolDenied
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    CapabilityOperationId,
    DurabilityEngineSpec,
    DurableOperationId,
    JournalCallableOperationBackend,
    RoleBasedOperationConfig,
    ToolsetCallToolId,
)
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

from becalm.integrations._models.calls import Models
from becalm.integrations._tools.calls import Outcome, Tool, Tools
from becalm.integrations._tools.nesting import within
from becalm.integrations.pydantic_ai.models import RecordedModel
from becalm.integrations.pydantic_ai.tools import GatedToolset, describe
from becalm.runtime import adapters
from becalm.runtime.adapters import CallSpec, make_call


class Durability(BaseDurabilityCapability[Any]):
    """The capability that sends an agent's model requests, tools and approvals through becalm."""

    engine_spec = DurabilityEngineSpec(
        engine_name="becalm",
        durable_unit_noun="call",
        durable_container_noun="run",
        codec=JSON_CODEC,
        wrapped_toolset_kinds=frozenset({"mcp"}),
        toolset_lifecycles={"mcp": "enter-in-durable-unit"},
    )

    def __init__(self, models: Models, tools: Tools, known: Sequence[Tool] = ()) -> None:
        """`known` has the agent's own tools, of which a run may not offer all from the start."""
        super().__init__(name="agent")
        self._recording, self._tools, self._known = models, tools, known
        self._checked = False
        self._edits: dict[tuple[str | None, str | None], Mapping[str, object]] = {}

    @property
    def in_durable_context(self) -> bool:
        return True  # So that outside a run a call raises, and does not skip holds and reviews.

    def get_durable_operation_backend(self) -> "_Backend":
        config = RoleBasedOperationConfig[Any](model={}, event={}, capability={}, tool={})
        return _Backend(agent_name=self.name, config=config)

    async def durable_sleep(self, seconds: float) -> None:
        await adapters.sleep(f"{max(seconds, 0):f}s")

    async def before_run(self, ctx: RunContext[Any]) -> None:
        await super().before_run(ctx)
        if isinstance(ctx.model, Model) and not self._registered_model_id(ctx.model)[0]:
            self._models_by_id["run"] = ctx.model  # Calls run in this process, so any instance will do.

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: Callable[[ModelRequestContext], Awaitable[ModelResponse]],
    ) -> ModelResponse:
        return await handler(self._recorded(request_context))

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        return self._recorded(request_context)

    prepare_model_request = before_model_request

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        listed = toolset.visit_and_replace(lambda leaf: (leaf.id and self._wrap_leaf_toolset(leaf)) or leaf)
        return GatedToolset(listed, self, self._tools, self.check_tools, self.edit_of)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """Approvals that none of the agent's own handlers has decided."""
        if not requests.approvals:
            return None
        decisions = await asyncio.gather(*(self._approval(ctx, call) for call in requests.approvals))
        ids = [call.tool_call_id for call in requests.approvals]
        return requests.build_results(approvals=dict(zip(ids, decisions, strict=True)))

    def check_tools(self, found: Mapping[str, ToolsetTool[Any]]) -> None:
        if not self._checked:
            self._tools.check([*self._known, *map(describe, found.values())])
            self._checked = True

    def edit_of(self, ctx: RunContext[Any], outcome: Outcome) -> Outcome:
        """The outcome, with any edit that was made when the call was approved."""
        return replace(outcome, edit={**self._edits.pop((ctx.run_id, ctx.tool_call_id), {}), **outcome.edit})

    async def _approval(self, ctx: RunContext[Any], call: ToolCallPart) -> ToolApproved | ToolDenied:
        found = ((ctx.tool_manager and ctx.tool_manager.tools) or {}).get(call.tool_name)
        gated = found is not None and found.tool_def.durable is not False
        tool, arguments = describe(found) if found else Tool(name=call.tool_name), call.args_as_dict()
        outcome = await (self._tools if gated else Tools(None)).approve(tool, arguments)
        if outcome.rejection is not None:
            return ToolDenied(outcome.rejection)
        self._edits[ctx.run_id, call.tool_call_id] = outcome.edit
        return ToolApproved(override_args={**arguments, **outcome.edit} if outcome.edit else None)

    def _recorded(self, context: ModelRequestContext) -> ModelRequestContext:
        """Other capabilities may swap the model at any of several points."""
        model = context.model
        while isinstance(model, WrapperModel) and not isinstance(model, RecordedModel):
            model = model.wrapped
        if not isinstance(model, RecordedModel):
            context.model = RecordedModel(context.model, self._recording)
        return context

    def _bind_for_agent(self, agent: AbstractAgent[Any, Any]) -> Self:
        bound = super()._bind_for_agent(agent)
        bound._edits = {}
        return bound

    def _bind_models(self, agent: AbstractAgent[Any, Any]) -> None:
        self._models_by_id = {}
        if agent.model is not None:
            super()._bind_models(agent)

    def _bind_to_agent(self, agent: AbstractAgent[Any, Any]) -> None:
        """Nothing needs registering: toolsets are wrapped as each run begins."""


class _Backend(JournalCallableOperationBackend[Any]):
    """Records what is neither a model request nor a tool: capabilities' operations and MCP's lists of tools."""

    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[object, ...],
        config: Any,
    ) -> object:
        if isinstance(operation_id, ToolsetCallToolId):
            return await body()  # It has passed the gate as a tool.
        arguments = _identity(cache_key) if isinstance(operation_id, CapabilityOperationId) else None
        spec = CallSpec(
            _operation, name.partition("__")[2], "step", ignore=frozenset({"body"}), loose=frozenset({"arguments"})
        )
        return await make_call(spec, (arguments, body), {})


async def _operation(arguments: object, body: Callable[[], Awaitable[object]]) -> object:
    with within(None, {}, in_tool=True):  # A capability may run an agent of its own, as for a summary.
        return await body()


def _identity(cache_key: tuple[object, ...]) -> dict[str, object]:
    """The plain arguments, which tell parallel operations apart. Others may hold timestamps and ids."""
    given = [part for part in cache_key if isinstance(part, dict)]
    return {name: value for part in given for name, value in part.items() if type(value) in (str, int, bool)}
