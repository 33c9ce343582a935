import signal

import pytest
from support import cli_agents, embedded, faults
from support.marks import both_transports, sqlite_only
from support.processes import eventually, reaches


def test_pause_names_the_straggler_then_reports_quiet_and_resume_reports_the_runs(here, fleet, world, url):
    fleet.start(cli_agents.buyer, ["slow", "lamp"], id="r")
    pause = ["pause", "--all", "--id", "deploy", "--reason", "x"]
    with embedded.working(url, cli_agents):
        world.arrival("till")
        # A starved worker may be slow to report the call, or to answer at all.
        eventually(
            lambda: (
                [call.name for call in fleet.pause(all=True, id="deploy", reason="x", wait=False).in_flight] == ["pay"]
            )
        )
        late = here(*pause, "--timeout", "50ms", status=(3, 4))
        assert "r: effect pay" in late.stderr
        assert "0 of 1 parked. Hold deploy stays" in late.stdout
        world.open("till")
        paused = here.json(*pause)
        assert (paused["hold"], paused["quiet"], paused["in_flight"], paused["seconds"] >= 0) == (
            "deploy",
            True,
            [],
            True,
        )
        assert world.lines("paid") == ["slow"]
        resumed = here.json("resume", "deploy")
        assert (resumed["resumed"], resumed["refused"], resumed["holds"], resumed["seconds"] > 0) == (1, [], [], True)
        reaches(fleet, "r", "done")
    assert world.lines("paid") == ["slow", "lamp"]


@sqlite_only
@both_transports
def test_time_running_out_is_status_3(here, fleet, world, url):
    fleet.start(cli_agents.buyer, ["slow"], id="r")
    with embedded.working(url, cli_agents):
        world.arrival("till")
        pause = ["--json", "pause", "r", "--id", "h", "--reason", "x", "--timeout", "10ms"]
        eventually(lambda: here(*pause, status=(3, 4)).exit_code == 3)
        assert here.json("pause", "r", "--id", "h", "--reason", "x", "--no-wait")["quiet"] is False
        world.open("till")


def test_a_scope_that_matches_nothing_is_held_with_a_warning(here, fleet):
    done = here("pause", "--agent", "byer", "--reason", "x")
    (hold,) = fleet.holds()
    assert "matches no unfinished run" in done.stderr
    assert f"becalm resume {hold.id}" in done.stdout


@sqlite_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@both_transports
def test_an_interrupted_pause_keeps_its_hold_and_names_the_stragglers(cli, fleet, world, url, number):
    fleet.start(cli_agents.buyer, ["slow"], id="r")
    with embedded.working(url, cli_agents):
        world.arrival("till")
        pausing = cli.spawn("pause", "--all", "--reason", "x")
        eventually(lambda: "0 of 1 parked, waiting for r (pay)" in pausing.log.read_text())
        pausing.send_signal(number)
        assert pausing.wait() == 128 + number
        world.open("till")
    (hold,) = fleet.holds()
    assert hold.active
    assert "r: effect pay" in pausing.log.read_text() and f"becalm resume {hold.id}" in pausing.log.read_text()


@sqlite_only
def test_a_silent_worker_is_named_and_can_be_forgotten(here, cli, fleet, world):
    fleet.start(cli_agents.buyer, ["slow"], id="r")
    process = cli.worker(file=here.agents)
    world.arrival("till")
    (worker,) = here.json("workers")
    assert worker["pid"] == process.pid and worker["id"] in here("workers").stdout
    faults.freeze(fleet, process)
    pause = ["pause", "--all", "--id", "h", "--reason", "x"]
    assert f"becalm workers forget {worker['id']}" in here(*pause, "--timeout", "2s", status=4).stderr
    faults.kill_on_another_machine(fleet, process)
    here("workers", "forget", worker["id"])
    assert here.json(*pause)["quiet"]


def test_resume_names_other_holds_and_the_lack_of_a_worker(here, fleet):
    fleet.start(cli_agents.buyer, [], id="r")
    for hold in ("one", "two"):
        fleet.pause("r", id=hold, reason="x")
    assert "Hold two still applies" in here("resume", "one").stderr
    assert "no worker there to take them" in here("resume", "two").stderr


def test_resume_exits_4_when_a_run_is_refused(here, fleet, url, at_the_till):
    with embedded.working(url, here.changed("price(item)", "price(item.upper())")):
        assert here.json("resume", "outage", status=4)["refused"] == ["r"]
