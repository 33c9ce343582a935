import asyncio
import contextvars
import signal

import pytest
from support.embedded import work
from support.errands import go_on, look, send
from support.processes import eventually, reaches
from support.world import did

import becalm
from becalm.store import scopes
from becalm.store.runs import claims
from becalm.store.workers import workers


def release(body):
    """One deploy's version of the agent."""
    return becalm.agent(name="errand")(body)


@release
async def a_then_b():
    seen = [await look("a"), await look("b")]
    await becalm.receive("go")
    return seen


def deploy(harness, new, old=a_then_b):
    """Park a run under the old code, and wake it under the new."""
    assert harness.run(old, id="r").status == "waiting"
    harness.fleet.send("r", "go", None)
    return harness.run(new, id="r")


def test_a_comment_a_moved_function_and_a_change_after_the_pause_point_strand_no_run(cli, fleet, world):
    draft = """
        @becalm.step
        async def draft(topic):
            did("drafts", topic)
            return f"On {topic}"
    """
    cli.write(f"""{draft}
        @becalm.agent
        async def author():
            text = await draft("tides")
            await becalm.receive("go")
            return text
    """)
    fleet.start("author", id="r")
    cli.work()
    cli.write(draft, "drafting.py")
    cli.write("""
        from drafting import draft

        @becalm.agent(version="2")
        async def author():
            # The draft comes first.
            words = await draft(topic="tides")
            await becalm.receive("go")
            return words, await draft("winds")
    """)
    fleet.send("r", "go", None)
    cli.work()
    assert (fleet.show("r").result, world.lines("drafts")) == (["On tides", "On winds"], ["tides", "winds"])


def test_calls_that_swap_places_never_get_each_others_outcomes(harness, world):
    @release
    async def b_then_a():
        seen = {"b": await look("b"), "a": await look("a")}
        await becalm.receive("go")
        return seen

    assert deploy(harness, b_then_a).result == {"b": "saw b", "a": "saw a"}
    assert world.lines("looks") == ["a", "b"]


def test_a_pending_call_may_change(harness, world):
    @release
    async def asks_elsewhere():
        return await look("a"), await look("b"), await send("instead")

    assert deploy(harness, asks_elsewhere).status == "done"


@release
async def a_then_c():
    seen = [await look("a"), await look("c")]
    await becalm.receive("go")
    return seen


def test_a_refusal_shows_both_calls_runs_nothing_and_heals_with_a_rollback(fleet, url, world):
    fleet.start(a_then_b, id="r")
    work(url, a_then_b)
    fleet.send("r", "go", None)
    work(url, a_then_c)
    run = fleet.show("r")
    assert run.status == "refused"
    assert run.because.splitlines()[1:3] == ['  recorded  look(what="b")', '  now       look(what="c")']
    work(url, a_then_b)
    assert (fleet.result("r", timeout=0), world.lines("looks")) == (["saw a", "saw b"], ["a", "b"])


@pytest.mark.parametrize("how", ["ended", "raised"])
def test_an_agent_that_stops_short_of_its_journal_is_refused(harness, world, how):
    @release
    async def short():
        await look("a")
        if how == "raised":
            raise KeyError("b")

    run = deploy(harness, short)
    assert run.status == "refused"
    assert f"now       no call: the agent {how}" in run.because


def test_accept_lets_the_recorded_outcome_stand_in_every_later_replay(harness, world):
    @release
    async def twice():
        seen = [await look("a"), await look("c")]
        await becalm.receive("go")
        await becalm.receive("go")
        return seen

    assert "becalm accept r --name look" in deploy(harness, twice).because
    harness.fleet.accept("r", name="look")
    assert go_on(harness, harness.work("r")).result == ["saw a", "saw b"]
    assert world.lines("looks") == ["a", "b"]


def test_on_change_keep_lets_an_edited_prompt_through(harness, world):
    @becalm.step(on_change="keep")
    async def complete(prompt):
        did("prompts", prompt)
        return prompt

    def version(word):
        async def errand():
            first = await complete(f"{word} 1")
            await becalm.receive("go")
            return first, await complete(f"{word} 2")

        return release(errand)

    assert deploy(harness, version("Kindly"), version("Please")).result == ("Please 1", "Kindly 2")
    assert world.lines("prompts") == ["Please 1", "Kindly 2"]


