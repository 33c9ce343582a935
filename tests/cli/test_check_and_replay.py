import json

from support import cli_agents, embedded
from support.marks import sqlite_only
from support.processes import eventually

from becalm.fleet.runs import bundles

LOUDER = ("price(item)", "price(item.upper())")


def snapshot(fleet, world):
    with fleet._store.read() as tx:
        rows = [tx.rows(f"SELECT * FROM {table} ORDER BY 1, 2") for table in ("runs", "journal", "events", "workers")]
    return rows, world.lines("priced"), world.lines("paid"), world.lines("errands")


def damage(fleet, run):
    with fleet._store.write() as tx:
        tx.run("DELETE FROM journal WHERE seq = 1 AND run = (SELECT n FROM runs WHERE id = ?)", run)


def test_check_tells_the_runs_apart_and_touches_nothing(here, fleet, world, at_the_till):
    fleet.start(cli_agents.buyer, ["LAMP"], id="unaffected")
    fleet.start(cli_agents.buyer, ["LAMP"], id="damaged")
    fleet.start(cli_agents.sender, ["lamp"], id="nested")
    fleet.start("elsewhere", id="foreign")
    here.work()
    fleet.start(cli_agents.buyer, ["lamp"], id="new")
    damage(fleet, "damaged")
    before, release = snapshot(fleet, world), here.changed(*LOUDER)
    checked = here.json("check", release, status=4)
    assert checked["ok"] == ["nested", "new", "unaffected"]
    assert [run["id"] for run in checked["refused"]] == ["damaged", "r"]
    assert checked["missing"] == {"elsewhere": ["foreign"]}
    told = here("check", release, status=4).stdout
    assert 'recorded  price(item="lamp")\n  now       price(item="LAMP")' in told
    assert "becalm accept r --name price" in told and "no agent elsewhere" in told
    assert here.json("check", here.agents, "-l", "team=shop")["ok"] == ["r"]
    assert snapshot(fleet, world) == before


@sqlite_only
def test_check_counts_a_decision_that_is_waiting(here, fleet, at_the_till):
    fleet.accept("r", name="price")
    assert here.json("check", here.changed(*LOUDER))["ok"] == ["r"]


@sqlite_only
def test_check_does_not_pass_code_that_has_none_of_the_agents(here, at_the_till):
    assert here.json("check", here.changed("def buyer", "def shopper"), status=4)["missing"] == {"buyer": ["r"]}


@sqlite_only
def test_check_says_when_a_run_would_fail_at_once(here, at_the_till):
    told = here("check", here.changed("pay(item, cents)", "pay(item, cents / 0)"), status=4).stdout
    assert "Run r would resume, and then fail: ZeroDivisionError" in told
    assert "0 would resume, 1 would fail" in told


@sqlite_only
def test_check_covers_more_runs_than_it_replays_at_once(here, fleet, tmp_path):
    (tmp_path / "rows.csv").write_text("note\n" + "".join(f"n{row}\n" for row in range(450)))
    fleet.start_from(cli_agents.listener, "rows.csv")
    assert len(set(here.json("check", here.agents)["ok"])) == 450


def test_replay_stops_at_the_pending_call_and_a_bundle_needs_no_store(here, fleet, world, at_the_till, tmp_path):
    before = snapshot(fleet, world)
    replayed = here.json("replay", "r", here.agents)
    assert [(call["name"], call["args"]) for call in replayed["pending"]] == [("pay", {"item": "lamp", "cents": 4})]
    assert (replayed["state"], replayed["usd"], replayed["calls"]) == ({"position": 0}, "0.0000001", 1)
    (tmp_path / "bundle.json").write_bytes(here("export", "r").stdout_bytes)
    (tmp_path / "windows.json").write_text(here("export", "r").stdout, encoding="utf-16", newline="\r\n")
    assert snapshot(fleet, world) == before
    here.url = None
    assert here.json("replay", "bundle.json", here.agents) == replayed
    assert here.json("replay", "windows.json", here.agents) == replayed
    assert 'pay(item="lamp", cents=4)' in here("replay", "bundle.json", here.agents).stdout
    assert not (tmp_path / ".becalm").exists()


@sqlite_only
def test_replay_shows_what_changed_code_would_do(here, at_the_till):
    fixed = here.json("replay", "r", here.changed("pay(item, cents)", "pay(item, cents + 1)"))
    assert (fixed["pending"][0]["args"]["cents"], fixed["no_longer_pending"][0]["args"]["cents"]) == (5, 4)
    assert 'price(item="LAMP")' in here("replay", "r", here.changed(*LOUDER), status=4).stdout
    assert "no agent buyer" in here("replay", "r", here.changed("def buyer", "def shopper"), status=1).stderr


@sqlite_only
def test_pdb_opens_in_the_agents_frame(here, world, at_the_till):
    session = here("replay", "r", here.agents, "--pdb", input="p (position, item, cents, receipts)\ncontinue\n")
    assert "(0, 'lamp', 4, [])" in session.stdout
    assert world.lines("paid") == []


