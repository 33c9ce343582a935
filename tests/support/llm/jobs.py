"""What an adapter under test is told to build, and the tools that it gives its agent."""

import asyncio
import importlib
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import Context
from dataclasses import dataclass, field, replace
from unittest.mock import patch

import becalm
from becalm import sync
from becalm.integrations import Price
from support.processes import eventually
from support.world import block_at, did, die_once, lines, wait_at

API_KEY = "sk-never-to-be-stored"
MODELS = {"chat": "gpt-4o", "responses": "gpt-4o", "anthropic": "claude-haiku-4-5"}


def _look_up(key):
    if key not in lines("keys"):
        raise becalm.errors.NotHappened
    return "found the charge"


DECORATORS, PLAIN_DECORATORS = (
    {
        "step": module.step,
        "reviewed": module.effect(review=becalm.Review(when=lambda cents: cents > 100, editable=["cents"])),
        "reconciled": module.effect(reconcile=_look_up),
    }
    for module in (becalm, sync)
)


@dataclass(frozen=True)
class Job:
    """One deploy of the agent. It travels to the worker's process as JSON."""

    store: str
    server: str
    wire: str
    model: str
    stream: bool = False
    sync: bool = False
    """A plain `def` agent, with plain tools, calls the adapter's `chat_sync`."""
    instructions: str = "Help with the shop."
    declare: dict = field(default_factory=lambda: {"search": "step"})
    """By tool, a name in DECORATORS for `wrap` to be given."""
    decorate: dict = field(default_factory=dict)
    """The same, but put on the function itself."""
    needs_approval: tuple = ()
    """The tools to mark with the framework's own approval feature."""
    price: dict | None = None
    pause_in_tools: bool = False
    die_in: str | None = None
    """Where to SIGKILL the worker, once: in the "charge" or in the "stream"."""
    wait_in: str | None = None
    """A search for this stays at the door "search"."""
    echo: bool = False
    """Make an effect for each piece of streamed text."""
    prompt: str | None = None
    """Asked in place of the run's input."""
    then_wait: bool = False
    """Park after the answer, so that a new process must replay all of it."""
    sub_agent: str = "wrapped"
    """How "delegate" builds its agent: "wrapped" as this one is, "without options", "unwrapped", or so "in a step"
    or "in a thread"."""
    sub_adapter: str | None = None
    """The adapter for that agent, if it is another."""
    unwrapped_in: str | None = None
    """Run the first agent unwrapped: in the "agent", or in a "step" or an "effect" of the user's own."""
    file: str | None = None
    """Run this file's `main` as the agent, in place of all the above."""
    stoppable: bool = False
    """Chat in a `stoppable` block, and answer "stopped" if it was."""
    adapter: object = None

    @property
    def options(self):
        return {name: DECORATORS[kind] for name, kind in self.declare.items()}

    @property
    def prices(self):
        return self.price and {self.model: Price(**self.price)}

    def heard(self, text):
        """For the adapter to call with each piece of streamed text. Async code awaits it."""
        did("heard", text)
        if not self.echo:
            return None if self.sync else _nothing()
        if self.die_in == "stream":
            Context().run(threading.Timer(0.1, die_once, ["stream"]).start)
        return _echo(text)

    @property
    def tools(self):
        """Functions with annotations and docstrings."""
        tools = self._plain_tools() if self.sync else self._async_tools()
        return [self._decorated(fn) if fn.__name__ in self.decorate else fn for fn in tools]

    def _decorated(self, fn):
        kind = self.decorate[fn.__name__]
        return (PLAIN_DECORATORS if self.sync else DECORATORS)[kind](fn)

    def _plain_tools(self):
        def search(query: str) -> str:
            """Look for an item."""
            if query == self.wait_in:
                block_at("search")
            return self._search(query)

        def charge(cents: int) -> str:
            """Charge the customer."""
            return self._charge(cents)

        def delegate(task: str) -> str:
            """Hand a task to another agent."""
            job = replace(self, stream=False, adapter=self.inner_adapter)
            if self.sub_agent == "in a step":
                return becalm.step(name="helper")(job.chat_sync_unwrapped)(task)
            if self.sub_agent == "in a thread":
                with ThreadPoolExecutor() as pool:
                    return pool.submit(job.chat_sync_unwrapped, task).result()
            if self.sub_agent == "unwrapped":
                return job.chat_sync_unwrapped(task)
            return job.adapter.chat_sync(job if self.sub_agent == "wrapped" else replace(job, declare={}), task)

        return search, charge, delegate

    def _async_tools(self):
        async def search(query: str) -> str:
            """Look for an item."""
            if query == self.wait_in:
                await wait_at("search")
            return self._search(query)

        async def charge(cents: int) -> str:
            """Charge the customer."""
            return self._charge(cents)

        async def delegate(task: str) -> str:
            """Hand a task to another agent."""
            job = replace(self, stream=False, adapter=self.inner_adapter)
            if self.sub_agent == "in a step":
                return await becalm.step(name="helper")(job.chat_unwrapped)(task)
            if self.sub_agent == "in a thread":
                return await asyncio.get_running_loop().run_in_executor(None, asyncio.run, job.chat_unwrapped(task))
            if self.sub_agent == "unwrapped":
                return await job.chat_unwrapped(task)
            return await job.adapter.chat(job if self.sub_agent == "wrapped" else replace(job, declare={}), task)

        return search, charge, delegate

    def _search(self, query):
        if query == "nonsense":
            raise self.adapter.tell_the_model("Ask for something real.")
        self._use(f"search {query}")
        return f"found {query}"

    def _charge(self, cents):
        if cents == 0:
            raise self.adapter.tell_the_model("Nothing to charge.")
        did("keys", becalm.idempotency_key())
        self._use(f"charge {cents}")
        if self.die_in == "charge":
            die_once("charge")
        if cents < 0:
            raise ConnectionResetError("The bank hung up.")
        return f"charged {cents}"

    @property
    def inner_adapter(self):
        return importlib.import_module(f"support.llm.adapters.{self.sub_adapter}") if self.sub_adapter else self.adapter

    async def chat_unwrapped(self, prompt):
        with patch.object(self.adapter, "wrap", lambda target, **options: target):
            return await self.adapter.chat(self, prompt)

    def chat_sync_unwrapped(self, prompt):
        with patch.object(self.adapter, "wrap", lambda target, **options: target):
            return self.adapter.chat_sync(self, prompt)

    def _use(self, what):
        did("tools", what)
        if self.pause_in_tools:
            becalm.Fleet(self.store).pause(all=True, reason=what, wait=False)


