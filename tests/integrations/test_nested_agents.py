"""Each framework's own ways to nest a model, a tool or an agent that nobody wrapped."""

import agents
import httpx2
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic_ai.capabilities import AbstractCapability, durable_operation
from pydantic_ai.direct import model_request
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from support.embedded import work
from support.llm.server import answer, script
from support.llm.wires import TOKENS

import becalm
from becalm.integrations import Price
from becalm.integrations.langgraph import wrap as wrap_graph
from becalm.integrations.openai import wrap as wrap_client
from becalm.integrations.openai_agents import wrap as wrap_agent
from becalm.integrations.pydantic_ai import wrap as wrap_pydantic

MAIL = ("mail", {"to": "ann"})
DELEGATE = ("delegate", {"task": script(MAIL, name="sub")})
REVIEWED = {"mail": becalm.effect(review=True)}
STEP = {"delegate": becalm.step}


@pytest.fixture
def run(fleet, url):
    """Work a run that calls `chat` and then waits, and replay it to its end. Approves each review on the way."""

    def run(chat, status="done"):
        @becalm.agent
        async def subject():
            result = await chat()
            await becalm.receive("go")
            return result

        fleet.start("subject", id="run")
        work(url, subject)
        while (stopped := fleet.show("run")).status in ("review", "waiting", "paused"):
            if stopped.status == "review":
                run.reviewed.append(fleet.reviews()[0].name)
                fleet.approve(fleet.reviews()[0].id)
            elif stopped.status == "paused":
                fleet.resume(fleet.holds()[0].id, wait=False)
            else:
                fleet.send("run", "go", None)
            work(url, subject)
        assert stopped.status == status, f"{stopped.because}\n{stopped.trace}"
        return stopped

    run.reviewed = []
    return run


@pytest.fixture
def http():
    # Each worker has an event loop of its own, which a kept connection would outlive.
    return httpx2.AsyncClient(limits=httpx2.Limits(max_keepalive_connections=0), trust_env=False)


@pytest.fixture
def client(server, http):
    return openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="sk-for-tests", http_client=http)


@pytest.fixture
def model(server, http):
    return ChatOpenAI(model="gpt-4o", base_url=f"{server.url}/v1", api_key="sk-for-tests", http_async_client=http)


@pytest.fixture
def sent():
    return []


@pytest.fixture
def mail(sent):
    async def mail(to: str) -> str:
        """Send a letter."""
        sent.append(to)
        return "sent"

    return mail


@pytest.fixture
def mail_and_pause(mail, url):
    async def mail_and_pause(to: str) -> str:
        """Send a letter."""
        await becalm.Fleet(url).pause.aio(all=True, reason="test", wait=False)
        return await mail(to)

    mail_and_pause.__name__ = "mail"
    return mail_and_pause


async def ask(graph, prompt, config=None):
    return (await graph.ainvoke({"messages": [("user", prompt)]}, config))["messages"][-1].content


def delegate_to(graph, config=None):
    async def delegate(task: str) -> str:
        """Hand a task to another agent."""
        return await ask(graph, task, config)

    return delegate


def one_node(node):
    return StateGraph(MessagesState).add_node("only", node).add_edge(START, "only").compile()


def test_a_pause_in_a_graph_with_only_its_model_wrapped_sends_one_mail(run, model, mail_and_pause, sent):
    inner = create_agent(wrap_graph(model), [mail_and_pause])
    graph = wrap_graph(create_agent(model, [delegate_to(inner)]), tools=STEP)
    assert run(lambda: ask(graph, script(DELEGATE))).result == answer(answer("sent"))
    assert sent == ["ann"]


