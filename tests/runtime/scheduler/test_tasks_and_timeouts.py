"""Every way of making a task or a timeout, on both event loops."""

import asyncio
import socket
import sys
import time

import anyio
import pytest
import uvloop
from support.errands import look, send
from support.world import did, lines, wait_at

import becalm

MAKERS = {"Task": asyncio.Task}
if sys.version_info >= (3, 12):
    MAKERS["eager"] = lambda coro: asyncio.Task(coro, loop=asyncio.get_running_loop(), eager_start=True)
    MAKERS["eager factory"] = lambda coro: asyncio.eager_task_factory(asyncio.get_running_loop(), coro)


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request, harness, world):
    """Work a run, and resume it each time that it parks for "go"."""

    def run(agent):
        found = request.param(harness.run.aio(agent))
        while found.status == "waiting":
            harness.fleet.send(found.id, "go", None)
            found = request.param(harness.work.aio(found.id))
        return found

    return run


@becalm.step
async def hang():
    await asyncio.Event().wait()


@pytest.mark.parametrize("scope", [anyio.fail_after, anyio.move_on_after])
@pytest.mark.parametrize("slow", [hang, lambda: becalm.receive("never")], ids=["step", "parked"])
def test_an_anyio_timeout_that_fired_fires_again_in_a_replay(run, world, scope, slow):
    @becalm.agent
    async def impatient():
        try:
            with scope(0.05) as limit:
                await slow()
        except TimeoutError:
            await send("raised")
        await send(f"gave up: {limit.cancelled_caught}")
        await becalm.receive("go")

    assert run(impatient).status == "done"
    assert world.lines("sends") == ["raised"] * (scope is anyio.fail_after) + ["gave up: True"]


def test_a_deadline_that_the_agent_compares_with_the_loops_time_ends_a_replay_in_the_same_round(run, world):
    @becalm.step
    async def poll():
        await asyncio.sleep(0.01)

    @becalm.agent
    async def poller():
        loop, rounds = asyncio.get_running_loop(), 0
        began = loop.time()
        while loop.time() < began + 0.05:
            rounds += 1
            await poll()
        with anyio.move_on_at(began + 0.05):
            await hang()
        await send([rounds, loop.time() - began])
        await becalm.receive("go")

    assert run(poller).status == "done"
    assert len(world.lines("sends")) == 1


def test_the_time_before_the_loops_time_was_first_read_does_not_use_up_a_deadline(run):
    @becalm.agent
    async def patient():
        await asyncio.sleep(0.1)
        really_began, began = time.monotonic(), anyio.current_time()
        await look("a")
        return anyio.current_time() - began - (time.monotonic() - really_began)

    assert run(patient).result < 0.01


def test_a_timer_from_before_the_loops_time_was_first_read_adds_only_what_was_left_of_it(harness):
    @becalm.agent
    async def patient():
        older = asyncio.create_task(asyncio.sleep(3 * 3600))
        await becalm.receive("go")
        began = anyio.current_time()
        await older
        return round((anyio.current_time() - began) / 3600)

    harness.run(patient, id="r")
    harness.advance("2h")
    harness.fleet.send("r", "go", None)
    assert harness.work("r").result == 1


def test_the_loops_time_counts_a_park_and_leaves_out_a_hold(harness, world):
    @becalm.agent
    async def timed():
        began = anyio.current_time()
        await becalm.receive("go")
        return round((anyio.current_time() - began) / 3600)

    harness.run(timed, id="r")
    harness.advance("2h")
    harness.fleet.pause("r", reason="Deploy.", id="deploy")
    harness.advance("5h")
    harness.fleet.resume("deploy")
    harness.fleet.send("r", "go", None)
    assert harness.work("r").result == 2


def test_an_anyio_task_group_cancels_its_tasks_in_the_same_order_in_a_replay(run, world):
    @becalm.agent
    async def racer():
        order = []

        async def wait(name):
            try:
                await anyio.sleep_forever()
            finally:
                order.append(name)

        async with anyio.create_task_group() as group:
            for name in range(30):
                group.start_soon(wait, name)
            await look(await anyio.to_thread.run_sync(str, "a"))
            group.cancel_scope.cancel()
        await send(order)
        await becalm.receive("go")

    assert run(racer).status == "done"
    assert len(world.lines("sends")) == 1


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_tasks_that_pass_no_factory_keep_their_order_and_are_cancelled_at_a_park(run, world, make):
    @becalm.step
    async def fetch(n):
        while n < 11 and str(n + 1) not in lines("fetched"):
            await asyncio.sleep(0.001)
        did("fetched", n)

    @becalm.agent
    async def many():
        order = []

        async def branch(n):
            await fetch(n)
            order.append(n)
            return n

        async def background():
            try:
                await becalm.receive("never")
            finally:
                did("cancelled", becalm.state()["pass"])

        becalm.state()["pass"] = len(lines("passes"))
        did("passes", "")
        tasks = {make(branch(n)) for n in range(12)}
        order.append("started")
        done, _ = await asyncio.wait(tasks)
        await send([order, [task.result() for task in done]])
        make(background())
        await becalm.receive("go")

    assert run(many).status == "done"
    assert len(world.lines("sends")) == 1
    assert world.lines("cancelled") == ["0", "1"]


def leave(error):
    raise error


async def leave_in_a_task(error):
    async def task():
        raise error

    await asyncio.gather(task(), asyncio.Task(task()))


async def leave_in_callbacks(error):
    loop = asyncio.get_running_loop()
    loop.call_soon(leave, error)
    loop.call_later(0, leave, error)
    loop.call_at(loop.time(), leave, error)
    await asyncio.to_thread(loop.call_soon_threadsafe, leave, error)
    one, other = socket.socketpair()
    with one, other:
        loop.add_writer(one, leave, error)
        await asyncio.sleep(0.01)
        loop.remove_writer(one)


@pytest.mark.parametrize("error", [SystemExit(3), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize("inside", [becalm.step(ignore="error"), lambda fn: fn], ids=["step", "agent"])
@pytest.mark.parametrize(("how", "status"), [(leave_in_a_task, "failed"), (leave_in_callbacks, "done")])
def test_an_exit_in_a_task_or_a_callback_leaves_the_worker_and_its_other_runs_alone(
    run, harness, world, how, status, inside, error
):
    @becalm.effect
    async def charge():
        await wait_at("till")
        did("charges", 1)

    @becalm.agent
    async def quitter():
        try:
            await inside(how)(error)
        finally:
            did("open-till", "")

    @becalm.agent
    async def neighbour():
        await becalm.spawn(quitter, id="quitter")
        await charge()

    try:
        assert run(neighbour).status == "done"
    except KeyboardInterrupt:
        pytest.fail("It ended the worker.")
    assert harness.fleet.show("quitter").status == status
    assert world.lines("charges") == ["1"]


def test_an_exit_in_a_reviews_rule_fails_only_its_run(run, world):
    @becalm.effect(review=becalm.Review(when=lambda: sys.exit(2)))
    async def charge():
        did("charges", 1)

    @becalm.agent
    async def payer():
        await charge()

    assert run(payer).error == "SystemExit: 2"
    assert world.lines("charges") == []
