"""A large charge waits for a person, and what runs is what they approved."""

from becalm.demo.accidents import charges_of
from becalm.demo.releases.shop import shopper
from becalm.demo.stage import Stage

APPROVED_CENTS = 199_00


def story(stage: Stage) -> None:
    stage.heading("A review")
    stage.fleet.start(shopper, "cus_3", "desk", id="order-3")
    (call,) = stage.wait_for_run("order-3").pending
    stage.say(f"order-3 is parked for review at {call.name}({call.args}). A person lowers the price.")
    stage.typed(f"approve {call.ref} --edit '{{\"cents\": {APPROVED_CENTS}}}'")
    stage.fleet.approve(call.ref or "", edit={"cents": APPROVED_CENTS})
    stage.wait_for_run("order-3")
    stage.tally("charges at the approved price", [(APPROVED_CENTS,)], charges_of(stage, "cus_3"))
