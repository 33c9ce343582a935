"""An effect is never repeated on a guess."""

import asyncio
import time

import pytest
from support import shop
from support.embedded import advance_clock, work, working
from support.faults import kill
from support.processes import eventually, reaches
from support.world import block_at, did, lines

import becalm
from becalm.errors import BadInput, Conflict, NotHappened, Refused, RunFailed
from becalm.store.group_commit.batch import Batch

BUYER_THAT_LINGERS = """
    from support import shop

    async def linger(door, here):
        if door == here:
            did(f"at-{door}", 0)
            await asyncio.Event().wait()

    @becalm.agent
    async def lingering(way: str, cents: int, door: str):
        await linger(door, "before-intent")
        receipt = await shop.WAYS[way](cents, door)
        await linger(door, "after-record")
        return receipt
"""


class Declined(Exception):
    pass


def agent_for(call, *args):
    @becalm.agent
    async def caller():
        return await call(*args)

    return caller


def cut_off(fleet, cli, world, way, door):
    """Leave the run "r" with an open intent for 5 cents, by killing its worker."""
    fleet.start(shop.buyer, way, 5, door, id="r")
    worker = cli.worker(file="support.shop")
    world.arrival(door)
    kill(worker)
    world.open(door)


@pytest.mark.parametrize("door", ["before-intent", "before-charge", "after-charge", "after-record"])
def test_a_kill_at_any_point_never_charges_twice(fleet, cli, url, world, door):
    successor = becalm.agent(name="lingering")(shop.buyer.fn)
    cli.write(BUYER_THAT_LINGERS)
    for cents, way in enumerate(shop.WAYS):
        fleet.start("lingering", way, cents, door, id=way)
    worker = cli.worker()
    world.arrival(door, 3)
    kill(worker)
    world.open(door)
    work(url, successor)
    assert [fleet.result(way, timeout=0) for way in ("idempotent", "reconciled")] == ["paid 1", "paid 2"]
    if door in ("before-charge", "after-charge"):
        (doubt,) = reaches(fleet, "plain", "in_doubt").pending
        assert (doubt.name, doubt.args["cents"], lines("requests").count(doubt.key)) == ("charge", 0, 1)
        cli(
            "resolve", "plain", *(["--happened", "--result", '"paid 0"'] if 0 in shop.charges() else ["--not-happened"])
        )
        work(url, successor)
    assert fleet.result("plain", timeout=0) == "paid 0"
    assert sorted(shop.charges()) == [0, 1, 2]
    assert len(set(lines("requests"))) == 3


def test_a_pause_that_outlasts_the_key_leaves_the_effect_in_doubt(fleet, cli, url, world):
    cut_off(fleet, cli, world, "idempotent", "after-charge")
    assert fleet.pause(all=True, reason="test", id="h").quiet
    advance_clock(fleet, 3601)
    fleet.resume("h")
    work(url, shop.buyer)
    run = fleet.show("r")
    assert (run.status, len(lines("requests"))) == ("in_doubt", 1)
    assert "idempotency key can no longer be relied on" in run.because


def test_a_key_that_runs_out_while_the_intent_waits_for_the_store_is_not_used(fleet, url, world, monkeypatch):
    @becalm.effect(idempotent_for="1h")
    async def charge():
        did("requests", "x")
        raise ConnectionError

    apply = Batch.apply

    def late(batch, writes, lost):
        if lines("requests") and any(write.claim and write.action for write in writes):
            batch.tx.run("UPDATE fleet SET clock_offset = 3601")
            batch.tx.now = time.time() + 3601
        return apply(batch, writes, lost)

    monkeypatch.setattr(Batch, "apply", late)
    assert becalm.run(agent_for(charge), url=url).status == "in_doubt"
    assert lines("requests") == ["x"]


def test_an_open_intent_whose_amount_a_deploy_changes_is_refused(fleet, cli, url, world):
    @becalm.agent(name="buyer")
    async def dearer(way: str, cents: int, door: str):
        return await shop.WAYS[way](cents + 1, door)

    cut_off(fleet, cli, world, "idempotent", "after-charge")
    work(url, dearer)
    run = fleet.show("r")
    assert (run.status, len(lines("requests"))) == ("refused", 1)
    assert "cents=5" in run.because and "cents=6" in run.because
    fleet.accept("r", name="charge")
    work(url, dearer)
    assert (fleet.result("r", timeout=0), shop.charges()) == ("paid 5", [5])


def test_equal_calls_are_two_effects_and_a_reused_run_id_has_new_keys(fleet, url, world):
    @becalm.agent
    async def thrice():
        await shop.idempotent(5)
        await asyncio.gather(shop.idempotent(5), shop.idempotent(5))

    becalm.run(thrice, id="r", url=url)
    fleet.prune(older_than=0)
    with fleet._store.write() as tx:
        tx.run("DELETE FROM pruned")  # Format 1 let an id be used again.
    becalm.run(thrice, id="r", url=url)
    assert (shop.charges(), len(set(shop.keys()))) == ([5] * 6, 6)


