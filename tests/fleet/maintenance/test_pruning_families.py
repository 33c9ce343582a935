"""`prune` leaves whatever a run that may go on still needs."""

import pytest
from support.embedded import advance_clock, work
from support.world import did, lines

import becalm


@becalm.effect
async def charge() -> str:
    did("charged", "once")
    return "receipt"


@becalm.agent
async def payment() -> str:
    return await charge()


@becalm.agent
async def broker() -> becalm.Child:
    return await becalm.spawn(payment, id="payment")


@becalm.step
async def pack() -> None:
    if not lines("mended"):
        raise ConnectionError


@becalm.agent
async def order(through_a_broker: bool) -> str:
    child = await becalm.spawn(broker if through_a_broker else payment, id="child")
    if through_a_broker:
        child = await child.result()
    await pack()
    return await child.result()


@pytest.mark.parametrize("through_a_broker", [False, True])
def test_a_failed_run_can_be_retried_after_the_done_ones_are_pruned(fleet, url, world, through_a_broker):
    fleet.start(order, through_a_broker, id="order")
    work(url, order, broker, payment)
    advance_clock(fleet, 100)
    assert fleet.prune(status="done", older_than="1m", dry_run=True).runs == []
    assert fleet.prune(status="done", older_than="1m").runs == []

    did("mended", "yes")
    fleet.retry("order")
    work(url, order, broker, payment)
    assert (fleet.result("order", timeout=0), lines("charged")) == ("receipt", ["once"])


def test_a_failed_run_is_pruned_with_its_family(fleet, url, world):
    fleet.start(order, True, id="order")
    work(url, order, broker, payment)
    advance_clock(fleet, 100)
    forecast = fleet.prune(older_than="1m", dry_run=True).runs
    assert sorted(forecast) == sorted(fleet.prune(older_than="1m").runs) == ["child", "order", "payment"]
