"""Workers that have the key refuse a rewritten journal, and turning that on strands nothing."""

import shutil
import signal

import pytest
from support.embedded import work, working
from support.ledgers import approve_all, buyer, key_file, lingerer, quote, rewrite_journal, sql, take_key_away
from support.processes import Cli, eventually, reaches

import becalm
from becalm.errors import NotFound, NotVerified, Refused
from becalm.store.workers import workers
from becalm.worker import sealing


@becalm.agent
async def quoter(item: str) -> str:
    return await quote(item)


@becalm.agent
async def parent() -> str:
    child = await becalm.spawn(quoter, "lamp", id="child")
    await becalm.receive("go")
    return await child.result()


@becalm.agent
async def looper(turn: int) -> None:
    await quote("each turn")
    if turn == 0:
        becalm.continue_as_new(1)
    await becalm.receive("go")


def park_sealed(fleet, url):
    fleet.init_ledger()
    fleet.start(buyer, "lamp", id="a")
    work(url, buyer)
    approve_all(fleet)


def is_refused_for_its_seal(fleet, run="a"):
    return "is not sealed" in reaches(fleet, run, "refused").because


def test_a_crashed_runs_journal_cannot_be_rewritten(fleet, cli, world):
    cli.write("""
        @becalm.step
        async def price():
            return "ten"

        @becalm.effect
        async def charge(amount):
            did("charges", amount)

        @becalm.agent
        async def shop():
            amount = await price()
            die_once("between")
            await charge(amount)
    """)
    fleet.init_ledger()
    fleet.start("shop", id="a")
    cli.work(status=-signal.SIGKILL)
    assert fleet.verify_ledger().sealed
    rewrite_journal(fleet, "a", b'"ten"', b'"nothing"')
    with pytest.raises(NotVerified, match="not sealed"):
        fleet.verify_ledger()
    cli.work()
    assert is_refused_for_its_seal(fleet) and world.lines("charges") == []

    rewrite_journal(fleet, "a", b'"nothing"', b'"ten"')
    fleet.retry("a")
    cli.work()
    assert world.lines("charges") == ["ten"] and fleet.verify_ledger().journals == 1


@pytest.mark.parametrize("seal", [None, b"", "another run's"])
def test_removing_or_borrowing_a_seal_does_not_downgrade_a_run(fleet, url, world, seal):
    fleet.start(buyer, "sofa", id="b")
    park_sealed(fleet, url)
    rewrite_journal(fleet, "a", b"price of", b"none for")
    given = sql(fleet, "SELECT seal FROM runs WHERE id = 'b'")[0][0] if isinstance(seal, str) else seal
    sql(fleet, "UPDATE runs SET seal = ? WHERE id = 'a'", given)
    work(url, buyer)
    assert is_refused_for_its_seal(fleet) and world.lines("payments") == ["price of sofa"]
    fleet.cancel("a")
    with pytest.raises(NotVerified, match="run a "):
        fleet.verify_ledger()
    fleet.prune("a", older_than=0)
    assert fleet.verify_ledger().journals == 1


@pytest.mark.parametrize("edit", ["UPDATE ledger SET sealed_by = ''", "DELETE FROM ledger"])
def test_making_the_store_look_unsealed_stops_workers_instead_of_fooling_them(fleet, url, world, edit):
    park_sealed(fleet, url)
    sql(fleet, "UPDATE runs SET seal = NULL")
    sql(fleet, edit)
    with pytest.raises(Refused, match="does not accept the key"):
        work(url, buyer)
    with pytest.raises(NotVerified):
        fleet.verify_ledger()
    assert world.lines("payments") == [] and fleet.workers() == []


def test_a_rotation_carries_good_seals_over_and_no_others(fleet, url, world):
    fleet.start(buyer, "sofa", id="b")
    park_sealed(fleet, url)
    rewrite_journal(fleet, "a", b"price of", b"none for")
    sql(fleet, "UPDATE ledger SET sealed_by = ''")
    fleet.rotate_ledger_key()
    fleet.rotate_ledger_key()
    work(url, buyer)
    assert is_refused_for_its_seal(fleet) and world.lines("payments") == ["price of sofa"]


def test_a_damaged_key_file_stops_the_worker_and_strands_no_run(fleet, url, world):
    park_sealed(fleet, url)
    fleet.rotate_ledger_key()
    path = key_file(fleet)
    whole = path.read_text()
    path.write_text(whole[:-2] + ("1" if whole[-2] == "0" else "0") + "\n")
    with pytest.raises(Refused, match="damaged"):
        work(url, buyer)
    path.write_text(whole)
    work(url, buyer)
    assert fleet.show("a").status == "done"


def test_turning_it_on_strands_no_run(fleet, url, world, tmp_path):
    agents = (buyer, parent, quoter)
    fleet.start(buyer, "before", id="before")
    fleet.start(parent, id="parent")
    work(url, *agents)
    fleet.init_ledger()
    bring_back = take_key_away(fleet, tmp_path)
    fleet.start(buyer, "between", id="between")
    work(url, *agents)
    bring_back()
    work(url, *agents)

    bring_back = take_key_away(fleet, tmp_path)
    for id in ("after", "cancelled", "cleaned"):
        fleet.start(buyer, id, id=id)
    fleet.cancel("cancelled")
    with pytest.raises(Refused, match="needs the ledger's key"):
        work(url, *agents)
    bring_back()
    work(url, *agents)

    bring_back = take_key_away(fleet, tmp_path)
    fleet.cancel("cleaned", clean_up=True)
    fleet.rewind("before")
    fleet.send("parent", "go", None)
    approve_all(fleet)
    bring_back()
    work(url, *agents)
    assert {run.id for run in fleet.ls() if run.status != "done"} == {"cancelled", "cleaned"}
    assert {run.status for run in fleet.ls()} == {"done", "cancelled"}
    assert fleet.result("parent") == "price of lamp" and fleet.verify_ledger().sealed


