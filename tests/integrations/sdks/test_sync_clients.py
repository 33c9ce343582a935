"""What is particular to the SDKs' synchronous clients, and to the frameworks' blocking entry points."""

import gzip
import json
import threading

import agents
import anthropic
import anyio
import httpx2
import openai
import pydantic_ai
import pytest
from openai.lib.responses_tool_runner import RegisteredFunction, ResponsesToolRunner
from pydantic_ai import direct
from support.embedded import work
from support.llm.adapters import openai_agents as agents_adapter
from support.llm.adapters import pydantic_ai as pydantic_adapter
from support.llm.jobs import Job
from support.llm.server import OPENING, Fault, answer, script
from support.llm.wires import TOKENS
from support.processes import eventually

import becalm
from becalm import sync
from becalm.errors import UsageError
from becalm.integrations.anthropic import wrap as wrap_anthropic
from becalm.integrations.openai import wrap

ASK = {"model": "gpt-4o", "messages": [{"role": "user", "content": script()}]}


@pytest.fixture
def where(server):
    return {"base_url": f"{server.url}/v1", "api_key": "sk-for-tests"}


@pytest.fixture
def job(server, url):
    return Job(url, server.url, "chat", "gpt-4o", sync=True)


@pytest.fixture
def twice(fleet, url):
    """Run this code in a plain `def` agent, live and then in a replay. Returns what it gave both times, and the run."""

    def run(code):
        results = []

        @becalm.agent
        def subject():
            results.append(code())
            sync.receive("go")

        fleet.start(subject, id="run")
        work(url, subject)
        assert fleet.show("run").status == "waiting", fleet.show("run").error
        fleet.send("run", "go", None)
        work(url, subject)
        assert fleet.show("run").status == "done", fleet.show("run").because
        assert results[0] == results[1]
        return results[0], fleet.show("run")

    return run


def text_of(client):
    return client.chat.completions.create(**ASK).choices[0].message.content


def test_a_run_that_an_async_client_parked_goes_on_with_a_sync_one(where, server, twice):
    async def awaited():
        stream = await wrap(openai.AsyncOpenAI(**where)).responses.create(model="gpt-4o", input=script(), stream=True)
        return [event.type async for event in stream]

    def blocking():
        stream = wrap(openai.OpenAI(**where)).responses.create(model="gpt-4o", input=script(), stream=True)
        return [event.type for event in stream]

    deploys = iter([lambda: sync.call(awaited), blocking])
    events, _ = twice(lambda: next(deploys)())
    assert (events[-1], server.turns()) == ("response.completed", [0])


def test_the_users_own_http_client_and_options_are_kept(where, twice):
    seen = []

    def respond(request):
        seen.append((request.headers["x-team"], request.headers["x-trace"], request.extensions["timeout"]["read"]))
        body = gzip.compress(json.dumps({"choices": [{"message": {"content": "Hello"}}]}).encode())
        headers = {"content-encoding": "gzip", "content-type": "application/json"}
        return httpx2.Response(200, headers=headers, stream=httpx2.ByteStream(body))

    http = httpx2.Client(transport=httpx2.MockTransport(respond), headers={"x-team": "a"})
    client = wrap(openai.OpenAI(**where, http_client=http, default_headers={"x-trace": "1"})).with_options(timeout=7)
    assert (twice(lambda: text_of(client))[0], seen) == ("Hello", [("a", "1", 7)])
    client.close()
    assert http.is_closed


def test_azure_uploads_and_steps_work_as_with_an_async_client(server, where, twice):
    azure = wrap(openai.AzureOpenAI(azure_endpoint=server.url, api_key="sk-for-tests", api_version="1"))
    gpt = wrap(openai.OpenAI(**where))

    @sync.step
    def ask():
        return text_of(azure)

    result, run = twice(lambda: (ask(), gpt.files.create(file=("a.jsonl", b"{}"), purpose="batch").id))
    assert (result, run.tokens, server.others) == ((answer(), "object-1"), TOKENS, ["POST /v1/files"])


def test_a_stream_that_is_closed_early_is_hung_up_on_and_replays_to_the_same_point(where, twice, server, world):
    server.faults[0] = [Fault(mid_stream=lambda: False, stalls=True)]

    def code():
        with wrap(openai.OpenAI(**where)).chat.completions.create(**ASK, stream=True) as stream:
            return next(word for chunk in stream if (word := chunk.choices[0].delta.content))

    word, run = twice(code)
    eventually(lambda: world.lines("closed"))
    assert (word, server.turns(), run.spend["model gpt-4o"].estimated) == (OPENING[0], [0], 1)


