"""A conversation is one run: messages start or reach it, and its user can stop a turn."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import shop
from support.embedded import work, working
from support.processes import eventually, reaches
from support.world import did, lines

import becalm
from becalm.errors import BadInput, Conflict
from becalm.runtime.gate import stops
from becalm.runtime.scheduler import turns

pytestmark = pytest.mark.usefixtures("world")
one_store = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


@becalm.effect
def say(what):
    did("said", what)


@becalm.effect(review=True)
def refund(text, door):
    did("said", "refund")


WORK = {"refund": refund}


@becalm.agent(name="chat")
async def awaiting():
    while (text := await becalm.receive("message")) != "bye":
        async with becalm.stoppable() as turn:
            await WORK.get(text, shop.browse)(text, "never" if text == "slow" else None)
            await say(f"answered {text}")
        if turn.stopped:
            await say(f"stopped {text}")


@becalm.agent(name="chat")
def blocking():
    def answer(text):
        WORK.get(text, shop.browse)(text, "never" if text == "slow" else None)
        say(f"answered {text}")

    while (text := becalm.receive("message")) != "bye":
        with becalm.stoppable() as turn, ThreadPoolExecutor() as pool:
            pool.submit(answer, text).result()
        if turn.stopped:
            say(f"stopped {text}")


def test_messages_that_race_to_start_a_conversation_all_reach_one_run(fleet, url):
    with ThreadPoolExecutor(4) as pool:
        sent = list(pool.map(lambda n: fleet.start_or_send(awaiting, "c", "message", n % 3, id=f"m{n % 3}"), range(6)))
    work(url, awaiting)
    assert (sum(each.new for each in sent), len(fleet.ls())) == (3, 1)
    assert sorted(lines("said")) == ["answered 0", "answered 1", "answered 2"]


@one_store
def test_a_refused_message_starts_nothing_and_another_agents_run_gets_none(fleet):
    with pytest.raises(BadInput):
        fleet.start_or_send(awaiting, "c", "", "hi")
    fleet.start(shop.browser, "a", id="other")
    with pytest.raises(Conflict, match="the agent browser"):
        fleet.start_or_send(awaiting, "other", "message", "hi")
    assert [run.id for run in fleet.ls()] == ["other"]


@pytest.mark.parametrize("chat", [awaiting, blocking], ids=["async", "def"])
def test_a_stop_ends_only_its_own_turn_and_a_replay_agrees(fleet, url, world, chat):
    def tell(text):
        fleet.start_or_send(chat, "c", "message", text)

    tell("slow")
    with working(url, chat):
        world.arrival("never")
        fleet.stop_turn("c")
        fleet.stop_turn("c")
        eventually(lambda: lines("said"))
    fleet.stop_turn("c")  # Too late for that turn, and too early for the next.
    tell("quick")
    tell("refund")
    work(url, chat)
    fleet.pause("c", reason="test", id="h")
    fleet.stop_turn("c")
    fleet.approve(fleet.reviews()[0].id)
    fleet.resume("h", wait=False)
    work(url, chat)
    tell("bye")
    work(url, chat)
    assert (fleet.show("c").status, lines("pages")) == ("done", ["slow", "quick"])
    assert lines("said") == ["stopped slow", "answered quick", "stopped refund"]
    assert fleet.stop_turn("c").runs == []


@one_store
@pytest.mark.parametrize("form", ["def", "to_thread"])
def test_a_stop_that_meets_a_busy_thread_comes_to_the_same_in_a_replay(fleet, url, world, monkeypatch, form):
    monkeypatch.setattr(turns, "TURN_S", 0.01)
    done = threading.Event()

    def compute():
        did("at-busy", 1)
        done.wait()

    def plain():
        with becalm.stoppable() as turn:
            compute()
        say(f"stopped: {turn.stopped}")
        becalm.receive("go")

    async def threaded():
        async with becalm.stoppable() as turn:
            await asyncio.to_thread(compute)
        await say(f"stopped: {turn.stopped}")
        await becalm.receive("go")

    def is_taken():
        with fleet._store.read() as tx:
            return tx.value("SELECT count(*) FROM inbox WHERE kind = 'stop' AND taken = 1")

    agent = becalm.agent(plain if form == "def" else threaded)
    fleet.start(agent, id="c")
    with working(url, agent):
        world.arrival("busy")
        fleet.stop_turn("c")
        eventually(is_taken)
        time.sleep(5 * turns.TURN_S)  # Past this, the thread no longer has the turn.
        done.set()
        reaches(fleet, "c", "waiting")
    fleet.send("c", "go", None)
    work(url, agent)
    assert (fleet.show("c").status, len(lines("said"))) == ("done", 1)


@one_store
def test_a_replay_stops_a_thread_that_others_wait_for_at_a_lock(fleet, url, monkeypatch):
    monkeypatch.setattr(turns, "TURN_S", 0.01)
    monkeypatch.setattr(stops, "PATIENCE_S", 0.05)

    @becalm.agent
    def careful():
        lock = threading.Lock()

        def branch(number):
            with lock:
                refund(number, None)

        with becalm.stoppable() as turn, ThreadPoolExecutor() as pool:
            list(pool.map(branch, range(2)))
        say(f"stopped: {turn.stopped}")
        becalm.receive("go")

    fleet.start(careful, id="c")
    with working(url, careful):
        eventually(fleet.reviews)
        fleet.stop_turn("c")
        reaches(fleet, "c", "waiting")
        fleet.send("c", "go", None)
        reaches(fleet, "c", "done")
    assert lines("said") == ["stopped: True"]


@one_store
def test_a_stop_reaches_a_job_whose_own_submitter_has_ended(fleet, url):
    @becalm.agent
    def deep():
        pool = ThreadPoolExecutor()
        with becalm.stoppable():
            pool.submit(pool.submit, lambda: say(becalm.receive("late"))).result().result()
        becalm.receive("go")

    fleet.start(deep, id="c")
    work(url, deep)
    fleet.stop_turn("c")
    work(url, deep)
    assert [call.name for call in fleet.show("c").pending] == ["receive go"]