@pytest.mark.parametrize("framework", ["langgraph", "pydantic_ai", "openai_agents"])
def test_a_pause_in_a_step_with_only_its_model_wrapped_sends_one_mail(
    run, server, model, client, mail_and_pause, sent, framework
):
    @becalm.step
    async def errand():
        if framework == "langgraph":
            return await ask(create_agent(wrap_graph(model), [mail_and_pause]), script(MAIL))
        if framework == "pydantic_ai":
            chosen = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=wrap_client(client)))
            return (await pydantic_ai.Agent(chosen, tools=[mail_and_pause]).run(script(MAIL))).output
        chosen = agents.OpenAIChatCompletionsModel("gpt-4o", wrap_client(client))
        agent = agents.Agent("clerk", model=chosen, tools=[agents.function_tool(mail_and_pause)])
        return (await agents.Runner.run(agent, script(MAIL))).final_output

    done = run(errand)
    assert (done.result, sent, server.turns()) == (answer("sent"), ["ann"], [0, 1])
    assert "mail" in [call.name for call in done.timeline]


@pytest.mark.parametrize("how", ["ainvoke", "astream", "abatch"])
def test_a_model_that_a_node_calls_is_recorded_with_the_graphs_options(run, server, model, how):
    async def think(state):
        if how == "astream":
            return {"messages": ["".join([chunk.text async for chunk in model.astream(script())])]}
        return {"messages": await model.abatch([script()]) if how == "abatch" else [await model.ainvoke(script())]}

    graph = wrap_graph(one_node(think), prices={"gpt-4o": Price(input=0, output=0)})
    done = run(lambda: ask(graph, "hello"))
    assert (done.result, done.tokens, done.usd, server.turns()) == (answer(), TOKENS, 0, [0])


def test_a_model_that_a_tool_calls_is_counted(run, model):
    async def summarize() -> str:
        """Sum up."""
        return (await model.ainvoke(script(name="sub"))).content

    graph = wrap_graph(create_agent(model, [summarize]))
    assert run(lambda: ask(graph, script(("summarize", {})))).tokens == 3 * TOKENS


def test_a_model_that_is_not_awaited_is_recorded_and_counted(run, server, model):
    def summarize() -> str:
        """Sum up."""
        return model.invoke(script(name="sub")).content

    graph = wrap_graph(create_agent(model, [summarize]), tools={"summarize": becalm.step})
    assert run(lambda: ask(graph, script(("summarize", {})))).tokens == 3 * TOKENS
    assert server.turns("sub") == [0]


@pytest.mark.parametrize("plain", [False, True], ids=["async", "def"])
def test_a_tool_that_is_a_step_of_the_users_own_reports_its_models_cost_itself(run, model, plain):
    def charged(message):
        becalm.spend(tokens=TOKENS)
        return message.content

    async def summarize() -> str:
        """Sum up."""
        return charged(await model.ainvoke(script(name="sub")))

    async def through_a_step() -> str:
        """Sum up."""
        return await becalm.step(lambda: charged(model.invoke(script(name="sub"))), name="inner")()

    graph = wrap_graph(create_agent(model, [tool("summarize")(through_a_step if plain else becalm.step(summarize))]))
    assert run(lambda: ask(graph, script(("summarize", {})))).tokens == 3 * TOKENS


def test_a_tool_node_that_a_node_runs_is_gated(run, mail, sent):
    async def post(state):
        asked = AIMessage("", tool_calls=[{"name": "mail", "args": {"to": "ann"}, "id": "1"}])
        return await ToolNode([mail]).ainvoke({"messages": [asked]})

    assert (run(lambda: ask(wrap_graph(one_node(post)), "hello")).result, sent) == ("sent", ["ann"])


def test_a_loop_in_a_step_that_runs_its_models_tools_itself_is_gated(run, model, mail, sent):
    async def delegate(task: str) -> str:
        """Hand a task to another agent."""
        reply = await model.bind_tools([mail]).ainvoke(task)
        return (await tool(mail).ainvoke(reply.tool_calls[0])).content

    graph = wrap_graph(create_agent(model, [delegate]), tools=STEP)
    assert "mail" in [event.name for event in run(lambda: ask(graph, script(DELEGATE))).timeline]
    assert sent == ["ann"]


