import asyncio
import gc
import weakref

import pytest
from support.embedded import work, working
from support.errands import go_on, look, send
from support.processes import eventually, reaches
from support.world import did, wait_at

import becalm


def test_parallel_branches_with_opposite_delays_each_get_their_own_outcomes(harness, world):
    turn, passes = {"a1": "b2", "a2": "a1", "b1": None, "b2": "b1"}, []

    @becalm.step
    async def fetch(what):
        while turn[what] and turn[what] not in world.lines("fetched"):
            await asyncio.sleep(0.001)
        did("fetched", what)
        return what.upper()

    async def branch(name):
        return [await fetch(f"{name}1"), await fetch(f"{name}2")]

    @becalm.agent
    async def pair():
        passes.append(await asyncio.gather(branch("a"), branch("b")))
        await becalm.receive("go")

    assert go_on(harness, harness.run(pair)).status == "done"
    assert passes == [[["A1", "A2"], ["B1", "B2"]]] * 2
    assert world.lines("fetched") == ["b1", "b2", "a1", "a2"]


def test_the_same_branch_wins_in_another_process_under_another_hash_seed(cli, fleet, world):
    cli.write("""
        @becalm.step
        async def quote(shop):
            await wait_at(shop)
            return shop

        @becalm.effect
        async def buy(shop):
            did("bought", shop)

        @becalm.agent
        async def bargain():
            shops = {"north", "south", "east", "west", "harbour", "market"}
            did("order", list(shops))
            done, others = await asyncio.wait(
                [asyncio.create_task(quote(shop)) for shop in shops], return_when=asyncio.FIRST_COMPLETED
            )
            await buy(winner := done.pop().result())
            await asyncio.wait(others)
            await becalm.receive("go")
            return winner
    """)
    fleet.start("bargain", id="r")
    cli.env["PYTHONHASHSEED"] = "1"
    first = cli.worker("--until-idle")
    world.open("west")
    eventually(lambda: world.lines("bought"))
    for shop in ("north", "south", "east", "harbour", "market"):
        world.open(shop)
    assert first.wait() == 0
    fleet.send("r", "go", None)
    cli.env["PYTHONHASHSEED"] = "2"
    cli.work()
    assert (fleet.show("r").result, world.lines("bought")) == ("west", ["west"])
    assert len(set(world.lines("order"))) == 2


def test_an_hour_of_sleeps_and_timeouts_replays_the_same_branches_at_once(harness, world):
    @becalm.agent
    async def watcher():
        path = []
        for round in range(3):
            try:
                async with asyncio.timeout(900):
                    await asyncio.sleep(600 * (round + 1))
                path.append(await look(f"{round} in time"))
            except TimeoutError:
                path.append(await look(f"{round} late"))
        await asyncio.sleep(1200)
        await look("end")
        await becalm.receive("go")
        return path

    run = harness.run(watcher)
    harness.fleet.send(run.id, "go", None)
    work(harness.fleet.init().store, watcher)  # This worker's clock does not jump.
    assert harness.fleet.result(run.id, timeout=0) == ["saw 0 in time", "saw 1 late", "saw 2 late"]
    assert len(world.lines("looks")) == 4


def test_a_timeout_that_has_run_out_before_it_is_entered_is_recorded_like_any_other(harness, world):
    stalls = iter([0.6, 0])

    @becalm.agent
    async def stalled():
        deadline = asyncio.get_running_loop().time() + 0.5 - next(stalls)
        try:
            async with asyncio.timeout_at(deadline):
                await look(await becalm.receive("never"))
        except TimeoutError:
            await look("late")
        await becalm.receive("go")

    assert go_on(harness, harness.run(stalled)).status == "done"


def test_as_completed_starts_coroutines_in_the_order_given(harness, world):
    @becalm.agent
    async def crawler():
        room = asyncio.Semaphore(1)

        async def fetch(page):
            async with room:
                await look(page)
                if page == 5:
                    await becalm.receive("go")

        for done in asyncio.as_completed([fetch(page) for page in range(12)]):
            await done

    assert go_on(harness, harness.run(crawler)).status == "done"
    assert world.lines("looks") == [str(page) for page in range(12)]


