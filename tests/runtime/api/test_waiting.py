import asyncio
import uuid
from datetime import UTC

import pytest
from support.embedded import advance_clock, work, working
from support.errands import go_on, look, send
from support.processes import eventually, reaches
from support.world import did, wait_at

import becalm
from becalm.errors import BadInput, Conflict
from becalm.runtime import checkpoint


@becalm.agent
async def listener():
    heard = [await becalm.receive("news")]
    try:
        heard.append(await becalm.receive("news", timeout=0))
    except TimeoutError:
        return heard


@pytest.mark.parametrize("when", ["before", "during", "after"])
def test_a_message_sent_around_the_parking_is_received_once(fleet, url, monkeypatch, when):
    def send_while_parking(ex):
        fleet.send("r", "news", "hello", id="m")
        return last_write(ex)

    last_write = checkpoint.last_write
    fleet.start(listener, id="r")
    if when == "before":
        fleet.send("r", "news", "hello", id="m")
    if when == "during":
        monkeypatch.setattr(checkpoint, "last_write", send_while_parking)
    work(url, listener)
    if when == "after":
        assert fleet.show("r").status == "waiting"
        fleet.send("r", "news", "hello", id="m")
        work(url, listener)
    assert not fleet.send("r", "news", "hello", id="m").new
    assert fleet.result("r", timeout=0) == ["hello"]


def test_messages_come_in_order_by_topic_and_with_their_types(fleet, url):
    @becalm.agent
    async def sorter():
        return [await becalm.receive(topic) for topic in ("b", "a", "a")]

    fleet.start(sorter, id="r")
    for topic, value in (("a", (1, 2)), ("a", {3}), ("b", b"x")):
        fleet.send("r", topic, value)
    work(url, sorter)
    assert fleet.result("r", timeout=0) == [b"x", (1, 2), {3}]
    with pytest.raises(Conflict, match="would never receive"):
        fleet.send("r", "a", 1)


async def by_sleep():
    await becalm.sleep("1h")
    raise TimeoutError


@pytest.mark.parametrize(
    "wait",
    [by_sleep, lambda: becalm.receive("never", timeout="1h"), lambda: asyncio.wait_for(becalm.receive("never"), 3600)],
    ids=["sleep", "receive", "wait_for"],
)
def test_a_deadline_fires_after_a_pause_or_a_crash_at_any_point_of_parking(harness, wait):
    @becalm.agent
    async def waiter():
        try:
            await wait()
        except TimeoutError:
            return "fired"

    report = harness.stress(waiter)
    assert report.run.result == "fired"
    assert any(when.startswith("a crash as the run became waiting") for when in report.interruptions)


def test_a_deadline_outlives_a_killed_worker_and_keeps_its_time(cli, fleet, world):
    cli.write("""
        @becalm.step
        async def stumble():
            die_once("waiting")

        @becalm.agent
        async def waiter():
            sleeping = asyncio.ensure_future(becalm.sleep("1h"))
            await becalm.uuid()
            await becalm.uuid()
            await stumble()
            await sleeping
    """)
    fleet.start("waiter", id="r")
    cli.work(status=-9)
    advance_clock(fleet, 3601)
    cli.work()
    assert fleet.show("r").status == "done"


def test_a_timeout_on_a_message_does_not_count_held_time_but_a_sleep_does(fleet, url):
    @becalm.agent
    async def waiter(how):
        await (becalm.sleep("1h") if how == "sleep" else becalm.receive("never", timeout="1h"))

    for how in ("sleep", "receive"):
        fleet.start(waiter, how, id=how)
    work(url, waiter)
    hold = fleet.pause(all=True, reason="Test").hold
    advance_clock(fleet, 7200)
    fleet.resume(hold)
    work(url, waiter)
    assert (fleet.show("sleep").status, fleet.show("receive").status) == ("done", "waiting")
    advance_clock(fleet, 3600)
    work(url, waiter)
    assert fleet.show("receive").error.startswith("TimeoutError: No message came on never")


def test_now_and_uuid_are_the_same_in_every_replay_and_replaying_tells_which_it_is(harness):
    passes = []

    @becalm.agent
    async def stamper():
        before = becalm.replaying()
        values = await becalm.now(), await becalm.uuid(), await becalm.uuid()
        passes.append((before, values))
        await becalm.receive("go")
        return becalm.replaying()

    run = harness.run(stamper)
    harness.advance("1d")
    assert go_on(harness, run).result is False
    (live, values), (replaying, again) = passes
    assert (live, replaying, again) == (False, True, values)
    assert (values[0].tzinfo, type(values[1])) == (UTC, uuid.UUID)
    assert values[1] != values[2]


def test_artifacts_are_kept_replaced_and_not_saved_again_by_a_replay(fleet, url, world):
    @becalm.step
    def draw():
        becalm.save_artifact("plot.png", b"\x89\x00")

    @becalm.agent
    async def author():
        did("passes", "one")
        becalm.save_artifact("draft.md", f"Draft of pass {len(world.lines('passes'))}")
        await draw()
        await becalm.receive("go")
        becalm.save_artifact("plot.png", b"new")

    fleet.start(author, id="r")
    work(url, author)
    assert (fleet.artifact("r", "draft.md"), fleet.artifact("r", "plot.png")) == (b"Draft of pass 1", b"\x89\x00")
    fleet.send("r", "go", None)
    work(url, author)
    assert (fleet.artifact("r", "draft.md"), fleet.artifact("r", "plot.png")) == (b"Draft of pass 1", b"new")