def test_a_tool_may_use_another_and_its_review_applies(run, model, mail, sent):
    @tool
    def spell(word: str) -> str:
        """Spell a word."""
        return word

    async def greet() -> str:
        """Greet the customer."""
        sent.append(spell.invoke({"word": "spelled"}))
        return await tool(mail).ainvoke({"to": "ann"})

    graph = wrap_graph(create_agent(model, [greet, mail]), tools=REVIEWED | {"greet": becalm.step})
    run(lambda: ask(graph, script(("greet", {}))))
    assert (run.reviewed, sent) == (["mail"], ["spelled", "spelled", "ann"])  # The step is entered again.


@pytest.mark.parametrize("own", [False, True], ids=["in-a-step", "in-an-effect-of-the-users-own"])
def test_a_sub_agent_with_a_checkpointer(run, model, mail, sent, own):
    inner = create_agent(model, [mail], checkpointer=InMemorySaver())
    delegate = delegate_to(inner, {"configurable": {"thread_id": "1"}})
    graph = wrap_graph(create_agent(model, [becalm.effect(delegate) if own else delegate]), tools={} if own else STEP)
    run(lambda: ask(graph, script(DELEGATE)))
    assert (sent, len(inner.get_state({"configurable": {"thread_id": "1"}}).values["messages"])) == (["ann"], 4)


@pytest.mark.parametrize("how", ["as_tool", "handoff", "handoff-to-wrapped"])
def test_a_review_follows_a_tool_to_an_agent_as_a_tool_and_through_a_handoff(run, client, mail, sent, how):
    chosen = agents.OpenAIChatCompletionsModel("gpt-4o", client)
    clerk = agents.Agent("clerk", model=chosen, tools=[agents.function_tool(mail)])
    if how == "as_tool":
        front = agents.Agent("front", model=chosen, tools=[clerk.as_tool("clerk", "Sends mail.")])
        turns = [("clerk", {"input": script(MAIL, name="sub")})]
    else:
        wrapped = how == "handoff-to-wrapped"
        front = agents.Agent("front", model=chosen, handoffs=[wrap_agent(clerk) if wrapped else clerk])
        front.tools = clerk.tools if wrapped else []
        turns = [("transfer_to_clerk", {}), MAIL]

    async def chat():
        return (await agents.Runner.run(wrap_agent(front, tools=REVIEWED), script(*turns))).final_output

    assert (run(chat).tokens, run.reviewed, sent) == (
        (len(turns) + 1 + 2 * (how == "as_tool")) * TOKENS,
        ["mail"],
        ["ann"],
    )


def test_an_agent_that_a_guardrail_runs_is_recorded(run, server, client):
    chosen = agents.OpenAIChatCompletionsModel("gpt-4o", client)

    @agents.input_guardrail
    async def on_topic(context, agent, prompt):
        await agents.Runner.run(agents.Agent("judge", model=chosen), script(name="judge"))
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)

    async def chat():
        agent = wrap_agent(agents.Agent("front", model=chosen, input_guardrails=[on_topic]))
        return (await agents.Runner.run(agent, script())).final_output

    assert (run(chat).tokens, server.turns("judge")) == (2 * TOKENS, [0])


def test_a_direct_request_that_a_tool_makes_is_counted(run, client):
    chosen = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client))

    async def summarize() -> str:
        return (await model_request(chosen, [pydantic_ai.ModelRequest.user_text_prompt(script(name="sub"))])).text

    async def chat():
        return (await wrap_pydantic(pydantic_ai.Agent(chosen, tools=[summarize])).run(script(("summarize", {})))).output

    assert run(chat).tokens == 3 * TOKENS


def test_an_agent_that_a_capabilitys_operation_runs_is_counted(run, client):
    chosen = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client))

    class Judge(AbstractCapability):
        id = "judge"

        async def before_run(self, ctx):
            await self.judge(ctx)

        @durable_operation(name="judge")
        async def judge(self, ctx: pydantic_ai.RunContext) -> str:
            return (await pydantic_ai.Agent(chosen).run(script(name="sub"))).output

    async def chat():
        return (await wrap_pydantic(pydantic_ai.Agent(chosen, capabilities=[Judge()])).run(script())).output

    assert run(chat).tokens == 2 * TOKENS