def test_a_set_of_tasks_has_the_same_order_in_a_replay(harness, world):
    keep = []

    @becalm.agent
    async def collector():
        keep.extend(tasks := [asyncio.create_task(look(n)) for n in range(12)])  # So that no address is used again.
        done, _ = await asyncio.wait(tasks)
        await send([task.result() for task in done])
        await becalm.receive("go")

    assert go_on(harness, harness.run(collector)).status == "done"


def test_asyncio_outside_runs_is_as_it_was(harness):
    @becalm.agent
    async def idle():
        pass

    async def test():
        await harness.run.aio(idle)
        done, pending = await asyncio.wait([asyncio.create_task(asyncio.sleep(0))])
        return type(done), type(pending), type(done.pop())

    assert asyncio.run(test()) == (set, set, asyncio.Task)


def test_a_task_factory_that_the_application_sets_later_serves_its_own_tasks_and_hides_none_of_a_runs(harness):
    made, spawned = [], []

    def factory(loop, coro, **options):
        made.append(coro)
        return asyncio.Task(coro, loop=loop, **options)

    @becalm.agent
    async def spawner():
        spawned.append(asyncio.create_task(asyncio.Event().wait()))
        await becalm.receive("go")

    async def test():
        await harness.run.aio(spawner)
        asyncio.get_running_loop().set_task_factory(factory)
        await harness.run.aio(spawner)
        await asyncio.create_task(own := asyncio.sleep(0))
        return [task.cancelled() for task in spawned], own in made

    assert asyncio.run(test()) == ([True, True], True)


def test_a_waiting_run_keeps_no_task_no_memory_and_no_slot(fleet, url, world):
    class Ballast:
        pass

    held, tasks = weakref.WeakSet(), []

    async def forever():
        try:
            await asyncio.Event().wait()
        finally:
            did("unwound", "task")

    @becalm.step
    async def deep():
        tasks.append(weakref.ref(asyncio.create_task(forever())))
        await becalm.receive("go")

    @becalm.agent
    async def sleeper():
        held.add(ballast := Ballast())
        tasks.append(weakref.ref(asyncio.create_task(forever())))
        await asyncio.gather(becalm.sleep("1h"), deep(), asyncio.sleep(7200))
        return str(ballast)

    def all_collected():
        gc.collect()
        return not held and not any(task() for task in tasks)

    ids = [fleet.start(sleeper).id for _ in range(3)]
    with working(url, sleeper, concurrency=1):
        for id in ids:
            reaches(fleet, id, "waiting")
        eventually(lambda: len(world.lines("unwound")) == 6, "every task to unwind")
        assert [worker.runs for worker in fleet.workers()] == [0]
        eventually(all_collected, "the memory to be freed")


def test_a_pause_lands_between_the_calls_inside_a_step(fleet, url, world):
    @becalm.step
    async def read(page):
        did("read", page)
        await wait_at(f"page-{page}")
        return page

    @becalm.step
    async def research():
        did("entered", "research")
        return [await read(page) for page in range(3)]

    @becalm.agent
    async def writer():
        return await research()

    fleet.start(writer, id="r")
    world.open("page-0")
    with working(url, writer) as worker:
        world.arrival("page-1")
        hold = fleet.pause(all=True, reason="Test", wait=False).hold
        eventually(lambda: worker._host.session.rules.holds)
        world.open("page-1")
        paused = reaches(fleet, "r", "paused")
        assert [(call.name, call.args) for call in paused.pending] == [("read", {"page": 2})]
        world.open("page-2")
        fleet.resume(hold)
        assert fleet.result("r") == [0, 1, 2]
    assert (world.lines("read"), len(world.lines("entered"))) == (["0", "1", "2"], 2)


