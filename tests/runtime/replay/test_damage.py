"""No new call runs on a checkpoint that fails validation."""

import pytest
from support import shop
from support.embedded import work, working
from support.processes import reaches
from support.world import lines

import becalm
from becalm.errors import Refused

OWN = "run = (SELECT n FROM runs WHERE id = 'r')"
OTHER = "run = (SELECT n FROM runs WHERE id = 'other')"


def edit(tx):
    body = tx.value(f"SELECT body FROM journal WHERE {OWN} AND seq = 2")
    tx.run(f"UPDATE journal SET body = ? WHERE {OWN} AND seq = 2", body.replace(b'"result":2', b'"result":9'))


def swap(tx):
    for old, new in ((1, 99), (2, 1), (99, 2)):
        tx.run(f"UPDATE journal SET seq = ? WHERE {OWN} AND seq = ?", new, old)


def copy_row(tx):
    ((body, hash),) = tx.run(f"SELECT body, hash FROM journal WHERE {OTHER} AND seq = 2")
    tx.run(f"UPDATE journal SET body = ?, hash = ? WHERE {OWN} AND seq = 2", body, hash)


def copy_all(tx):
    tx.run(f"DELETE FROM journal WHERE {OWN}")
    tx.run(f"INSERT INTO journal SELECT r.n, seq, body, hash FROM journal, runs r WHERE {OTHER} AND r.id = 'r'")
    tx.run("UPDATE runs SET head_hash = (SELECT head_hash FROM runs WHERE id = 'other') WHERE id = 'r'")


DAMAGE = {
    "edited": edit,
    "garbled": lambda tx: tx.run(f"UPDATE journal SET body = ? WHERE {OWN} AND seq = 4", b'\xff{"timers_run"'),
    "dropped": lambda tx: tx.run(f"DELETE FROM journal WHERE {OWN} AND seq = 2"),
    "reordered": swap,
    "cut from the end": lambda tx: tx.run(f"DELETE FROM journal WHERE {OWN} AND seq >= 3"),
    "emptied": lambda tx: tx.run(f"DELETE FROM journal WHERE {OWN}"),
    "row copied": copy_row,
    "journal copied": copy_all,
    "head moved": lambda tx: tx.run("UPDATE runs SET head_seq = 2 WHERE id = 'r'"),
    "start moved": lambda tx: tx.run("UPDATE runs SET base_seq = 2 WHERE id = 'r'"),
}


@becalm.agent
async def reader():
    pages = [await shop.browse(page) for page in (1, 2, 3)]
    await becalm.receive("go")
    return await shop.plain(sum(pages))


@pytest.fixture
def parked(fleet, url, world):
    """The runs "r" and "other", each with three recorded steps and ready to go on."""
    for run in ("r", "other"):
        fleet.start(reader, id=run)
    work(url, reader)
    for run in ("r", "other"):
        fleet.send(run, "go", None)


def journal(fleet):
    with fleet._store.read() as tx:
        return tx.run(f"SELECT run, seq, body, hash FROM journal WHERE {OWN} ORDER BY seq")


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_journal_is_refused_and_other_runs_go_on(fleet, url, parked, damage):
    with fleet._store.write() as tx:
        DAMAGE[damage](tx)
    damaged = journal(fleet)
    work(url, reader)
    run = fleet.show("r")
    assert (run.status, fleet.show("other").status) == ("refused", "done")
    assert "changed or damaged" in run.because
    assert (shop.charges(), len(lines("pages")), journal(fleet)) == ([6], 6, damaged)


def test_nothing_overrides_a_broken_chain_but_restoring_its_rows(fleet, url, parked):
    whole = journal(fleet)
    fleet.pause(all=True, reason="test", id="h")
    with fleet._store.write() as tx:
        edit(tx)
    with working(url, reader):
        resumed = fleet.resume("h")
        assert (resumed.resumed, resumed.refused) == (1, ["r"])
    for override in (lambda: fleet.accept("r", name="browse"), lambda: fleet.rewind("r", to=0)):
        with pytest.raises(Refused, match="nothing overrides"):
            override()
    fleet.retry("r")
    work(url, reader)
    assert fleet.show("r").status == "refused"
    with fleet._store.write() as tx:
        tx.run(f"UPDATE journal SET body = ? WHERE {OWN} AND seq = 2", whole[2][2])
    fleet.retry("r")
    work(url, reader)
    assert (fleet.result("r", timeout=0), shop.charges()) == ("paid 6", [6, 6])


@pytest.mark.parametrize("change", ["other argument", "new call first", "ends early", "raises early"])
def test_code_that_skips_a_recorded_call_is_refused_until_it_is_rolled_back(fleet, url, parked, change):
    @becalm.agent(name="reader")
    async def changed():
        await shop.browse(1)
        if change == "ends early":
            return
        if change == "raises early":
            raise ValueError
        await (shop.browse(20) if change == "other argument" else shop.plain(1))

    before = journal(fleet)
    work(url, changed)
    assert "recorded  browse(page=2)" in reaches(fleet, "r", "refused").because
    assert (shop.charges(), len(lines("pages")), journal(fleet)) == ([], 6, before)
    work(url, reader)
    assert fleet.result("r", timeout=0) == "paid 6"


def test_an_edited_result_of_a_finished_run_is_not_handed_out(fleet, url, parked):
    work(url, reader)
    _, seq, body, _ = journal(fleet)[-1]
    with fleet._store.write() as tx:
        tx.run(f"UPDATE journal SET body = ? WHERE {OWN} AND seq = ?", body.replace(b"paid 6", b"paid 7"), seq)
    with pytest.raises(Refused):
        fleet.result("r")
