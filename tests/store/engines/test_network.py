"""Connections to PostgreSQL that are cut, go silent, or lose a commit or its reply."""

import threading

import psycopg
import pytest
from support.embedded import work, working
from support.processes import PATIENCE_S, eventually, reaches
from support.till import buyer, patient, served_once

import becalm
from becalm.errors import StoreUnavailable
from becalm.store.database import Store
from becalm.store.engines import postgres, postgres_link
from becalm.store.workers import workers

COMMITS = {
    "joining": "INSERT INTO workers",
    "claim": "SET status = 'running'",
    "record": "INSERT INTO journal",
    "ending": "INSERT INTO events",
    "retiring": "DELETE FROM workers",
}


@pytest.fixture
def impatient(monkeypatch):
    for module in (postgres, postgres_link):
        monkeypatch.setattr(module, "SILENCE_S", 0.5)
    monkeypatch.setattr(postgres, "FROZEN_WRITER_S", 1)
    monkeypatch.setattr(postgres, "STALLED_MESSAGE_S", 1.0)


def query(url, sql):
    with psycopg.connect(url) as connection:
        return connection.execute(sql).fetchall()


def waits_for_a_lock(url):
    return query(url, "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()")


def claims_of(url, run):
    return query(url, f"SELECT fence FROM becalm.runs WHERE id = '{run}'")[0][0]


def test_a_connection_cut_during_a_step_repeats_the_write_and_not_the_step(direct, proxy, world):
    direct.start(buyer, "a", "shop", id="a")
    with working(proxy.url, buyer) as worker:
        world.arrival("shop")
        proxy.go_down()
        eventually(lambda: not worker._host.session.leased)
        world.open("shop")
        eventually(lambda: world.lines("priced-in-full"))
        assert (direct.show("a").calls, world.lines("charged")) == (0, [])
        proxy.come_back()
        assert direct.result("a", timeout=PATIENCE_S) == "a:7"
    assert served_once(world, "a")


@pytest.mark.parametrize("fault", ["lose reply", "lose commit"])
@pytest.mark.parametrize("commit", COMMITS)
def test_a_workers_commit_happens_once_whatever_is_lost(direct, pg_url, proxy, world, commit, fault):
    direct.start(buyer, "a", id="a")
    trap = proxy.trap(COMMITS[commit], fault)
    work(proxy.url, buyer)
    assert trap.sprung.wait(PATIENCE_S)
    assert direct.result("a", timeout=0) == "a:7"
    assert served_once(world, "a")
    assert claims_of(pg_url, "a") == 1
    assert query(pg_url, "SELECT count(*) FROM becalm.events WHERE kind = 'done'") == [(1,)]
    assert direct.workers() == []


@pytest.mark.parametrize("commit", ["joining", "claim", "record"])
def test_a_commit_that_arrives_during_its_own_retry_counts_once(direct, pg_url, proxy, world, commit):
    direct.start(buyer, "a", id="a")
    trap = proxy.trap(COMMITS[commit], "delay commit")

    def deliver():
        trap.sprung.wait(PATIENCE_S)
        eventually(lambda: waits_for_a_lock(pg_url) or world.lines("charged"))
        trap.release.set()

    threading.Thread(target=deliver, daemon=True).start()
    work(proxy.url, buyer)
    assert trap.release.wait(PATIENCE_S)
    assert direct.result("a", timeout=0) == "a:7"
    assert served_once(world, "a")
    assert claims_of(pg_url, "a") == 1


def test_a_claim_whose_reply_was_lost_with_the_lease_is_given_up(direct, proxy, world):
    with working(proxy.url, buyer) as worker:
        trap = proxy.trap(COMMITS["claim"], "mute reply")
        direct.start(buyer, "a", id="a")
        assert trap.sprung.wait(PATIENCE_S)
        proxy.go_down()
        with direct._store.write() as tx:
            workers.expire(tx, worker._host.session.worker.id)
        proxy.come_back()
        assert direct.result("a", timeout=PATIENCE_S) == "a:7"
        assert direct.pause(all=True, reason="check", timeout=PATIENCE_S).quiet
    assert served_once(world, "a")


def test_half_open_connections_do_not_hang_a_worker(direct, proxy, world, impatient):
    direct.start(buyer, "a", "shop", id="a")
    with working(proxy.url, buyer):
        world.arrival("shop")
        proxy.mute()
        world.open("shop")
        assert direct.result("a", timeout=PATIENCE_S) == "a:7"
    assert served_once(world, "a")


def test_half_open_connections_do_not_hang_a_command(direct, proxy, impatient):
    store = Store(proxy.url, patience_s=1)
    with store.read():
        pass
    proxy.mute()
    with store.read():
        pass
    with pytest.raises(StoreUnavailable, match="stopped answering"), store.read() as tx:
        proxy.mute()
        tx.run("SELECT 1")


def test_a_slow_statement_is_not_taken_for_a_silent_server(direct, impatient):
    with direct._store.read() as tx:
        assert tx.value("SELECT 5 FROM pg_sleep(1.5)") == 5


