"""The demo from start to end."""

import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from becalm.demo import deploy, orders, outage, runaway
from becalm.demo.releases import shop
from becalm.demo.stage import Outcome, Stage


def run(
    folder: Path | None, say: Callable[[str, str], None], afterwards: Callable[[Stage], None] | None = None
) -> Outcome:
    """Everything happens in a temporary folder, which lasts until `afterwards` returns."""
    began = time.monotonic()
    folder = folder or Path(sysconfig.get_path("stdlib"))
    paths = deploy.files_in(folder)
    with tempfile.TemporaryDirectory(prefix="becalm-demo-") as scratch:
        stage = Stage(Path(scratch), say)
        try:
            deploy.story(stage, folder, paths)
            orders.kill_story(stage)
            orders.damage_story(stage)
            runaway.story(stage)
            outage.story(stage)
            orders.review_story(stage)
            outcome = stage.outcome
            outcome.seconds = round(time.monotonic() - began, 1)
            stage.heading(f"In all: {outcome.duplicated} duplicated, {outcome.lost} lost, in {outcome.seconds} s.")
            if afterwards is not None:
                afterwards(stage)
        finally:
            stage.stop_workers()
    return outcome


def bring_to_life(stage: Stage) -> None:
    """Leave runs that keep moving, and some that wait for a person."""
    stage.fleet.set_budget("models", uses="model", usd=25, per="hour")
    for number in range(60):
        team = ("support", "sales", "billing")[number % 3]
        stage.fleet.start(shop.writer, f"customer-{number}@example.com", id=f"writer-{number}", labels={"team": team})
    for number, item in enumerate(("desk", "chair", "desk"), 4):
        stage.fleet.start(shop.shopper, f"cus_{number}", item, id=f"order-{number}", labels={"team": "checkout"})
