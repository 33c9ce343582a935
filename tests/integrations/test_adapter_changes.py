"""What a tool changes in its framework's context, deps or usage is there again after a park."""

import threading
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace

import agents
import pydantic
import pydantic_ai
import pytest
import sqlalchemy
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.tools import StructuredTool, ToolException
from langchain_openai import ChatOpenAI
from sqlalchemy import orm
from support.embedded import work
from support.files import stored_bytes
from support.llm.adapters import openai_agents as with_agents
from support.llm.adapters import pydantic_ai as with_pydantic
from support.llm.jobs import API_KEY, Job
from support.llm.server import script
from support.world import did

import becalm
from becalm.integrations import langgraph, openai_agents
from becalm.integrations import pydantic_ai as wrap_pydantic


class Basket:
    def __init__(self):
        self.items = ["old"]


@dataclass
class Customer:
    account: str = "default"
    notes: dict = field(default_factory=lambda: {"stale": True})
    basket: Basket = field(default_factory=Basket)
    lock: object = None


async def choose(customer, what, complain):
    did("chosen", what)
    if what == "a lock":
        customer.lock = threading.Lock()
    elif what.startswith("item"):
        customer.basket.items.append(what)
    else:
        customer.account, customer.notes["by"] = what, "tool"
        del customer.notes["stale"]
    if what == "and complain":
        raise complain("Chosen, with misgivings.")
    return "chosen"


async def credit(customer):
    did("credited", f"{customer.account} {customer.notes} {sorted(customer.basket.items)}")
    return "credited"


async def with_pydantic_ai(job, prompt, tools, customer, decorate):
    async def pick(ctx: pydantic_ai.RunContext[Customer], what: str) -> str:
        return await choose(ctx.deps, what, pydantic_ai.ModelRetry)

    async def pay(ctx: pydantic_ai.RunContext[Customer]) -> str:
        return await credit(ctx.deps)

    agent = pydantic_ai.Agent(with_pydantic.model_for(job), tools=[decorate(pick), pay], deps_type=Customer)
    await wrap_pydantic.wrap(agent, tools=tools).run(prompt, deps=customer)


async def with_openai_agents(job, prompt, tools, customer, decorate):
    async def pick(ctx: agents.RunContextWrapper[Customer], what: str) -> str:
        return await choose(ctx.context, what, becalm.errors.NotHappened)

    async def pay(ctx: agents.RunContextWrapper[Customer]) -> str:
        return await credit(ctx.context)

    own = [agents.function_tool(fn) for fn in (decorate(pick), pay)]
    agent = agents.Agent("assistant", model=with_agents.model_for(job), tools=own)
    await agents.Runner.run(openai_agents.wrap(agent, tools=tools), prompt, context=customer)


async def with_langgraph(job, prompt, tools, customer, decorate):
    async def pick(ctx: ToolRuntime[Customer], what: str) -> str:
        """Choose."""
        return await choose(ctx.context, what, ToolException)

    async def pay(ctx: ToolRuntime[Customer]) -> str:
        """Credit."""
        return await credit(ctx.context)

    own = [StructuredTool.from_function(coroutine=fn, handle_tool_error=True) for fn in (decorate(pick), pay)]
    graph = create_agent(ChatOpenAI(model=job.model, base_url=f"{job.server}/v1", api_key=API_KEY), own)
    await langgraph.wrap(graph, tools=tools).ainvoke({"messages": [("user", prompt)]}, context=customer)


every_framework = pytest.mark.parametrize("chat", [with_pydantic_ai, with_openai_agents, with_langgraph])


@pytest.fixture
def job(url, server, world):
    return Job(url, server.url, "chat", "gpt-4o")


@pytest.fixture
def through_a_park(fleet, url):
    """Work the code until `pay` waits for its review, approve that, and work it again from its top."""

    def run(code):
        @becalm.agent
        async def assistant():
            return await code()

        fleet.start(assistant, id="run")
        work(url, assistant)
        for review in fleet.reviews():
            fleet.approve(review.id)
            work(url, assistant)
        return fleet.show("run")

    return run


def paying_after(*picks):
    return script(*picks, ("pay", {}))


REVIEWED = {"pay": becalm.effect(review=True)}


