"""Plain `def` agents, and calls from threads, keep every promise."""

import asyncio
import os
import queue
import socket
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from itertools import count

import pytest
from support import shop
from support.embedded import advance_clock, work, working
from support.processes import eventually, reaches
from support.world import block_at, did, lines

import becalm
from becalm import sync
from becalm.errors import UsageError

pytestmark = pytest.mark.usefixtures("world")
one_store = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
_numbers = count()


@sync.step
def draw(what=None, door=None):
    """Never gives the same answer twice."""
    did("draws", what)
    if door:
        block_at(door)
    return next(_numbers)


@sync.effect
def send(what):
    did("sent", what)
    return what


def quiet(fleet):
    assert fleet.pause(all=True, reason="test", id="h", timeout="60s").quiet


def finish_after_a_replay(fleet, url, agent):
    """Park the run at `receive("go")`, and let another execution end it."""
    fleet.start(agent, id="r")
    work(url, agent)
    assert fleet.show("r").status == "waiting", fleet.show("r")
    fleet.send("r", "go", None)
    work(url, agent)
    assert fleet.show("r").status == "done", fleet.show("r")
    return fleet.result("r", timeout=0)


def test_every_kind_of_call_blocks_and_returns_its_value(fleet, url):
    @becalm.agent
    def child(number: int):
        return send(number * 2)

    @becalm.agent
    def lead(cycle=0):
        if not cycle:
            becalm.continue_as_new(1)
        becalm.save_artifact("draft", "text")
        made = [shop.browse("a"), sync.now().year > 2000, sync.uuid().version, becalm.patched("new")]
        sync.sleep("1h")
        return [*made, sync.receive("topic"), sync.ask("How many?", int), sync.spawn(child, 21).result()]

    fleet.start(lead, id="r")
    work(url, lead, child)
    advance_clock(fleet, 3601)
    fleet.send("r", "topic", "hello")
    work(url, lead, child)
    fleet.answer(fleet.reviews()[0].id, 3)
    work(url, lead, child)
    assert fleet.result("r", timeout=0) == ["a", True, 4, True, "hello", 3, 42]
    assert (lines("pages"), lines("sent"), fleet.artifact("r", "draft")) == (["a"], ["42"], b"text")


@one_store
@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_it_parks_whatever_it_catches(fleet, url, world, caught):
    @becalm.agent
    def stubborn():
        draw("first", "door")
        while True:
            with suppress(caught):
                return send("once")

    fleet.start(stubborn, id="r")
    with working(url, stubborn):
        world.arrival("door")
        fleet.pause(all=True, reason="test", id="h", wait=False)
        eventually(lambda: fleet.status().holds)
        assert not fleet.pause(all=True, reason="test", id="h", wait=False).quiet
        world.open("door")
        quiet(fleet)
        parked = fleet.show("r")
        assert (parked.status, [call.name for call in parked.pending], lines("sent")) == ("paused", ["send"], [])
        fleet.resume("h")
        assert fleet.result("r", timeout=60) == "once"
    assert (lines("draws"), lines("sent")) == (["first"], ["once"])


@one_store
def test_a_blocked_agent_delays_neither_other_runs_nor_a_pause(fleet, url, world):
    forever = threading.Lock()

    @becalm.agent
    def blocked():
        did("at-lock", 1)
        with forever:
            return send("late")

    with forever, working(url, blocked, shop.browser):
        fleet.start(blocked, id="locked")
        world.arrival("lock")
        fleet.start(shop.browser, "a", id="other")
        assert fleet.result("other", timeout=60) == ["a 1", "a 2"]
        quiet(fleet)
    eventually(lambda: not any(thread.name == "becalm run locked" for thread in threading.enumerate()))
    assert (fleet.show("locked").status, lines("sent")) == ("paused", [])


def with_map(branch):
    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(branch, range(7)))


def with_as_completed(branch):
    with ThreadPoolExecutor(8) as pool:
        return [future.result() for future in as_completed([pool.submit(branch, each) for each in range(7)])]


