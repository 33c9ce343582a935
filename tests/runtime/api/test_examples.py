import subprocess
import sys
from pathlib import Path

from support.embedded import advance_clock

from becalm.worker.loading import load

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_the_shopper_runs_as_a_script(tmp_path):
    printed = subprocess.check_output([sys.executable, EXAMPLES / "shopper.py"], cwd=tmp_path, text=True)
    assert printed == "['cus_1 paid 604', 'cus_1 paid 606']\n"


def test_the_shoppers_own_tests_pass_with_nothing_but_the_plugin(tmp_path):
    for name in ("shopper.py", "test_shopper.py"):
        (tmp_path / name).write_bytes((EXAMPLES / name).read_bytes())
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "becalm", "--assert=plain"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout


def test_the_queue_consumer_keeps_its_position_and_draft_across_processes_and_cycles(cli, fleet, tmp_path):
    def consume(tickets):
        (tmp_path / "tickets.txt").write_text("".join(f"Ticket {n}\n" for n in range(tickets)))
        advance_clock(fleet, 10)
        cli.work(file=EXAMPLES / "digest.py")
        return fleet.show("digest").state["position"], fleet.artifact("digest", "draft.md")

    fleet.start("digest", id="digest", input={"queue": "tickets.txt", "outbox": "digests"})
    assert consume(4) == (4, b"- Ticket 3\n")
    assert consume(56) == (56, b"- Ticket 54\n- Ticket 55\n")
    assert len(fleet.show("digest").timeline) < 30
    published = [line for file in (tmp_path / "digests").iterdir() for line in file.read_text().splitlines()]
    assert sorted(published) == sorted(f"- Ticket {n}" for n in range(54))


def test_the_lead_gathers_its_childrens_work_and_waits_a_day_for_a_verdict(harness, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    lead = load(str(EXAMPLES / "research.py")).lead
    answered, ignored = (harness.run(lead, ["tides", "winds"]).id for _ in range(2))
    harness.fleet.send(answered, "verdict", "publish")
    assert harness.work(answered).result == "tides: 2 sources\nwinds: 2 sources"
    harness.advance("1d")
    assert harness.work(ignored).result == "Nobody answered."
