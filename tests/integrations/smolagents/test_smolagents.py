"""What is particular to smolagents: code that a model writes, managed agents, and agents that keep their memory."""

import json

import pytest
import smolagents
from support.embedded import work
from support.llm.adapters.smolagents import tool_for
from support.llm.server import Fault, answer, script
from support.llm.wires import TOKENS

import becalm
from becalm import sync
from becalm.errors import BadInput, UsageError
from becalm.integrations.smolagents import wrap

CHARGE = ("charge", {"cents": 500})
REVIEWED = {"charge": becalm.effect(review=True)}
KINDS = pytest.mark.parametrize("kind", [smolagents.CodeAgent, smolagents.ToolCallingAgent], ids=["code", "calls"])


class Scripted(smolagents.Model):
    """A model in this process, with no SDK. It gives these texts in turn."""

    def __init__(self, *texts):
        super().__init__(model_id="home-made")
        self.texts, self.asked = list(texts), []

    def generate(self, messages, **options):
        self.asked.append(json.dumps([message.content for message in messages]))
        return smolagents.ChatMessage("assistant", self.texts.pop(0), token_usage=smolagents.TokenUsage(7, 3))

    def generate_stream(self, messages, **options):
        text = self.generate(messages).content
        yield smolagents.ChatMessageStreamDelta(text[:5], token_usage=smolagents.TokenUsage(7, 1))
        yield smolagents.ChatMessageStreamDelta(text[5:], token_usage=smolagents.TokenUsage(0, 2))


def code(text):
    return f"<code>\n{text}\n</code>"


@pytest.fixture
def build(server, charges):
    def charge(cents: int) -> str:
        """Charge the customer."""
        charges.append(cents)
        return f"charged {cents}"

    def build(kind=smolagents.CodeAgent, model=None, tools=(charge,), **options):
        model = model or smolagents.OpenAIModel("gpt-4o", api_base=f"{server.url}/v1", api_key="sk-for-tests")
        return kind(list(map(tool_for, tools)), model, verbosity_level=-1, **options)

    return build


@pytest.fixture
def run(fleet, url):
    """Work a run that calls `chat`, and replay it once if that returns."""

    def run(chat, id="run"):
        @becalm.agent
        def subject():
            result = chat()
            sync.receive("go")
            return result

        fleet.start("subject", id=id)
        work(url, subject)
        if fleet.show(id).status == "waiting":
            fleet.send(id, "go", None)
            work(url, subject)
        return fleet.show(id)

    return run


@KINDS
def test_a_run_parks_for_a_review_inside_a_managed_agent(run, fleet, server, build, charges, kind):
    clerk = build(kind, name="clerk", description="Takes payments.")
    manager = wrap(build(kind, tools=(), managed_agents=[clerk]), tools=REVIEWED)

    def chat():
        return str(manager.run(script(("clerk", {"task": script(CHARGE, name="sub")}))))

    assert (run(chat).status, charges) == ("review", [])
    fleet.approve(fleet.reviews()[0].id)
    done = run(chat)
    assert answer("charged 500") in done.result
    assert (charges, server.turns(), server.turns("sub"), done.tokens) == ([500], [0, 1], [0, 1], 4 * TOKENS)
    assert {call.name: call.kind for call in done.timeline}["clerk"] == "step"


def test_a_run_parks_while_one_of_a_managed_agents_parallel_tools_waits_for_review(run, fleet, build, charges):
    clerk = build(smolagents.ToolCallingAgent, name="clerk", description="Takes payments.")
    dear = becalm.effect(review=becalm.Review(when=lambda cents: cents > 100))
    manager = wrap(build(tools=(), managed_agents=[clerk]), tools={"charge": dear})

    def chat():
        return str(manager.run(script(("clerk", {"task": script([CHARGE, ("charge", {"cents": 5})], name="sub")}))))

    assert (run(chat).status, charges) == ("review", [5])
    fleet.approve(fleet.reviews()[0].id)
    assert (answer("charged 500", "charged 5") in run(chat).result, charges) == (True, [5, 500])


def test_its_own_retry_after_a_429_waits_for_a_hold(run, fleet, server, build):
    model = smolagents.OpenAIModel("gpt-4o", f"{server.url}/v1", "sk-for-tests", client_kwargs={"max_retries": 0})
    model.retryer.wait_seconds = 0
    server.faults[0] = [Fault(status=429)]
    server.on_request = lambda request: fleet.pause(all=True, reason="test", wait=False)
    assert (run(lambda: wrap(build(model=model)).run(script())).status, server.turns()) == ("paused", [0])