@pytest.mark.parametrize("body", ["def", "to_thread"])
def test_no_look_up_is_believed_while_the_thread_of_an_effect_runs(fleet, url, world, body):
    def pay(cents):
        key, overdue = becalm.idempotency_key(), time.monotonic() + 0.5
        eventually(lambda: time.monotonic() > overdue)
        block_at("thread")
        did("charges", f"{key} {cents}")
        return f"paid {cents}"

    async def pay_in_a_thread(cents):
        return await asyncio.to_thread(pay, cents)

    options = {"timeout": "200ms", "reconcile": shop.find_charge, "retry": becalm.Retry(attempts=5, backoff="1ms")}
    caller = agent_for(becalm.effect(**options)(pay if body == "def" else pay_in_a_thread), 5)
    fleet.start(caller, id="r")
    with working(url, caller):
        world.arrival("thread")
        assert fleet.show("r").status == "running"
        world.open("thread")
        assert fleet.result("r", timeout=60) == "paid 5"
    assert (shop.charges(), len(lines("at-thread"))) == ([5], 1)


def test_an_error_that_proves_nothing_is_not_retried_and_never_reaches_the_agent(fleet, url, world):
    @becalm.effect(retry=becalm.Retry(attempts=5, backoff="1ms"), not_happened=Declined)
    async def charge():
        did("requests", "x")
        raise ConnectionResetError("no reply")

    run = becalm.run(agent_for(charge), url=url)
    assert (run.status, lines("requests")) == ("in_doubt", ["x"])
    assert "ConnectionResetError: no reply" in run.because


def test_an_error_that_proves_it_did_not_happen_is_retried_and_then_raised(fleet, url, world):
    @becalm.effect(retry=becalm.Retry(attempts=2, backoff="1ms"), not_happened=Declined)
    async def charge():
        did("requests", becalm.idempotency_key())
        raise Declined("no funds")

    run = becalm.run(agent_for(charge), url=url)
    assert (run.status, run.error) == ("failed", "Declined: no funds")
    assert len(lines("requests")) == 2 and len(set(lines("requests"))) == 1


def test_a_decline_after_an_unknown_attempt_speaks_only_for_itself(fleet, url, world):
    @becalm.effect(idempotent_for="1h", not_happened=Declined)
    async def charge():
        did("requests", "x")
        raise ConnectionError if len(lines("requests")) == 1 else Declined

    assert (becalm.run(agent_for(charge), url=url).status, len(lines("requests"))) == ("in_doubt", 2)


def test_the_timeout_of_an_effect_proves_nothing_even_if_not_happened_covers_it(url):
    @becalm.effect(timeout="10ms", not_happened=OSError)
    async def charge():
        await asyncio.Event().wait()

    assert becalm.run(agent_for(charge), url=url).status == "in_doubt"


def test_a_look_up_that_fails_settles_nothing_until_it_is_retried(fleet, url, world):
    def find(key):
        if not lines("mended"):
            raise ConnectionError("provider down")
        return "found"

    @becalm.effect(reconcile=find)
    async def charge():
        did("requests", "x")
        raise TimeoutError

    caller = agent_for(charge)
    assert "provider down" in becalm.run(caller, id="r", url=url).because
    did("mended", "x")
    fleet.retry("r")
    work(url, caller)
    assert (fleet.result("r", timeout=0), lines("requests")) == ("found", ["x"])


def test_an_effect_whose_result_cannot_be_stored_happened_and_is_not_repeated(fleet, url, world):
    def never(key):
        raise NotHappened

    @becalm.effect(idempotent_for="1h", reconcile=never)
    async def charge() -> int:
        did("requests", "x")
        return object()

    caller = agent_for(charge)
    assert "happened, but its result could not be stored" in becalm.run(caller, id="r", url=url).because
    with pytest.raises(Refused, match="did happen"):
        fleet.resolve("r", happened=False)
    with pytest.raises(BadInput, match="does not fit the result"):
        fleet.resolve("r", happened=True, result="not a number")
    fleet.resolve("r", happened=True, result=(1, 2))  # Not JSON, so only the worker can tell.
    work(url, caller)
    assert "does not fit" in reaches(fleet, "r", "in_doubt").because
    fleet.resolve("r", happened=True, result=7)
    work(url, caller)
    assert (fleet.result("r", timeout=0), lines("requests")) == (7, ["x"])