@every_framework
@pytest.mark.parametrize("what", ["acme", "and complain"])
@pytest.mark.parametrize("decorate", [lambda fn: fn, becalm.step(ignore="ctx")], ids=["plain", "already a step"])
def test_a_later_tool_sees_what_an_earlier_one_changed_before_a_park(chat, what, decorate, job, through_a_park, world):
    run = through_a_park(lambda: chat(job, paying_after(("pick", {"what": what})), REVIEWED, Customer(), decorate))
    assert run.status == "done", run.error or run.because
    assert (world.lines("chosen"), world.lines("credited")) == ([what], [f"{what} {{'by': 'tool'}} ['old']"])


@every_framework
def test_parallel_tools_changes_are_each_made_once(chat, job, through_a_park, world):
    picks = [("pick", {"what": f"item {n}"}) for n in range(3)]
    through_a_park(lambda: chat(job, paying_after(picks), REVIEWED, Customer(), lambda fn: fn))
    assert world.lines("credited") == ["default {'stale': True} ['item 0', 'item 1', 'item 2', 'old']"]


@every_framework
def test_a_list_that_outlives_the_execution_keeps_what_others_added(chat, job, through_a_park, world):
    shared = Basket()

    async def code():
        if becalm.replaying():
            shared.items.append("another run's")
        await chat(job, paying_after(("pick", {"what": "item"})), REVIEWED, Customer(basket=shared), lambda fn: fn)

    through_a_park(code)
    assert shared.items == ["old", "item", "another run's"]


@every_framework
def test_a_change_that_cannot_be_recorded_is_an_error_at_once(chat, job, through_a_park, world):
    run = through_a_park(
        lambda: chat(job, paying_after(("pick", {"what": "a lock"})), REVIEWED, Customer(), lambda fn: fn)
    )
    assert run.status == "failed" and "what pick changed in its context" in run.error
    assert world.lines("credited") == []


async def pay() -> str:
    """Pay."""
    did("credited", "once")
    return "paid"


DELEGATING = script(("delegate", {"input": script(name="sub")}), ("pay", {}))


def test_a_delegates_usage_still_counts_towards_the_request_limit_after_a_park(job, through_a_park):
    async def delegate(ctx: pydantic_ai.RunContext, input: str) -> str:
        helper = wrap_pydantic.wrap(pydantic_ai.Agent(with_pydantic.model_for(job)))
        return (await helper.run(input, usage=ctx.usage)).output

    async def code():
        agent = pydantic_ai.Agent(with_pydantic.model_for(job), tools=[delegate, pay])
        agent = wrap_pydantic.wrap(agent, tools=REVIEWED | {"delegate": becalm.step})
        return (await agent.run(DELEGATING, usage_limits=pydantic_ai.UsageLimits(request_limit=3))).output

    assert "request_limit of 3" in through_a_park(code).error


def test_an_agent_as_a_tool_is_in_the_runs_usage_once_after_a_park(job, through_a_park):
    async def code():
        helper = openai_agents.wrap(agents.Agent("helper", model=with_agents.model_for(job)))
        tools = [helper.as_tool("delegate", "Hand a task over."), agents.function_tool(pay)]
        agent = agents.Agent("assistant", model=with_agents.model_for(job), tools=tools)
        usage = (await agents.Runner.run(openai_agents.wrap(agent, tools=REVIEWED), DELEGATING)).context_wrapper.usage
        return [usage.requests, len(usage.request_usage_entries), usage.total_tokens]

    run = through_a_park(code)
    assert run.result == [4, 4, run.tokens]


@dataclass
class Ticket:
    subject: str = "none"
    replies: list = field(default_factory=list)

    def close(self):
        self.replies.append("closed")


class Form(pydantic.BaseModel, extra="allow"):
    pass


@dataclass
class Desk:
    tickets: list
    by_name: dict
    settings: dict
    form: Form = field(default_factory=Form)
    current: Ticket | None = None
    done: list = field(default_factory=list)

    @cached_property
    def key(self):
        return API_KEY


def close_current(desk):
    desk.current.close()