@pytest.mark.parametrize(("item", "status"), [("lamp", "done"), ("desk", "refused")])
def test_a_parameter_can_be_ignored_after_it_was_recorded_and_the_others_still_count(harness, world, item, status):
    def version(item, trace, **options):
        @becalm.step(**options)
        async def fetch(item, trace):
            did("fetches", item)

        async def errand():
            await fetch(item, trace)
            await becalm.receive("go")

        return release(errand)

    assert deploy(harness, version(item, "t2", ignore="trace"), version("lamp", "t1")).status == status
    assert world.lines("fetches") == ["lamp"]


def test_patched_keeps_old_runs_on_the_old_path_and_new_runs_on_the_new(harness, world):
    @release
    async def with_a_check():
        checked = [await look("a"), becalm.patched("check") and await look("check"), await look("b")][1]
        await becalm.receive("go")
        await becalm.receive("go")
        return checked

    assert go_on(harness, deploy(harness, with_a_check)).result is False
    assert go_on(harness, go_on(harness, harness.run(with_a_check))).result == "saw check"


def test_patched_in_a_loop_takes_effect_from_where_the_run_stands(harness, world):
    def version(patch):
        async def errand():
            for n in range(3):
                await look(f"{'new' if patch and becalm.patched('wording') else 'old'} {n}")
                await becalm.receive("go")

        return release(errand)

    assert go_on(harness, go_on(harness, deploy(harness, version(True), version(False)))).status == "done"
    assert world.lines("looks") == ["old 0", "new 1", "new 2"]


def test_a_refused_run_is_still_refused_after_the_death_of_a_worker_that_was_trying_it(fleet, url, world):
    @release
    async def only_b():
        await look("b")

    fleet.start(a_then_b, id="r")
    work(url, a_then_b)
    fleet.send("r", "go", None)
    work(url, only_b)
    refused = fleet.show("r")
    with fleet._store.write() as tx:
        assert claims.claim(tx, "doomed", scopes.TRUE, 1)
        workers.remove(tx, "doomed")
    assert (fleet.show("r").status, fleet.show("r").because) == ("refused", refused.because)
    work(url, a_then_b)
    assert fleet.show("r").status == "done"


def test_a_sleep_that_a_deploy_adds_is_not_waited_for(fleet, url, world):
    @release
    async def polite():
        await look("a")
        await asyncio.sleep(3600)
        await look("b")
        await becalm.receive("go")

    fleet.start(a_then_b, id="r")
    work(url, a_then_b)
    fleet.send("r", "go", None)
    work(url, polite)
    assert fleet.show("r").status == "done"


def campaign(query, text):
    async def errand():
        await look("first")
        await look(query)
        sent = await send(text)
        await becalm.receive("go")
        return sent

    return release(errand)


def test_rewind_repeats_the_steps_from_the_first_difference_and_never_an_effect(harness, world):
    assert deploy(harness, campaign("fixed", "hello"), campaign("wrong", "hello")).status == "refused"
    harness.fleet.rewind("r")
    assert harness.work("r").result == "sent hello"
    assert (world.lines("looks"), world.lines("sends")) == (["first", "wrong", "fixed"], ["hello"])


@pytest.mark.parametrize(("same_effect", "sends"), [(True, ["hello"]), (False, ["hello", "hi"])])
def test_an_effect_that_changes_after_a_rewind_waits_for_a_person(harness, world, same_effect, sends):
    deploy(harness, campaign("fixed", "hi"), campaign("wrong", "hello"))
    harness.fleet.rewind("r")
    assert (harness.work("r").status, world.lines("sends")) == ("in_doubt", ["hello"])
    harness.fleet.resolve("r", happened=same_effect)
    assert (harness.work("r").result, world.lines("sends")) == (f"sent {sends[-1]}", sends)


def test_of_parallel_reworded_effects_the_one_in_the_same_place_takes_the_outcome(harness, world):
    def version(word):
        async def errand():
            sent = await asyncio.gather(send(f"{word} Ann"), send(f"{word} Bo"))
            await becalm.receive("go")
            return sent

        return release(errand)

    deploy(harness, version("Hi"), version("Hello"))
    harness.fleet.rewind("r")
    for same_effect in (False, True):
        assert harness.work("r").status == "in_doubt"
        harness.fleet.resolve("r", happened=same_effect, if_version=harness.fleet.show("r").pending[0].version)
    assert harness.work("r").result == ["sent Hi Ann", "sent Hello Bo"]


