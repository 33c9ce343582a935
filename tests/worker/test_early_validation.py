"""Paused runs are validated while their hold is on, and go on from there only if nothing has changed."""

import asyncio
import socket
import sqlite3
from contextlib import ExitStack

import pytest
from support.embedded import work, working
from support.in_process import command
from support.processes import eventually, reaches
from support.web import serving
from support.world import did, lines, wait_at

import becalm
from becalm.runtime import adapters, execution
from becalm.store import scopes
from becalm.store.keyring import VARIABLE, new_key
from becalm.store.workers import early_validations
from becalm.worker import early_validation, kept

on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
executions = []
"""Not in a file, since an agent that writes one outside its calls is left to the resume."""


@pytest.fixture(autouse=True)
def soon(monkeypatch, world):
    executions.clear()
    monkeypatch.setattr(early_validation, "QUIET_S", 0.01)
    monkeypatch.setattr(early_validation, "LOOK_S", 0.01)


@becalm.step
async def look(word):
    did("calls", word)
    return word


@becalm.effect
async def finish(run):
    did("calls", f"finish {run}")


def agent_that_asks_for(word, before=lambda: None):
    @becalm.agent(name="errand")
    async def errand(run):
        executions.append(run)
        before()
        seen = await look(word)
        becalm.emit(seen)
        await becalm.receive("go")
        await finish(run)
        return seen

    return errand


def paused(fleet, url, agent, *runs):
    """Leave runs that have a recorded call, and are ready to go on, under the hold `h`."""
    for run in runs:
        fleet.start(agent, run, id=run)
    work(url, agent)
    assert fleet.pause(all=True, reason="test", id="h").quiet
    for run in runs:
        fleet.send(run, "go", 1)


def sql(fleet, statement, *params):
    with fleet._store.write() as tx:
        return tx.run(statement, *params)


def states(fleet, *expected):
    found = "SELECT state FROM early_validations ORDER BY run, state"
    eventually(lambda: [state for (state,) in sql(fleet, found)] == list(expected), f"the states {expected}")


def as_stored(fleet):
    return [sql(fleet, f"SELECT * FROM {table} ORDER BY 1, 2") for table in ("runs", "journal", "events", "output")]


@pytest.mark.parametrize("encrypted", [False, True])
def test_a_run_goes_on_from_its_early_validation_which_changed_nothing(fleet, url, monkeypatch, encrypted):
    if encrypted:
        monkeypatch.setenv(VARIABLE, new_key())
        fleet = becalm.Fleet(url, actor="tester")
    paused(fleet, url, errand := agent_that_asks_for("tea"), "r")
    before = as_stored(fleet)
    with working(url, errand):
        states(fleet, "kept")
        assert (as_stored(fleet), lines("calls")) == (before, ["tea"])
        assert fleet.hold("h").quiet and fleet.hold("h").forecast.validated == 1
        assert fleet.resume("h").resumed == 1
        assert fleet.result("r") == "tea"
    assert (executions, lines("calls")) == (["r", "r"], ["tea", "finish r"])
    assert len(sql(fleet, "SELECT * FROM output WHERE kind = 'value'")) == 1


@on_sqlite
def test_a_plain_def_agent_goes_on_in_its_thread(fleet, url):
    @becalm.agent
    def plain(run):
        executions.append(run)
        look("tea")
        becalm.sync.receive("go")
        finish(run)

    paused(fleet, url, plain, "r")
    with working(url, plain):
        states(fleet, "kept")
        fleet.resume("h")
        reaches(fleet, "r", "done")
    assert (executions, lines("calls")) == (["r", "r"], ["tea", "finish r"])


def test_what_would_be_refused_is_shown_before_the_resume_and_can_be_mended_there(fleet, url):
    paused(fleet, url, agent_that_asks_for("tea"), "r")
    before = as_stored(fleet)
    with working(url, agent_that_asks_for("coffee")), serving(fleet) as site:
        states(fleet, "refused")
        assert as_stored(fleet) == before
        pages = [site.client().get(page).text for page in ("/holds/h", "/runs/r")]
        said = [command(url, *words).output for words in (["holds", "h"], ["resume", "h", "--dry-run"], ["show", "r"])]
        for text in pages + said:
            assert "Run r would be refused: the code no longer makes its 1st recorded call." in text
            assert "becalm accept r --name look" in text
        assert [(need.what, need.next) for need in fleet.status().attention] == [
            ("1 paused run would be refused at a resume", "becalm show r")
        ]
        fleet.accept("r", name="look")
        states(fleet, "kept")
        assert fleet.hold("h").forecast.refusals == fleet.status().attention == []
        fleet.resume("h")
        assert fleet.result("r") == "tea"


@on_sqlite
def test_a_forecast_counts_only_while_its_worker_lives(fleet, url):
    paused(fleet, url, old := agent_that_asks_for("tea"), "r")
    with working(url, agent_that_asks_for("coffee")):
        states(fleet, "refused")
    assert fleet.hold("h").forecast.refused == 0
    with working(url, old):
        states(fleet, "kept")


