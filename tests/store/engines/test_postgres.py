"""What is particular to PostgreSQL: locks, poolers, passwords and plans."""

import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest
from support import postgres
from support.embedded import work, working
from support.processes import PATIENCE_S, Cli, eventually, reaches
from support.till import buyer, patient, served_once

import becalm
from becalm.errors import BecalmError, StoreError
from becalm.model.actor import SYSTEM
from becalm.model.scope import Scope
from becalm.store.connection import Query
from becalm.store.database import Store
from becalm.store.engines import postgres_link, postgres_pipeline
from becalm.store.group_commit.appends import Claim
from becalm.store.group_commit.batch import Write, lost_claims
from becalm.store.holds import holds
from becalm.store.runs import checkpoints, claims, runs

PASSWORD = "hunter2"


def query(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


def someone_waits(url):
    return query(url, "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()")


def claim_all(url):
    with Store(url).transaction("shared") as tx:
        return claims.claim(tx, "w", claims.ready(["buyer"], "code", holds.in_force(tx), tx.now), 10)


def test_a_claim_that_races_a_hold_sees_it(direct, pg_url):
    direct.start(buyer, "a")
    with ThreadPoolExecutor() as pool:
        with direct._store.write() as tx:
            holds.place(tx, SYSTEM, Scope(), "deploy")
            claimed = pool.submit(claim_all, pg_url)
            eventually(lambda: someone_waits(pg_url))
        assert claimed.result() == []


def test_a_hold_that_races_a_claim_sees_it(direct, pg_url):
    direct.start(buyer, "a", id="a")
    with ThreadPoolExecutor() as pool:
        with Store(pg_url).transaction("shared") as tx:
            assert claims.claim(tx, "w", claims.ready(["buyer"], "code", [], tx.now), 10)
            paused = pool.submit(direct.pause, all=True, reason="deploy", wait=False)
            eventually(lambda: someone_waits(pg_url))
        assert not paused.result().quiet


def test_commits_are_synced_even_where_the_default_is_not_to(pg_url):
    with Store(f"{pg_url}?options=-c%20synchronous_commit%3Doff").write() as tx:
        assert tx.value("SHOW synchronous_commit") == "on"


def test_a_forked_child_does_not_share_its_parents_connection(direct):
    def backend():
        with direct._store.read() as tx:
            return tx.value("SELECT pg_backend_pid()")

    parents = backend()
    if (child := os.fork()) == 0:
        status = 1
        with suppress(BaseException):
            status = int(backend() == parents)
        os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert backend() == parents


def test_a_database_that_cannot_hold_all_text_is_refused(postgres_server):
    postgres_server.sql("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(StoreError, match="LATIN1"):
        becalm.Fleet(postgres_server.url("latin")).init()


def test_someone_elses_schema_is_left_alone(pg_url):
    query(pg_url, "DROP SCHEMA becalm CASCADE; CREATE SCHEMA becalm; CREATE TABLE becalm.boats (name text)")
    with pytest.raises(StoreError, match="not a becalm store"):
        becalm.Fleet(pg_url).init()
    assert query(pg_url, "SELECT tablename FROM pg_tables WHERE schemaname = 'becalm'") == [("boats",)]


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://tester:{password}@{place}/missing",
        "postgresql://nobody:{password}@{place}/postgres",
        "postgresql://tester@{place}/missing?password={password}",
        "postgresql://tester:a@{password}@{place}/missing",
        "postgresql://tester:{password}/a@{place}/missing",
        "postgresql://tester:a?{password}@{place}/missing",
        "postgresql://tester:{password}%zz@{place}/missing",
        "postgresql://127.0.0.1:{password}/missing",
        "postgresql://tester:{password}@{place}/missing?nonsense=1",
        "postgresql://tester:{password}@{place}/missing?sslmode=require",
        "postgresql+psycopg://tester:{password}@{place}/missing",
        "host=127.0.0.1 password={password}",
    ],
)
def test_no_error_shows_the_password(postgres_server, template):
    with pytest.raises(BecalmError) as raised:
        becalm.Fleet(template.format(password=PASSWORD, place=f"127.0.0.1:{postgres_server.port}")).status()
    assert PASSWORD not in str(raised.value)
    assert raised.value.__cause__ is None


def test_no_output_shows_the_password(pg_url, world, tmp_path):
    with Cli(pg_url.replace("tester@", f"tester:{PASSWORD}@"), tmp_path) as cli:
        ran = [cli("init"), cli("status", "--json"), cli("doctor"), cli.work(file="support.till")]
    for done in ran:
        assert "tester@127.0.0.1" in done.stdout + done.stderr
        assert PASSWORD not in done.stdout + done.stderr