async def _nothing():
    pass


@becalm.effect
async def _echo(text):
    did("echoed", text)


@becalm.step
def _until_closed():
    """The end of the worker's process would close the request too."""
    eventually(lambda: lines("closed"), "the request to be closed")


def agent_for(job):
    job.inner_adapter  # noqa: B018 (an import within a run would block its worker)
    if job.file is not None:
        return runpy.run_path(job.file)["main"]
    return _plain_agent(job) if job.sync else _async_agent(job)


def _plain_agent(job):
    def chat(prompt):
        return job.chat_sync_unwrapped(prompt) if job.unwrapped_in else job.adapter.chat_sync(job, prompt)

    if job.unwrapped_in in ("step", "effect"):
        chat = getattr(becalm, job.unwrapped_in)(chat)

    @becalm.agent
    def assistant(prompt: str) -> str:
        answer = "stopped"
        with becalm.stoppable() if job.stoppable else nullcontext():
            answer = chat(job.prompt or prompt)
        if job.stoppable:
            _until_closed()
        if job.then_wait:
            sync.receive("go")
        return answer

    return assistant


def _async_agent(job):
    async def chat(prompt):
        return await (job.chat_unwrapped(prompt) if job.unwrapped_in else job.adapter.chat(job, prompt))

    if job.unwrapped_in in ("step", "effect"):
        chat = getattr(becalm, job.unwrapped_in)(chat)

    @becalm.agent
    async def assistant(prompt: str) -> str:
        answer = "stopped"
        async with becalm.stoppable() if job.stoppable else nullcontext():
            answer = await chat(job.prompt or prompt)
        if job.stoppable:
            await _until_closed()
        if job.then_wait:
            await becalm.receive("go")
        return answer

    return assistant
