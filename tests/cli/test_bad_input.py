from decimal import Decimal

import pytest
from support import cli_agents
from support.marks import both_transports, sqlite_only

import becalm

pytestmark = sqlite_only

MISTAKES = [
    (["pause", "--reason", "x"], 2, "Say which runs"),
    (["pause", "--all"], 2, "reason"),
    (["pause", "--all", "--reason", ""], 2, "reason"),
    (["pause", "-l", "", "--reason", "x"], 2, "selector"),
    (["pause", "-l", "team in (a", "--reason", "x"], 2, "selector"),
    (["pause", "r", "--all", "--reason", "x"], 2, "--all means every run"),
    (["pause", "--agent", "a", "--agent", "b", "--reason", "x"], 2, "--agent can be given once"),
    (["pause", "--all", "--reason", "x", "--timeout", "30"], 2, "has no unit"),
    (["pause", "--all", "--reason", "x", "--interrupt-steps", "soon"], 2, "cannot be read"),
    (["pause", "--agent", "a", "--id", "outage", "--reason", "x"], 1, "another scope"),
    (["window", "--all", "--reason", "x", "true"], 2, "after --"),
    (["window", "--all", "--reason", "x", "--ramp", "5", "--", "true"], 2, "has no unit"),
    (["resume", "outage", "--ramp", "-1s"], 2, "negative"),
    (["resume", "other"], 1, "There is no hold other"),
    (["start", "buyer", "--input", "{'items': []}"], 2, "line 1, column 2"),
    (["start", "buyer", "--input", "[" * 100_000], 2, "deep"),
    (["start", "buyer", "--input", '{"items": [{"a": 1}]}'], 2, "items"),
    (["start", "buyer", "--input", '{"items": [], "itemz": 1}'], 2, "itemz"),
    (["start", "buyer", "--input", '{"items": []}', "--id", "r"], 1, "already exists"),
    (["start", "other", "--id", "a\nb"], 2, "run id"),
    (["start", "other", "--input", '"\udcff"'], 2, "JSON"),
    (["start", "other", "-l", "team"], 2, "label"),
    (["start", "other", "-l", "team=" + "x" * 100_000], 2, "label"),
    (["start", "other", "--dry-run"], 2, "--from"),
    (["start", "buyer", "--from", "nowhere.csv"], 1, "nowhere.csv"),
    (["start", "buyer", "--from", "rows.csv", "--id", "x"], 2, "cannot go with"),
    (["ls", "--status", "sleeping"], 2, "not a status"),
    (["ls", "--limit", "-1"], 2, "limit"),
    (["ls", "--url", "mysql://me:secret@localhost/db"], 2, "not a store URL"),
    (["show", "other"], 1, "There is no run other"),
    (["cancel"], 2, "Say which runs"),
    (["cancel", "r", "other"], 1, "There is no run other"),
    (["retry", "r"], 1, "only a failed run"),
    (["accept", "r", "--name", "other"], 1, "no recorded call"),
    (["rewind", "r", "--to", "-1"], 2, "--to"),
    (["resolve", "r"], 2, "either --happened or --not-happened"),
    (["resolve", "r", "--happened", "--not-happened"], 2, "either --happened or --not-happened"),
    (["resolve", "r", "--happened"], 1, "no effect in doubt"),
    (["send", "r", "inbox", "hello"], 2, "JSON"),
    (["prune", "--older-than", "30"], 2, "has no unit"),
    (["workers", "forget", "other"], 1, "There is no worker"),
    (["check", "nowhere.py"], 1, "There is no file"),
    (["replay", "other", cli_agents.__name__], 1, "no bundle file other"),
    (["export", "r", "-o", "nowhere/bundle.json"], 1, "Cannot write"),
]


@both_transports
def test_a_mistake_gets_one_message_and_changes_nothing(here, fleet, at_the_till, subtests):
    before = contents(fleet)
    for args, status, cause in MISTAKES:
        with subtests.test(" ".join(args)[:80].encode(errors="replace").decode()):
            done = here("--json", *args, status=status)
            assert cause in done.stderr
            assert len(done.stderr) < 1500 and "secret" not in done.stderr
            assert done.stdout == ""
            assert contents(fleet) == before


def contents(fleet):
    with fleet._store.read() as tx:
        tables = [row["name"] for row in tx.rows("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {table: tx.rows(f"SELECT * FROM {table}") for table in tables}


@both_transports
def test_a_dry_run_changes_nothing(here, fleet, at_the_till, tmp_path):
    fleet.start(cli_agents.fragile, id="failed")
    here.work()
    (tmp_path / "rows.csv").write_text("text\nhello\n")
    before = contents(fleet)
    for args in (
        ["pause", "--all", "--reason", "x"],
        ["resume", "outage"],
        ["cancel", "--all"],
        ["retry", "--all"],
        ["accept", "r", "--name", "price"],
        ["rewind", "r", "--to", "0"],
        ["prune", "--older-than", "0s"],
        ["start", "fragile", "--from", "rows.csv"],
    ):
        done = here(*args, "--dry-run")
        assert "Would" in done.stdout + done.stderr and " 1 " in done.stdout + done.stderr, args
        assert here.json(*args, "--dry-run")["dry_run"] is True
    here("window", "--all", "--reason", "x", "--dry-run", "--", "touch", "ran")
    assert contents(fleet) == before and not (tmp_path / "ran").exists()


def test_in_the_wrong_folder_no_command_invents_a_store(here, tmp_path):
    here.url = None
    for args in (["pause", "--all", "--reason", "x"], ["status"], ["ls"], ["resume", "h"], ["check", here.agents]):
        assert "becalm init" in here(*args, status=1).stderr
    here("start", "one", "--input", "{", status=2)
    assert not (tmp_path / ".becalm").exists()


def test_a_file_that_is_no_store_is_left_alone(here, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("my notes\n" * 200)
    for args in (["init"], ["start", "one"], ["status"]):
        assert "notes.txt" in here(*args, "--url", f"sqlite:///{notes}", status=1).stderr
    assert notes.read_text() == "my notes\n" * 200


@pytest.mark.parametrize(
    ("source", "args", "status", "cause"),
    [
        ("1 / 0", ["worker", "agents.py"], 1, "agents.py:4: ZeroDivisionError"),
        ("def (", ["run", "agents.py:one"], 1, "SyntaxError"),
        ("", ["worker", "agents.py"], 1, "defines no agent"),
        ("", ["worker", cli_agents.__name__, "--drain", "5"], 2, "has no unit"),
        ("", ["run", f"{cli_agents.__name__}:byer"], 1, "buyer"),
        ("", ["run", f"{cli_agents.__name__}:buyer", "--input", "{}"], 2, "items"),
    ],
)
def test_bad_code_or_input_creates_no_store(cli, source, args, status, cause):
    del cli.env["BECALM_URL"]
    cli.write(source)
    assert cause in cli(*args, status=status).stderr
    assert not (cli.folder / ".becalm").exists()


def test_a_decimal_that_is_no_amount_starts_no_row(here, tmp_path):
    @becalm.agent
    async def biller(amount: Decimal) -> None: ...

    here.work(biller)
    for amount in ("NaN", "Infinity"):
        (tmp_path / "rows.csv").write_text(f"amount\n1.50\n{amount}\n")
        assert "line 3" in here("start", "biller", "--from", "rows.csv", status=1).stderr
    assert here.json("ls") == []
