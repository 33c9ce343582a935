"""A store that went back in time holds the fleet by itself, and repeats no effect afterwards."""

import asyncio
import os
import shutil
import stat
import subprocess
from contextlib import closing
from pathlib import Path

import apsw
import pytest
from support import postgres
from support.embedded import work, working
from support.in_process import command
from support.processes import reaches
from support.till import patient, served_once
from support.world import did, lines

import becalm
from becalm.errors import BecalmError, Conflict, NotHappened

HELD = ["lost-commits"]


def find(key, **_):
    if key not in lines("keys"):
        raise NotHappened
    return "receipt"


@becalm.effect(reconcile=find)
async def pay(what: str) -> str:
    did("keys", becalm.idempotency_key())
    did("paid", what)
    return "receipt"


@becalm.effect(idempotent_for="1h")
async def book(what: str) -> None:
    if becalm.idempotency_key() not in lines("keys"):
        did("keys", becalm.idempotency_key())
        did("booked", what)


@becalm.step
async def draft() -> str:
    did("drafted", "once more")
    return f"wording {len(lines('drafted'))}"


@becalm.agent
async def payer(*bills: str) -> None:
    for bill in bills:
        await pay(bill)


@becalm.agent
async def booker() -> None:
    await book("seat")


@becalm.agent
async def writer() -> None:
    await pay(await draft())


@becalm.agent
async def racer() -> None:
    booked = asyncio.create_task(book("seat"))
    await pay(f"with{'' if booked.done() else 'out'} a seat")
    await booked


@becalm.agent
async def parent() -> None:
    await (await becalm.spawn(payer, "child's", id="child")).result()


def held_after_work(url):
    work(url, patient)
    return becalm.Fleet(url).show("a").holds


def waiting_run(url):
    """A run whose charge is about to happen."""
    fleet = becalm.Fleet(url)
    fleet.start(patient, "a", id="a")
    work(url, patient)
    fleet.send("a", "go", None)
    fleet._store.close()


def on_another_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))


def sqlite_backup(source, target):
    origin, copy = apsw.Connection(str(source)), apsw.Connection(str(target))
    with closing(origin), closing(copy), copy.backup("main", origin, "main") as copying:
        copying.step()


def put_in_place(store, saved):
    shutil.rmtree(store.parent)
    store.parent.mkdir()
    shutil.copy(saved / "backup", store)


def copy_over_the_file(store, saved):
    for log in store.parent.glob("fleet.db-[ws][ah][lm]"):
        log.unlink()
    store.write_bytes((saved / "backup").read_bytes())


def replace_the_folder(store, saved):
    shutil.rmtree(store.parent)
    shutil.copytree(saved / "folder", store.parent)


def copy_over_the_folder(store, saved):
    copy_over_the_file(store, saved)
    shutil.rmtree(f"{store}-marks", ignore_errors=True)
    shutil.copytree(saved / "folder", store.parent, dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("restore", "elsewhere"),
    [
        *((way, True) for way in (put_in_place, copy_over_the_file, replace_the_folder)),
        *((way, False) for way in (put_in_place, copy_over_the_file, replace_the_folder, copy_over_the_folder)),
    ],
)
def test_workers_on_a_restored_sqlite_store_repeat_nothing(restore, elsewhere, world, tmp_path, monkeypatch):
    store = tmp_path / "data/fleet.db"
    waiting_run(store)
    sqlite_backup(store, tmp_path / "backup")
    shutil.copytree(store.parent, tmp_path / "folder")
    work(store, patient)
    restore(store, tmp_path)
    if elsewhere:
        on_another_machine(monkeypatch, tmp_path)
    assert held_after_work(store) == HELD and served_once(world, "a")


def test_workers_after_pg_restore_repeat_nothing(postgres_server, world, tmp_path, monkeypatch):
    programs, dump = postgres.programs(), tmp_path / "dump"
    with postgres_server.new_store() as url:
        waiting_run(url)
        subprocess.run([programs / "pg_dump", "--schema=becalm", "--format=custom", "--file", dump, url], check=True)
        work(url, patient)
        subprocess.run([programs / "pg_restore", "--clean", "--dbname", url, dump], check=True)
        on_another_machine(monkeypatch, tmp_path)
        assert not becalm.Fleet(url).doctor().ok
        assert held_after_work(url) == HELD and served_once(world, "a")


