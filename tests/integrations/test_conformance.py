"""`check_adapter`, which the authors of other adapters run: ours pass it, and one that breaks a promise does not."""

import importlib
import json
from dataclasses import replace
from types import SimpleNamespace

import httpx
import pytest
import smolagents
from pydantic import TypeAdapter
from support.llm import smol
from support.llm.adapters import ADAPTERS

from becalm.integrations.kit import Outcome, Recorder, Reply, Request, Tool
from becalm.testing import check_adapter

# A loop around OpenAI's bare SDK is the user's own, so its tool runner stands for it.
FORMS = [(name, style) for name, found in ADAPTERS.items() if name != "openai" for style in found["STYLES"]]
FORMS += [("_openai_runner", "async"), ("_openai_runner", "sync")]


def chat_of(name, style, **more):
    adapter = importlib.import_module(f"support.llm.adapters.{name}")

    def job_for(case):
        async def nothing():
            pass

        fields = {"server": case.url, "wire": adapter.WIRES[0], "instructions": "Help.", "needs_approval": ()}
        fields |= {"options": case.options["tools"], "prices": case.options["prices"], "decorate": {}}
        heard = (lambda text: None) if style == "sync" else (lambda text: nothing())
        return SimpleNamespace(**fields, model=case.model, tools=case.tools, stream=case.stream, heard=heard)

    async def chat(case):
        return await adapter.chat(job_for(case), case.prompt)

    return chat if style == "async" else lambda case: adapter.chat_sync(job_for(case), case.prompt, **more)


@pytest.mark.parametrize(("name", "style"), FORMS)
def test_each_adapter_passes(name, style):
    check_adapter(chat_of(name, style), final_tool="final_answer" if name == "smolagents" else None)


def test_an_agent_that_writes_its_calls_as_code_passes():
    chat = chat_of("smolagents", "sync", kind=smolagents.CodeAgent)
    check_adapter(chat, final_tool="final_answer", write_call=lambda *call: smol.code(call))


def test_an_async_adapter_with_no_sdk_passes():
    async def chat(case):
        recorder, messages = Recorder(**case.options), [case.prompt]
        tools = {fn.__name__: fn for fn in case.tools}

        async def send():
            body = {"model": case.model, "messages": messages, "stream": case.stream}
            body["stream_options"] = {"include_usage": True}
            async with (
                httpx.AsyncClient() as http,
                http.stream("POST", f"{case.url}/v1/chat/completions", json=body) as got,
            ):
                async for line in got.aiter_lines():
                    if line.endswith("}"):
                        data = json.loads(line.removeprefix("data:"))
                        text = "".join(
                            (c.get("delta") or c.get("message", {})).get("content", "") for c in data["choices"]
                        )
                        used = data.get("usage", {})
                        yield Reply(text, text, used.get("prompt_tokens"), used.get("completion_tokens"))

        async def whole():
            [reply] = [reply async for reply in send()]
            return reply

        async def ask():
            request = Request(provider="home", model=case.model, conversation=messages)
            if case.stream:
                return "".join([text async for text in recorder.stream(request, send)])
            return await recorder.request(request, whole)

        async def use(name, arguments):
            tool = Tool(name=name, schema=TypeAdapter(tools[name]).json_schema())
            outcome = await recorder.call(tool, arguments, lambda given: tools[name](**given))
            return outcome.rejection or f"{outcome.note} {outcome.result}"

        with recorder.running():
            while (said := await ask()).startswith("["):
                messages += [said, await use(*json.loads(said))]
        return said

    check_adapter(chat, write_call=lambda *call: json.dumps(call))


def test_an_adapter_that_runs_its_tools_itself_fails(monkeypatch):
    monkeypatch.setattr(Recorder, "call_sync", lambda self, tool, arguments, run: Outcome(run(arguments)))
    with pytest.raises(AssertionError, match="A pause lands after each request and each tool"):
        check_adapter(chat_of("smolagents", "sync"), final_tool="final_answer")


def test_an_adapter_that_drops_an_option_fails():
    chat = chat_of("anthropic", "sync")
    with pytest.raises(AssertionError, match="Each answer is charged once"):
        check_adapter(lambda case: chat(replace(case, options=case.options | {"prices": None})))
