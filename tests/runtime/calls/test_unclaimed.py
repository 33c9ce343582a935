"""Effects that began, and whose outcome the code that asked for them never received."""

import asyncio
import contextlib

import pytest
from support import shop
from support.embedded import advance_clock, work, working
from support.processes import eventually, reaches
from support.world import did, lines, wait_at

import becalm

DRAFTER = """
    @becalm.effect
    async def send(text):
        did("messages", text)
        if "{dies}" == "in the effect":
            die_once("send")
        return "id-1"

    @becalm.step
    async def reply():
        did("drafts", "x")
        receipt = await send("Hello" if {same_words} else f"Draft {{len(lines('drafts'))}}")
        die_once("send")
        return receipt

    @becalm.agent
    async def support():
        return await reply()
"""


@becalm.step
async def charge_began():
    await shop.until(lambda: lines("at-before-charge"))


async def give_up_on(work):
    """Like a timeout, but one that always falls while the charge is in flight."""
    task = asyncio.ensure_future(work)
    await charge_began()
    task.cancel()


def finish(fleet, url, world, agent, *statuses):
    """Let the charge go through once the agent has given it up and moved on."""
    fleet.start(agent, id="r")
    with working(url, agent):
        eventually(lambda: lines("gave-up"))
        world.arrival("before-charge")
        world.open("before-charge")
        return reaches(fleet, "r", *statuses)


@pytest.mark.parametrize("way", shop.WAYS)
def test_an_effect_that_is_tried_again_after_wait_for_charges_once(fleet, url, world, way):
    @becalm.agent
    async def impatient():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(shop.WAYS[way](5, "before-charge"), 0.1)
        did("gave-up", "x")
        receipt = await shop.WAYS[way](5, "before-charge")
        await becalm.receive("go")
        return [receipt, await shop.WAYS[way](5, "before-charge")]

    finish(fleet, url, world, impatient, "waiting")
    assert (shop.charges(), len(lines("requests"))) == ([5], 1)
    fleet.send("r", "go", None)
    work(url, impatient)
    assert (fleet.result("r", timeout=0), shop.charges()) == (["paid 5"] * 2, [5, 5])


def test_a_cancellation_that_is_still_on_its_way_counts_as_giving_up(fleet, url, world):
    async def nested(depth):
        async with asyncio.TaskGroup() as group:
            group.create_task(nested(depth - 1) if depth else shop.plain(5, "before-charge"))

    @becalm.agent
    async def hasty():
        await give_up_on(nested(3))
        did("gave-up", "x")
        return await shop.plain(5, "before-charge")

    assert finish(fleet, url, world, hasty, "done").result == "paid 5"
    assert shop.charges() == [5]


@pytest.mark.parametrize("way", shop.WAYS)
def test_a_step_that_is_retried_while_its_effect_is_in_flight_charges_once(fleet, url, world, way):
    @becalm.step(retry=becalm.Retry(attempts=2, backoff="1ms"))
    async def checkout():
        did("attempts", "x")
        paying = asyncio.ensure_future(shop.WAYS[way](5, "before-charge"))
        if len(lines("attempts")) == 1:
            await charge_began()
            raise ConnectionError
        for page in range(3):  # Time enough for a look-up and a second intent, if there were to be any.
            await shop.browse(page)
        did("gave-up", "x")
        return await paying

    @becalm.agent
    async def order():
        return [await checkout(), await shop.WAYS[way](5, "before-charge")]

    run = finish(fleet, url, world, order, "done", "in_doubt")
    assert (run.result, shop.charges(), len(lines("requests"))) == (["paid 5"] * 2, [5, 5], 2)


def test_a_retried_step_inherits_the_doubt_about_its_effect(fleet, url, world):
    @becalm.effect
    async def charge():
        await wait_at("before-charge")
        raise ConnectionError

    @becalm.step(retry=becalm.Retry(attempts=2, backoff="1ms"))
    async def checkout():
        did("attempts", "x")
        paying = asyncio.ensure_future(charge())
        if len(lines("attempts")) == 1:
            await charge_began()
            raise ConnectionError
        did("gave-up", "x")
        return await paying

    @becalm.agent
    async def order():
        return await checkout()

    assert [call.waits for call in finish(fleet, url, world, order, "in_doubt").pending] == ["doubt"]
    fleet.resolve("r", happened=True, result="by hand")
    work(url, order)
    assert (fleet.result("r", timeout=0), len(lines("at-before-charge"))) == ("by hand", 1)


def test_a_run_does_not_end_before_the_effect_that_it_gave_up(fleet, url, world):
    @becalm.agent
    async def careless():
        await give_up_on(shop.plain(5, "before-charge"))
        did("gave-up", "x")

    run = finish(fleet, url, world, careless, "done")
    assert [call.result for call in run.timeline if call.name == "charge"] == ["paid 5"]