def with_threads_and_a_queue(branch):
    results = queue.Queue(1)
    threads = [threading.Thread(target=lambda each=each: results.put(branch(each))) for each in range(7)]
    for thread in threads:
        thread.start()
    got = [results.get(timeout=600) for _ in threads]
    for thread in threads:
        thread.join()
    return got


@one_store
@pytest.mark.parametrize("parallel", [with_map, with_as_completed, with_threads_and_a_queue])
def test_threads_interleave_in_a_replay_as_they_first_did(fleet, url, parallel):
    @becalm.agent
    def busy():
        shared = []

        def branch(number):
            shared.append((number, draw()))  # Calls that are all alike.
            time.sleep(0.001 * (number % 3))
            return draw(str(shared))

        seen = send(str([parallel(branch), shared]))
        sync.receive("go")
        return seen

    assert [finish_after_a_replay(fleet, url, busy)] == lines("sent")
    assert len(lines("draws")) == 14


@one_store
def test_a_pools_calls_are_in_flight_together_and_a_pause_waits_for_them_all(fleet, url, world):
    @becalm.agent
    def fan():
        with ThreadPoolExecutor(3) as pool:
            return sorted(pool.map(lambda each: (draw(each, "door"), send(each))[1], range(5)))

    fleet.start(fan, id="r")
    with working(url, fan):
        eventually(lambda: len(lines("at-door")) == 3)
        fleet.pause(all=True, reason="test", id="h", wait=False)
        world.open("door")
        quiet(fleet)
        assert (len(lines("draws")), lines("sent"), len(fleet.show("r").pending)) == (3, [], 3)
        fleet.resume("h")
        assert fleet.result("r", timeout=60) == [0, 1, 2, 3, 4]
    assert sorted(lines("draws")) == sorted(lines("sent")) == list("01234")


@one_store
def test_runs_that_share_a_pool_do_not_wait_for_each_other(fleet, url, world):
    pool = ThreadPoolExecutor(1)

    @becalm.agent
    def sharer(door: str | None):
        return pool.submit(draw, "shared", door).result()

    fleet.start(sharer, "door", id="slow")
    with working(url, sharer):
        world.arrival("door")
        fleet.start(sharer, None, id="quick")
        reaches(fleet, "quick", "done")
        world.open("door")


@one_store
def test_a_timeout_on_a_future_ends_the_same_way_in_a_replay(fleet, url):
    @becalm.agent
    def impatient():
        pool = ThreadPoolExecutor()
        futures = [pool.submit(sync.receive, "never")]
        for wait in (lambda: futures[0].result(0.02), lambda: list(as_completed(futures, 0.02))):
            with pytest.raises(TimeoutError):
                wait()
            send("late")
        sync.receive("go")

    finish_after_a_replay(fleet, url, impatient)
    assert lines("sent") == ["late", "late"]


@one_store
def test_branches_may_hold_a_lock_across_a_call(fleet, url):
    @becalm.agent
    def careful():
        lock = threading.Lock()

        def branch(number):
            with lock:
                return send(number)

        with ThreadPoolExecutor(2) as pool:
            sent = list(pool.map(branch, range(2)))
        sync.receive("go")
        return sent

    assert (finish_after_a_replay(fleet, url, careful), lines("sent")) == ([0, 1], ["0", "1"])


@one_store
def test_a_cancel_reaches_every_thread_and_the_agent_can_clean_up(fleet, url):
    @becalm.agent
    def booking():
        try:
            with ThreadPoolExecutor(2) as pool:
                for each in range(3):
                    pool.submit(lambda each=each: send(sync.receive(f"topic-{each}")))
        except asyncio.CancelledError:
            send("undo")
            raise

    fleet.start(booking, id="r")
    work(url, booking)
    fleet.cancel("r", clean_up=True)
    work(url, booking)
    assert (fleet.show("r").status, lines("sent")) == ("cancelled", ["undo"])


def one_by_one(items):
    return [send(each) for each in items]


def in_a_pool(items):
    with ThreadPoolExecutor(1) as pool:
        return list(pool.map(send, items))


def in_a_thread(items):
    sent = []
    thread = threading.Thread(target=lambda: sent.extend(one_by_one(items)))
    thread.start()
    thread.join()
    return sent