def test_an_error_inside_a_stream_is_raised_by_the_sdk_in_every_replay(where, twice, server):
    server.faults[0] = [Fault(error_event=True)]

    def code():
        with pytest.raises(openai.APIError) as raised:
            list(wrap(openai.OpenAI(**where)).chat.completions.create(**ASK, stream=True))
        return raised.value.message

    assert (twice(code)[0], server.turns()) == ("Overloaded", [0])


def test_a_runners_function_runs_once_and_in_the_agents_own_thread(where, twice):
    threads = []
    definition = {"type": "function", "name": "look", "parameters": {}, "strict": False}
    look = RegisteredFunction(definition, lambda arguments: threads.append(threading.get_ident()) or "seen")

    def code():
        threads.append(threading.get_ident())
        asked = {"model": "gpt-4o", "input": script(("look", {}))}
        return ResponsesToolRunner(functions=[look]).run(wrap(openai.OpenAI(**where)), asked, stream=True).output_text

    assert (twice(code)[0], len(threads), threads[0]) == (answer("seen"), 3, threads[1])


def test_pydantic_ais_blocking_streams_need_no_with_and_may_be_left_unread(job, twice, server):
    agent = pydantic_adapter.wrap(pydantic_ai.Agent(pydantic_adapter.model_for(job)))

    def code():
        whole = list(agent.run_stream_sync(script()).stream_text())[-1]
        with agent.run_stream_sync(script(name="second")) as result:
            first = next(result.stream_text(delta=True, debounce_by=None))
        asked = [pydantic_ai.ModelRequest.user_text_prompt(script(name="direct"))]
        with direct.model_request_stream_sync(pydantic_adapter.model_for(job), asked) as stream:
            assert list(stream)
            return whole, first, stream.response.text

    assert (twice(code)[0], len(server.requests)) == ((answer(), OPENING[0], answer()), 3)


def test_a_plain_tool_that_runs_an_agent_leaves_a_thread_for_that_agents_tools(job, twice):
    def look() -> str:
        return "seen"

    def delegate() -> str:
        helper = pydantic_ai.Agent(pydantic_adapter.model_for(job), tools=[look])
        return helper.run_sync(script(("look", {}), name="sub")).output

    async def threads(limit=None):
        limiter = anyio.to_thread.current_default_thread_limiter()
        limiter.total_tokens = limit or limiter.total_tokens
        return limiter.total_tokens

    agent = pydantic_ai.Agent(pydantic_adapter.model_for(job), tools=[delegate])
    agent = pydantic_adapter.wrap(agent, tools={"delegate": becalm.step})

    def code():
        sync.call(threads, 1)
        return agent.run_sync(script(("delegate", {}))).output, sync.call(threads)

    assert twice(code)[0] == (answer(answer("seen")), 1)


def test_pydantic_ai_is_unchanged_outside_a_run():
    helper = pydantic_ai.Agent("test")
    assert (helper.run_sync("Hello").output, helper.name) == ("success (no tool calls)", "helper")


def test_a_blocking_entry_point_is_refused_on_the_workers_loop_and_outside_a_run(where, job, server, url):
    claude = wrap_anthropic(anthropic.Anthropic(base_url=server.url, api_key="sk-for-tests"))
    typed = pydantic_adapter.wrap(pydantic_ai.Agent(pydantic_adapter.model_for(job)))
    handy = agents_adapter.wrap(agents.Agent("assistant", model=agents_adapter.model_for(job)))
    entries = {
        "OpenAI client": lambda: text_of(wrap(openai.OpenAI(**where))),
        "Anthropic client": lambda: claude.messages.create(**ASK, max_tokens=5),
        "Agent.run_sync": lambda: typed.run_sync(script()),
        "Agent.run_stream_sync": lambda: typed.run_stream_sync(script()),
        "Runner.run_sync": lambda: agents.Runner.run_sync(handy, script()),
    }

    def try_each(complaint):
        for name, entry in entries.items():
            with pytest.raises(UsageError, match=f"{name} .*{complaint}"):
                entry()

    @becalm.agent
    async def mistaken():
        try_each("would block every run")

    try_each("outside a run")
    run = becalm.run(mistaken, url=url)
    assert (run.status, server.requests) == ("done", []), run.error
