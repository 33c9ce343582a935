import shutil
from decimal import Decimal
from pathlib import Path

import pytest
from release import stored_agents
from support.embedded import work

import becalm
from becalm.model.status import STATUSES
from becalm.store.migrations import FORMAT


@pytest.mark.parametrize("format", range(1, FORMAT + 1))
def test_a_store_with_a_run_in_every_status_opens_and_finishes(format, tmp_path, monkeypatch):
    url = shutil.copy(Path(__file__).with_name(f"format-{format}.db"), tmp_path)
    monkeypatch.setattr(stored_agents, "done", ["mended"])
    fleet = becalm.Fleet(url)
    fleet.init()
    assert {run.id: run.status for run in fleet.ls(labels="team=checkout")} == {each: each for each in STATUSES}

    fleet.forget_worker("lost")
    fleet.resume("deploy", wait=False)
    fleet.send("waiting", "go", None)
    fleet.approve(fleet.reviews()[0].id)
    fleet.resolve("in_doubt", happened=True, result="in_doubt 19.99")
    fleet.retry("failed", "refused")
    work(url, stored_agents.order)

    finished = [each for each in STATUSES if each != "cancelled"]
    assert [fleet.result(each, timeout=0) for each in finished] == [f"{each} 19.99" for each in finished]
    shipped = [f"ship {each}" for each in finished if each != "done"]
    assert sorted(stored_agents.done) == sorted(["mended", "charge review", *shipped])
    assert fleet.budgets()[0].spent.usd == Decimal("0.10")
    assert fleet.artifact("cancelled", "draft") == b"cancelled"