def in_a_loop(items):
    async def main():
        return [await send(each) for each in items]

    return asyncio.run(main())


@one_store
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("way", [one_by_one, in_a_pool, in_a_thread, in_a_loop])
@pytest.mark.parametrize("caller", ["def", "async def", "to_thread"])
def test_a_def_step_parks_between_its_inner_calls(fleet, url, way, caller):
    @sync.step
    def outer():
        send("first")
        if not lines("held"):
            fleet.pause(all=True, reason="test", id="h", wait=False)
            did("held", 1)
        return way(["second", "third"])

    def plain():
        return outer()

    async def awaiting():
        return await (outer() if caller == "async def" else asyncio.to_thread(outer))

    agent = becalm.agent(plain if caller == "def" else awaiting)
    fleet.start(agent, id="r")
    with working(url, agent):
        eventually(lambda: lines("held"))
        quiet(fleet)
        assert (fleet.show("r").status, lines("sent")) == ("paused", ["first"])
        fleet.resume("h")
        assert fleet.result("r", timeout=60) == ["second", "third"]
    assert lines("sent") == ["first", "second", "third"]


@one_store
def test_calls_from_the_default_pool_leave_room_in_it_for_those_calls(url):
    @becalm.step
    async def look_up(number):
        return await asyncio.to_thread(abs, number)

    @becalm.agent
    async def wide():
        return sum(await asyncio.gather(*(asyncio.to_thread(look_up, -each) for each in range(40))))

    assert becalm.run(wide, url=url).result == 780


@one_store
def test_a_def_step_runs_in_its_callers_thread_and_sees_its_context(url):
    tenant = ContextVar("tenant", default=None)

    @sync.step(ignore="db")
    def query(db):
        return db.execute("SELECT ?", [tenant.get()]).fetchone()[0]

    @becalm.agent
    def reader():
        db, token = sqlite3.connect(":memory:"), tenant.set("red")
        first = query(db)
        tenant.reset(token)
        return first, query(db)

    assert becalm.run(reader, url=url).result == ("red", None)


@one_store
def test_a_steps_timeout_frees_the_agent(url, world):
    @becalm.agent
    def hurried():
        try:
            sync.step(timeout="20ms")(block_at)("door")
        except TimeoutError:
            return "gave up"

    assert becalm.run(hurried, url=url).result == "gave up"
    world.open("door")


@one_store
def test_blocking_code_can_use_async_functions_iterators_and_contexts(fleet, url):
    @asynccontextmanager
    async def session():
        yield await shop.browse("open")
        await shop.browse("close")

    async def pages():
        try:
            for number in count():
                yield await shop.browse(number)
        finally:
            await shop.browse("end")

    async def both():
        return await asyncio.gather(sync.in_thread(draw), sync.in_thread(draw))

    @becalm.agent
    def mixed():
        with sync.enter(session()):
            for page in sync.iterate(pages()):
                if page == 1:
                    break
        send(str(sync.call(both)))
        assert sync.call(sync.in_thread, sync.uuid) != sync.uuid()
        sync.receive("go")

    finish_after_a_replay(fleet, url, mixed)
    assert (lines("pages"), len(lines("draws")), len(lines("sent"))) == (["open", "0", "1", "end", "close"], 2, 1)


@one_store
def test_blocking_on_the_workers_own_loop_is_refused(url):
    @becalm.agent
    async def wrong():
        sync.call(shop.browse, "a")

    assert "without `await` in async code" in becalm.run(wrong, url=url).error


@one_store
def test_a_class_may_keep_the_patched_sleep_as_an_attribute(url):
    @becalm.agent
    def napper():
        type("Client", (), {"sleep": time.sleep})().sleep(0)

    assert becalm.run(napper, url=url).status == "done"


def test_a_call_outside_a_run_raises_at_once():
    with pytest.raises(UsageError, match="outside a run"):
        send("lost")


