"""Agents whose runs the release with store format 1 parked, for tests/integrations/test_released_journals.py.

Run by that release, with tests/ on the path, this writes the store. Never write it with a later one.
"""

import gzip
import importlib
import json
import os
import tempfile
from pathlib import Path

import anthropic
import apsw
import openai

import becalm
from becalm.integrations.anthropic import wrap as wrap_anthropic
from becalm.integrations.openai import wrap
from support.embedded import work
from support.llm.forks import QUIET
from support.llm.jobs import API_KEY, MODELS, Job
from support.llm.server import script, serving

STORE = Path(__file__).with_name("parked-format-1.db.gz")
THREADS = Path(__file__).with_name("parked-format-1.json")
"""What the server remembered of the conversations that Anthropic's tool runner keeps there."""
CASES = [
    *((adapter, wire) for adapter in ("openai", "openai_agents", "langgraph") for wire in ("chat", "responses")),
    *(("pydantic_ai", wire) for wire in MODELS),
    ("anthropic", "anthropic"),
]
TURNS = (("search", {"query": "lamp"}), ("charge", {"cents": 50}))


def agents(url, server, **deploy):
    @becalm.agent
    async def assistant(adapter: str, wire: str, stream: bool) -> str:
        module = importlib.import_module(f"support.llm.adapters.{adapter}")
        job = Job(url, server.url, wire, MODELS[wire], stream, adapter=module, **deploy)
        return await module.chat(job, script(*TURNS))

    @becalm.agent
    async def errands() -> list[str]:
        """Requests whose kind, cost or stored form has changed since."""
        gpt = wrap(openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=API_KEY))
        claude = wrap_anthropic(anthropic.AsyncAnthropic(base_url=server.url, api_key=API_KEY))
        async with gpt, claude:
            asked = [{"role": "user", "content": script()}]
            systems = ([{"role": "system", "content": each}] for each in ("Moderate.", "Draft."))
            made = [await gpt.chat.completions.create(model="gpt-4o", messages=each + asked) for each in systems]
            made += [
                await gpt.responses.create(model="gpt-4o", input=script(), conversation="conv_1"),
                await gpt.files.create(file=("a.jsonl", b"{}"), purpose="batch"),
                await gpt.batches.create(input_file_id="f", endpoint="/v1/responses", completion_window="24h"),
                await gpt.images.generate(model="gpt-image-1", prompt="A lamp"),
                await gpt.moderations.create(input="Hello"),
                await gpt.moderations.create(input="Hello"),
                await claude.messages.batches.create(requests=[]),
            ]
            await gpt.post("/audio/voices", body={"name": "Ada"}, cast_to=object)
            await becalm.receive("go")
            return [each.id for each in made]

    return assistant, errands


def main():
    with tempfile.TemporaryDirectory() as folder, serving() as server:
        os.environ.update(QUIET, WORLD=folder)
        fleet = becalm.Fleet(url := f"sqlite:///{folder}/fleet.db")
        fleet.init()
        assistant, errands = agents(url, server)
        for case in ((*each, stream) for each in CASES for stream in (False, True)):
            id = "-".join(map(str, case))
            server.on_request = lambda request, id=id: request.turn == 1 and fleet.pause(id, reason="kept", wait=False)
            fleet.start(assistant, *case, id=id)
            work(url, assistant)
            assert fleet.show(id).status == "paused", fleet.show(id)
        fleet.start(errands, id="errands")
        work(url, errands)
        assert fleet.show("errands").status == "waiting", fleet.show("errands")
        apsw.Connection(f"{folder}/fleet.db").execute("VACUUM INTO ?", (f"{folder}/kept.db",))
        STORE.write_bytes(gzip.compress(Path(folder, "kept.db").read_bytes()))
        THREADS.write_text(json.dumps({id: said for id, said in server.threads.items() if said}))


if __name__ == "__main__":
    main()