def test_a_step_that_a_rewind_repeats_sees_the_agents_context_variables(harness, world):
    tenant = contextvars.ContextVar("tenant", default="nobody")

    @becalm.step
    async def whose():
        did("tenants", tenant.get())

    def version(word):
        async def errand():
            tenant.set("acme")
            await asyncio.gather(look(word), whose())
            await becalm.receive("go")

        return release(errand)

    assert deploy(harness, version("fixed"), version("wrong")).status == "refused"
    harness.fleet.rewind("r")
    assert (harness.work("r").status, world.lines("tenants")) == ("done", ["acme", "acme"])


def test_rewind_to_a_number_repeats_the_later_steps_of_unchanged_code(harness, world):
    harness.run(campaign("second", "hello"), id="r")
    harness.fleet.rewind("r", to=1)
    assert go_on(harness, harness.work("r")).status == "done"
    assert (world.lines("looks"), world.lines("sends")) == (["first", "second", "second"], ["hello"])


def test_retry_after_a_fix_sets_aside_only_the_error_even_among_parallel_calls(harness, world):
    @becalm.step
    async def parse():
        raise KeyError("price")

    @release
    async def errand():
        await send("hello")
        return await asyncio.gather(look("a"), parse())

    assert harness.run(errand, id="r").status == "failed"
    harness.fake(parse, lambda: 5)
    harness.fleet.retry("r")
    assert harness.work("r").result == ["saw a", 5]
    assert (world.lines("looks"), world.lines("sends")) == (["a"], ["hello"])


def test_old_and_new_workers_side_by_side_each_finish_the_runs_that_they_can(cli, fleet, world):
    source = """
        @becalm.effect
        async def greet(run, word):
            did("greetings", f"{word} {run}")

        @becalm.agent
        async def greeter(run):
            await greet(run, WORD)
            await becalm.receive("go")
            return WORD
    """
    files = {word: cli.write(source.replace("WORD", repr(word)), f"{word}.py") for word in ("old", "new")}
    for word, file in files.items():
        for n in range(4):
            fleet.start("greeter", f"{word}-{n}", id=f"{word}-{n}")
        cli.work(file=file)
    workers = [cli.worker(file=file) for file in files.values()]
    eventually(lambda: len(fleet.workers()) == 2)
    for run in fleet.ls():
        fleet.send(run.id, "go", None)
    for run in fleet.ls():
        assert reaches(fleet, run.id, "done").result == run.id[:3]
    assert len(world.lines("greetings")) == 8
    for worker in workers:
        worker.send_signal(signal.SIGTERM)
    assert [worker.wait() for worker in workers] == [0, 0]


def test_a_growing_transcript_is_stored_once_even_across_pauses(fleet, url):
    @becalm.step
    async def reply(transcript):
        return {"role": "assistant", "content": f"{len(transcript):04} " * 400}

    @becalm.agent
    async def talker():
        transcript = becalm.state()["transcript"] = []
        for turn in range(60):
            transcript.append(await reply(transcript))
            if turn % 20 == 19:
                await becalm.receive("go")
        return [message["content"][:4] for message in transcript]

    fleet.start(talker, id="r")
    for _ in range(3):
        work(url, talker)
        fleet.send("r", "go", None)
    with fleet._store.read() as tx:
        assert tx.value("SELECT sum(length(body)) FROM journal") < 3 * 60 * 2000
    work(url, talker)
    assert fleet.result("r", timeout=0) == [f"{turn:04}" for turn in range(60)]


def test_a_patch_that_is_removed_in_two_deploys_keeps_its_answer_while_they_roll(harness, world):
    def version(stage):
        async def errand():
            is_new = becalm.patched("price")
            price = "old price" if stage == "if" and not is_new else "new price"
            await send("quote")
            for topic in "abcd":
                await becalm.receive(topic)
            await send(price)

        return release(errand)

    harness.run(version("if"), id="r")
    for topic, stage in zip("abc", ("bare", "if", "bare"), strict=True):
        harness.fleet.send("r", topic, None)
        harness.run(version(stage), id="r")
    harness.fleet.send("r", "d", None)
    assert harness.run(version("if"), id="r").status == "done"
    assert world.lines("sends") == ["quote", "new price"]


def test_new_code_cannot_reword_an_effect_that_did_not_happen_if_one_inside_it_did(harness, world):
    @becalm.effect
    async def order(note):
        await send("deposit")
        if note == "first":
            raise ConnectionError

    def version(note):
        async def errand():
            await order(note)

        return release(errand)

    assert harness.run(version("first"), id="r").status == "in_doubt"
    harness.fleet.resolve("r", happened=False)
    assert harness.run(version("second"), id="r").status == "refused"
    assert world.lines("sends") == ["deposit"]
