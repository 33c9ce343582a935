"""Sessions of the SDK's real program against a local model. Requests and tool runs are counted outside becalm."""

import json
import re
from dataclasses import replace
from decimal import Decimal
from types import SimpleNamespace

import claude_agent_sdk as sdk
import psutil
import pytest
from support.embedded import work, working
from support.faults import kill
from support.llm.claude import Plans, bash, subagent
from support.llm.server import Fault, answer, script
from support.llm.wires import CACHED, FRESH, OUTPUT
from support.processes import eventually, reaches
from support.world import block_at, did

import becalm
from becalm.errors import BadInput
from becalm.integrations import Price
from becalm.integrations.claude_agent_sdk import wrap
from becalm.integrations.claude_agent_sdk.replies import Assembly, as_stream, pieces

KEY = "sk-ant-of-the-worker"
MODEL = "claude-opus-5-6"
PRICES = {MODEL: Price(input=1000, output=1000)}
ANSWER_USD = Decimal(FRESH + CACHED + OUTPUT) / 1000
OPTIONS = sdk.ClaudeAgentOptions(model=MODEL, allowed_tools=["Bash", "Read", "Write", "Edit", "Agent"])


@pytest.fixture(autouse=True)
def local_model(server, monkeypatch):
    server.plans = Plans()
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)


@pytest.fixture
def mark(world):
    """A command that leaves its word in the world, and prints it."""
    return lambda word: bash(f"echo {word} | tee -a {world.folder}/ran")


def coder(options=OPTIONS, seen=None, **wrapping):
    query = wrap(sdk.query, prices=PRICES, **wrapping)

    @becalm.agent
    async def coder(prompt):
        messages = [message async for message in query(prompt=prompt, options=options)]
        if seen is not None:
            seen[:] = messages
        return messages[-1].result

    return coder


def run(fleet, url, agent, prompt=None, id="r"):
    if prompt is not None:
        fleet.start(agent, prompt, id=id)
    work(url, agent)
    return fleet.show(id)


def wait_at(world, door):
    return f"echo $$ >> {world.folder}/at-{door}; until [ -e {world.folder}/open-{door} ]; do sleep 0.02; done"


def programs():
    found = psutil.Process().children(recursive=True)
    return [each for each in found if each.status() != psutil.STATUS_ZOMBIE and "claude" in each.name()]


def said(messages):
    """What a user's loop sees of the conversation."""
    talk = (each for each in messages if isinstance(each, sdk.AssistantMessage | sdk.UserMessage))
    return anonymous(repr([each.content for each in talk]))


def anonymous(text):
    text = re.sub(r"toolu_[0-9a-f]{32}|agentId: \w+|(duration_ms|tool_uses): \d+|\ba[0-9a-f]{16}\b", "", text)
    return re.sub(r"/[\w./-]*/(workspace|beside|files)\b", "", text)


def test_a_pause_at_every_boundary_changes_no_request_and_repeats_no_tool(fleet, url, server, world, mark):
    prompt = script(
        [("Write", {"file_path": "a.txt", "content": "old\n"}), mark("one")],
        ("Edit", {"file_path": "a.txt", "old_string": "old", "new_string": "new"}),
        subagent([mark("two"), mark("three")]),
        bash("cat a.txt"),
    )
    calm, paused, pausing = [], [], []

    def pause(*_):
        if pausing:
            fleet.pause(all=True, reason="test", wait=False)

    async def after_a_tool(*_):
        pause()
        return {}

    options = replace(OPTIONS, hooks={"PostToolUse": [sdk.HookMatcher(hooks=[after_a_tool])]})
    assert run(fleet, url, coder(options, calm), prompt, "calm").result.endswith("| new")
    undisturbed, server.requests, server.on_request = server.requests, [], pause
    pausing.append(True)
    agent, pauses = coder(options, paused), 0
    fleet.start(agent, prompt, id="r")
    while run(fleet, url, agent).status != "done":
        assert programs() == []
        (hold,) = fleet.holds(lifted=0)
        fleet.resume(hold.id)
        pauses += 1
    assert pauses == 7 + 7  # After each request, and after each tool.
    assert world.lines("ran") == ["one", "two", "three"] * 2
    assert said(paused) == said(calm)
    assert [(each.name, each.turn) for each in server.requests] == [(each.name, each.turn) for each in undisturbed]
    last, last_undisturbed = (
        anonymous(json.dumps(each[-1].body["messages"])) for each in (server.requests, undisturbed)
    )
    assert last == last_undisturbed
    assert (paused[-1].num_turns, paused[-1].total_cost_usd) == (5, float(7 * ANSWER_USD))


