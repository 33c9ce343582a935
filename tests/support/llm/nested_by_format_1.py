"""Runs that the release with store format 1 parked past code that it did not gate, and later releases do.

Run by that release, with tests/ on the path, this writes the store. Never write it with a later one.
"""

import gzip
import os
import tempfile
from pathlib import Path

import apsw
import openai
import pydantic_ai
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain_openai import ChatOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import becalm
from becalm.integrations.langgraph import wrap as wrap_graph
from becalm.integrations.openai import wrap
from support.embedded import work
from support.llm.forks import QUIET
from support.llm.jobs import API_KEY
from support.llm.server import script, serving
from support.world import did

STORE = Path(__file__).with_name("nested-format-1.db.gz")


@becalm.effect
async def mail(to: str) -> str:
    did("tools", f"mail {to}")
    return "sent"


async def refund(cents: int) -> str:
    """Refund the customer."""
    did("tools", f"refund {cents}")
    return "refunded"


def agents(server, folder):
    @becalm.agent
    async def only_its_client_wrapped():
        client = wrap(openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=API_KEY))
        agent = pydantic_ai.Agent(
            OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client)), tools=[mail]
        )
        result = await agent.run(script(("mail", {"to": "ann"})))
        await becalm.receive("go")
        return result.output

    @becalm.agent
    async def deep():
        model = ChatOpenAI(model="gpt-4o", base_url=f"{server.url}/v1", api_key=API_KEY)
        backend = FilesystemBackend(root_dir=folder, virtual_mode=True)
        agent = create_deep_agent(model, [refund], backend=backend, memory=["/a.md"], interrupt_on={"refund": True})
        task = ("task", {"description": script(name="sub"), "subagent_type": "general-purpose"})
        prompt = script(("ls", {"path": "/"}), task, ("refund", {"cents": 5}), name="deep")
        return (await wrap_graph(agent).ainvoke({"messages": [("user", prompt)]}))["messages"][-1].content

    return only_its_client_wrapped, deep


def main():
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as files, serving() as server:
        os.environ.update(QUIET, WORLD=folder)
        fleet = becalm.Fleet(url := f"sqlite:///{folder}/fleet.db")
        fleet.init()
        both = agents(server, files)
        for agent in both:
            fleet.start(agent, id=agent.name)
        work(url, *both)
        assert [fleet.show(agent.name).status for agent in both] == ["waiting", "review"]
        apsw.Connection(f"{folder}/fleet.db").execute("VACUUM INTO ?", (f"{folder}/kept.db",))
        STORE.write_bytes(gzip.compress(Path(folder, "kept.db").read_bytes()))


if __name__ == "__main__":
    main()
