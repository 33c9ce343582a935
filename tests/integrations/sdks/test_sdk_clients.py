"""What is particular to the wrapped SDK clients, and to the core that every adapter shares."""

import asyncio
import itertools
import subprocess
import sys

import anthropic
import openai
import pytest
from support.embedded import work
from support.llm.server import OPENING, Fault, answer, script
from support.llm.wires import TOKENS
from support.processes import eventually

import becalm
from becalm.errors import BadInput, UsageError
from becalm.integrations import Price
from becalm.integrations._models.meter import warn_once
from becalm.integrations.anthropic import wrap as wrap_anthropic
from becalm.integrations.openai import wrap

ASK = {"model": "gpt-4o", "messages": [{"role": "user", "content": script()}]}


@pytest.fixture
def client(server):
    return lambda: wrap(openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="sk-for-tests"))


@pytest.fixture
def twice(fleet, url):
    """Run this code live, and then in a replay. Returns what it gave each time, and the run."""

    def run(code):
        results = []

        @becalm.agent
        async def subject():
            results.append(await code())
            await becalm.receive("go")

        fleet.start(subject, id="run")
        work(url, subject)
        assert fleet.show("run").status == "waiting", fleet.show("run").error
        fleet.send("run", "go", None)
        work(url, subject)
        assert fleet.show("run").status == "done", fleet.show("run").because
        return results, fleet.show("run")

    return run


def test_a_chat_stream_is_metered_without_showing_a_chunk_that_the_caller_did_not_ask_for(client, twice):
    async def code():
        stream = await client().chat.completions.create(**ASK, stream=True)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])

    results, run = twice(code)
    assert (results, run.tokens) == ([answer()] * 2, TOKENS)


def test_a_line_separator_in_a_streamed_answer_does_not_hide_its_usage(client, twice, monkeypatch):
    monkeypatch.setattr("support.llm.server.OPENING", ["One\N{LINE SEPARATOR}", "two\N{NEXT LINE}"])

    async def code():
        stream = await client().responses.create(model="gpt-4o", input=script(), stream=True)
        return "".join([getattr(event, "delta", "") async for event in stream])

    results, run = twice(code)
    assert (results, run.tokens) == ([answer()] * 2, TOKENS)


def test_a_stream_that_is_closed_early_stops_and_replays_to_the_same_point(client, twice, server):
    closed = []
    server.faults[0] = [Fault(mid_stream=lambda: eventually(lambda: closed))]

    async def code():
        async with await client().chat.completions.create(**ASK, stream=True) as stream:
            async for chunk in stream:
                if word := chunk.choices[0].delta.content:
                    break
        closed.append(True)
        return word

    results, run = twice(code)
    assert (results, server.turns()) == ([OPENING[0]] * 2, [0])
    assert run.spend["model gpt-4o"].estimated == 1


def test_a_cut_stream_replays_its_chunks_and_then_its_error(client, twice, server):
    server.faults[0] = [Fault(mid_stream=lambda: True)]

    async def code():
        seen = []
        try:
            async for chunk in await client().chat.completions.create(**ASK, stream=True):
                seen.append(chunk.choices[0].delta.content)
        except Exception as error:
            seen.append(repr(error))
        return seen

    (live, replayed), _ = twice(code)
    assert live == replayed
    assert (live[:2], len(live), server.turns()) == ([None, OPENING[0]], 3, [0])


def test_one_question_to_two_models_keeps_each_answer_when_they_are_asked_in_another_order(client, twice):
    orders = itertools.permutations(["gpt-4o", "gpt-4o-mini"])

    async def code():
        wrapped, models = client(), next(orders)
        await wrapped.models.list()
        answers = await asyncio.gather(*(wrapped.chat.completions.create(**ASK | {"model": m}) for m in models))
        return {model: each.model for model, each in zip(models, answers, strict=True)}

    results, _ = twice(code)
    assert results == [{"gpt-4o": "gpt-4o", "gpt-4o-mini": "gpt-4o-mini"}] * 2


def test_a_key_in_the_query_is_neither_stored_nor_compared(client, twice):
    keys = iter(["first-key", "second-key"])

    async def code():
        await client().models.list(extra_query={"api-key": next(keys), "api-version": "1"})

    _, run = twice(code)
    assert run.timeline[0].args["query"] == "api-version=1"


