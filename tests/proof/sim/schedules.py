"""A schedule that ticks every second for as long as the disruptions last."""

import uuid
from datetime import datetime

import becalm
from proof.sim.stand_ins import present

NAME = "timed"
POLICIES = (("skip", "latest"), ("skip", "skip"), ("wait", "latest"), ("wait", "all"), ("allow", "latest"))


@becalm.agent
async def ticking(tick: datetime) -> None:
    # The id is the same in every execution of one run, and in no other run.
    present.world.observe("ticked", tick=tick.timestamp(), token=str(uuid.uuid4()))
    await becalm.sleep(present.world.plan.tick_lasts_s)


def set_up(operators):
    overlap, missed = operators.rng.choice(POLICIES)
    options = {"every": "1s", "time_as": "tick", "overlap": overlap, "missed": missed}
    first = operators.do("schedule_set", "set_schedule", NAME, ticking, **options).upcoming[0]
    operators.world.observe("scheduled", first=_tick(first), overlap=overlap, missed=missed)


def let_ticks_pass(operators):
    if operators.rng.random() < 0.4:
        operators.do(None, "pause", labels=f"schedule={NAME}", id=NAME, reason="Later.", wait=False)
    operators.world.scheduler.sleep(operators.rng.uniform(0, 3))
    _lift(operators)


def _lift(operators):
    """Whether the schedule's own hold is gone."""
    held = operators.direct.run("SELECT 1 FROM holds WHERE id = ? AND lifted_at IS NULL", NAME)
    return not held or operators.resume(NAME)


def remove(operators):
    """Whether it is gone."""
    if not _lift(operators):
        return False
    if stood := operators.do("schedule_removed", "remove_schedule", NAME):
        operators.world.observe("unscheduled", until=int(stood.due_since or _tick(stood.upcoming[0])))
    return bool(stood)


def _tick(text):
    return int(datetime.fromisoformat(text).timestamp())