def test_runs_that_share_an_agent_each_have_their_own_memory(run, build):
    model = Scripted(*[code("final_answer('ok')")] * 4)
    original = build(model=model)
    agent = wrap(original)

    def chat(name):
        agent.run(f"I am {name}.")
        agent.run("Who am I?", reset=False)
        return len(agent.memory.steps)

    assert [run(lambda name=name: chat(name), name).result for name in ("Ann", "Bob")] == [4, 4]
    assert ("Bob" in model.asked[3], "Ann" in model.asked[3]) == (True, False)
    assert (original.memory.steps, agent.memory.steps, isinstance(agent, smolagents.CodeAgent)) == ([], [], True)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_code_that_prints_something_new_each_time_does_not_refuse_a_replay(run, build, charges, stream):
    texts = [
        "import time\npaid = charge(5)\nprint(time.time_ns())",
        "raise ValueError(time.time_ns())",
        "final_answer(paid)",
    ]
    agent = wrap(build(model=Scripted(*map(code, texts)), stream_outputs=stream))
    done = run(lambda: str(agent.run("Pay.")))
    assert (done.result, charges, done.tokens) == ("charged 5", [5], 30), done.because
    assert done.spend["model home-made"].estimated == 0


def test_steps_with_different_code_trip_no_wire_for_repeats(fleet, url, build):
    agent = wrap(build(model=Scripted(*(code(f"print({n})") for n in range(4)), code("final_answer('ok')"))))
    subject = becalm.agent(name="subject")(lambda: str(agent.run("Count.")))
    fleet.start(subject, id="run")
    work(url, subject, max_repeats=3)
    assert fleet.show("run").result == "ok", fleet.show("run").because


def test_a_mistake_in_the_models_code_leaves_no_doubt_and_passes_no_gate(run, build, charges):
    texts = ["charge('plenty')", "charge(1, 2)", "charge(euros=1)", "charge.forward(1)", "charge.original(1)"]
    model = Scripted(*map(code, [*texts, "final_answer('no')"]))
    assert (run(lambda: str(wrap(build(model=model)).run("Pay."))).result, charges) == ("no", [])
    assert model.asked[-1].count("Error:") >= len(texts)


def test_a_rejection_stops_the_code_that_asked(run, fleet, build, charges):
    model = Scripted(code("charge(500)\nfinal_answer('paid')"), code("final_answer('unpaid')"))
    agent = wrap(build(model=model), tools=REVIEWED)
    run(lambda: str(agent.run("Pay.")))
    fleet.reject(fleet.reviews()[0].id, reason="Too dear")
    assert (run(lambda: str(agent.run("Pay."))).result, charges, "Too dear" in model.asked[1]) == ("unpaid", [], True)


def test_plans_calls_in_text_and_a_tool_that_is_added_later_are_recorded(run, build, charges):
    calls = [json.dumps({"name": name, "arguments": given}) for name, given in (CHARGE, ("final_answer", "paid"))]
    model = Scripted("A plan.", *calls)
    agent = wrap(build(smolagents.ToolCallingAgent, model, tools=(), planning_interval=5))

    def chat():
        agent.tools["charge"] = build().tools["charge"]
        return str(agent.run("Pay."))

    assert (run(chat).result, charges, len(model.asked)) == ("paid", [500], 3)


def test_what_cannot_be_gated_is_refused_with_its_remedy(build):
    class Remote(smolagents.PythonExecutor):
        send_tools = send_variables = __call__ = None

    with pytest.raises(BadInput, match='executor_type="local"'):
        wrap(build(executor=Remote()))
    with pytest.raises(BadInput, match="wrapped already"):
        wrap(wrap(build()))
    with pytest.raises(BadInput, match="CodeAgent or ToolCallingAgent"):
        wrap(Scripted())
    with pytest.raises(UsageError, match="outside a run"):
        wrap(build()).run("Pay.")


def test_in_async_code_it_is_refused_unless_it_has_a_thread(build, url):
    agent = wrap(build(model=Scripted(code("final_answer('ok')"))))

    @becalm.agent
    async def subject():
        with pytest.raises(smolagents.AgentGenerationError, match="would block every run"):
            agent.run("Hello.")
        return str(await sync.in_thread(agent.run, "Hello."))

    assert becalm.run(subject, url=url).result == "ok"