@pytest.mark.parametrize("had_a_key", [False, True])
def test_a_rolling_deploy_of_the_key_strands_no_running_run(fleet, url, cli, world, tmp_path, monkeypatch, had_a_key):
    cli.write("""
        from support.ledgers import lingerer
        from becalm.worker import sealing
        sealing.EVERY_S = 0.01
    """)
    monkeypatch.setenv("BECALM_LEDGER_KEY", str(tmp_path / "new"))
    if had_a_key:
        fleet.init_ledger()
        cli.env["BECALM_LEDGER_KEY"] = str(shutil.copy(tmp_path / "new", tmp_path / "old"))
    fleet.start(lingerer, id="a")
    old = cli.worker()
    world.arrival("slow")
    (fleet.rotate_ledger_key if had_a_key else fleet.init_ledger)()
    with working(url, buyer):
        assert fleet.verify_ledger().sealed
    world.open("slow")
    reaches(fleet, "a", "waiting")
    fleet.send("a", "go", None)
    eventually(lambda: "ledger needs attention" in old.log.read_text())
    work(url, lingerer)
    assert fleet.result("a") == "price of late" and fleet.verify_ledger().sealed
    parked, done = (entry for entry in fleet.ledger(run="a").entries[::-1] if "worker" in entry.data)
    assert parked.data["worker"] != done.data["worker"]


def test_a_running_worker_takes_up_a_new_key_by_itself(fleet, url, world, monkeypatch):
    monkeypatch.setattr(sealing, "EVERY_S", 0.01)
    with working(url, buyer):
        fleet.start(buyer, "lamp", id="a")
        reaches(fleet, "a", "review")
        for count, change in enumerate((fleet.init_ledger, fleet.rotate_ledger_key), 1):
            change()
            eventually(lambda n=count: sql(fleet, "SELECT count(*) FROM events WHERE kind = 'seal'") == [(n,)])
        approve_all(fleet)
        reaches(fleet, "a", "done")
    assert fleet.verify_ledger().sealed


def test_a_key_that_is_merely_found_does_not_shut_out_other_machines(fleet, url, world, monkeypatch):
    fleet.init_ledger()
    with fleet._store.write() as tx:
        workers.register(tx, workers.WorkerRow(["other"], "code", 1, 600.0, 600.0, machine="elsewhere"), 0)
    fleet.start(quoter, "lamp", id="a")
    work(url, quoter)
    assert fleet.result("a") and not fleet.verify_ledger().sealed
    monkeypatch.setenv("BECALM_LEDGER_KEY", str(key_file(fleet)))
    work(url, quoter)
    assert fleet.verify_ledger().sealed


def test_a_lost_key_strands_no_run(fleet, url, world, monkeypatch):
    park_sealed(fleet, url)
    monkeypatch.setenv("BECALM_LEDGER_KEY", str(key_file(fleet)))
    key_file(fleet).unlink()
    with pytest.raises(NotFound, match="no such file"):
        work(url, buyer)
    fleet.rotate_ledger_key(lost=True)
    work(url, buyer)
    assert fleet.result("a") == "paid price of lamp" and fleet.verify_ledger().sealed


def test_check_replay_and_export_refuse_what_a_worker_would(local, world, tmp_path):
    local.start(quoter, "sofa", id="finished")
    work(local._store.url, quoter)
    local.rotate_ledger_key()
    local.start(buyer, "sofa", id="b")
    park_sealed(local, local._store.url)
    rewrite_journal(local, "a", b"price of", b"none for")
    with Cli(local._store.url, tmp_path) as cli:
        found = cli.json("check", "support.ledgers", status=4)
        assert found["ok"] == ["b"] and "is not sealed" in found["refused"][0]["because"]
        local.rotate_ledger_key()  # Until a worker takes the new key up, the seals are the old one's.
        assert "is not sealed" in cli("replay", "a", "support.ledgers", status=4).stderr
    with pytest.raises(Refused, match="is not sealed"):
        local.export("a")
    assert local.export("b") and local.export("finished")


def test_a_parent_does_not_believe_a_rewritten_result(local, world):
    local.start(parent, id="a")
    work(local._store.url, parent, quoter)
    rewrite_journal(local, "child", b"price of", b"none for")
    local.send("a", "go", None)
    work(local._store.url, parent, quoter)
    assert "cannot be trusted" in reaches(local, "a", "waiting").because


def test_an_earlier_turn_of_a_sealed_journal_cannot_be_brought_back(local, world):
    local.start(looper, 0, id="a")
    work(local._store.url, looper)
    sql(local, "UPDATE runs SET base_seq = 0")
    local.send("a", "go", None)
    work(local._store.url, looper)
    assert "latest input" in reaches(local, "a", "refused").because