@sqlite_only
def test_a_call_inside_a_step_is_shown_without_entering_the_step(here, fleet, world, at_the_till):
    fleet.start(cli_agents.sender, ["lamp"], id="nested")
    here.work()
    session = here("replay", "nested", here.agents, "--pdb", "--json", input="p wanted + 40\ndown\np shouted\nquit\n")
    (call,) = json.loads(session.stdout)["pending"]
    assert (call["name"], call["args"]) == ("pay", {"item": "lamp", "cents": 1})
    assert 'Inside errand(item="lamp")' in call["why"]
    assert "41" in session.stderr and "'LAMP'" in session.stderr
    assert world.lines("errands") == ["lamp"]


@sqlite_only
def test_an_ended_run_replays_to_its_end(here, fleet):
    fleet.start(cli_agents.buyer, ["lamp"], id="done")
    fleet.start(cli_agents.fragile, id="failed")
    here.work()
    assert here.json("replay", "done", here.agents)["result"] == ["receipt-lamp"]
    assert "no frame to debug" in here("replay", "done", here.agents, "--pdb").stderr
    failed = here("replay", "failed", here.agents, "--pdb", input="p cents * 111\n").stdout
    assert "ConnectionError: it is down" in failed and "555" in failed


@sqlite_only
def test_replay_does_not_wait_out_a_sleep(here, fleet, url):
    fleet.start(cli_agents.napper, id="r")
    with embedded.working(url, cli_agents):
        eventually(lambda: fleet.show("r").calls)
    assert here.json("replay", "r", here.agents)["pending"][0]["args"] == {"item": "after"}


@sqlite_only
def test_a_run_named_after_a_file_is_still_found(here, fleet, tmp_path):
    (tmp_path / "report.txt").write_text("text")
    fleet.start(cli_agents.listener, id="report.txt")
    assert here.json("replay", "report.txt", here.agents)["stopped"] == "pending"


def test_a_damaged_checkpoint_is_neither_exported_nor_replayed(here, fleet, at_the_till):
    damage(fleet, "r")
    assert here("export", "r", status=4).stdout == ""
    assert "damaged" in here("replay", "r", here.agents, status=4).stderr


@sqlite_only
def test_a_bundle_replays_after_a_tool_has_sorted_its_keys(here, fleet, at_the_till, tmp_path):
    (tmp_path / "sorted.json").write_text(json.dumps(json.loads(fleet.export("r")), sort_keys=True))
    assert here.json("replay", "sorted.json", here.agents) == here.json("replay", "r", here.agents)


@sqlite_only
def test_a_bad_bundle_is_refused_with_its_cause(here, at_the_till, tmp_path, subtests):
    here("export", "r", "-o", "bundle.json")
    assert (tmp_path / "bundle.json").stat().st_mode & 0o077 == 0
    good = (tmp_path / "bundle.json").read_text()
    content = json.loads(good)
    for text, status, cause in [
        (good.replace("lamp", "lamb", 1), 4, "does not match its hash"),
        (json.dumps({**content, "journal": content["journal"][:-1]}), 4, "its journal ends at"),
        (json.dumps({**content, "journal": content["journal"][::-1]}), 4, "is missing"),
        (json.dumps({**content, "spend": {}}), 4, "does not match its digest"),
        (json.dumps({**content, "run": None}), 4, "missing or malformed"),
        (good[: len(good) // 2], 4, "cut short"),
        (good[:30] + '"x":' + "[" * 100_000, 4, "damaged"),
        (json.dumps({**content, "version": 2}), 1, "version 2"),
        ('{"hello": 1}', 1, "not a becalm bundle"),
        ('{"version": 3}', 1, "not a becalm bundle"),
        ("", 1, "not a becalm bundle"),
    ]:
        with subtests.test(cause):
            (tmp_path / "bad.json").write_text(text)
            assert cause in here("replay", "bad.json", here.agents, status=status).stderr
    with (tmp_path / "bundle.json").open("ab") as file:
        file.truncate(bundles.MAX_BYTES + 1)
    assert "over 512 MiB" in here("replay", "bundle.json", here.agents, status=1).stderr


@sqlite_only
def test_replay_shows_where_a_waiting_rewind_leads(here, fleet, at_the_till):
    fleet.rewind("r")
    (call,) = here.json("replay", "r", here.changed(*LOUDER))["pending"]
    assert (call["name"], call["args"]) == ("price", {"item": "LAMP"})


@sqlite_only
def test_an_agent_that_catches_everything_does_not_hang_check(cli, fleet):
    cli.write("""
        @becalm.agent
        async def stubborn():
            while True:
                try:
                    await becalm.receive("inbox")
                except BaseException:
                    pass
    """)
    fleet.start("stubborn", id="r")
    assert cli.json("check", "agents.py")["ok"] == ["r"]


@sqlite_only
def test_check_does_not_pass_code_that_lacks_a_tool_which_a_run_is_about_to_call(here, at_the_till):
    told = here("check", here.changed("async def pay(", "async def settle("), status=4).stdout
    assert "Run r would resume, and then fail: NameError" in told
