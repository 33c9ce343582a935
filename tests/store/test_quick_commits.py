"""Commits that only add entries: sent whole, and made on the event loop when nothing else waits for it."""

import asyncio
import threading

import pytest
from support.embedded import work
from support.processes import eventually, reaches

import becalm
from becalm.store.connection import Identity
from becalm.store.database import Sent, Store
from becalm.store.engines.postgres_pipeline import Pipeline
from becalm.store.group_commit import quick, writer
from becalm.store.group_commit.appends import Claim
from becalm.store.group_commit.batch import Write
from becalm.store.group_commit.rules import Rules
from becalm.store.runs import claims, runs
from becalm.store.workers import workers

STEPS = 60
meddlers = {}


@becalm.step
async def count(number: int) -> int:
    if number in meddlers:
        meddlers.pop(number)()
    return number


@becalm.agent
async def counter() -> int:
    return sum([await count(number) for number in range(STEPS)])


@pytest.fixture
def landed_in(monkeypatch):
    """The thread of each quick commit that landed."""
    threads, has_landed = [], Sent.has_landed

    def watched(sent, *patience):
        if landed := has_landed(sent, *patience):
            threads.append(threading.current_thread())
        return landed

    monkeypatch.setattr(Sent, "has_landed", watched)
    monkeypatch.setattr(writer, "LOOP_WAITS_S", 5.0)
    return threads


@pytest.mark.parametrize(
    "change",
    [
        None,
        "UPDATE runs SET fence = fence + 1",
        "UPDATE runs SET worker = NULL",
        "UPDATE workers SET expired = 1",
        "UPDATE workers SET batch = 8",
        "UPDATE workers SET batch = 6",
        "DELETE FROM workers",
        "UPDATE fleet SET version = version + 1",
        "another database",
    ],
)
def test_a_quick_commit_changes_nothing_unless_the_store_is_as_the_worker_saw_it(fleet, change):
    fleet.start(counter, id="one")
    store, worker = fleet._store, workers.WorkerRow(["counter"], "code", 1)
    with store.write() as tx:
        workers.register(tx, worker, 7)
        (run,) = claims.claim(tx, worker.id, claims.ready(["counter"], "code", [], tx.now), 1)
        version, identity = tx.version, Identity("another") if change == "another database" else tx.identity
        if change not in (None, "another database"):
            tx.run(change)
    writes = [Write(Claim.of(run), [b"{}", b"[]"])]
    statements = quick.appends(writes, Rules()).statements(Rules(), {})
    sent = store.send_if(identity, quick.condition(worker.id, 8, version, writes), statements)
    assert (sent.has_landed(), sent.error) == (change is None, None)
    with store.read() as tx:
        added = 0 if change else 2
        assert (runs.get(tx, "one").head_seq, tx.value("SELECT count(*) FROM journal")) == (added, 1 + added)


def test_a_lone_run_commits_on_a_loop_that_is_the_workers_own(fleet, url, landed_in):
    fleet.start(counter, id="one")
    asyncio.run(becalm.Worker(counter, url=url).run(until_idle=True))
    assert fleet.result("one") == sum(range(STEPS))
    assert threading.current_thread() in landed_in


def test_a_loop_that_has_other_tasks_never_waits_for_a_commit(fleet, url, landed_in):
    async def application():
        async with becalm.Worker(counter, url=url):
            await asyncio.to_thread(reaches, fleet, "one", "done")

    fleet.start(counter, id="one")
    asyncio.run(application())
    assert landed_in
    assert threading.current_thread() not in landed_in


def test_the_loop_does_not_wait_for_a_store_that_is_locked(fleet, url):
    writing = Store(url).write()

    def lock_until_the_loop_has_turned():
        writing.__enter__()
        asyncio.get_running_loop().call_later(0.05, writing.__exit__, None, None, None)

    meddlers[STEPS // 2] = lock_until_the_loop_has_turned
    fleet.start(counter, id="one")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("becalm.store.group_commit.session.LOCK_PATIENCE_S", 600.0)
        asyncio.run(becalm.Worker(counter, url=url).run(until_idle=True))
    assert fleet.result("one") == sum(range(STEPS))


def test_a_commit_on_the_loop_does_not_undo_the_news_of_a_later_hold(fleet, url, landed_in, monkeypatch):
    commit_on_loop, steps_left = writer.Writer.commit_on_loop, []

    def then_stall(self, *args):
        commit_on_loop(self, *args)
        if threading.current_thread() in landed_in and not steps_left:
            steps_left.append(len(meddlers))
            fleet.pause(all=True, reason="test", wait=False)
            eventually(lambda: self._rules.holds and not self._at_work.locked(), "the writer to tell of the hold")

    monkeypatch.setattr(writer.Writer, "commit_on_loop", then_stall)
    monkeypatch.setitem(globals(), "meddlers", dict.fromkeys(range(STEPS), lambda: None))
    fleet.start(counter, id="one")
    asyncio.run(becalm.Worker(counter, url=url).run(until_idle=True))
    assert (fleet.show("one").status, [len(meddlers)]) == ("paused", steps_left)


def test_an_outcome_takes_one_round_trip_to_postgresql(direct, pg_url, monkeypatch):
    trips, send = [], Pipeline.send

    def counted(pipeline):
        trips.append(b" ".join(statement.sql for statement, *_ in pipeline.queued))
        send(pipeline)

    monkeypatch.setattr(Pipeline, "send", counted)
    direct.start(counter, id="one")
    work(pg_url, counter)
    whole = [sql for sql in trips if sql.startswith(b"BEGIN") and b"INTO journal" in sql and sql.endswith(b"COMMIT")]
    assert len(whole) > STEPS / 2  # The rest renewed the lease too.