DAMAGE = {
    "edited": ("UPDATE journal SET body = ? WHERE seq = 1", b"{}"),
    "deleted": ("DELETE FROM journal WHERE seq = 1",),
    "added to": ("INSERT INTO journal SELECT run, 99, body, hash FROM journal WHERE seq = 1",),
    "given another head": ("UPDATE runs SET head_hash = ?", b"another"),
}


@pytest.mark.parametrize("how", DAMAGE)
def test_a_journal_that_is_damaged_after_its_early_validation_is_refused(fleet, url, monkeypatch, how):
    paused(fleet, url, errand := agent_that_asks_for("tea"), "r")
    with working(url, errand):
        states(fleet, "kept")
        with monkeypatch.context() as only_the_claim_looks:
            only_the_claim_looks.setattr(early_validation.EarlyValidation, "_has_time", lambda self: False)
            only_the_claim_looks.setattr(kept.Kept, "discard", lambda self, numbers: [])
            sql(fleet, *DAMAGE[how])
            assert fleet.resume("h").refused == ["r"]
    assert lines("calls") == ["tea"]


@on_sqlite
def test_damage_shows_in_the_forecast_until_it_is_mended(fleet, url):
    paused(fleet, url, errand := agent_that_asks_for("tea"), "r")
    ((body,),) = sql(fleet, "SELECT body FROM journal WHERE seq = 1")
    with working(url, errand):
        states(fleet, "kept")
        sql(fleet, *DAMAGE["edited"])
        states(fleet, "refused")
        assert "entry 1 of its journal does not match its hash" in fleet.hold("h").forecast.refusals[0].because
        sql(fleet, DAMAGE["edited"][0], body)
        states(fleet, "kept")


@on_sqlite
def test_a_rewind_or_a_cancel_after_the_early_validation_counts(fleet, url):
    paused(fleet, url, errand := agent_that_asks_for("tea"), "rewound", "cancelled")
    with working(url, errand):
        states(fleet, "kept", "kept")
        fleet.rewind("rewound", to=0)
        fleet.cancel("cancelled", clean_up=True)
        fleet.resume("h")
        reaches(fleet, "rewound", "done"), reaches(fleet, "cancelled", "cancelled")
    assert lines("calls") == ["tea", "tea", "tea", "finish rewound"]


@on_sqlite
@pytest.mark.parametrize("how", ["safe_to_repeat", "an allowed library"])
def test_an_agent_that_reaches_outside_its_calls_is_left_to_the_resume(fleet, url, monkeypatch, how):
    with socket.create_server(("127.0.0.1", 0)) as server:

        def connect():
            with ExitStack() as stack:
                if how == "safe_to_repeat":
                    stack.enter_context(becalm.safe_to_repeat())
                socket.create_connection(server.getsockname()).close()
                did("connections", "one")

        monkeypatch.setattr("becalm.runtime.outside_io.is_allowed", lambda code: True)
        paused(fleet, url, errand := agent_that_asks_for("tea", connect), "r")
        with working(url, errand):
            states(fleet, "skipped")
            assert len(lines("connections")) == 1
            fleet.resume("h")
            assert (fleet.result("r"), len(lines("connections"))) == ("tea", 2)


FILE_USES = {
    "reads": lambda folder: [each.read_bytes() for each in folder.iterdir()],
    "writes": lambda folder: (folder / "note").write_text("tea"),
    "makes a folder": lambda folder: (folder / "inner").mkdir(),
    "opens a database": lambda folder: sqlite3.connect(folder / "app.db").close(),
}


@on_sqlite
@pytest.mark.parametrize("how", FILE_USES)
def test_no_file_changes_during_a_hold(fleet, url, tmp_path, how):
    (folder := tmp_path / "own").mkdir()
    (folder / "settings").touch()
    paused(fleet, url, agent_that_asks_for("tea"), "r")
    with working(url, agent_that_asks_for("tea", lambda: FILE_USES[how](folder))):
        states(fleet, "kept" if how == "reads" else "skipped")
        assert [each.name for each in folder.iterdir()] == ["settings"]
        fleet.resume("h")
        assert (fleet.result("r"), len([*folder.iterdir()])) == ("tea", 1 if how == "reads" else 2)


@on_sqlite
def test_a_kept_agent_that_is_let_go_cleans_up_no_files_which_may_be_another_workers_by_then(fleet, url, tmp_path):
    scratch = tmp_path / "scratch"

    @becalm.agent
    async def tidy(run):
        try:
            await look("tea")
            await becalm.receive("go")
        finally:
            scratch.unlink(missing_ok=True)

    paused(fleet, url, tidy, "r")
    scratch.touch()
    with working(url, tidy):
        states(fleet, "kept")
    assert scratch.exists()


