"""What is particular to pydantic-ai."""

import asyncio
import uuid
from typing import Annotated

import openai
import pytest
from pydantic import BaseModel, Field
from pydantic_ai import Agent, ApprovalRequired, RunContext, Tool
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.toolsets import FunctionToolset
from support.embedded import work
from support.llm.server import Fault, answer, script
from support.llm.wires import TOKENS
from support.processes import eventually

import becalm
from becalm.errors import BadInput
from becalm.integrations.openai import wrap as wrap_client
from becalm.integrations.pydantic_ai import wrap


class Refund(BaseModel):
    order: int
    reasons: set[str]
    ticket: uuid.UUID = Field(default_factory=uuid.uuid4)


@pytest.fixture
def run(fleet, url, server):
    """Work a run of the agent, with a model given only for that run, until it parks or ends."""

    def run(agent, *turns, client=lambda client: client, **options):
        @becalm.agent
        async def subject():
            sdk = client(openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="sk-for-tests"))
            model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=sdk))
            return (await agent.run(script(*turns), model=model, **options)).output

        fleet.start("subject", id="run")
        work(url, subject)
        return fleet.show("run")

    return run


def test_generated_defaults_in_arguments_do_not_refuse_a_run_and_an_edit_reaches_the_model_object(run, fleet):
    seen = []

    def refund(request: Refund) -> str:
        seen.append((request.order, request.reasons))
        return "refunded"

    def note(text: str, id: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)]) -> str:
        return "noted"

    agent = wrap(Agent(tools=[refund, note]), tools={"refund": becalm.effect(review=becalm.Review(editable="order"))})
    turns = ("note", {"text": "hi"}), ("refund", {"order": 1, "reasons": ["late", "broken"]})
    assert run(agent, *turns).pending[0].args == {"order": 1, "reasons": ["broken", "late"]}
    fleet.approve(fleet.reviews()[0].id, {"order": 2})
    assert run(agent, *turns).status == "done"
    assert seen == [(2, {"late", "broken"})]


def test_an_approval_that_a_tool_asks_for_as_it_runs_arrives_in_the_inbox(run, fleet):
    def delete(ctx: RunContext[None], path: str) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return f"deleted {path}"

    agent, turn = wrap(Agent(tools=[delete])), ("delete", {"path": "a"})
    assert run(agent, turn).status == "review"
    fleet.approve(fleet.reviews()[0].id)
    assert run(agent, turn).result == answer("deleted a")


def test_a_prefixed_toolset_with_no_id_and_one_added_for_the_run_are_gated(run):
    def send(text: str) -> str:
        return "sent"

    agent = wrap(Agent(toolsets=[FunctionToolset([send]).prefixed("mail")]), tools={"mail_send": becalm.step})
    done = run(agent, ("mail_send", {"text": "a"}), ("send", {"text": "b"}), toolsets=[FunctionToolset([send])])
    tools = [(call.name, call.kind) for call in done.timeline if call.name != "model"]
    assert tools == [("mail_send", "step"), ("send", "effect")]


def test_an_effect_that_passes_the_frameworks_timeout_is_in_doubt(run):
    async def charge() -> None:
        await asyncio.Event().wait()

    assert run(wrap(Agent(tools=[Tool(charge, timeout=0.01)])), ("charge", {})).status == "in_doubt"


def test_a_wrapped_client_inside_a_wrapped_agent_is_counted_once(run):
    done = run(wrap(Agent()), client=wrap_client)
    assert (done.tokens, [call.name for call in done.timeline]) == (TOKENS, ["model"])


def test_options_that_cannot_apply_are_refused_when_wrapping():
    @becalm.effect
    async def charge() -> None: ...

    with pytest.raises(BadInput, match="no such tool"):
        wrap(Agent(tools=[charge]), tools={"chrage": becalm.step})
    with pytest.raises(BadInput, match="already a becalm call"):
        wrap(Agent(tools=[charge]), tools={"charge": becalm.step})


def test_a_debounced_stream_replays_although_its_timers_fired_while_it_was_live(fleet, url, server):
    heard = []
    server.faults[0] = [Fault(mid_stream=lambda: not eventually(lambda: heard))]

    @becalm.agent
    async def subject():
        provider = OpenAIProvider(base_url=f"{server.url}/v1", api_key="sk-for-tests")
        async with wrap(Agent(OpenAIChatModel("gpt-4o", provider=provider))).run_stream(script()) as result:
            async for text in result.stream_text():
                heard.append(text)
                await asyncio.sleep(0.001)
        await becalm.receive("go")
        return heard[-1]

    assert becalm.run(subject, id="run", url=url).status == "waiting"
    fleet.send("run", "go", None)
    assert becalm.run(subject, id="run", url=url).result == answer()
    assert server.turns() == [0]