def test_a_restore_that_forgot_only_what_an_operator_did_is_noticed(world, tmp_path):
    store = tmp_path / "fleet.db"
    waiting_run(store)
    sqlite_backup(store, tmp_path / "backup")
    becalm.Fleet(store).cancel("a")
    sqlite_backup(tmp_path / "backup", store)
    becalm.Fleet(store).start(patient, "b")  # Its event takes the place of the forgotten one.
    assert held_after_work(store) == HELD and world.lines("charged") == []


def test_a_copy_is_held_and_its_original_goes_on(world, tmp_path):
    store, copy = tmp_path / "fleet.db", tmp_path / "copy.db"
    waiting_run(store)
    sqlite_backup(store, copy)
    assert (held_after_work(copy), held_after_work(store)) == (HELD, [])
    assert served_once(world, "a")


def test_a_vacuum_a_move_and_lost_marks_place_no_hold(url, world, tmp_path, monkeypatch):
    waiting_run(url)
    if url.startswith("sqlite"):
        with closing(apsw.Connection(url.removeprefix("sqlite:///"))) as db:
            db.execute("VACUUM")
        url = Path(url.removeprefix("sqlite:///")).rename(tmp_path / "renamed.db")
    else:
        subprocess.run([postgres.programs() / "psql", "-qc", "VACUUM FULL", url], check=True)
    on_another_machine(monkeypatch, tmp_path)
    assert held_after_work(url) == [] and served_once(world, "a")
    assert becalm.Fleet(url).recovery().restored_to is None


@pytest.fixture
def go_back(fleet, url, tmp_path, monkeypatch):
    """Take a backup, let these agents work, and restore it."""
    if not url.startswith("sqlite"):
        monkeypatch.setenv("PATH", f"{postgres.programs()}:{os.environ['PATH']}")

    def go_back(*agents):
        backup = fleet.backup(tmp_path / f"backup-{len(list(tmp_path.glob('backup-*')))}")
        if agents:
            work(url, *agents)
        return fleet.restore(backup.file)

    return go_back


def go_on(fleet, url, *agents):
    fleet.resume("lost-commits")
    work(url, *agents)


def test_recovery_lists_the_runs_and_a_forgotten_effect_is_in_doubt(fleet, url, world, go_back):
    waiting_run(url)
    fleet.start(patient, "b", id="b")
    assert go_back(patient).kept
    guide = command(url, "recovery").stdout
    assert "2 runs may have gone further" in guide and "becalm resume lost-commits" in guide
    assert "becalm recovery" in command(url, "status").stdout

    assert command(url, "recovery", "clear", "b").stdout.split() == ["b"]
    fleet.send("b", "go", None)
    go_on(fleet, url, patient)
    assert (fleet.show("a").status, fleet.show("b").status) == ("in_doubt", "done")
    fleet.resolve("a", happened=True, result="a:7")
    work(url, patient)
    assert fleet.result("a", timeout=0) == "a:7" and sorted(world.lines("charged")) == ["a", "b"]
    assert "nothing to recover" in command(url, "recovery").stdout


def test_forgotten_effects_are_looked_up_or_sent_under_their_keys(fleet, url, world, go_back):
    fleet.start(payer, "rent", "gas", id="went")
    fleet.start(booker, id="booked")
    fleet.start(payer, "water", id="stayed")
    fleet.pause("stayed", id="own", reason="not yet")
    go_back(payer, booker)
    fleet.resume("own")
    go_on(fleet, url, payer, booker)
    assert {run.status for run in fleet.ls()} == {"done"}
    assert (world.lines("paid"), world.lines("booked")) == (["rent", "gas", "water"], ["seat"])


def test_a_look_up_cannot_rule_out_an_effect_whose_arguments_may_have_changed(fleet, url, world, go_back):
    fleet.start(writer, id="writer")
    fleet.start(parent, id="parent")
    go_back(writer, parent, payer)
    go_on(fleet, url, writer, parent, payer)
    assert [fleet.show(run).status for run in ("writer", "child")] == ["in_doubt"] * 2
    assert sorted(world.lines("paid")) == ["child's", "wording 1"]


def test_a_look_up_cannot_rule_out_an_effect_that_races_another_branch(fleet, url, world, go_back):
    fleet.start(racer, id="racer")
    go_back()
    go_on(fleet, url, racer)
    assert (fleet.show("racer").status, world.lines("paid")) == ("in_doubt", [])