DESK_WORK = {
    "choose from a dict": [lambda desk: setattr(desk, "current", desk.by_name["lamp"]), close_current],
    "choose from a list": [lambda desk: setattr(desk, "current", desk.tickets[1]), close_current],
    "choose another": [
        lambda desk: setattr(desk, "current", desk.by_name["lamp"]),
        lambda desk: (close_current(desk), setattr(desk, "current", desk.tickets[0])),
        close_current,
    ],
    "make one that can be closed": [lambda desk: setattr(desk, "current", Ticket("new")), close_current],
    "put one in two lists": [lambda desk: desk.done.append(desk.tickets[0]), lambda desk: desk.done[0].close()],
    "reorder": [
        lambda desk: setattr(desk, "current", desk.by_name["lamp"]),
        lambda desk: desk.done.extend([Ticket("new"), desk.current]),
        lambda desk: desk.done.reverse(),
        close_current,
    ],
    "change a member and add one": [lambda desk: (desk.tickets[0].close(), desk.tickets.append(Ticket("new")))],
    "replace a default": [lambda desk: setattr(desk, "settings", {"language": "fr"})],
    "add to a model": [lambda desk: setattr(desk.form, "colour", "red")],
    "fill a cache": [lambda desk: desk.key],
}


@pytest.mark.parametrize("what", DESK_WORK)
def test_a_replay_leaves_the_objects_as_the_tools_left_them(what, job, through_a_park, tmp_path):
    """The last piece of work comes after the park."""
    pieces = [*DESK_WORK[what], *([lambda desk: None] if len(DESK_WORK[what]) == 1 else [])]

    def new_desk():
        held = [Ticket("first"), Ticket("second")], {"lamp": Ticket("lamp")}, {"language": "en"}
        return Desk(*held), [*held[0], *held[1].values(), held[2]]

    async def code():
        desk, held = new_desk()
        await work_at(job, desk, pieces)
        return repr((desk, held))

    expected = new_desk()
    for piece in pieces:
        piece(expected[0])
    run = through_a_park(code)
    assert run.result == repr(expected), run.error or run.because
    assert API_KEY.encode() not in stored_bytes(tmp_path)


async def work_at(job, deps, pieces):
    """Each piece is a tool call, and the last waits for a review."""

    async def pick(ctx: pydantic_ai.RunContext, nth: int) -> None:
        pieces[nth](ctx.deps)

    async def pay(ctx: pydantic_ai.RunContext) -> None:
        pieces[-1](ctx.deps)

    agent = wrap_pydantic.wrap(pydantic_ai.Agent(with_pydantic.model_for(job), tools=[pick, pay]), tools=REVIEWED)
    await agent.run(paying_after(*(("pick", {"nth": nth}) for nth in range(len(pieces) - 1))), deps=deps)


def test_a_client_that_one_tool_opened_and_another_used_is_opened_again(job, through_a_park):
    class Shop:
        requests = 0

        async def aclose(self):
            pass

    def use(deps):
        deps.shop = deps.shop or Shop()
        deps.shop.requests += 1

    run = through_a_park(lambda: work_at(job, SimpleNamespace(shop=None), [use] * 3))
    assert run.status == "done", run.because


class Table(orm.DeclarativeBase):
    pass


class Account(Table):
    __tablename__ = "accounts"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    cents: orm.Mapped[int]
    payments: orm.Mapped[list["Payment"]] = orm.relationship()


class Payment(Table):
    __tablename__ = "payments"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    account: orm.Mapped[int] = orm.mapped_column(sqlalchemy.ForeignKey("accounts.id"))


def add_a_cent(deps):
    deps.account.cents += 1


def commit(deps):
    deps.session.commit()


@pytest.mark.parametrize(
    ("pieces", "cents"),
    [
        ([lambda deps: deps.account.payments], 5),
        ([lambda deps: (add_a_cent(deps), commit(deps))], 6),
        ([add_a_cent], 6),
        ([add_a_cent, lambda deps: (add_a_cent(deps), commit(deps))], 7),
    ],
    ids=["read", "committed", "committed after the park", "committed by a later tool"],
)
def test_a_rows_changes_are_made_once(pieces, cents, job, through_a_park, tmp_path):
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/shop.db", poolclass=sqlalchemy.NullPool)
    Table.metadata.create_all(engine)
    with orm.Session(engine) as session, session.begin():
        session.add(Account(id=1, cents=5, payments=[Payment(id=1)]))

    async def code():
        with orm.Session(engine) as session:
            await work_at(job, SimpleNamespace(session=session, account=session.get(Account, 1)), [*pieces, commit])
            return session.get(Account, 1).cents

    run = through_a_park(code)
    assert run.result == cents, run.error or run.because
