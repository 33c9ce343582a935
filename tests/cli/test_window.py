import json
import signal
import sys

import pytest
from support import cli_agents, embedded
from support.marks import both_transports, sqlite_only
from support.processes import PATIENCE_S, eventually, reaches

WINDOW = ["window", "--all", "--id", "deploy", "--reason", "x"]


def python(code):
    return ["--", sys.executable, "-c", f"import os, signal, sys; from support.world import *; {code}"]


def held(fleet):
    return [hold.id for hold in fleet.holds(lifted=0)]


@both_transports
def test_the_command_runs_between_quiet_and_resume(cli, fleet, world, url):
    fleet.start(cli_agents.buyer, ["slow", "lamp"], id="r")
    with embedded.working(url, cli_agents):
        world.arrival("till")
        window = cli.spawn(*WINDOW, *python("did('paid', 'migration under ' + os.environ['BECALM_HOLD'])"))
        eventually(lambda: "0 of 1 parked" in window.log.read_text())
        world.open("till")
        assert window.wait(PATIENCE_S) == 0
        reaches(fleet, "r", "done")
    assert world.lines("paid") == ["slow", "migration under deploy", "lamp"]
    assert all(figure in window.log.read_text() for figure in ("To quiet", "Held", "To resume"))


@pytest.mark.parametrize(
    ("scope", "said"),
    [
        (["-l", "team=chekout"], "Did you mean 'team=checkout'?"),
        (["-l", "taem"], "label taem"),
        (["-l", "team in (search,chekout)"], "label team=chekout"),
        (["--agent", "byer"], "Did you mean 'buyer'?"),
        (["other", "rr"], "no run rr"),
    ],
)
def test_a_mistyped_scope_does_not_run_the_command_under_live_runs(here, fleet, world, scope, said):
    fleet.start(cli_agents.buyer, ["lamp"], id="r", labels={"team": "checkout"})
    fleet.start("searcher", id="other", labels={"team": "search"})
    migration = ["--", "touch", world.folder / "migrated"]

    assert said in here("window", *scope, "--reason", "x", *migration, status=2).stderr
    assert not (world.folder / "migrated").exists() and fleet.holds() == []

    here("window", *scope, "--allow-unknown", "--reason", "x", *migration)
    assert (world.folder / "migrated").exists()


def test_a_scope_whose_runs_have_all_finished_is_no_typo(here, fleet, world):
    fleet.start(cli_agents.buyer, ["lamp"], labels={"team": "checkout"})
    here.work()
    fleet.start("searcher", labels={"team": "search"})
    here("window", "-l", "team=checkout,tier!=free", "--reason", "x", "--", "touch", world.folder / "migrated")
    assert (world.folder / "migrated").exists()


@sqlite_only
def test_the_commands_words_and_output_are_its_own(cli):
    done = cli(*WINDOW, "--json", *python("print(sys.argv[1:])"), "--help", "--", "--url", "x")
    report = json.loads(done.stdout)
    assert (report["lifted"], report["command_status"]) == (True, 0)
    assert report["seconds_to_quiet"] <= report["seconds_held"] and report["seconds_to_resume"] is not None
    assert "['--help', '--', '--url', 'x']" in done.stderr


@sqlite_only
@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["sh", "-c", "exit 3"], "failed with status 3"),
        (["sh", "-c", "kill -KILL $$"], "killed by SIGKILL"),
        (["./no-such-script"], "could not start"),
    ],
)
def test_the_hold_stays_when_the_command_does_not_succeed(here, fleet, command, said):
    done = here(*WINDOW, "--json", "--", *command, status=1)
    assert said in done.stderr and "becalm resume deploy" in done.stderr
    assert (json.loads(done.stdout)["lifted"], held(fleet)) == (False, ["deploy"])


@sqlite_only
def test_without_quiet_the_command_never_starts(here, fleet, world, url, tmp_path):
    fleet.start(cli_agents.buyer, ["slow"])
    with embedded.working(url, cli_agents):
        world.arrival("till")
        here(*WINDOW, "--timeout", "50ms", "--", "touch", "ran", status=(3, 4))
        world.open("till")
    assert ((tmp_path / "ran").exists(), held(fleet)) == (False, ["deploy"])


@sqlite_only
def test_a_signal_reaches_the_command_and_the_hold_stays_although_that_exits_0(cli, fleet, world):
    polite = "signal.signal(signal.SIGTERM, lambda *_: (did('signals', 'TERM'), os._exit(0))); block_at('migration')"
    window = cli.spawn(*WINDOW, *python(polite))
    world.arrival("migration")
    window.terminate()
    assert window.wait(PATIENCE_S) == 128 + signal.SIGTERM
    assert (world.lines("signals"), held(fleet)) == (["TERM"], ["deploy"])


@sqlite_only
def test_the_hold_stays_when_window_is_killed(cli, fleet, world):
    window = cli.spawn(*WINDOW, *python("block_at('migration'); did('log', 'ended')"))
    world.arrival("migration")
    window.kill()
    window.wait()
    world.open("migration")
    eventually(lambda: world.lines("log"))
    assert held(fleet) == ["deploy"] and "hold deploy" in window.log.read_text()


@sqlite_only
def test_a_hold_lifted_under_the_command_is_reported(cli):
    done = cli(*WINDOW, "--", *cli.command("resume", "deploy"), status=4)
    assert "was lifted while the command ran" in done.stderr


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_the_resume_waits_for_a_database_that_the_command_restarted(cli, fleet, world, postgres_server):
    window = cli.spawn(*WINDOW, *python("block_at('migration')"))
    world.arrival("migration")
    postgres_server.stop()
    try:
        world.open("migration")
        eventually(lambda: "Waiting for the store" in window.log.read_text())
    finally:
        postgres_server.start()
    assert (window.wait(PATIENCE_S), held(fleet)) == (0, [])