@on_sqlite
def test_a_run_with_a_workspace_is_left_to_the_resume(fleet, url):
    @becalm.step
    def write(folder):
        (folder / "note").write_text("tea")

    @becalm.step
    def read(folder):
        return (folder / "note").read_text()

    @becalm.agent
    async def builder(run):
        folder = await becalm.workspace()
        await write(folder)
        await becalm.receive("go")
        return await read(folder)

    paused(fleet, url, builder, "r")
    with working(url, builder):
        states(fleet, "skipped")
        fleet.resume("h")
        assert fleet.result("r") == "tea"


@on_sqlite
def test_an_adapter_that_makes_the_workspace_gives_the_agent_no_error_to_act_on(fleet, url):
    @becalm.agent
    async def careful(run):
        await look("tea")
        try:
            adapters.Workspace.of(adapters.frame_for("An adapter").ex)
            how = "as planned"
        except Exception:
            how = "by the fallback"
        await becalm.receive("go")
        return how

    paused(fleet, url, careful, "r")
    with working(url, careful):
        eventually(lambda: sql(fleet, "SELECT 1 FROM early_validations WHERE state <> 'begun'"))
        fleet.resume("h")
        assert fleet.result("r") == "as planned"


@on_sqlite
def test_an_adapter_still_finds_the_steps_that_a_kept_execution_has_replayed(fleet, url):
    @becalm.agent
    async def asking(run):
        await look("tea")
        await becalm.receive("go")
        return adapters.was_recorded(adapters.spec_of(look), ("tea",))

    paused(fleet, url, asking, "r")
    with working(url, asking):
        states(fleet, "kept")
        fleet.resume("h")
        assert fleet.result("r") is True


@on_sqlite
@pytest.mark.parametrize("bound", ["count", "memory"])
def test_runs_beyond_the_bounds_are_validated_and_not_kept(fleet, url, monkeypatch, bound):
    monkeypatch.setattr(kept, "MAX_BYTES", 1 if bound == "memory" else kept.MAX_BYTES)
    paused(fleet, url, errand := agent_that_asks_for("tea"), "a", "b", "c")
    with working(url, errand, concurrency=1 if bound == "count" else 9):
        states(fleet, "kept", "passed", "passed")
        assert fleet.resume("h", dry_run=True).forecast.validated == 3
        fleet.resume("h")
        assert [fleet.result(run) for run in "abc"] == ["tea"] * 3
    assert [executions.count(run) for run in "abc"] == [2, 3, 3]


def test_two_workers_keep_different_runs_and_each_claims_its_own(fleet, url, monkeypatch):
    monkeypatch.setattr(kept, "FIRST_PICK_S", 60)
    paused(fleet, url, errand := agent_that_asks_for("tea"), *"abcd")
    with working(url, errand, concurrency=2):
        states(fleet, "kept", "kept", "passed", "passed")
        with working(url, errand):
            states(fleet, *["kept"] * 4)
            lifted_after = len(executions)
            fleet.resume("h")
            assert [fleet.result(run) for run in "abcd"] == ["tea"] * 4
    assert len(executions) == lifted_after


@on_sqlite
def test_a_kept_execution_gives_up_a_lock_that_a_live_run_waits_for(fleet, url, monkeypatch):
    monkeypatch.setattr(early_validation, "STALL_S", 0.05)
    locks = {}

    @becalm.agent
    async def locking(run):
        async with locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            await look(run)
            await (becalm.receive("go") if run == "held" else asyncio.sleep(0))

    fleet.start(locking, "held", id="held")
    work(url, locking)
    fleet.pause("held", reason="test", id="h")
    fleet.send("held", "go", 1)
    with working(url, locking):
        states(fleet, "kept")
        fleet.start(locking, "live", id="live")
        reaches(fleet, "live", "done")


@on_sqlite
def test_a_replay_that_gets_nowhere_is_given_up_and_not_called_a_refusal(fleet, url, monkeypatch):
    monkeypatch.setattr(execution, "PATIENCE_S", 0.1)
    paused(fleet, url, agent_that_asks_for("tea"), "r")

    @becalm.agent(name="errand")
    async def stuck(run):
        await asyncio.Event().wait()

    with working(url, stuck):
        states(fleet, "skipped")


@on_sqlite
def test_nothing_is_validated_until_the_hold_is_quiet(fleet, url, world):
    @becalm.step
    async def slow():
        await wait_at("door")

    @becalm.agent
    async def straggler():
        await slow()

    errand = agent_that_asks_for("tea")
    fleet.start(errand, "r", id="r")
    with working(url, straggler), working(url, errand) as idle:
        reaches(fleet, "r", "waiting")
        fleet.start(straggler, id="s")
        eventually(lambda: fleet.show("s").in_flight)
        fleet.pause(all=True, reason="test", id="h", wait=False)
        fleet.send("r", "go", 1)
        with fleet._store.read() as tx:
            options = {"quiet_s": 0, "can_keep": True, "after": 0, "limit": 9}
            assert early_validations.due(tx, idle._host.session.worker, scopes.TRUE, **options) == []
        world.open("door")
        states(fleet, "kept")
