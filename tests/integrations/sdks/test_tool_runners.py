"""What is particular to the SDKs' own tool runners."""

import anthropic
import openai
import pytest
from openai.lib._tools import ResponsesPydanticFunctionTool
from openai.lib.decisions_tool_runner import AsyncDecisionsToolRunner
from openai.lib.responses_tool_runner import AsyncRegisteredFunction, AsyncResponsesToolRunner
from pydantic import BaseModel
from support.embedded import work
from support.llm.server import answer, script

import becalm
from becalm.integrations.anthropic import wrap as wrap_anthropic
from becalm.integrations.openai import wrap as wrap_openai

CHARGE = ("charge", {"cents": 500})
REVIEWED = {"charge": becalm.effect(review=becalm.Review(editable=["cents"]))}


class Charge(BaseModel):
    cents: int


@pytest.fixture
def run(fleet, url):
    """Work a run that calls `chat` and then waits, until it parks or ends."""

    def run(chat):
        @becalm.agent
        async def subject():
            result = await chat()
            await becalm.receive("go")
            return result

        fleet.start("subject", id="run")
        work(url, subject)
        if fleet.show("run").status == "waiting":
            fleet.send("run", "go", None)
            work(url, subject)
        return fleet.show("run")

    return run


@pytest.fixture
def openai_client(server):
    return lambda **options: wrap_openai(openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="sk-x"), **options)


@pytest.fixture(params=["plain", "typed", "streamed"])
def chat(request, openai_client, charges):
    async def charge(arguments):
        charges.append(arguments.cents if request.param == "typed" else arguments["cents"])
        if charges[-1] < 0:
            raise ConnectionResetError("The bank hung up.")
        return f"charged {charges[-1]}"

    definition = {"type": "function", "name": "charge", "parameters": Charge.model_json_schema(), "strict": True}
    function = AsyncRegisteredFunction(definition, charge)
    if request.param == "typed":
        function = AsyncRegisteredFunction.from_tool(ResponsesPydanticFunctionTool(definition, Charge), execute=charge)
    runner = AsyncResponsesToolRunner(functions=[function])

    async def chat(turn=CHARGE, **options):
        async with openai_client(**options) as client:
            asked = {"model": "gpt-4o", "input": script(turn)}
            return (await runner.run(client, asked, stream=request.param == "streamed")).output_text

    return chat


def test_an_undecorated_function_that_openais_runner_runs_is_not_repeated(run, chat, server, charges):
    done = run(chat)
    assert (done.result, charges, server.turns()) == (answer("charged 500"), [500], [0, 1]), done.error


@pytest.mark.parametrize("approved", [True, False], ids=["edited", "rejected"])
def test_a_decision_on_a_function_of_openais_runner_is_told_to_the_model(run, fleet, chat, charges, approved):
    assert run(lambda: chat(tools=REVIEWED)).status == "review"
    if approved:
        fleet.approve(fleet.reviews()[0].id, {"cents": 70})
    else:
        fleet.reject(fleet.reviews()[0].id, reason="Too dear")
    assert ("A reviewer changed" if approved else "Too dear") in run(lambda: chat(tools=REVIEWED)).result
    assert charges == ([70] if approved else [])


def test_an_error_in_a_function_of_openais_runner_leaves_it_in_doubt(run, chat, server):
    assert (run(lambda: chat(("charge", {"cents": -1}))).status, server.turns()) == ("in_doubt", [0])


def test_an_option_that_names_no_function_of_openais_runner_is_an_error(run, chat, charges):
    assert "'chrage', but there is no such tool" in run(lambda: chat(tools={"chrage": becalm.step})).error
    assert charges == []


def test_options_for_tools_in_a_loop_of_ones_own_are_an_error(run, server, openai_client):
    async def chat():
        tools = [{"type": "function", "name": "charge", "parameters": {}, "strict": False}]
        await openai_client(tools=REVIEWED).responses.create(model="gpt-4o", input=script(), tools=tools)

    assert "put the decorator on the function" in run(chat).error
    assert server.requests == []


@pytest.mark.parametrize("kind", ["decisions", "session handlers", "anthropic session"])
def test_a_runner_that_cannot_be_gated_is_refused_before_it_acts(run, server, openai_client, kind):
    async def never(*arguments):
        raise AssertionError

    async def chat():
        if kind == "decisions":
            await AsyncDecisionsToolRunner(observe=never, candidates=never).run(openai_client(), {"model": "gpt-4o"})
        elif kind == "session handlers":
            async with openai_client().beta.agents.sessions.stream("s", input="Hi", tool_handlers={"charge": never}):
                pass
        else:
            client = wrap_anthropic(anthropic.AsyncAnthropic(base_url=server.url, api_key="sk-x"))
            client.beta.sessions.events.tool_runner("s", tools=[])

    assert "becalm cannot gate" in run(chat).error
    assert (server.requests, server.others) == ([], [])


def test_a_tool_that_is_added_to_anthropics_runner_is_gated(run, server, charges):
    @anthropic.beta_async_tool
    async def charge(cents: int) -> str:
        """Charge the customer."""
        charges.append(cents)
        return "charged"

    async def chat():
        async with wrap_anthropic(anthropic.AsyncAnthropic(base_url=server.url, api_key="sk-x")) as client:
            messages = [{"role": "user", "content": script(CHARGE)}]
            runner = client.beta.messages.tool_runner(
                model="claude-haiku-4-5", max_tokens=99, messages=messages, tools=[]
            )
            runner.add_tools(charge)
            return (await runner.until_done()).content[0].text

    done = run(chat)
    assert (done.result, charges) == (answer("charged"), [500]), done.error