@pytest.mark.parametrize("fault", ["dead", "half open"])
def test_waiters_wake_without_the_listener(direct, proxy, world, fault, monkeypatch):
    monkeypatch.setattr(postgres_link, "LISTEN_AGAIN_S", 3600)
    monkeypatch.setattr("becalm.worker.worker.IDLE_S", 3600)
    direct.start(patient, "a", id="a")
    with working(proxy.url, patient):
        reaches(direct, "a", "waiting")
        (listener,) = eventually(lambda: [pipe for pipe in proxy.pipes if pipe.listens])
        if fault == "dead":
            proxy.trap("LISTEN", "stall")
            listener.cut()
        else:
            listener.muted = True
        direct.send("a", "go", None)
        assert direct.result("a", timeout=PATIENCE_S) == "a:7"


def test_a_listener_that_hears_nothing_keeps_its_connection(pg_url):
    with postgres_link.Link.open({"conninfo": pg_url}) as link:
        link.execute(f"LISTEN {postgres_link.CHANNEL}")
        link.silence_s, woken = 0.05, threading.Event()
        link.hear(woken.set, 0.25)
        assert not woken.is_set()
        with Store(pg_url).write() as tx:
            tx.wake_workers()
        eventually(lambda: link.hear(woken.set, 0.05) or woken.is_set())


def test_a_half_open_listener_is_replaced(direct, proxy, monkeypatch):
    monkeypatch.setattr(postgres_link, "LISTEN_AGAIN_S", 0.1)
    monkeypatch.setattr(postgres_link.Link, "silence_s", 0.5)
    woken = threading.Event()
    stop = Store(proxy.url).dialect.listen(woken.set)
    try:
        eventually(lambda: any(pipe.listens for pipe in proxy.pipes))
        proxy.mute()
        eventually(lambda: direct.start("anyone") and woken.wait(0.1))
    finally:
        stop()


def test_a_worker_stuck_in_the_middle_of_a_message_loses_the_lock(direct, proxy, world, impatient):
    direct.start(buyer, "stalled-order", id="a")
    # Past the statement's text, among its parameters, where the server has no timeout running.
    trap = proxy.trap(b"stalled-order".hex(), "stall")
    with working(proxy.url, buyer):
        assert trap.sprung.wait(PATIENCE_S)
        assert direct.result("a", timeout=PATIENCE_S) == "stalled-order:7"
    assert served_once(world, "stalled-order")


def test_a_process_frozen_in_a_transaction_loses_the_lock(direct, pg_url, impatient):
    with pytest.raises(StoreUnavailable), Store(pg_url, patience_s=1).write() as frozen:
        assert direct.pause(all=True, reason="deploy").quiet
        frozen.run("DELETE FROM holds")
    assert len(direct.holds(lifted=0)) == 1


@pytest.mark.parametrize("fault", ["lose reply", "mute reply"])
def test_a_command_recognises_a_commit_whose_reply_was_lost(direct, proxy, fault, impatient):
    remote = becalm.Fleet(proxy.url)
    traps = [proxy.trap(marker, fault) for marker in ("INSERT INTO runs", "INSERT INTO holds", "SET lifted_at")]
    run = remote.start(buyer, "a")
    paused = remote.pause(all=True, reason="deploy")
    assert [each.id for each in direct.ls()] == [run.id]
    assert [each.id for each in direct.holds(lifted=0)] == [paused.hold]
    remote.resume(paused.hold)
    assert direct.holds(lifted=0) == []
    assert all(trap.sprung.wait(PATIENCE_S) for trap in traps)


def test_a_command_whose_commit_was_lost_fails_and_changed_nothing(direct, proxy):
    proxy.trap("INSERT INTO holds", "lose commit")
    with pytest.raises(StoreUnavailable) as raised:
        becalm.Fleet(proxy.url).pause(all=True, reason="deploy")
    assert "may or may not" not in str(raised.value)
    assert direct.holds() == []


def test_a_command_that_cannot_learn_its_commits_fate_says_so(direct, proxy):
    proxy.trap("UPDATE fleet", "lose reply")
    with pytest.raises(StoreUnavailable, match="may or may not"), Store(proxy.url, patience_s=0.3).write() as tx:
        proxy.down = True
        tx.wake_workers()


def test_pause_and_result_wait_through_an_outage(direct, pg_url, proxy, world):
    remote, results = becalm.Fleet(proxy.url), []
    direct.start(buyer, "a", "shop", id="a")
    with working(pg_url, buyer):
        world.arrival("shop")
        waiter = threading.Thread(target=lambda: results.append(remote.result("a", timeout=PATIENCE_S)))
        reports = []

        def disturb(state):
            reports.append(state)
            {1: proxy.go_down, 3: proxy.come_back, 4: lambda: world.open("shop")}.get(len(reports), list)()

        waiter.start()
        eventually(lambda: remote._store._idle)
        paused = remote.pause(all=True, reason="deploy", progress=disturb)
        assert paused.quiet
        remote.resume(paused.hold)
        waiter.join()
    assert results == ["a:7"]
