"""Steps and effects as people declare and call them."""

import asyncio
import contextvars
import inspect
import threading

import pytest
from support import shop
from support.embedded import work
from support.world import did, lines

import becalm
from becalm.errors import BadInput, UsageError


def test_a_call_outside_a_run_raises_and_its_plain_function_works(world):
    async def awaiting(call):
        await call(5)

    for call in (shop.browse, shop.plain):
        with pytest.raises(UsageError, match="outside a run"):
            asyncio.run(awaiting(call))
    for helper in (becalm.state, becalm.idempotency_key, lambda: shop.browser("a")):
        with pytest.raises(UsageError):
            helper()
    assert (lines("pages"), lines("requests")) == ([], [])
    assert asyncio.run(shop.browse.fn(1)) == 1


def test_a_call_that_lost_its_context_raises(url, world):
    @becalm.agent
    async def forgetful():
        await asyncio.create_task(shop.plain(5), context=contextvars.Context())

    assert "outside a run" in becalm.run(forgetful, url=url).error
    assert shop.charges() == []


def test_methods_can_be_agents_steps_and_effects(fleet, url, world):
    class Clerk:
        def __init__(self, desk):
            self.desk, self.lock = desk, threading.Lock()

        @becalm.step(ignore="self")
        async def look(self, item):
            did("calls", f"look at {self.desk}")
            return item

        @becalm.effect
        def stamp(self, item):
            did("calls", f"stamp at {self.desk}")
            return f"stamped {item}"

        @staticmethod
        @becalm.step
        def wrap(item):
            return [item]

        @becalm.agent
        async def serve(self, item: str):
            stamped = await self.stamp(await self.look(item))
            await becalm.receive("go")
            return await self.wrap(stamped), self.desk

    becalm.run(Clerk(1).serve, "form", id="r", url=url)
    fleet.send("r", "go", None)
    work(url, Clerk(2).serve)
    assert (fleet.result("r", timeout=0), lines("calls")) == ((["stamped form"], 2), ["look at 1", "stamp at 1"])


def test_each_plain_def_gets_a_thread_of_its_own(url):
    together = threading.Barrier(50, timeout=60)

    @becalm.step
    def meet(number):
        together.wait()
        return becalm.idempotency_key()

    @becalm.agent
    async def crowd():
        return len(set(await asyncio.gather(*map(meet, range(50)))))

    assert becalm.run(crowd, url=url).result == 50


def test_arguments_are_matched_by_name_however_they_are_passed(fleet, url, world):
    @becalm.step
    async def mix(first, /, second, *rest, last=0, **more):
        did("calls", "x")
        return first, second, rest, last, more

    @becalm.agent(name="mixer")
    async def before():
        await mix(1, 2), await mix(1, 2, 3, last=4, a=5, b=6)
        await becalm.receive("never")

    @becalm.agent(name="mixer")
    async def after():
        return await mix(1, second=2), await mix(1, 2, 3, b=6, a=5, last=4)

    becalm.run(before, id="r", url=url)
    fleet.send("r", "wake", None)
    assert becalm.run(after, id="r", url=url).result == ((1, 2, (), 0, {}), (1, 2, (3,), 4, {"a": 5, "b": 6}))
    assert len(lines("calls")) == 2


@pytest.mark.parametrize("kind", [becalm.step, becalm.effect], ids=["step", "effect"])
def test_a_call_that_changes_its_argument_is_an_error_and_runs_once(url, world, kind):
    @kind(retry=becalm.Retry(attempts=3, backoff="1ms"))
    async def extend(items):
        did("calls", "x")
        items.append("more")

    @becalm.agent
    async def caller():
        items = ["one"]
        with pytest.raises(UsageError, match="extend changed its argument items"):
            await extend(items)
        return items

    assert (becalm.run(caller, url=url).result, lines("calls")) == (["one"], ["x"])


def test_a_timeout_limits_each_attempt(url, world):
    @becalm.step(timeout="20ms", retry=becalm.Retry(attempts=2, backoff="1ms"))
    async def hang():
        did("attempts", "x")
        await asyncio.Event().wait()

    @becalm.agent
    async def caller():
        await hang()

    assert becalm.run(caller, url=url).error == "TimeoutError: hang did not finish within 20 ms."
    assert len(lines("attempts")) == 2


def test_only_the_named_errors_are_retried(url, world):
    @becalm.step(retry=becalm.Retry(attempts=5, on=ConnectionError, backoff="1ms"))
    async def fetch():
        did("attempts", "x")
        raise ConnectionError if len(lines("attempts")) == 1 else KeyError("gone")

    @becalm.agent
    async def caller():
        await fetch()

    run = becalm.run(caller, url=url)
    assert (run.error, len(lines("attempts"))) == ("KeyError: 'gone'", 2)
    assert "in fetch" in run.trace


@pytest.mark.parametrize("error", [SystemExit, asyncio.CancelledError])
def test_no_error_in_a_run_stops_its_worker(fleet, url, error):
    async def awaited():
        raise error

    def threaded():
        raise error

    bodies = {"agent": awaited, "step": becalm.step(awaited), "thread": becalm.step(threaded)}

    @becalm.agent
    async def caller(where: str):
        await bodies[where]()

    for where in bodies:
        fleet.start(caller, where)
    work(url, caller)
    assert [run.status for run in fleet.ls()] == ["failed"] * 3


def test_a_decorated_function_keeps_its_name_documentation_and_signature():
    def search(item: str, limit: int = 5) -> list[str]:
        """Find offers."""

    for decorated in (becalm.step(search), becalm.effect(uses="shop")(search)):
        assert (decorated.__name__, decorated.__doc__, decorated.fn) == ("search", "Find offers.", search)
        assert inspect.signature(decorated) == inspect.signature(search)
        assert inspect.iscoroutinefunction(decorated)


def generator():
    yield


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: becalm.step("search"), "options go by name"),
        (lambda: becalm.step(retry=3)(len), "takes a policy"),
        (lambda: becalm.step(ignore="client")(lambda item: None), "ignore names 'client'"),
        (lambda: becalm.step(generator), "is a generator"),
        (lambda: becalm.effect(on_change="keep")(len), "no option 'on_change'"),
        (lambda: becalm.effect(idempotent_for="24")(len), "idempotent_for"),
        (lambda: becalm.effect(not_happened="Declined")(len), "exception class"),
        (lambda: becalm.agent(len), "must be a function"),
        (lambda: becalm.Retry(attempts=0), "1 or more"),
        (lambda: becalm.Worker([shop.buyer, becalm.agent(name="buyer")(shop.browser.fn)]), "Two different functions"),
    ],
)
def test_a_mistake_in_a_declaration_is_named_at_once(declare, message):
    with pytest.raises((BadInput, TypeError), match=message):
        declare()