def test_a_large_result_from_a_person_leaves_later_values_readable(fleet, url):
    @becalm.effect
    async def send():
        raise ConnectionError

    @becalm.step
    async def fill(letter):
        return letter * 5000

    @becalm.agent
    async def sender():
        values = [await send(), await fill("b"), await fill("c")]
        await becalm.receive("go")
        return [each[0] for each in values]

    fleet.start(sender, id="s")
    work(url, sender)
    fleet.resolve("s", happened=True, result="a" * 5000)
    work(url, sender)
    fleet.send("s", "go", None)
    work(url, sender)
    assert fleet.show("s").result == ["a", "b", "c"]


def test_two_doubts_are_resolved_one_by_one(fleet, url, world):
    @becalm.effect
    async def send(to):
        did("requests", to)
        if lines("requests").count(to) == 1:
            raise ConnectionError
        return f"sent to {to}"

    @becalm.agent
    async def mailer():
        return await asyncio.gather(send("a"), send("b"))

    doubts = {call.args["to"]: call.ref for call in becalm.run(mailer, id="r", url=url).pending}
    with pytest.raises(BadInput, match="Say which effect"):
        fleet.resolve("r", happened=True)
    fleet.resolve("r", call=doubts["b"], happened=False, dry_run=True)
    fleet.resolve("r", call=doubts["b"], happened=True, result="by hand")
    work(url, mailer)
    assert [call.args for call in reaches(fleet, "r", "in_doubt").pending] == [{"to": "a"}]
    fleet.resolve("r", happened=False)
    with pytest.raises(Conflict, match="no effect in doubt"):
        fleet.resolve("r", happened=True)
    work(url, mailer)
    assert (fleet.result("r", timeout=0), sorted(lines("requests"))) == (["sent to a", "by hand"], ["a", "a", "b"])


def test_an_effect_in_flight_cannot_be_resolved(fleet, url, world):
    fleet.start(shop.buyer, "plain", 5, "before-charge", id="r")
    with working(url, shop.buyer):
        world.arrival("before-charge")
        with pytest.raises(Conflict, match="is running"):
            fleet.resolve("r", happened=False)
        world.open("before-charge")


def test_retry_runs_the_failed_step_again_and_nothing_else(fleet, url, world):
    @becalm.step
    async def confirm():
        if not lines("mended"):
            raise ConnectionError("down")
        return "confirmed"

    @becalm.agent
    async def order():
        return [await shop.browse(1), await shop.plain(5), await confirm()]

    assert becalm.run(order, id="r", url=url).status == "failed"
    with pytest.raises(RunFailed) as failure:
        fleet.result("r")
    assert type(failure.value.__cause__) is ConnectionError
    did("mended", "x")
    assert fleet.retry(all=True).runs == ["r"]
    work(url, order)
    assert fleet.result("r", timeout=0) == [1, "paid 5", "confirmed"]
    assert (lines("pages"), shop.charges()) == (["1"], [5])
    with pytest.raises(Conflict, match="only a failed run"):
        fleet.retry("r")


def test_cancel_lets_the_call_in_flight_finish_and_starts_no_other(fleet, url, world):
    fleet.start(shop.buyer, "plain", 5, "before-charge", id="r")
    fleet.start(shop.browser, "never", id="queued")
    with working(url, shop.buyer):
        world.arrival("before-charge")
        assert fleet.cancel(all=True).runs == ["r", "queued"]
        assert [fleet.show(run).status for run in ("r", "queued")] == ["running", "cancelled"]
        world.open("before-charge")
        assert [call.result for call in reaches(fleet, "r", "cancelled").timeline] == ["paid 5"]
    assert lines("pages") == []


def test_a_run_that_is_cancelled_with_an_open_effect_ends_only_once_that_is_resolved(fleet, cli, url, world):
    cut_off(fleet, cli, world, "plain", "after-charge")
    fleet.cancel("r")
    work(url, shop.buyer)
    assert fleet.show("r").status == "in_doubt"
    fleet.resolve("r", happened=False)
    work(url, shop.buyer)
    assert (fleet.show("r").status, len(lines("requests"))) == ("cancelled", 1)


def test_a_cancelled_run_shows_its_doubt_and_not_what_the_effect_had_been_waiting_for(fleet, url):
    @becalm.effect(idempotent_for="1d", retry=becalm.Retry(backoff="1h", max_backoff="1h"))
    async def charge():
        raise ConnectionError

    @becalm.agent
    async def patient():
        await charge()

    fleet.start(patient, id="r")
    work(url, patient)
    assert [call.waits for call in fleet.show("r").pending] == ["backoff"]
    fleet.cancel("r")
    shown = fleet.show("r")
    assert (shown.status, [call.waits for call in shown.pending]) == ("in_doubt", ["doubt"])
    assert f"becalm resolve r --not-happened --if-version {shown.pending[0].version}" in shown.next