def test_an_artifact_that_is_not_text_or_bytes_is_refused(harness):
    @becalm.agent
    async def author():
        with pytest.raises(BadInput, match="text or bytes"):
            becalm.save_artifact("draft", {"a": 1})

    assert harness.run(author).status == "done"


def test_each_cycle_of_an_endless_agent_gets_a_new_key_and_a_new_review(fleet, url, world):
    @becalm.effect(review=True, idempotent_for="24h")
    async def charge(cents):
        did("keys", becalm.idempotency_key())

    @becalm.agent
    async def subscription():
        await charge(999)
        becalm.continue_as_new()

    fleet.start(subscription, id="r")
    reviews = []
    for cycle in range(3):
        work(url, subscription)
        assert len(world.lines("keys")) == cycle
        reviews.append(fleet.show("r").pending[0].ref)
        fleet.approve(reviews[-1])
    work(url, subscription)
    assert len(set(world.lines("keys"))) == len(set(reviews)) == 3


def test_messages_children_artifacts_and_spend_carry_over_into_a_new_cycle(fleet, url, world):
    @becalm.step
    async def think():
        becalm.spend(usd="0.25")

    @becalm.agent
    async def helper():
        return await look("for the parent")

    @becalm.agent
    async def relay(child: becalm.Child[str] | None = None):
        await think()
        if child is None:
            becalm.save_artifact("notes", await becalm.receive("mail"))
            becalm.continue_as_new(await becalm.spawn(helper))
        return await child.result(), await becalm.receive("mail")

    fleet.start(relay, id="r")
    for text in ("first", "second"):
        fleet.send("r", "mail", text)
    work(url, relay, helper)
    run = fleet.show("r")
    assert fleet.result("r", timeout=0) == ("saw for the parent", "second")
    assert (str(run.usd.normalize()), fleet.artifact("r", "notes")) == ("0.5", b"first")
    assert [call.name for call in run.timeline] == ["think", "result", "receive mail"]


def test_continue_as_new_cannot_be_caught_and_carried_on_from(harness, world):
    @becalm.agent
    async def stubborn(cycle=0):
        if cycle == 0:
            try:
                becalm.continue_as_new(1)
            except BaseException:
                await send("after the end")
        return cycle

    assert (harness.run(stubborn).result, world.lines("sends")) == (1, [])


def test_status_and_show_say_when_no_live_worker_knows_the_agent(cli, fleet, url):
    fleet.start("stranger", id="r")
    with working(url, listener):
        assert "No live worker knows the agent stranger" in cli("show", "r").stdout
        assert "stranger" in next(line for line in cli("status").stdout.splitlines() if "o live worker" in line)


def test_a_message_reaches_a_run_that_is_still_on_its_worker(fleet, url, world):
    @becalm.step
    async def busy():
        await wait_at("work")

    @becalm.agent
    async def multitasker():
        working_on_it = asyncio.ensure_future(busy())
        await look(await becalm.receive("news"))
        world.open("work")
        await working_on_it

    fleet.start(multitasker, id="r")
    with working(url, multitasker):
        world.arrival("work")
        fleet.send("r", "news", "hello")
        reaches(fleet, "r", "done")
    assert world.lines("looks") == ["hello"]


def test_a_sleep_ends_when_the_stores_clock_jumps_while_its_run_is_on_a_worker(fleet, url, world):
    @becalm.step
    async def busy():
        await wait_at("work")

    @becalm.agent
    async def multitasker():
        await asyncio.gather(becalm.sleep("1h"), busy())

    fleet.start(multitasker, id="r")
    with working(url, multitasker):
        eventually(lambda: fleet.show("r").timeline, "the sleep to begin")
        advance_clock(fleet, 3601)
        world.open("work")
        reaches(fleet, "r", "done")


def test_a_message_that_reaches_another_branch_after_continue_as_new_is_still_unread(fleet, url):
    @becalm.agent
    async def selector(heard: list[str]):
        if len(heard) < 2:
            listeners = [asyncio.create_task(becalm.receive(topic)) for topic in ("mail", "news")]
            done, _ = await asyncio.wait(listeners, return_when=asyncio.FIRST_COMPLETED)
            becalm.continue_as_new(heard + [task.result() for task in done])
        return sorted(heard)

    fleet.start(selector, [], id="r")
    for topic in ("mail", "news"):
        fleet.send("r", topic, topic)
    work(url, selector)
    assert fleet.result("r", timeout=0) == ["mail", "news"]


def test_a_pause_does_not_lose_an_effect_that_the_agent_starts_as_it_returns(harness):
    tasks = []

    @becalm.agent
    async def hasty():
        await look("around")
        tasks.append(asyncio.create_task(send("goodbye")))

    harness.fake(look, lambda *args, **kwargs: "seen")
    harness.fake(send, lambda *args, **kwargs: None)
    assert [call.name for call in harness.stress(hasty).run.timeline] == ["look", "send"]