def test_a_url_given_as_an_argument_is_not_quoted(tmp_path):
    with Cli(f"sqlite:///{tmp_path}/fleet.db", tmp_path) as cli:
        done = cli("init", f"postgresql://tester:{PASSWORD}@127.0.0.1/shop", status=2)
    assert "--url" in done.stderr and PASSWORD not in done.stdout + done.stderr


def test_finished_runs_are_not_read_while_others_work(direct, pg_url, world):
    finished = 20_000
    query(
        pg_url,
        f"""SET search_path = becalm;
        INSERT INTO runs (id, agent, labels, ancestors, status, created_at, updated_at, head_hash)
            SELECT 'old-' || i, 'patient', '{{}}', '[]', 'done', 0, 0, '' FROM generate_series(1, {finished}) i;
        INSERT INTO journal SELECT n, 0, '', '' FROM runs;
        INSERT INTO tags SELECT n, 'team', 'shop' FROM runs;
        INSERT INTO inbox (run, kind, topic, id, body, taken) SELECT n, 'message', 'go', 'm', '', 1 FROM runs;
        INSERT INTO events (at, kind, actor, via, run, data) SELECT 0, 'done', '', '', id, '{{}}' FROM runs;
        ANALYZE""",
    )

    def rows_read():
        direct._store.close()
        others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        eventually(lambda: not query(pg_url, others))  # A session reports its counts as it ends.
        return dict(query(pg_url, "SELECT relname, seq_tup_read + coalesce(idx_tup_fetch, 0) FROM pg_stat_user_tables"))

    before, orders = rows_read(), [f"new-{n}" for n in range(5)]
    for order in orders:
        direct.start(patient, order, id=order, labels={"team": "shop"})
    work(pg_url, patient)
    for scope in ({"all": True}, {"agent": "patient"}, {"labels": "team=shop"}, {"uses": "bank"}):
        direct.resume(direct.pause(reason="deploy", **scope).hold)
    hold = direct.pause(labels="team=other", reason="deploy")
    for order in orders:
        direct.send(order, "go", None)
    work(pg_url, patient)
    direct.resume(hold.hold)
    assert direct.show(orders[0]).status == "done"
    assert {
        table: read - before[table] for table, read in rows_read().items() if read - before[table] > finished / 2
    } == {}


def test_a_transaction_reads_the_clock_after_it_has_waited_for_a_row(pg_url):
    def begin():
        with Store(pg_url).transaction("shared", [Query("SELECT 1 FROM fleet", locking=True)]) as tx:
            return tx.now

    waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
    with ThreadPoolExecutor(1) as pool, psycopg.connect(pg_url) as other:
        other.execute("SELECT 1 FROM becalm.fleet FOR UPDATE")
        began = pool.submit(begin)
        eventually(lambda: query(pg_url, waiting))
        (released,) = other.execute("SELECT extract(epoch FROM clock_timestamp())::float8").fetchone()
        other.commit()
        assert began.result() >= released


def test_only_what_writers_repeat_is_prepared(pg_url):
    store, sql = Store(pg_url), "SELECT n FROM runs WHERE status = ?"
    for mode, prepared in (("read", 0), ("shared", 1)):
        with store.transaction(mode) as tx:
            for _ in range(2 * postgres_pipeline.PREPARE_AFTER):
                tx.run(sql, "queued")
            assert tx.value("SELECT count(*) FROM pg_prepared_statements") == prepared


def test_fences_are_found_by_number_although_the_statistics_are_from_a_pause(direct, pg_url):
    query(pg_url, "ALTER TABLE becalm.runs SET (autovacuum_enabled = off)")
    store, sql = Store(pg_url), Query("SELECT pg_stat_get_xact_tuples_returned('runs_worker'::regclass)")
    with store.write() as tx:
        runs.create(tx, [runs.NewRun(f"run-{n}", "buyer", {}, b"{}") for n in range(2000)])
    query(pg_url, "ANALYZE becalm.runs")
    with store.write() as tx:
        claimed = claims.claim(tx, "w", claims.ready(["buyer"], "code", [], tx.now), 200)
    with store.transaction("shared", [sql, lost_claims([Write(Claim.of(run)) for run in claimed]), sql]) as tx:
        before, lost, after = tx.answers
    assert (lost, after) == ([], before)