@pytest.mark.parametrize(("same_effect", "charges"), [(True, [5]), (False, [5, 6])])
def test_other_arguments_after_giving_up_wait_for_a_person(fleet, url, world, same_effect, charges):
    @becalm.agent
    async def haggler():
        await give_up_on(shop.reconciled(5, "before-charge"))
        did("gave-up", "x")
        return await shop.reconciled(6)

    fleet.start(haggler, id="r")
    with working(url, haggler):
        eventually(lambda: lines("gave-up"))
        fleet.send("r", "unrelated", None)  # News must not be taken for an answer, however often it is looked at.
        world.open("before-charge")
        assert "with other arguments" in reaches(fleet, "r", "in_doubt").because
    fleet.resolve("r", happened=same_effect)
    work(url, haggler)
    assert (fleet.result("r", timeout=0), shop.charges()) == (f"paid {charges[-1]}", charges)


def test_an_abandoned_effect_waits_out_its_back_off_without_blocking_the_worker(fleet, url, world):
    @becalm.effect(idempotent_for="24h", retry=becalm.Retry(attempts=2, backoff="1h", max_backoff="1h"))
    async def charge():
        await wait_at("before-charge")
        if len(lines("at-before-charge")) == 1:
            raise ConnectionError

    @becalm.agent
    async def careless():
        await give_up_on(charge())
        did("gave-up", "x")
        return "left"

    finish(fleet, url, world, careless, "waiting")
    advance_clock(fleet, 3600)
    work(url, careless)
    assert (fleet.result("r", timeout=0), len(lines("at-before-charge"))) == ("left", 2)


@pytest.mark.parametrize("dies", ["in the effect", "after it"])
def test_a_step_that_drafts_other_words_after_a_crash_sends_one_message(fleet, cli, dies):
    cli.write(DRAFTER.format(dies=dies, same_words=False))
    fleet.start("support", id="r")
    cli.work(status=-9)
    cli.work()
    assert "Draft 1" in reaches(fleet, "r", "in_doubt").because
    fleet.resolve("r", happened=True, result="id-1")
    cli.work()
    assert (fleet.result("r", timeout=0), lines("messages")) == ("id-1", ["Draft 1"])


def test_a_call_that_was_called_another_action_is_asked_about_again_in_other_words(fleet, cli):
    cli.write(DRAFTER.format(dies="in the effect", same_words=False))
    fleet.start("support", id="r")
    cli.work(status=-9)
    cli.work()
    waiting = next(call for call in reaches(fleet, "r", "in_doubt").pending if call.id != call.ref)
    fleet.resolve("r", call=waiting.id, happened=False)
    with pytest.raises(becalm.errors.BadInput, match="which effect"):  # Said twice, it is still not about the first.
        fleet.resolve("r", call=waiting.id, happened=False)
    cli.work()
    assert {"text": "Draft 3"} in [call.args for call in reaches(fleet, "r", "in_doubt").pending]
    assert lines("messages") == ["Draft 1"]


def test_a_step_that_drafts_the_same_words_after_a_crash_needs_nobody(fleet, cli):
    cli.write(DRAFTER.format(dies="after it", same_words=True))
    fleet.start("support", id="r")
    cli.work(status=-9)
    cli.work()
    assert (fleet.result("r", timeout=0), lines("messages"), len(lines("drafts"))) == ("id-1", ["Hello"], 2)


def test_saying_that_one_call_is_another_action_lets_no_other_call_repeat_an_unknown_effect(fleet, cli):
    cli.write("""
        import os, signal, becalm
        from support.world import did, lines

        @becalm.effect
        async def pay(text):
            did("paid", text)
            if text == "invoice 7":
                os.kill(os.getpid(), signal.SIGKILL)

        @becalm.step
        async def turn():
            for text in ["invoice 8", "Invoice #7"] if lines("paid") else ["invoice 7"]:
                await pay(text)

        @becalm.agent
        async def support():
            await turn()
    """)
    fleet.start("support", id="r")
    cli.work(status=-9)
    cli.work()
    waiting = next(call for call in reaches(fleet, "r", "in_doubt").pending if call.id != call.ref)
    fleet.resolve("r", call=waiting.id, happened=False)
    cli.work()
    assert {"text": "Invoice #7"} in [call.args for call in reaches(fleet, "r", "in_doubt").pending]
    fleet.resolve("r", happened=True, if_version=fleet.show("r").pending[0].version)
    cli.work()
    assert (fleet.show("r").status, lines("paid")) == ("done", ["invoice 7", "invoice 8"])
