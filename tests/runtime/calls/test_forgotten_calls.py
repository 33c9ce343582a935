"""Calls that are made and never awaited."""

import asyncio
import inspect
from contextlib import suppress

import pytest
from support.errands import look, send
from support.world import did

import becalm

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
KEPT = []


@becalm.effect
def mail(to: str) -> None:
    did("sends", to)


async def dropped():
    send("a")
    await send("b")


async def named():
    receipt = send("a")  # noqa: F841


async def kept():
    KEPT.append(send("a"))


async def a_sleep():
    becalm.sleep("1d")
    await send("b")


async def a_child():
    becalm.spawn("other")


async def forgets():
    mail("a")


FORGETFUL = [dropped, named, kept, a_sleep, a_child]


@pytest.mark.parametrize(("code", "in_a_step"), [(code, step) for code in FORGETFUL for step in (False, True)])
def test_a_call_that_is_never_awaited_fails_the_run_with_its_line(harness, world, code, in_a_step):
    @becalm.agent
    async def forgetful():
        with suppress(Exception):
            await (becalm.step(code) if in_a_step else code)()

    failed = harness.run(forgetful)
    assert (failed.status, world.lines("sends")) == ("failed", [])
    assert failed.error.startswith(f"UsageError: {__file__}:{code.__code__.co_firstlineno + 1} calls ")
    while KEPT:
        KEPT.pop().close()


def test_once_the_await_is_added_a_retry_makes_the_call(harness, world):
    async def mended():
        await mail("a")

    def version(body):
        @becalm.agent(name="notifier")
        async def notifier():
            await becalm.step(name="notify")(body)()

        return notifier

    assert harness.run(version(forgets), id="r").status == "failed"
    harness.fleet.retry("r")
    assert (harness.run(version(mended), id="r").status, world.lines("sends")) == ("done", ["a"])


def test_an_effect_that_forgot_a_call_fails_the_run_and_is_not_repeated(harness, world):
    @becalm.effect
    async def charge():
        did("charges", 1)
        send("receipt")

    @becalm.agent
    async def payer():
        await charge()

    assert harness.run(payer, id="r").status == "failed"
    harness.fleet.retry("r")
    assert (harness.work("r").status, world.lines("charges")) == ("done", ["1"])


def test_calls_that_the_agent_gives_up_before_they_start_are_not_forgotten(harness, world):
    async def behind(lock, call):
        async with lock:
            await call

    async def in_turn(calls):
        for call in calls:
            await call

    @becalm.step
    async def broken():
        raise KeyError

    @becalm.agent
    async def choosy():
        send("closed").close()
        asyncio.create_task(send("cancelled")).cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(behind(asyncio.Semaphore(0), send("timed out")), 0.01)
        with suppress(KeyError):
            await in_turn([broken(), send("after an error")])
        later = send("later")
        await look("a")
        await later

    assert (harness.run(choosy).status, world.lines("sends")) == ("done", ["later"])


def test_frameworks_see_a_real_async_function():
    assert inspect.isfunction(mail) and inspect.iscoroutinefunction(mail) and asyncio.iscoroutinefunction(mail)
    assert str(inspect.signature(mail)) == "(to: str) -> None"