def test_a_plan_made_for_a_small_store_is_not_kept_when_it_grows(direct, pg_url, monkeypatch):
    monkeypatch.setattr(postgres_pipeline, "PLAN_LASTS_S", 0.0)
    direct.start("anyone", id="first")
    query(pg_url, "ALTER TABLE becalm.runs SET (autovacuum_enabled = off); ANALYZE becalm.runs")
    store = Store(pg_url)
    with store.read() as tx:
        fences = [lost_claims([Write(Claim.of(runs.get(tx, "first")))])]

    def rows_scanned():
        sql = "SELECT pg_stat_get_xact_tuples_returned('runs'::regclass)"
        with store.transaction("shared", [Query(sql), *fences, Query(sql)]) as tx:
            return tx.answers[-1][0][0] - tx.answers[0][0][0]

    with monkeypatch.context() as patch:
        patch.setattr(postgres_pipeline, "PLAN_LASTS_S", 3600.0)
        assert {rows_scanned() for _ in range(3 * postgres_pipeline.PREPARE_AFTER)} == {1}
    with Store(pg_url).write() as tx:
        runs.create(tx, [runs.NewRun(f"run-{n}", "anyone", {}, b"{}") for n in range(2000)])
    assert rows_scanned() == 0


@pytest.fixture
def pooled(pg_url, postgres_server):
    """The store behind PgBouncer in transaction mode, with fewer server connections than there are clients."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    program = program or postgres.missing("PgBouncer", "apt-get install pgbouncer, or brew install pgbouncer")
    port, settings = postgres.free_port(), postgres_server.folder / "pgbouncer.ini"
    settings.write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres_server.port} user=tester\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
    )
    user = {"user": postgres_server.user.pw_uid} if postgres_server.user else {}
    url = pg_url.replace(f":{postgres_server.port}/", f":{port}/")

    def answers():
        with suppress(psycopg.OperationalError):
            return query(url, "SELECT 1")

    with subprocess.Popen([program, "-q", settings], **user) as process:
        try:
            eventually(answers, "PgBouncer")
            yield url
        finally:
            process.kill()


def test_a_fleet_works_through_pgbouncer_in_transaction_mode(pooled, pg_url, world):
    query(pg_url, "DROP SCHEMA becalm CASCADE")
    fleet, orders = becalm.Fleet(pooled), [f"order-{n}" for n in range(20)]
    fleet.init()
    with working(pooled, patient), working(pooled, patient):
        for order in orders:
            fleet.start(patient, order, id=order)
        for order in orders:
            reaches(fleet, order, "waiting")
        paused = fleet.pause(all=True, reason="deploy")
        for order in orders:
            fleet.send(order, "go", None)
        assert paused.quiet and world.lines("charged") == []
        assert fleet.resume(paused.hold).resumed == 20
        assert [fleet.result(order, timeout=PATIENCE_S) for order in orders] == [f"{order}:7" for order in orders]
    assert served_once(world, *orders)
    assert fleet.doctor().ok
    for _ in range(4):  # Nothing is left on the connections that the application shares.
        assert query(pooled, "SELECT current_setting('search_path') LIKE '%becalm%'") == [(False,)]
        assert query(pooled, "SELECT pg_listening_channels()") == []


def test_the_listener_gives_up_behind_a_pooler(pooled):
    listening = threading.Thread(
        target=postgres_link.relay, args=({"conninfo": pooled}, print, threading.Event()), daemon=True
    )
    listening.start()
    listening.join(PATIENCE_S)
    assert not listening.is_alive()


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
@pytest.mark.parametrize(("module", "name"), [(claims, "claim"), (checkpoints, "load")])
def test_a_claim_reads_no_backlog_that_the_statistics_lack(fleet, url, tmp_path, monkeypatch, module, name):
    so_far = (
        "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables WHERE relname IN ('runs', 'journal')"
    )
    rows_read, usual = [], getattr(module, name)

    @becalm.agent
    async def listener():
        await becalm.receive("never")

    def counted(tx, *args, **options):
        before, found = tx.value(so_far), usual(tx, *args, **options)
        rows_read.append(tx.value(so_far) - before)
        return found

    (tmp_path / "rows.csv").write_text("\n".join(["id", *map(str, range(1000))]))
    fleet.start_from(listener, tmp_path / "rows.csv")
    monkeypatch.setattr(module, name, counted)
    with working(url, listener, concurrency=20):
        eventually(lambda: rows_read)
    assert 20 <= rows_read[0] < 200
