"""A pause changes nothing in a run's outcome, and quiet means quiet."""

import asyncio
import logging
import signal
from dataclasses import replace

import pytest
from support import shop
from support.embedded import advance_clock, work, working
from support.faults import heard, kill
from support.processes import eventually, reaches
from support.world import block_at, did, lines, wait_at

import becalm
from becalm.errors import Conflict
from becalm.runtime import execution
from becalm.runtime.calls import attempts
from becalm.worker.host import Host


def hold(fleet, **scope):
    fleet.pause(reason="test", id="h", wait=False, **(scope or {"all": True}))


def quiet(fleet, **scope):
    assert fleet.pause(reason="test", id="h", timeout="60s", **(scope or {"all": True})).quiet


def test_a_pause_at_each_boundary_of_a_loop_handles_every_item_once(fleet, url, world):
    def touch(what):
        did("calls", what)
        hold(fleet)

    @becalm.step
    def read(item):
        touch(f"read {item}")
        return item * 2

    @becalm.effect
    def write(value):
        touch(f"write {value}")
        return value

    @becalm.agent
    async def loop():
        written = []
        for item in range(10):
            becalm.state()["item"] = item
            written.append(await write(await read(item)))
        return written

    expected = [call for item in range(10) for call in (f"read {item}", f"write {item * 2}")]
    fleet.start(loop, id="r")
    with working(url, loop):
        for made in range(1, 20):
            eventually(lambda made=made: len(lines("calls")) >= made and fleet.status().holds)
            quiet(fleet)
            parked = fleet.show("r")
            assert (parked.status, parked.calls, parked.state) == ("paused", made, {"item": made // 2})
            assert [call.name for call in parked.pending] == [expected[made].split()[0]]
            assert lines("calls") == expected[:made]
            fleet.resume("h", wait=False)
        assert fleet.result("r", timeout=60) == list(range(0, 20, 2))
    assert lines("calls") == expected


@pytest.mark.parametrize("first", ["hold", "commit"])
def test_a_hold_and_a_commit_in_either_order_keep_the_outcome(fleet, url, world, first):
    @becalm.agent
    async def reader():
        page = await shop.browse(1, "step")
        block_at("committed")
        return [page, await shop.browse(2, "next"), await shop.browse(3)]

    fleet.start(reader, id="r")
    with working(url, reader):
        world.arrival("step")
        if first == "commit":
            world.open("step")
            world.arrival("committed")
        hold(fleet)
        for door in ("step", "committed", "next"):
            world.open(door)
        eventually(lambda: fleet.show("r").calls)
        if first == "hold":
            quiet(fleet)
            assert lines("pages") == ["1"]
        parked = reaches(fleet, "r", "paused")
        assert [str(call.result) for call in parked.timeline] == lines("pages")
        assert fleet.resume("h").resumed == 1
        assert fleet.result("r", timeout=60) == [1, 2, 3]
    assert lines("pages") == ["1", "2", "3"]


def test_a_run_is_not_shown_as_paused_while_its_call_is_in_flight(fleet, url, world):
    @becalm.agent
    async def both():
        async def quick():
            await shop.browse(1, "step")
            await shop.browse(2)

        await asyncio.gather(quick(), shop.plain(5, "before-charge"))

    fleet.start(both, id="r")
    with working(url, both):
        world.arrival("step"), world.arrival("before-charge")
        hold(fleet)
        world.open("step")
        eventually(lambda: fleet.show("r").calls == 1)
        assert not fleet.pause(all=True, reason="test", id="h", timeout="200ms").quiet
        assert (fleet.show("r").status, fleet.ls(status="paused")) == ("running", [])
        assert not fleet.holds()[0].quiet
        world.open("before-charge")
        quiet(fleet)
        assert (fleet.show("r").status, fleet.show("r").calls, lines("pages")) == ("paused", 2, ["1"])


def test_no_call_begins_under_a_hold_after_a_crash_and_a_restart(fleet, cli, world):
    fleet.start(shop.browser, "a", "step", id="r")
    worker = cli.worker(file="support.shop")
    world.arrival("step")
    hold(fleet)
    kill(worker)
    quiet(fleet)
    world.open("step")
    fleet.start(shop.browser, "b", id="later")
    cli.work(file="support.shop")
    assert (lines("pages"), {run.status for run in fleet.ls()}) == (["a 1"], {"paused"})
    fleet.resume("h")
    work(cli.env["BECALM_URL"], shop.browser)
    assert sorted(lines("pages")) == ["a 1", "a 1", "a 2", "b 1", "b 2"]


def test_ten_pauses_use_up_no_attempt_and_log_nothing(fleet, url, world, caplog):
    @becalm.step
    def part(number):
        did("parts", number)
        hold(fleet)

    @becalm.step(retry=becalm.Retry(attempts=3, backoff="1ms"))
    async def whole():
        for number in range(10):
            await part(number)
        await shop.browse("last")
        did("attempts", "x")
        if len(lines("attempts")) < 3:
            raise ConnectionError
        return "third time"

    @becalm.agent
    async def patient():
        return await whole()

    fleet.start(patient, id="r")
    with working(url, patient):
        for made in range(1, 11):
            eventually(lambda made=made: len(lines("parts")) == made and fleet.status().holds)
            assert reaches(fleet, "r", "paused").timeline[0].failures == 0
            fleet.resume("h", wait=False)
        assert fleet.result("r", timeout=60) == "third time"
    assert lines("parts") == [str(number) for number in range(10)]
    noise = [each.message for each in caplog.records if each.levelno >= logging.WARNING]
    assert [message for message in noise if "blocks the event loop" not in message] == []


@pytest.mark.parametrize("where", ["agent", "step"])
def test_a_timeout_around_a_held_call_does_not_change_the_outcome(fleet, url, world, where):
    limits = []

    async def hurried():
        await shop.browse("first", "first")
        try:
            # Only the pause is slow enough for the short limit, and the run is always resumed under the long one.
            async with asyncio.timeout(60 if lines("resumed") else 0.05) as limit:
                limits.append(limit.when())
                return await shop.browse("second")
        except TimeoutError:
            return "timed out"

    @becalm.step
    async def slow_sibling():
        await shop.until(lambda: limits and asyncio.get_running_loop().time() > limits[0] + 0.1)
        did("siblings", "x")
        return "slow"

    branch = becalm.step(hurried) if where == "step" else hurried

    @becalm.agent
    async def two_branches():
        return await asyncio.gather(slow_sibling(), branch())

    fleet.start(two_branches, id="r")
    with working(url, two_branches):
        world.arrival("first")
        hold(fleet)
        world.open("first")
        quiet(fleet)
        assert fleet.show("r").status == "paused"
        did("resumed", "x")
        fleet.resume("h")
        assert fleet.result("r", timeout=60) == ["slow", "second"]
    assert (lines("pages"), lines("siblings")) == (["first", "second"], ["x"])


@pytest.mark.parametrize("scope", [{"all": True}, {"uses": "model"}], ids=["all", "uses"])
def test_a_pause_does_not_wait_out_a_back_off(fleet, url, world, scope, monkeypatch):
    # So that the run waits on its worker, as for a short one.
    monkeypatch.setattr(attempts, "BACKOFF", replace(attempts.BACKOFF, stay_s=7200))

    @becalm.step(uses="model", retry=becalm.Retry(attempts=2, backoff="1h", max_backoff="1h"))
    async def flaky():
        did("attempts", "x")
        if len(lines("attempts")) == 1:
            raise ConnectionError
        return "second"

    @becalm.agent
    async def asker():
        return await flaky()

    fleet.start(asker, id="r")
    with working(url, asker):
        eventually(lambda: [call for call in fleet.show("r").timeline if call.failures])
        quiet(fleet, **scope)
        reaches(fleet, "r", "paused")
        assert lines("attempts") == ["x"]
        advance_clock(fleet, 3600)
        fleet.resume("h")
        assert fleet.result("r", timeout=60) == "second"


def test_a_wait_that_times_out_keeps_the_hold_and_names_the_stragglers(fleet, cli, url, world):
    fleet.start(shop.buyer, "plain", 5, "before-charge", id="slow")
    with working(url, shop.buyer):
        world.arrival("before-charge")
        hold(fleet)
        heard(fleet, "h")
        waited = cli.json("pause", "--all", "--reason", "test", "--id", "h", "--timeout", "50ms", status=None)
        assert not waited["quiet"]
        assert [(call["run"], call["name"]) for call in waited["in_flight"]] == [("slow", "charge")]
        world.open("before-charge")
        assert reaches(fleet, "slow", "paused").holds == ["h"]


def test_a_wait_that_is_interrupted_keeps_the_hold_and_names_the_stragglers(fleet, cli, url, world):
    fleet.start(shop.buyer, "plain", 5, "before-charge", id="slow")
    with working(url, shop.buyer):
        world.arrival("before-charge")
        eventually(lambda: fleet.show("slow").in_flight)
        pausing = cli.spawn("pause", "--all", "--reason", "test", "--id", "h")
        eventually(lambda: "parked" in pausing.log.read_text(), "progress")
        pausing.send_signal(signal.SIGINT)
        assert pausing.wait() != 0
        said = pausing.log.read_text()
        assert "slow" in said and "charge" in said and "Traceback" not in said
        world.open("before-charge")
        assert reaches(fleet, "slow", "paused").holds == ["h"]


def test_a_hold_that_is_lifted_during_the_wait_is_not_called_quiet(fleet, url, world):
    fleet.start(shop.browser, "a", "step", id="r")
    with working(url, shop.browser):
        world.arrival("step")
        with pytest.raises(Conflict, match="lifted while this waited"):
            fleet.pause(all=True, reason="test", id="h", progress=lambda _: fleet.resume("h", wait=False))
        world.open("step")


def test_interrupted_steps_run_again_and_effects_are_waited_for(fleet, url, world):
    fleet.start(shop.browser, "a", "step", id="reading")
    fleet.start(shop.buyer, "plain", 5, "before-charge", id="paying")
    with working(url, shop.browser, shop.buyer):
        world.arrival("step"), world.arrival("before-charge")
        fleet.pause(all=True, reason="test", id="h", interrupt_steps=0, wait=False)
        assert reaches(fleet, "reading", "paused").calls == 0
        assert fleet.show("paying").status == "running"
        world.open("before-charge"), world.open("step")
        quiet(fleet)
        fleet.resume("h")
        assert fleet.result("reading", timeout=60) == ["a 1", "a 2"]
        assert fleet.result("paying", timeout=60) == "paid 5"
    assert (shop.charges(), lines("pages").count("a 1")) == ([5], 2)


def test_a_step_in_a_thread_is_not_interrupted_and_keeps_its_outcome(fleet, url, world):
    @becalm.step
    def slow():
        block_at("thread")

    @becalm.agent
    async def both():
        await asyncio.gather(slow(), watched())

    @becalm.step
    async def watched():
        try:
            await wait_at("step")
        finally:
            did("at-interrupted", 0)

    fleet.start(both, id="r")
    with working(url, both):
        world.arrival("thread"), world.arrival("step")
        fleet.pause(all=True, reason="test", id="h", interrupt_steps=0, wait=False)
        world.arrival("interrupted")
        world.open("thread")
        assert reaches(fleet, "r", "paused").calls == 1


def test_the_thread_of_a_step_that_timed_out_stands_in_the_way_of_quiet(fleet, url, world):
    @becalm.step(timeout="200ms")
    def stuck():
        block_at("thread")

    @becalm.agent
    async def impatient():
        with pytest.raises(TimeoutError):
            await stuck()
        await shop.browse(1, "step")
        await shop.browse(2)

    fleet.start(impatient, id="r")
    with working(url, impatient):
        world.arrival("thread"), world.arrival("step")
        hold(fleet)
        world.open("step")
        eventually(lambda: fleet.show("r").calls == 2)
        assert not fleet.pause(all=True, reason="test", id="h", timeout="200ms").quiet
        world.open("thread")
        quiet(fleet)


def test_a_thread_that_outlives_its_run_stands_in_the_way_of_quiet_and_of_prune(fleet, url, world):
    @becalm.step(timeout="200ms")
    def stuck():
        block_at("thread")
        did("log", "wrote")

    @becalm.agent
    async def impatient():
        await stuck()

    fleet.start(impatient, id="r")
    with working(url, impatient):
        world.arrival("thread")
        try:
            reaches(fleet, "r", "failed")
            hold(fleet)
            heard(fleet, "h")
            waited = fleet.pause(all=True, reason="test", id="h", timeout=0)
            assert not waited.quiet and [(call.run, call.name) for call in waited.in_flight] == [("r", "stuck")]
            assert fleet.prune(older_than=0).runs == []
        finally:
            world.open("thread")
        quiet(fleet)
        assert (world.lines("log"), fleet.prune(older_than=0).runs) == (["wrote"], ["r"])


def test_an_agent_that_catches_everything_parks_and_makes_no_call_as_it_unwinds(fleet, url, world):
    @becalm.agent
    async def stubborn():
        try:
            await shop.browse(1, "step")
            return await shop.browse(2)
        except BaseException:
            return "swallowed"
        finally:
            did("unwound", "x")
            await shop.plain(1)

    fleet.start(stubborn, id="r")
    with working(url, stubborn):
        world.arrival("step")
        hold(fleet)
        world.open("step")
        eventually(lambda: lines("unwound"))
        assert (fleet.show("r").status, shop.charges()) == ("paused", [])
        fleet.resume("h")
        assert fleet.result("r", timeout=60) == 2
    assert shop.charges() == [1]


def test_an_effect_with_inner_calls_ends_although_a_held_sibling_was_cancelled(fleet, url, world):
    @becalm.effect
    async def checkout():
        await wait_at("checkout")
        return await shop.plain(5)

    @becalm.step
    async def hurried():
        await shop.browse(1, "step")
        try:
            return await asyncio.wait_for(shop.browse(2), 60 if lines("gave-up") else 0.01)
        finally:
            did("gave-up", "x")

    @becalm.agent
    async def both():
        return await asyncio.gather(checkout(), hurried())

    fleet.start(both, id="r")
    with working(url, both):
        world.arrival("checkout"), world.arrival("step")
        hold(fleet)
        world.open("step")
        eventually(lambda: lines("gave-up"))
        world.open("checkout")
        quiet(fleet)
        fleet.resume("h")
        assert fleet.result("r", timeout=60) == ["paid 5", 2]
    assert shop.charges() == [5]


def test_a_run_that_was_claimed_between_a_hold_and_its_release_goes_on(fleet, url, world, monkeypatch):
    """The execution starts under a hold, which is gone one turn of the loop later."""

    host = execution.host

    async def briefly_held(ex, give_way):
        if not lines("held"):
            did("held", "x")
            ex.drain()
            ex.loop.call_soon(setattr, ex, "drained_because", None)
        return await host(ex, give_way)

    monkeypatch.setattr(execution, "host", briefly_held)
    fleet.start(shop.browser, "a", id="r")
    with working(url, shop.browser):
        assert fleet.result("r", timeout=60) == ["a 1", "a 2"]


def test_a_claim_that_commits_just_after_the_stop_frees_its_run_at_once(fleet, url, world, monkeypatch):
    claim = Host.claim

    def stopped_meanwhile(host, *args, **options):
        if claimed := claim(host, *args, **options):
            worker.stop()
            eventually(lambda: host.draining)
        return claimed

    monkeypatch.setattr(Host, "claim", stopped_meanwhile)
    fleet.start(shop.browser, "a", id="r")
    worker = becalm.Worker(shop.browser, url=url)
    asyncio.run(worker.run())
    left = fleet.show("r")
    assert (left.status, left.worker, lines("pages"), fleet.workers()) == ("queued", None, [], [])
    monkeypatch.setattr(Host, "claim", claim)
    work(url, shop.browser)
    assert lines("pages") == ["a 1", "a 2"]
