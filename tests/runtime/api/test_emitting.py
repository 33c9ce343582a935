"""A follower sees each thing that a run emits once, and how the run stands."""

import asyncio
from contextlib import suppress
from datetime import date

import pytest
from pydantic import SecretStr
from support.embedded import advance_clock, work, working
from support.faults import kill
from support.processes import eventually
from support.world import wait_at

import becalm
from becalm.errors import BadInput, NotFound
from becalm.store.database import Store

one_store = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


def shown(chunks):
    """What a follower that obeys retractions has on its page."""
    page = []
    for chunk in chunks:
        if chunk.kind == "retract":
            page = [each for each in page if each.call != chunk.call]
        elif chunk.kind in ("text", "value"):
            page.append(chunk)
    return [each.value for each in page]


def until(stream, value):
    heard = []
    for chunk in stream:
        heard.append(chunk)
        if chunk.value == value:
            return heard
    raise AssertionError(f"The stream ended with no {value!r}: {heard}")


@becalm.step
async def say(words, door=None):
    for word in words.split():
        becalm.emit(word)
    if door:
        await wait_at(door)


@becalm.effect(review=True)
async def refund():
    becalm.emit("refunded")


def test_a_follower_hears_chunks_as_they_come_and_each_change_of_status(fleet, url, world):
    @becalm.agent
    async def talker():
        becalm.emit({"on": date(2030, 1, 31), "key": SecretStr("hunter2")})
        await say("one two", "door")
        becalm.emit("between")
        await refund()
        becalm.emit("last")

    fleet.start(talker, id="r")
    stream = fleet.stream("r")
    heard = until(stream, "queued")
    with working(url, talker):
        heard += until(stream, "two")
        fleet.pause("r", reason="test", id="h", wait=False)
        world.open("door")
        eventually(lambda: fleet.show("r").status in ("paused", "review"))
        fleet.resume("h")
        heard += until(stream, "review")
        fleet.approve(fleet.reviews()[0].id)
        heard += stream
    expected = [{"on": "2030-01-31", "key": "*" * 10}, "one", "two", "between", "refunded", "last"]
    assert [chunk.value for chunk in heard if chunk.kind == "value"] == expected
    assert [chunk.kind for chunk in heard if chunk.names == ["say"] or chunk.kind == "end"][:3] == [
        "value",
        "value",
        "end",
    ]
    assert heard[-1].value == "done"
    middle = next(chunk for chunk in heard if chunk.value == "two")

    async def reconnect():
        return [chunk async for chunk in fleet.stream("r", after=middle.id)]

    assert shown(asyncio.run(reconnect())) == expected[3:]


@one_store
def test_it_says_paused_and_then_running_again(fleet, url, world):
    @becalm.agent
    def talker():
        say("one", "door")

    fleet.pause(all=True, reason="test", id="h")
    fleet.start(talker, id="r")
    stream = fleet.stream("r")
    with working(url, talker):
        until(stream, "paused")
        fleet.resume("h", wait=False)
        assert [chunk.value for chunk in until(stream, "one")][-2:] == ["running", "one"]
        world.open("door")


def test_what_an_attempt_said_before_a_crash_is_retracted(cli, fleet, world):
    cli.write("""
        import becalm
        from support.world import lines, wait_at

        @becalm.step
        async def answer():
            for word in ["first", "try"] if not lines("at-door") else ["second", "go"]:
                becalm.emit(word)
            await wait_at("door")

        @becalm.agent
        async def talker():
            becalm.emit("hello")
            becalm.emit("hello")
            await answer()
            becalm.emit("hello")
    """)
    fleet.start("talker", id="r")
    stream, worker = fleet.stream("r"), cli.worker()
    heard = until(stream, "try")
    world.arrival("door")
    kill(worker)
    world.open("door")
    cli.work()
    heard += stream
    assert shown(heard) == shown(fleet.stream("r")) == ["hello", "hello", "second", "go", "hello"]
    assert "first" not in [chunk.value for chunk in fleet.output("r").chunks]


def test_a_value_behind_a_timer_that_a_crash_lost_is_shown_once(cli, fleet, world):
    cli.write("""
        import asyncio, becalm
        from support import shop

        async def tick():
            await asyncio.sleep(0.3)
            becalm.emit("tick")

        @becalm.agent
        async def talker():
            await asyncio.gather(tick(), shop.browse("a", "door"))
    """)
    fleet.start("talker", id="r")
    stream, worker = fleet.stream("r"), cli.worker()
    heard = until(stream, "tick")
    kill(worker)
    world.open("door")
    cli.work()
    assert shown([*heard, *stream]) == ["tick"]


@one_store
def test_a_retry_retracts_and_a_call_that_was_given_up_does_not(fleet, url, world):
    tries = []

    @becalm.step(retry=becalm.Retry(backoff="1ms"))
    async def flaky():
        tries.append(1)
        becalm.emit(f"try {len(tries)}")
        if len(tries) == 1:
            raise ConnectionError

    @becalm.agent
    async def talker():
        await flaky()
        talking = asyncio.create_task(say("cut short", "never"))
        await becalm.receive("stop")
        talking.cancel()
        await becalm.receive("go")

    fleet.start(talker, id="r")
    stream = fleet.stream("r")
    with working(url, talker):
        heard = until(stream, "short")
        fleet.send("r", "stop", None)
        heard += until(stream, "waiting")
        fleet.send("r", "go", None)
        heard += stream
    assert shown(heard) == ["try 2", "cut", "short"]


