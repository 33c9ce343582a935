import base64
import json
import os
import signal
import subprocess
from decimal import Decimal

import typer.main
from support import cli_agents, embedded, talkers
from support.marks import both_transports, sqlite_only
from support.processes import eventually

from becalm.cli.app import build

HOSTILE = "\x1b[2J\x1b]0;owned\x07\u202e[bold red]x[/oops]\r\x9b"


def test_ls_and_show_print_the_promised_json(here, at_the_till):
    (listed,) = here.json("ls")
    assert listed.items() >= {"id": "r", "agent": "buyer", "status": "paused", "labels": {"team": "shop"}}.items()
    shown = here.json("show", "r")
    expected = {
        "id": "r",
        "agent": "buyer",
        "status": "paused",
        "labels": {"team": "shop"},
        "input": {"items": ["lamp", "desk"]},
        "result": None,
        "error": None,
        "state": {"position": 0},
        "calls": 1,
        "usd": "0.0000001",
        "holds": ["outage"],
    }
    assert {name: shown[name] for name in expected} == expected
    assert "the bank is down" in shown["because"]
    assert [(call["name"], call["args"]) for call in shown["pending"]] == [("pay", {"item": "lamp", "cents": 4})]
    assert Decimal(shown["spend"]["price"]["usd"]) == Decimal("1e-7")


@sqlite_only
def test_show_says_why_what_is_next_and_what_to_type(here, at_the_till):
    shown = here("show", "r").stdout
    assert "the bank is down" in shown
    assert 'pay(item="lamp", cents=4)' in shown
    assert "becalm resume outage" in shown
    assert "No live worker knows the agent buyer" in shown


def test_status_holds_and_workers(here, at_the_till):
    status = here.json("status")
    assert (status["runs"]["paused"], status["agents_without_worker"]) == (1, {"buyer": 1})
    assert "No live worker knows buyer" in here("status").stdout
    assert [(hold["id"], hold["scope"], hold["quiet"]) for hold in here.json("holds")] == [
        ("outage", "--uses bank", True)
    ]
    assert "the bank is down" in here("holds").stdout
    assert here.json("workers") == []


@sqlite_only
def test_the_parts_of_a_scope_are_anded(here):
    here("start", "one", "--id", "a", "-l", "team=x", "-l", "env=dev")
    here("start", "one", "--id", "b", "-l", "team=x", "-l", "env=prod")
    here("start", "two", "--id", "c", "-l", "team=y")
    here("cancel", "b")

    def ids(*scope):
        return [run["id"] for run in here.json("ls", *scope)]

    assert ids() == ids("--all") == ids("--since", "1h") == ["c", "b", "a"]
    assert ids("-l", "team=x", "-l", "env!=dev") == ids("--status", "cancelled") == ["b"]
    assert ids("--agent", "one", "--status", "queued", "--status", "failed") == ids("a") == ["a"]
    assert ids("--limit", "1") == ["c"]


@sqlite_only
def test_url_and_json_go_before_or_after_the_command(here, tmp_path):
    other = f"sqlite:///{tmp_path}/other.db"
    assert "Created" in here("--url", other, "init").stdout
    assert "up to date" in here("init", "--url", other).stdout
    here("start", "one", "--url", other)
    assert (len(here.json("--url", other, "ls")), len(here.json("ls"))) == (1, 0)
    assert here("ls", "--json").stdout == "[]\n"
    assert "no-store.db" in here("workers", "--url", "no-store.db", "forget", "w", status=1).stderr