def test_a_permission_request_waits_in_the_inbox_with_no_program_running(fleet, url, server, world, mark):
    policy = becalm.Review(when=lambda: False, editable=["command"])
    agent = coder(replace(OPTIONS, allowed_tools=[]), tools={"Bash": becalm.effect(review=policy)})
    run(fleet, url, agent, script([bash("echo harmless"), mark("one")], subagent([mark("two"), mark("three")])))
    decisions = [
        fleet.approve,
        lambda id: fleet.reject(id, reason="Not that."),
        lambda id: fleet.approve(id, edit=mark("edited")[1]),
    ]
    for decide, word in zip(decisions, ("one", "two", "three"), strict=True):
        (review,) = fleet.reviews()
        assert (review.args, programs()) == (mark(word)[1], [])
        decide(review.id)
        detail = run(fleet, url, agent)
    rejected = "A reviewer did not approve this call, so it did not run. The reason: Not that."
    assert detail.result.startswith(answer("harmless", "one"))
    assert answer(rejected, "edited") in detail.result
    assert (world.lines("ran"), server.turns(), server.turns("sub")) == (["one", "edited"], [0, 1, 2], [0, 1])
    sent = json.dumps(server.requests[-2].body["messages"])
    assert "A reviewer changed these arguments" in sent
    assert "already_recorded" not in sent


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_a_budget_stops_a_session_before_the_request_that_it_has_no_room_for(fleet, url, server, world, mark):
    agent = coder(reserve_usd=ANSWER_USD)
    fleet.set_budget("cap", all=True, usd=ANSWER_USD * Decimal("2.5"))
    assert run(fleet, url, agent, script(mark("one"), mark("two"), mark("three"))).status == "paused"
    assert (server.turns(), world.lines("ran")) == ([0, 1], ["one", "two"])
    assert fleet.show("r").usd == 2 * ANSWER_USD


