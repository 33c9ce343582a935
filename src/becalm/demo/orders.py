"""Three orders: a worker killed in the middle of a charge, a checkpoint that someone has changed, and a review."""

import time

from becalm.demo.releases.shop import PRICES, SLOW_CUSTOMER, shopper
from becalm.demo.stage import Stage
from becalm.model.duration import human
from becalm.store.database import Store

APPROVED_CENTS = 199_00


def kill_story(stage: Stage) -> None:
    stage.heading("A worker is killed mid-charge")
    stage.fleet.start(shopper, SLOW_CUSTOMER, "lamp", id="order-1")
    ((pid,),) = stage.wait_for(lambda: stage.app.run("SELECT pid FROM charges"), "the charge")
    stage.say(f"The card is charged, and the reply has not come. SIGKILL to process {pid}.")
    killed = time.monotonic()
    stage.kill_worker(pid)
    run = stage.wait_for_run("order-1")
    took = human(time.monotonic() - killed)
    stage.say(f"The other worker took over and looked the charge up by its key: {run.status} in {took}, {run.result}.")
    stage.tally("charges after the kill", [(PRICES["lamp"],)], charges_of(stage, SLOW_CUSTOMER))


def damage_story(stage: Stage) -> None:
    stage.heading("A damaged checkpoint is refused")
    stage.fleet.start(shopper, "cus_2", "lamp", True, id="order-2")
    stage.wait_for_run("order-2")
    stage.say("While order-2 waits to be confirmed, its recorded price is changed from 1999 to 4999 in the store.")
    with Store(stage.url).write() as tx:
        tx.run(
            """UPDATE journal SET body = CAST(replace(body, '"result":1999', '"result":4999') AS BLOB)
               WHERE run = (SELECT n FROM runs WHERE id = 'order-2')"""
        )
    stage.typed("send order-2 confirm true")
    stage.fleet.send("order-2", "confirm", True)
    run = stage.wait_for_run("order-2")
    stage.say(f"It is {run.status}. {run.because}")
    stage.tally("charges from the damaged run", [], charges_of(stage, "cus_2"))


def charges_of(stage: Stage, customer: str) -> list[tuple[int]]:
    return stage.app.run("SELECT cents FROM charges WHERE customer = ?", customer)


def review_story(stage: Stage) -> None:
    stage.heading("A review")
    stage.fleet.start(shopper, "cus_3", "desk", id="order-3")
    (call,) = stage.wait_for_run("order-3").pending
    stage.say(f"order-3 is parked for review at {call.name}({call.args}). A person lowers the price.")
    stage.typed(f"approve {call.ref} --edit '{{\"cents\": {APPROVED_CENTS}}}'")
    stage.fleet.approve(call.ref or "", edit={"cents": APPROVED_CENTS})
    stage.wait_for_run("order-3")
    stage.tally("charges at the approved price", [(APPROVED_CENTS,)], charges_of(stage, "cus_3"))