def test_counting_tokens_is_free_and_no_kind_of_edited_instruction_refuses_a_run(client, twice, server):
    versions = iter("12")

    async def code():
        version = next(versions)
        claude = wrap_anthropic(anthropic.AsyncAnthropic(base_url=server.url, api_key="sk-for-tests"))
        async with claude, client() as gpt:
            await claude.messages.count_tokens(**ASK, system=version)
            await gpt.responses.input_tokens.count(model="gpt-4o", input="Hello", instructions=version)
            messages = [*ASK["messages"], {"role": "system", "content": version}]
            await claude.messages.create(model="claude-haiku-4-5", messages=messages, max_tokens=5)
            await gpt.responses.create(model="gpt-4o", input=script(), prompt={"id": "pmpt_1", "version": version})

    _, run = twice(code)
    assert (run.tokens, len(server.others), len(server.requests)) == (2 * TOKENS, 2, 2)


def test_an_upload_is_an_effect_and_a_listing_is_a_step(client, twice, server):
    async def code():
        uploaded = await client().files.create(file=("a.jsonl", b"{}"), purpose="batch")
        await client().files.list()
        return uploaded.id

    results, run = twice(code)
    assert (results, server.others) == (["object-1"] * 2, ["POST /v1/files", "GET /v1/files"])
    assert [call.kind for call in run.timeline[:2]] == ["effect", "step"]


def test_an_image_is_neither_stored_nor_reserved_for_as_text(client, twice, fleet):
    fleet.set_budget("tokens", all=True, tokens=5000)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 100_000}}

    async def code():
        messages = [*ASK["messages"], {"role": "user", "content": [image]}]
        await client().chat.completions.create(model="gpt-4o", messages=messages)

    _, run = twice(code)
    assert "QUJD" not in str(run.timeline[0].args)


def test_a_tool_that_the_provider_runs_is_named_in_a_warning(client, twice, caplog):
    warn_once.cache_clear()  # It warns once in a process.

    async def code():
        await client().responses.create(model="gpt-4o", input=script(), tools=[{"type": "file_search"}])

    twice(code)
    assert "The provider runs the tool 'file_search' itself" in caplog.text


def test_outside_a_run_no_request_is_sent(client, server):
    claude = wrap_anthropic(anthropic.AsyncAnthropic(base_url=server.url, api_key="sk-for-tests"))
    for request in (client().chat.completions.create(**ASK), claude.messages.create(**ASK, max_tokens=5)):
        with pytest.raises(UsageError, match="outside a run"):
            asyncio.run(request)
    assert server.requests == []


def test_options_for_tools_that_no_runner_will_see_are_an_error(server, url):
    @becalm.agent
    async def own_loop():
        claude = anthropic.AsyncAnthropic(base_url=server.url, api_key="sk-for-tests")
        claude = wrap_anthropic(claude, tools={"refund": becalm.effect(review=True)})
        await claude.messages.create(**ASK, max_tokens=5, tools=[{"name": "refund", "input_schema": {}}])

    assert "put the decorator on the function" in becalm.run(own_loop, url=url).error


def test_bad_options_are_refused_when_wrapping(server):
    where = {"base_url": server.url, "api_key": "sk-for-tests"}
    with pytest.raises(BadInput, match="AsyncOpenAI"):
        wrap(anthropic.Anthropic(**where))
    with pytest.raises(TypeError, match="no option 'price'"):
        wrap(openai.AsyncOpenAI(**where), price=1)
    with pytest.raises(BadInput, match=r"Price\(input"):
        wrap(openai.AsyncOpenAI(**where), prices={"gpt-4o": 5})
    with pytest.raises(BadInput, match="output price"):
        Price(input=1, output=-1)
    with pytest.raises(BadInput, match=r"takes becalm\.step"):
        wrap_anthropic(anthropic.AsyncAnthropic(**where), tools={"refund": "step"})


def test_a_missing_library_names_its_extra():
    code = "import sys; sys.modules['openai'] = None; import becalm.integrations.openai"
    assert (
        "pip install 'becalm[openai]'"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