def test_a_step_that_was_given_up_does_not_fail_the_next_entry_of_the_step_around_it(harness, world):
    @becalm.step
    async def inner():
        did("inner", "entered")
        return await becalm.receive("answer")

    @becalm.step
    async def outer():
        asking = asyncio.ensure_future(inner())
        if not world.lines("gave-up"):
            await look("meanwhile")
            asking.cancel()
            did("gave-up", "once")
            await becalm.receive("go")
        return await asking

    @becalm.agent
    async def impatient():
        return await outer()

    run = harness.run(impatient)
    harness.fleet.send(run.id, "answer", 42)
    assert go_on(harness, run).result == 42


@pytest.mark.parametrize("inside", ["the agent", "an effect"])
def test_a_retried_step_whose_timeouts_fall_differently_repeats_no_effect(harness, world, inside):
    @becalm.step(retry=becalm.Retry(attempts=2))
    async def deliver():
        if first := not world.lines("tried"):
            did("tried", "once")
            given_up = asyncio.ensure_future(send("parcel"))
            await asyncio.sleep(0)
            given_up.cancel()
        await send("parcel")
        if first:
            raise ConnectionError

    @becalm.effect
    async def ship():
        await deliver()

    @becalm.agent
    async def courier():
        await (deliver() if inside == "the agent" else ship())
        await send("parcel")

    assert harness.run(courier).status == "done"
    assert world.lines("sends") == ["parcel"] * 2


def test_a_declined_effect_is_not_retried_once_a_later_call_has_done_the_deed(harness, world):
    @becalm.effect(not_happened=KeyError, retry=becalm.Retry(backoff="20s"))
    async def charge():
        did("attempts", "one")
        if len(world.lines("attempts")) == 1:
            raise KeyError
        did("charges", "one")

    @becalm.step
    async def until_declined():
        while not any(call.failures for call in harness.fleet.show("r").timeline):
            await asyncio.sleep(0.005)

    @becalm.step(retry=becalm.Retry(attempts=2))
    async def checkout():
        charging = asyncio.ensure_future(charge())
        if world.lines("charges"):
            return await charging
        await until_declined()
        charging.cancel()
        await charge()
        raise ConnectionError

    @becalm.agent
    async def buyer():
        await checkout()

    assert (harness.run(buyer, id="r").status, world.lines("charges")) == ("done", ["one"])


def test_a_doubt_ends_when_another_branch_claims_the_effect(harness, world):
    @becalm.effect
    async def post(what):
        did("posts", what)
        await wait_at("post")

    @becalm.step
    async def until_posting():
        while not world.lines("posts"):
            await asyncio.sleep(0.001)

    @becalm.agent
    async def poster():
        given_up = asyncio.ensure_future(post("a"))
        await until_posting()
        given_up.cancel()
        world.open("post")
        await asyncio.gather(post("b"), post("a"))

    assert harness.run(poster).status == "done"
    assert world.lines("posts") == ["a", "b"]


def test_effects_that_are_given_up_together_do_not_wait_for_each_other(harness, world):
    @becalm.agent
    async def fickle():
        tasks = [asyncio.ensure_future(send(n)) for n in range(3)]
        await look("first")
        tasks += [asyncio.ensure_future(send(n)) for n in range(3, 6)]
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        for task in tasks[3:]:
            task.cancel()
        await asyncio.wait(tasks)

    assert harness.run(fickle).status == "done"


def test_a_doubt_that_passes_through_a_step_inside_an_effect_can_be_resolved(harness, world):
    @becalm.effect
    async def wire():
        raise ConnectionError

    @becalm.step
    async def prepare():
        return await wire()

    @becalm.effect
    async def settle():
        return await prepare()

    @becalm.agent
    async def banker():
        return await settle()

    run = harness.run(banker)
    harness.fleet.resolve(run.id, call="wire", happened=True, result="wired")
    harness.work(run.id)
    harness.fleet.resolve(run.id, call="settle", happened=False)
    assert harness.work(run.id).result == "wired"