def test_a_kill_ends_the_program_and_repeats_only_what_was_cut_off_and_is_a_step(cli, fleet, server, world, mark):
    cli.write(f"""
        import claude_agent_sdk as sdk
        from becalm.integrations.claude_agent_sdk import wrap

        async def after_writing(*_):
            did("written", "x")
            die_once("write")
            return {{}}

        @becalm.agent
        async def coder(prompt):
            hooks = {{"PostToolUse": [sdk.HookMatcher("Edit", [after_writing])]}}
            options = sdk.ClaudeAgentOptions(allowed_tools={OPTIONS.allowed_tools}, hooks=hooks)
            return [message async for message in wrap(sdk.query)(prompt=prompt, options=options)][-1].result
    """)
    cli.env |= {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": KEY}
    stuck = bash(f"echo half >> a.txt; echo $$ >> {world.folder}/at-door; sleep 100")
    edit = ("Edit", {"file_path": "a.txt", "old_string": "x", "new_string": "xy"})
    prompt = script([("Write", {"file_path": "a.txt", "content": "x"}), mark("one")], edit, stuck, bash("cat a.txt"))
    fleet.start("coder", prompt, id="r")

    def killed(worker):
        left = psutil.Process(worker.pid).children(recursive=True)
        assert any("claude" in each.name() for each in left)
        kill(worker)
        eventually(lambda: all(not each.is_running() or each.status() == "zombie" for each in left))

    server.on_request = lambda request: server.turns() == [0, 1] and block_at("model")
    first = cli.worker()
    world.arrival("model")
    killed(first)
    world.open("model")
    cli.worker().wait()
    third = cli.worker()
    world.arrival("door")
    killed(third)
    cli.worker()
    reaches(fleet, "r", "in_doubt")
    fleet.resolve("r", happened=True, result="It ran.")
    assert reaches(fleet, "r", "done").result.endswith("| It ran. | xy")
    assert server.turns() == [0, 1, 1, 2, 3, 4]
    assert [len(world.lines(log)) for log in ("ran", "written", "at-door")] == [1, 2, 1]


def test_the_key_stays_with_the_worker_and_the_proxy_answers_only_its_session(fleet, url, server, monkeypatch):
    monkeypatch.setenv("BECALM_URL", url)
    keys = []
    server.admits = lambda method, path, headers, content: keys.append(headers["x-api-key"]) or True
    look = "env; tr '\\0' '\\n' < /proc/$CLAUDE_PID/environ"
    knock = (
        "cat $HOME/url | xargs -I @ curl -s -o /dev/null -w '%{http_code}' -H 'x-api-key: other' -d '{}' @/v1/messages"
    )
    find = "tr '\\0' '\\n' < /proc/$CLAUDE_PID/environ | sed -n s/^ANTHROPIC_BASE_URL=//p > $HOME/url"
    options = replace(OPTIONS, env={"MINE": "given"})
    seen = run(fleet, url, coder(options), script([bash(look), bash(f"{find}; {knock}")])).result
    assert "MINE=given" in seen
    assert seen.endswith("| 401")
    assert keys == [KEY, KEY]
    assert [each for each in (KEY, "BECALM_URL") if each in repr(fleet.export("r"))] == []


def test_nothing_that_a_tool_leaves_behind_outlives_its_call(fleet, url, server, world):
    daemon = f"(setsid env -i sh -c 'echo $$ > {world.folder}/at-daemon; exec sleep 100' >/dev/null 2>&1 &)"
    alive = []
    server.on_request = lambda request: alive.extend(psutil.pid_exists(int(pid)) for pid in world.lines("at-daemon"))
    prompt = script(bash(f"{daemon}; until [ -s {world.folder}/at-daemon ]; do sleep 0.02; done"))
    assert (run(fleet, url, coder(), prompt).status, alive) == ("done", [False])
    offered = {tool["name"]: tool for tool in server.requests[0].body["tools"]}
    assert "run_in_background" not in offered["Bash"]["input_schema"]["properties"]
    assert offered.keys() & {"Workflow", "ScheduleWakeup", "AskUserQuestion"} == set()


def test_an_interrupted_step_is_ended_and_runs_again_from_its_files(fleet, url, world):
    agent = coder(tools={"Bash": becalm.step})
    fleet.start(agent, script(bash(f"echo x >> log; {wait_at(world, 'door')}; cat log")), id="r")
    with working(url, agent):
        (pid,) = world.arrival("door")
        fleet.pause(all=True, id="h", reason="test", interrupt_steps="1ms")
        assert (psutil.pid_exists(pid), programs()) == (False, [])
        world.open("door")
        fleet.resume("h")
        assert reaches(fleet, "r", "done").result == answer("x")


def test_own_tools_hooks_and_permission_callback_run_inside_the_tools_call(fleet, url, world, mark):
    @sdk.tool("charge", "Charges a card.", {"cents": int})
    async def charge(args):
        did("charges", becalm.idempotency_key())
        if len(world.lines("charges")) == 1:
            raise ConnectionError("The line went dead.")
        return {"content": [{"type": "text", "text": "paid"}]}

    @sdk.tool("look", "Looks something up.", {})
    async def look(args):
        raise LookupError(f"No {await becalm.ask('What for?')}.")

    async def can_use_tool(name, input, context):
        return sdk.PermissionResultDeny(message="No shell.") if name == "Bash" else sdk.PermissionResultAllow()

    async def before(asked, id, context):
        becalm.emit(asked["tool_name"])
        return {}

    options = sdk.ClaudeAgentOptions(
        mcp_servers={"shop": sdk.create_sdk_mcp_server("shop", tools=[charge, look])},
        can_use_tool=can_use_tool,
        hooks={"PreToolUse": [sdk.HookMatcher(hooks=[before])]},
    )
    agent = coder(options, tools={"mcp__shop__look": becalm.step})
    prompt = script([("mcp__shop__charge", {"cents": 5}), ("mcp__shop__look", {}), mark("never"), ("no such", {})])
    assert run(fleet, url, agent, prompt).status == "in_doubt"
    fleet.resolve("r", happened=False)
    run(fleet, url, agent)
    fleet.answer(fleet.reviews()[0].id, "lamp")
    assert run(fleet, url, agent).result == answer("paid", "No lamp.", "No shell.", "No such tool available: no such")
    assert (len(world.lines("charges")), len(set(world.lines("charges"))), world.lines("ran")) == (2, 1, [])
    assert "Bash" in [chunk.value for chunk in fleet.stream("r")]


def test_a_client_keeps_its_conversation_across_a_park_between_turns(fleet, url, server, world, mark):
    Client = wrap(sdk.ClaudeSDKClient)

    @becalm.agent
    async def chat(prompt):
        async with Client(OPTIONS) as client:
            await client.query(prompt)
            first = [message async for message in client.receive_response()][-1]
            await client.query(await becalm.receive("next"))
            second = [message async for message in client.receive_response()][-1]
        fork = replace(OPTIONS, resume=first.session_id, fork_session=True)
        third = [message async for message in wrap(sdk.query)(prompt="And a fork.", options=fork)][-1]
        return [first.session_id == second.session_id, first.session_id == third.session_id]

    run(fleet, url, chat, script(mark("one")))
    fleet.send("r", "next", "And then?")
    assert run(fleet, url, chat).result == [True, False]
    assert (server.turns(), world.lines("ran")) == ([0, 1, 1, 1], ["one"])
    assert re.findall(r"All is done: one|And then\?|And a fork", json.dumps(server.requests[-1].body["messages"])) == [
        *("All is done: one", "And then?", "All is done: one", "And a fork")
    ]
    assert "".join(chunk.value for chunk in fleet.stream("r") if chunk.kind == "text") == answer("one") * 3


def test_stopping_a_turn_lets_its_effect_finish_and_the_conversation_go_on(fleet, url, server, world):
    Client = wrap(sdk.ClaudeSDKClient)

    @becalm.agent
    async def chat(prompt):
        async with Client(OPTIONS) as client:
            async with becalm.stoppable():
                await client.query(prompt)
                [message async for message in client.receive_response()]
            becalm.emit("stopped")
            await client.query("Try again.")
            return [message async for message in client.receive_response()][-1].result

    fleet.start(chat, script(bash(f"{wait_at(world, 'door')}; echo sent | tee -a {world.folder}/ran")), id="r")
    with working(url, chat):
        world.arrival("door")
        fleet.stop_turn("r")
        next(chunk for chunk in fleet.stream("r") if chunk.value == "stopped")
        world.open("door")
        assert reaches(fleet, "r", "done", "in_doubt", "failed").result == answer("sent")
    assert world.lines("ran") == ["sent"]


def test_passing_faults_are_retried_and_a_refused_key_fails_the_run_until_retry(fleet, url, server, world, mark):
    server.faults[0] += [Fault(status=500), Fault(status=429)]
    server.faults[1] += [Fault(status=401), Fault(error_event=True)]
    agent = coder()
    failed = run(fleet, url, agent, script(mark("one")))
    assert (failed.status, "HTTP 401" in failed.because, KEY in failed.because) == ("failed", True, False)
    assert [(limit.scope, limit.learnt_rate is not None) for limit in fleet.limits()] == [("--uses anthropic", True)]
    fleet.retry("r")
    assert run(fleet, url, agent).result == answer("one")
    assert (server.turns(), world.lines("ran")) == ([0, 0, 0, 1, 1, 1], ["one"])


def test_max_turns_counts_across_pauses(fleet, url, server, world, mark):
    agent = coder(replace(OPTIONS, max_turns=2))
    server.on_request = lambda request: request.turn == 0 and fleet.pause(all=True, reason="test", id="h", wait=False)
    run(fleet, url, agent, script([mark("one"), mark("two")], mark("three"), mark("never")))
    fleet.resume("h")
    assert "Reached maximum number of turns (2)" in run(fleet, url, agent).because
    assert (server.turns(), world.lines("ran"), programs()) == ([0, 1], ["one", "two", "three"], [])


def test_structured_output_survives_a_pause(fleet, url, server):
    seen, schema = [], {"type": "object", "properties": {"n": {"type": "integer"}}}
    agent = coder(replace(OPTIONS, output_format={"type": "json_schema", "schema": schema}), seen)
    server.on_request = lambda request: request.turn == 0 and fleet.pause(all=True, reason="test", id="h", wait=False)
    run(fleet, url, agent, script(("StructuredOutput", {"n": 3})))
    fleet.resume("h")
    run(fleet, url, agent)
    assert seen[-1].structured_output == {"n": 3}


def test_a_summary_of_a_long_conversation_is_metered_and_can_be_paused(fleet, url, server, world, mark):
    usage = {"input_tokens": 990_000, "output_tokens": 10}
    server.faults[1].append(Fault(fields={"usage": usage}))
    kinds = []

    def admits(method, path, headers, content):
        kinds.append(headers["x-claude-code-request-class"])
        if kinds == ["main", "main", "compaction"]:
            server.plans = SimpleNamespace(get=lambda *_: script())
            fleet.pause(all=True, reason="test", id="h", wait=False)
        return True

    server.admits, agent = admits, coder()
    assert run(fleet, url, agent, script(mark("one"), mark("two"))).status == "paused"
    fleet.resume("h")
    detail = run(fleet, url, agent)
    # The program asks for a summary a second time, since the first is not in the form that it wants.
    assert kinds == ["main", "main", "compaction", "compaction", "main"]
    assert (detail.status, world.lines("ran")) == ("done", ["one", "two"])
    assert detail.usd == 4 * ANSWER_USD + Decimal("990.01")


def test_an_answer_survives_being_streamed_and_cut_into_pieces():
    uses = [{"type": "tool_use", "id": id, "name": "Read", "input": {"file_path": "é"}} for id in "ab"]
    content = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, uses[0], {"type": "text", "text": "And"}]
    message = {"id": "m", "content": [*content, uses[1]], "stop_reason": "tool_use", "usage": {"output_tokens": 2}}
    assembly = Assembly()
    for event in re.findall(r"^data: (.*)", as_stream(message).decode(), re.MULTILINE):
        assembly.add(json.loads(event))
    assert assembly.message == message
    assert [each["content"] for each in pieces(message)] == [content[:2], [content[2], uses[1]]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cwd": "/"}, "outside the run's workspace"),
        ({"resume": "elsewhere"}, "only a session that this code has run"),
        ({"session_store": sdk.InMemorySessionStore()}, "journal keeps the transcript"),
        ({"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}, "meters only Anthropic's own API"),
        ({"cli_path": "/no/such/claude"}, "No such file"),
    ],
)
def test_options_that_cannot_work_name_the_cause(fleet, url, server, options, cause):
    detail = run(fleet, url, coder(replace(OPTIONS, **options)), "Hello")
    assert (detail.status, cause in detail.because, server.requests) == ("failed", True, [])


def test_wrap_refuses_what_it_cannot_gate():
    with pytest.raises(BadInput, match="query = wrap"):
        wrap(OPTIONS)
    with pytest.raises(BadInput, match=r"no such tool.*Bash"):
        wrap(sdk.query, tools={"bash": becalm.step})
