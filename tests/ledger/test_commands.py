import subprocess
import sys

from support.ledgers import sql
from support.processes import Cli


def test_the_commands_work_with_no_worker_and_exit_4_on_a_change(cli, fleet):
    fleet.start("anything", id="a")
    key = cli.json("ledger", "init")["public_key"]
    cli("pause", "--all", "--reason", "bad \x1b[2J deploy")
    assert sql(fleet, "SELECT count(*) FROM ledger_entries") == [(3,)], "A command signs what it did."
    listed = cli("ledger", "ls").stdout
    assert "deploy" in listed and "\x1b" not in listed
    assert cli.json("ledger", "publish", "public")["size"] == 3
    sql(fleet, "UPDATE events SET actor = 'nobody' WHERE kind = 'hold'")
    failed = cli.json("ledger", "verify", "--against", "public", status=4)
    assert (failed["verified"], failed["entry"]) == (False, 2)
    assert [entry["status"] for entry in cli.json("ledger", "ls", status=4)] == ["failed", "verified", "verified"]
    assert cli.json("ledger", "verify", "public", "--key", key, "--url", "absent.db")["verified"]


def test_a_receipt_is_verified_elsewhere_after_a_rotation(local, tmp_path):
    key = local.ledger().public_key
    local.start("anything", id="a")
    with Cli(local._store.url, tmp_path) as cli:
        assert key not in cli("ledger", "rotate").stdout
        (tmp_path / "receipt.json").write_text(cli("ledger", "receipt", "a").stdout)
        del cli.env["BECALM_URL"]
        assert "receipt of run a" in cli("ledger", "verify", "receipt.json", "--key", key).stdout
        assert "--key" in cli("ledger", "verify", "receipt.json", status=2).stderr
        assert "not a published ledger" in cli("ledger", "verify", ".", "--key", key, status=4).stderr
    assert not (tmp_path / ".becalm").exists()


def test_without_the_extra_the_error_names_it(tmp_path):
    program = "import sys; sys.modules['cryptography'] = None; from becalm.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "ledger", "init"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1 and "pip install 'becalm[ledger]'" in done.stderr and "Traceback" not in done.stderr
