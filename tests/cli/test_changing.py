import pytest
from support import cli_agents
from support.marks import sqlite_only


def test_start_prints_the_id_and_the_same_id_is_the_same_run(here):
    assert here("start", "buyer", "--input", "-", "--id", "r", input='{"items": ["lamp"]}').stdout == "r\n"
    assert here.json("start", "buyer", "--input", '{"items": ["lamp"]}', "--id", "r")["id"] == "r"
    here.work()
    assert [run["id"] for run in here.json("ls")] == ["r"]
    assert here.json("show", "r")["result"] == ["receipt-lamp"]


def test_the_same_file_again_adds_nothing(here, tmp_path):
    (tmp_path / "rows.csv").write_text("note\na\nb\n")
    started = here("start", "listener", "--from", "rows.csv", "-l", "batch=1").stdout.split()
    again = here.json("start", "listener", "--from", "rows.csv")
    assert (len(started), again["started"], again["existing"]) == (2, [], started)
    assert len(here.json("ls", "-l", "batch=1")) == 2


def test_a_message_is_sent_once(here, fleet):
    fleet.start(cli_agents.listener, id="r")
    here.work()
    assert [here.json("send", "r", "inbox", "-5", "--id", "m")["new"] for _ in range(2)] == [True, False]
    here.work()
    assert fleet.result("r") == -5


def test_retry_goes_on_from_the_error(here, fleet, world):
    fleet.start(cli_agents.fragile, id="r")
    here.work()
    shown = here("show", "r").stdout
    assert "ConnectionError: it is down" in shown and "becalm retry r" in shown
    (world.folder / "mended").write_text("yes")
    assert here("retry", "--agent", "fragile", "--since", "1h", "--reason", "it is back").stdout == "r\n"
    here.work()
    assert (fleet.result("r"), world.lines("priced")) == ("5 it is down", ["first"])


@pytest.mark.parametrize(("options", "paid"), [([], []), (["--clean-up"], ["refund"])])
def test_cancel_runs_the_clean_up_only_if_asked(here, fleet, world, options, paid):
    fleet.start(cli_agents.listener, id="r")
    here.work()
    assert here.json("cancel", "r", *options)["runs"] == ["r"]
    here.work()
    assert (fleet.show("r").status, world.lines("paid")) == ("cancelled", paid)
    assert "Skipped r. It is cancelled." in here("cancel", "r").stderr


@pytest.mark.parametrize(
    ("decision", "priced"),
    [(["accept", "--name", "price"], ["lamp", "DESK"]), (["rewind"], ["lamp", "LAMP", "DESK"])],
    ids=["accept", "rewind"],
)
def test_a_decision_lets_a_refused_run_go_on(here, fleet, world, at_the_till, decision, priced):
    release = here.changed("price(item)", "price(item.upper())")
    fleet.resume("outage")
    here.work(release)
    assert fleet.show("r").status == "refused"
    assert here(*decision, "--status", "refused").stdout == "r\n"
    here.work(release)
    assert (world.lines("priced"), world.lines("paid")) == (priced, ["lamp", "desk"])


def test_prune_deletes_only_old_finished_runs(here, fleet, at_the_till):
    fleet.start(cli_agents.buyer, [], id="finished")
    here.work()
    assert here.json("prune", "--older-than", "1d")["runs"] == []
    assert here("prune", "--older-than", "0s").stdout == "finished\n"
    assert [run.id for run in fleet.ls()] == ["r"]


@sqlite_only
@pytest.mark.parametrize(
    ("verdict", "result", "payments"),
    [(["--happened", "--result", '"found"'], "found", 1), (["--not-happened"], "receipt-fatal", 2)],
    ids=["happened", "not-happened"],
)
def test_resolve_settles_an_effect_in_doubt(here, cli, fleet, world, verdict, result, payments):
    fleet.start(cli_agents.buyer, ["fatal"], id="r")
    cli.work(file=here.agents, status=-9)
    here.work()
    shown = here("show", "r").stdout
    assert "Idempotency key: becalm-" in shown and "becalm resolve r --not-happened" in shown
    assert "pay in r" in here("resolve", "r", *verdict).stdout
    here.work()
    assert (fleet.result("r"), len(world.lines("paid"))) == ([result], payments)
