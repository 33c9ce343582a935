import signal

import pytest
from support import cli_agents
from support.marks import sqlite_only
from support.processes import PATIENCE_S, eventually

AGENTS = cli_agents.__name__


def test_a_worker_drains_once_however_often_it_is_told_to(cli, fleet, world):
    fleet.start(cli_agents.buyer, ["slow", "lamp"], id="r")
    worker = cli.worker(file=AGENTS)
    world.arrival("till")
    worker.terminate()
    eventually(lambda: fleet.workers()[0].state == "draining")
    worker.terminate()
    worker.send_signal(signal.SIGINT)
    world.open("till")
    assert worker.wait(PATIENCE_S) == 0
    assert (fleet.show("r").status, world.lines("paid"), fleet.holds()) == ("queued", ["slow"], [])
    assert "is up on" in worker.log.read_text()


@sqlite_only
def test_a_worker_that_is_stopped_while_it_imports_exits_0(cli, world):
    cli.write("block_at('import')")
    worker = cli.worker()
    world.arrival("import")
    worker.terminate()
    assert (worker.wait(PATIENCE_S), worker.log.read_text()) == (0, "")


@sqlite_only
@pytest.mark.parametrize("how", ["thread", "loop"])
def test_a_call_that_outlasts_the_drain_does_not_hold_the_process(cli, fleet, world, how):
    fleet.start(cli_agents.awkward, how)
    worker = cli.worker("--drain", "100ms", file=AGENTS)
    world.arrival("stall")
    worker.terminate()
    assert worker.wait(PATIENCE_S) == 3
    assert "counts as a crash" in worker.log.read_text()


@sqlite_only
def test_a_thread_left_behind_does_not_hold_an_idle_worker(cli, fleet):
    fleet.start(cli_agents.awkward, "stray", id="r")
    fleet.start(cli_agents.listener)
    assert cli.json("worker", AGENTS, "--until-idle")["stopped"] == "idle"
    assert fleet.show("r").status == "done"


def test_run_prints_the_result_and_works_on_no_other_run(cli, fleet, world):
    fleet.start(cli_agents.buyer, ["other"])
    assert cli("run", f"{AGENTS}:buyer", "--input", '{"items": ["lamp"]}').stdout == '["receipt-lamp"]\n'
    assert world.lines("paid") == ["lamp"]


@sqlite_only
def test_run_exits_0_when_it_parks_and_the_same_id_picks_it_up(cli, fleet):
    parked = cli("run", f"{AGENTS}:listener", "--input", '{"note": "x"}', "--id", "r")
    assert "becalm send r inbox JSON" in parked.stderr
    fleet.send("r", "inbox", {"a": 1})
    assert cli.json("run", f"{AGENTS}:listener", "--id", "r")["result"] == {"a": 1}


@sqlite_only
def test_run_exits_1_for_a_failure_and_4_for_a_refusal(here, cli, fleet, at_the_till):
    for _ in range(2):
        assert "it is down" in cli("run", f"{AGENTS}:fragile", "--id", "failing", status=1).stderr
    fleet.resume("outage")
    release = here.changed("price(item)", "price(item.upper())")
    assert 'price(item="LAMP")' in cli("run", f"{release}:buyer", "--id", "r", status=4).stderr


@sqlite_only
def test_run_parks_on_ctrl_c(cli, fleet, world):
    running = cli.spawn("run", f"{AGENTS}:buyer", "--input", '{"items": ["slow", "lamp"]}', "--id", "r")
    world.arrival("till")
    running.send_signal(signal.SIGINT)
    eventually(lambda: fleet.workers()[0].state == "draining")
    world.open("till")
    assert running.wait(PATIENCE_S) == 0
    assert (fleet.show("r").status, world.lines("paid")) == ("queued", ["slow"])