@sqlite_only
def test_long_ids_and_commands_are_never_cut_or_wrapped(here, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    run, hold = "run-" + "r" * 150, "hold with spaces " + "h" * 130
    here("start", "one", "--id", run)
    assert f"becalm resume '{hold}'\n" in here("pause", run, "--id", hold, "--reason", "x").stdout
    assert run in here("ls").stdout
    assert f"becalm resume '{hold}'\n" in here("show", run).stdout


@sqlite_only
def test_users_text_cannot_drive_a_terminal(here, fleet, cli):
    fleet.start(cli_agents.listener, HOSTILE, id="[red]a[/]")
    fleet.start(cli_agents.fragile, HOSTILE, id="b")
    here.work()
    fleet.pause(all=True, reason=HOSTILE)
    for command in (
        ["show", "[red]a[/]"],
        ["show", "b"],
        ["show", "b", "--json"],
        ["holds"],
        ["artifact", "[red]a[/]", "note"],
        ["replay", "b", here.agents],
    ):
        screen = on_a_terminal(cli, *command)
        assert "[bold red]x[/oops]" in screen, command
        assert not [bad for bad in ("\x1b[2J", "\x1b]", "\x07", "\u202e", "\x9b", "]\r\\") if bad in screen], command
    assert "[red]a[/]" in here("ls").stdout


def on_a_terminal(cli, *args):
    reader, writer = os.openpty()
    process = subprocess.Popen(cli.command(*args), env=cli.env, stdout=writer, stderr=writer)
    os.close(writer)
    screen = b""
    with open(reader, "rb", buffering=0) as terminal:
        try:
            while part := terminal.read(4096):
                screen += part
        except OSError:  # Linux reports the other end's closing this way.
            pass
    assert process.wait() == 0
    return screen.decode()


def test_an_artifact_comes_out_byte_for_byte(here, fleet):
    fleet.start(cli_agents.listener, "é\r\n", id="r")
    here.work()
    assert here("artifact", "r", "image").stdout_bytes == b"\xff\x00\x1b"
    assert here("artifact", "r", "note").stdout_bytes == "é\r\n".encode()
    assert here.json("artifact", "r", "note")["text"] == "é\r\n"
    assert base64.b64decode(here.json("artifact", "r", "image")["base64"]) == b"\xff\x00\x1b"
    assert "becalm artifact r note" in here("show", "r").stdout
    assert "no artifact" in here("artifact", "r", "other", status=1).stderr


@sqlite_only
def test_follow_prints_each_call_once_and_ends_with_the_run(here, at_the_till, cli):
    following = cli.spawn("show", "r", "--follow")
    eventually(lambda: "r is paused" in following.log.read_text())
    here("resume", "outage")
    here.work()
    assert following.wait() == 0
    live = following.log.read_text().partition("r is done")[0]
    assert [live.count(call) for call in ('price(item="lamp")', 'pay(item="lamp"', 'pay(item="desk"')] == [1, 1, 1]


@sqlite_only
@both_transports
def test_follow_prints_output_as_text_and_says_what_is_retracted(here, cli, fleet, url, world):
    here("send", "r", "message", json.dumps("one\x1b[2J \nr is done. \u202etwo"), "--start", "chat", "-l", "team=shop")
    assert "need --start" in here("send", "r", "message", "1", "-l", "a=b", status=2).stderr
    following, as_json, interrupted = (cli.spawn("show", "r", "--follow", *more) for more in ([], ["--json"], []))
    with embedded.working(url, talkers.chat):
        eventually(lambda: all("two" in each.log.read_text() for each in (following, as_json, interrupted)))
        interrupted.send_signal(signal.SIGINT)
        assert interrupted.wait() == 130 and "Traceback" not in interrupted.log.read_text()
        world.open("first")
        eventually(lambda: following.log.read_text().count("two") == 4)
        assert "Asked r to stop" in here("stop-turn", "r").stdout
        here("send", "r", "message", '"bye"', "--start", "chat", "-l", "team=shop")
        assert (following.wait(), as_json.wait()) == (0, 0)

    said = ["| one\\x1b[2J ", "| r is done. \\u202etwo"]
    retracted = "Retracted: what answer said above. It was cut off, and starts again."
    lines = [line for line in following.log.read_text().splitlines() if line.startswith(("| ", "Retracted"))]
    assert lines[1:] == [*said, retracted, *said, '| {"stopped": true}']
    *chunks, last = [json.loads(line) for line in as_json.log.read_text().splitlines() if line.startswith("{")]
    assert [chunk["kind"] for chunk in chunks].count("retract") == 1 and chunks[-1]["value"] == last["status"] == "done"
    afterwards = here("show", "r", "--follow").stdout
    assert afterwards.count(said[1]) == 1 and "Retracted" not in afterwards and "team=shop" in afterwards
    assert "no turn to stop" in here("stop-turn", "r").stdout


@sqlite_only
def test_a_closed_pipe_is_not_reported(here, cli):
    here("start", "one")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(cli.command("ls"), env=cli.env, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@sqlite_only
def test_every_command_has_help_and_takes_url_and_json(here):
    def leaves(group, path):
        for name, command in group.commands.items():
            yield from leaves(command, [*path, name]) if hasattr(command, "commands") else [([*path, name], command)]

    for path, command in leaves(typer.main.get_command(build()), []):
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert command.help and {"--json", "--url"} <= flags, path
    assert "-- COMMAND" in here("window", "--help").stdout
    assert here("--version").stdout.startswith("becalm 0.")


def test_history_lists_who_did_what_a_page_at_a_time(cli, fleet):
    fleet.start("shopper", id="order")
    fleet.resume(fleet.pause("order", reason="Deploy.").hold)
    newest, older = cli.json("history")
    assert (newest["kind"], older["kind"]) == ("release", "hold")
    assert cli.json("history", "--before", newest["n"]) == [older]
    assert [event.kind for event in fleet.history(run="order", everything=True)] == ["hold", "start"]
    assert "Deploy." in cli("history", "order").stdout
    assert "number of an event" in cli("history", "--before", 2**63, status=2).stderr