@one_store
def test_a_deploy_that_adds_an_emit_repeats_nothing(fleet, url, world):
    def version(greets):
        @becalm.agent(name="talker")
        async def talker():
            if greets:
                becalm.emit("new")
            becalm.emit("old")
            await becalm.receive("go")
            becalm.emit("old")

        return talker

    fleet.start(version(False), id="r")
    work(url, version(False))
    fleet.send("r", "go", None)
    work(url, version(True))
    assert shown(fleet.stream("r")) == ["old", "new", "old"]


def test_output_lasts_as_long_as_its_run_or_its_cycle(fleet, url):
    @becalm.agent
    async def endless(cycle: int = 0):
        becalm.emit("hello")
        if cycle < 2:
            becalm.continue_as_new(cycle + 1)
        await becalm.receive("go")

    fleet.start(endless, id="r")
    work(url, endless)
    fleet.prune(older_than="1d")
    assert shown(fleet.output("r").chunks) == ["hello"] * 3
    advance_clock(fleet, 2 * 86_400)
    fleet.prune(older_than="1d")
    fleet.send("r", "go", None)
    work(url, endless)
    assert shown(fleet.stream("r")) == ["hello"]
    fleet.prune(older_than=0)
    with fleet._store.read() as tx:
        assert tx.value("SELECT count(*) FROM output") == 0


def test_only_output_is_committed_without_a_sync(url):
    store = Store(url)
    ask = "PRAGMA synchronous" if url.startswith("sqlite") else "SELECT current_setting('synchronous_commit')"
    settings = []
    for mode in ("unsynced", "shared", "unsynced", "exclusive"):
        with store.transaction(mode) as tx:
            settings.append(tx.value(ask))
    store.close()
    assert settings in ([1, 2, 1, 2], ["off", "on", "off", "on"])


@one_store
def test_bad_input_is_named(fleet, url):
    @becalm.agent
    async def loud():
        becalm.emit("x" * 2**21)

    assert "the limit is 1,048,576" in becalm.run(loud, id="r", url=url).error
    with pytest.raises(BadInput, match="not the id of a chunk"):
        fleet.stream("r", after="9" * 30)
    with pytest.raises(NotFound):
        list(fleet.stream("other"))


@one_store
@pytest.mark.parametrize("how", ["stop", "timeout"])
def test_what_an_inner_call_said_stays_when_the_step_around_it_is_given_up(fleet, url, world, how):
    @becalm.step
    async def outer():
        await say("cut short", "never")

    @becalm.step(timeout="300ms" if how == "timeout" else None)
    async def outermost():
        await outer()

    @becalm.agent
    async def talker():
        with suppress(TimeoutError):
            async with becalm.stoppable():
                await outermost()
        await becalm.receive("go")

    fleet.start(talker, id="r")
    stream = fleet.stream("r")
    with working(url, talker):
        heard = until(stream, "short")
        if how == "stop":
            fleet.stop_turn("r")
        heard += until(stream, "waiting")
        assert heard[-2].kind == "end"
        fleet.send("r", "go", None)
        heard += stream
    assert shown(heard) == ["cut", "short"]


@one_store
def test_a_call_that_finishes_while_its_run_parks_loses_no_word(fleet, url, world):
    @becalm.effect
    async def slow():
        becalm.emit("one")
        await wait_at("slow")
        becalm.emit("two")

    @becalm.step(uses="mail")
    async def held(): ...

    @becalm.agent
    async def talker():
        talking, waiting = asyncio.create_task(slow()), asyncio.create_task(held())
        await say("", "quick")
        waiting.cancel()  # It waits for a hold, so nothing that the agent does from here counts.
        await asyncio.sleep(0)
        world.open("slow")
        await talking

    fleet.pause(uses="mail", reason="test", id="h", wait=False)
    fleet.start(talker, id="r")
    with working(url, talker):
        world.arrival("slow")
        world.open("quick")
        assert shown(fleet.stream("r")) == ["one", "two"]


@one_store
def test_a_follower_that_is_ahead_of_a_restored_store_is_told_so(fleet, url, tmp_path):
    @becalm.agent
    async def talker():
        await becalm.receive("go")
        becalm.emit("hello")

    fleet.start(talker, id="r")
    work(url, talker)
    fleet.backup(tmp_path / "backup.db")
    fleet.send("r", "go", None)
    work(url, talker)
    after, restored = fleet.output("r").chunks[-1].id, becalm.Fleet(str(tmp_path / "backup.db"))
    for read in (lambda: next(restored.stream("r", after=after)), lambda: restored.output("r", after=after)):
        with pytest.raises(NotFound, match="read from the start"):
            read()