def test_a_reviewed_effect_is_settled_before_anyone_is_asked_again(fleet, url, world, go_back, tmp_path):
    @becalm.agent
    async def careful() -> str:
        return await becalm.effect(review=True, reconcile=find)(pay.fn)("refund")

    for run in ("approved", "unseen"):
        fleet.start(careful, id=run)
    fleet.backup(tmp_path / "early")
    work(url, careful)
    fleet.approve(next(review.id for review in fleet.reviews() if review.run == "approved"))
    work(url, careful)
    fleet.restore(tmp_path / "early")
    go_on(fleet, url, careful)
    assert ([review.run for review in fleet.reviews()], fleet.show("approved").status) == (["unseen"], "done")
    assert world.lines("paid") == ["refund"]


def test_a_forgotten_run_that_is_started_again_under_the_hold_is_in_doubt(fleet, url, world, go_back, tmp_path):
    fleet.backup(tmp_path / "empty")
    fleet.start(payer, "rent", id="order")
    work(url, payer)
    fleet.restore(tmp_path / "empty")
    fleet.start(payer, "rent", id="order")
    go_on(fleet, url, payer)
    fleet.start(payer, "gas", id="later")
    work(url, payer)
    assert (fleet.show("order").status, world.lines("paid")) == ("in_doubt", ["rent", "gas"])


def test_clearing_a_run_that_is_in_doubt_lets_it_go(fleet, url, world, go_back):
    waiting_run(url)
    go_back()
    go_on(fleet, url, patient)
    assert "becalm recovery clear a" in fleet.show("a").because
    fleet.clear_recovery(all=True)
    work(url, patient)
    assert fleet.result("a", timeout=0) == "a:7" and served_once(world, "a")


def test_an_effect_that_ran_between_two_restores_is_not_repeated(fleet, url, world, go_back):
    waiting_run(url)
    go_back()
    go_on(fleet, url, patient)
    fleet.resolve("a", happened=False)
    go_back(patient)
    go_on(fleet, url, patient)
    assert fleet.show("a").status == "in_doubt" and served_once(world, "a")


def test_a_recovery_that_is_over_is_not_begun_again_by_another_machines_marks(
    fleet, url, world, go_back, tmp_path, monkeypatch
):
    waiting_run(url)
    fleet.backup(tmp_path / "old")
    work(url, patient)
    with monkeypatch.context() as patch:
        on_another_machine(patch, tmp_path)
        elsewhere = becalm.Fleet(url)
        elsewhere.restore(tmp_path / "old")
        elsewhere.resume("lost-commits")
    assert held_after_work(url) == []


def test_restore_changes_nothing_under_a_live_worker_or_from_a_bad_file(fleet, url, world, go_back, tmp_path):
    backup = Path(fleet.backup(tmp_path / "good").file)
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    with pytest.raises(Conflict, match="replaces nothing"):
        fleet.backup(backup)
    fleet.start(patient, "a", id="a")
    with working(url, patient), pytest.raises(Conflict, match="Stop every worker"):
        reaches(fleet, "a", "waiting")
        fleet.restore(backup)
    for content in (b"", b"not a backup" * 500, backup.read_bytes()[: backup.stat().st_size * 9 // 10]):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(BecalmError, match=r"[Nn]othing was changed"):
            fleet.restore(tmp_path / "bad")
    assert (fleet.show("a").status, fleet.holds()) == ("waiting", [])


def test_a_backup_takes_the_place_of_a_file_that_is_ruined(world, tmp_path):
    store = tmp_path / "fleet.db"
    waiting_run(store)
    assert command(str(store), "backup", tmp_path / "backup").exit_code == 0
    store.write_bytes(b"ruined" * 1000)
    assert "becalm recovery" in command(str(store), "restore", tmp_path / "backup").stdout
    assert [kept.read_bytes()[:6] for kept in tmp_path.glob("fleet.db.before_restore_*[0-9a-f]")] == [b"ruined"]
    assert held_after_work(store) == HELD


def test_a_new_store_can_be_read_only_by_its_owner(tmp_path):
    fleet = becalm.Fleet(tmp_path / "data/fleet.db")
    fleet.start(patient, "a")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("data/fleet.db*") if path.is_file()}
    assert modes == dict.fromkeys(("fleet.db", "fleet.db-wal", "fleet.db-shm"), 0o600)
    assert stat.S_IMODE((tmp_path / "data").stat().st_mode) == 0o700