@one_store
def test_io_and_made_up_times_outside_calls_fail_the_run_at_their_line(url):
    @becalm.agent
    def connecting():
        with ThreadPoolExecutor() as pool, socket.create_server(("127.0.0.1", 0)) as server:
            pool.submit(socket.create_connection, server.getsockname()).exception()
        send("after")

    @becalm.agent
    def dated():
        send(time.time())

    assert "opens a connection outside any call" in becalm.run(connecting, url=url).error
    assert f"{__file__}:{dated.fn.__code__.co_firstlineno + 2} gives send" in becalm.run(dated, url=url).error
    assert lines("sent") == []


@one_store
def test_changed_code_is_refused_before_anything_runs(fleet, url):
    def version(what):
        @becalm.agent(name="sender")
        def sender():
            with ThreadPoolExecutor() as pool:
                list(pool.map(send, ["a", what]))
            sync.receive("go")

        return sender

    fleet.start(version("b"), id="r")
    work(url, version("b"))
    fleet.send("r", "go", None)
    work(url, version("c"))
    assert (fleet.show("r").status, sorted(lines("sent"))) == ("refused", ["a", "b"])


def test_the_harness_pauses_and_kills_it_at_every_point(harness):
    @becalm.agent
    def buyer():
        with ThreadPoolExecutor() as pool:
            page = pool.submit(shop.browse, "a").result()
        time.sleep(600)
        return page, shop.idempotent(100)

    report = harness.stress(buyer)
    assert (report.run.result, len(report.interruptions) > 3) == (("a", "paid 100"), True)


@one_store
def test_a_threads_turn_begins_once_the_async_code_before_it_has_settled(url):
    order = []

    async def busy():
        for _ in range(20):
            await asyncio.sleep(0)
            os.sched_yield()
        order.append("async code")

    @becalm.agent
    def mixed():
        with ThreadPoolExecutor() as pool:
            pool.submit(sync.call, busy)
            pool.submit(order.append, "next thread")

    becalm.run(mixed, url=url)
    assert order == ["async code", "next thread"]


@one_store
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("where", ["agent", "step", "pool"])
def test_a_call_that_a_decorator_has_made_async_is_not_dropped_in_silence(url, where):
    async def charge(what):  # As tenacity wraps a `becalm.effect`.
        return await send(what)

    def forget():
        charge("lost")

    @becalm.agent
    def careless():
        if where == "pool":
            with ThreadPoolExecutor() as pool:
                pool.submit(charge, "lost")
        else:
            (forget if where == "agent" else sync.step(forget))()
        send("after")

    run = becalm.run(careless, url=url)
    assert (run.status, lines("sent")) == ("failed", [])
    assert f"{__file__}:" in run.error
    assert "becalm.sync.call" in run.error


@one_store
def test_a_thread_that_one_runs_step_started_can_make_the_calls_of_the_next(url):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)

    async def inner(what):
        return await send(what)

    @sync.step
    def through_the_loop(what):
        if not thread.is_alive():
            thread.start()
        return asyncio.run_coroutine_threadsafe(inner(what), loop).result()

    @becalm.agent
    def user(what: str):
        return through_the_loop(what)

    try:
        assert [becalm.run(user, what, url=url).result for what in "ab"] == ["a", "b"]
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@one_store
def test_a_worker_stops_though_a_step_that_made_inner_calls_still_hangs(url, world):
    @sync.step(timeout="500ms")
    def hangs():
        send("inner")
        block_at("door")

    @becalm.agent
    def hurried():
        with suppress(TimeoutError):
            hangs()

    assert (becalm.run(hurried, url=url).status, lines("sent")) == ("done", ["inner"])
    world.open("door")


@one_store
def test_a_step_that_was_parked_while_it_waited_for_its_pool_does_no_more_work(fleet, url):
    parked, ended = threading.Event(), threading.Event()

    @sync.step
    def gather():
        try:
            with ThreadPoolExecutor() as pool:
                pool.submit(sync.receive, "go")
                parked.wait()
                did("work", "after the run was reported as parked")
        finally:
            ended.set()

    @becalm.agent
    def lead():
        gather()

    fleet.start(lead, id="r")
    work(url, lead)
    quiet(fleet)
    parked.set()
    eventually(ended.is_set)
    assert lines("work") == []
