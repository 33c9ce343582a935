"""Temporal as the host, against the real server."""

import asyncio
import os
import secrets
import signal
import sys
from decimal import Decimal

import pytest
from support import temporal
from support.embedded import advance_clock, in_a_thread, work
from support.processes import PATIENCE_S, eventually, reaches
from support.till import buyer, patient, served_once
from support.world import did
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowFailureError
from temporalio.common import RawValue
from temporalio.worker import Worker

import becalm
from becalm.store.workers import workers
from becalm.worker import temporal_activities, temporal_waker, temporal_workflow
from becalm.worker.temporal import TemporalWorker

pytestmark = pytest.mark.server

on_postgres = pytest.mark.parametrize("url", ["postgres"], indirect=True)
on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with temporal.running(tmp_path_factory.mktemp("temporal")) as server:
        yield server


@pytest.fixture(autouse=True)
def own_temporal_settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    (tmp_path / "temporal.toml").touch()
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))


@pytest.fixture
def queue():
    return f"queue-{secrets.token_hex(4)}"


@pytest.fixture
def hosted(server, url, queue):
    def hosted(*agents):
        return in_a_thread(TemporalWorker(agents, url=url, address=server.address, task_queue=queue))

    return hosted


def outcome(server, workflow_id, namespace="default"):
    """The workflow's result, or the cause of its failure."""

    async def wait(client):
        try:
            return await asyncio.wait_for(client.get_workflow_handle(workflow_id).result(), PATIENCE_S)
        except WorkflowFailureError as error:
            return error.cause

    return server.call(wait, namespace)


def ask_for(server, queue, request, id):
    server.call(lambda client: client.start_workflow("becalm.run", request, id=id, task_queue=queue))


@becalm.agent
async def sleeper(order: str) -> str:
    await becalm.sleep("1h")
    child = await becalm.spawn(buyer, order)
    return await child.result()


@becalm.agent
async def grumpy() -> None:
    raise ValueError("private detail")


@becalm.agent
async def counter(left: int) -> str:
    if left:
        becalm.continue_as_new(left - 1)
    return "counted"


@workflow.defn(sandboxed=False)
class Checkout:
    @workflow.run
    async def run(self, queue: str) -> str:
        request = {"agent": "patient", "input": {"order": "a"}, "id": "a", "labels": {"team": "shop"}}
        ended = await workflow.execute_child_workflow("becalm.run", request, task_queue=queue)
        return f"Receipt {ended['result']}"


def test_a_run_shows_in_temporal_and_is_woken_by_a_timer_and_a_child(server, queue, hosted, fleet, world):
    fleet.start(sleeper, "private-order", id="a")
    with hosted(sleeper, buyer):
        reaches(fleet, "a", "waiting")
        listed = f"WorkflowType = 'becalm.run' AND WorkflowId = '{queue}:a' AND ExecutionStatus = 'Running'"
        eventually(lambda: server.call(lambda client: client.count_workflows(listed)).count)
        advance_clock(fleet, 3600)
        assert outcome(server, f"{queue}:a") == {"id": "a", "status": "done"}
    assert fleet.result("a", timeout=0) == "private-order:7"
    assert served_once(world, "private-order")


@on_postgres
def test_a_teams_workflow_starts_a_run_and_awaits_it_across_a_pause(server, queue, hosted, fleet, world):
    def operate():
        eventually(lambda: fleet.ls(status="waiting", labels="team=shop"))
        paused = fleet.pause(all=True, reason="deploy")
        fleet.send("a", "go", None)
        assert (fleet.show("a").status, world.lines("charged")) == ("paused", [])
        assert fleet.resume(paused.hold).resumed == 1

    async def check_out(client):
        async with Worker(client, task_queue=f"{queue}-team", workflows=[Checkout], build_id="team"):
            handle = await client.start_workflow(Checkout.run, queue, id=queue, task_queue=f"{queue}-team")
            await asyncio.to_thread(operate)
            return await handle.result()

    with hosted(patient):
        assert server.call(check_out) == "Receipt a:7"
    assert served_once(world, "a")


@on_sqlite
def test_a_workflows_numbers_keep_their_digits_and_its_pruned_id_stays_taken(server, queue, hosted, fleet, world):
    @becalm.agent
    async def payer(amount: Decimal):
        did("paid", amount)

    text = b'{"agent": "payer", "id": "a", "input": {"amount": 12345678901234567.80}}'
    request = RawValue(Payload(metadata={"encoding": b"json/plain"}, data=text))
    with hosted(payer):
        ask_for(server, queue, request, f"{queue}-first")
        assert outcome(server, f"{queue}-first")["status"] == "done"
        fleet.prune(older_than=0)
        ask_for(server, queue, request, f"{queue}-again")
        assert "was pruned" in outcome(server, f"{queue}-again").cause.message
    assert world.lines("paid") == ["12345678901234567.80"]


@on_sqlite
def test_a_workflow_fails_with_the_reason(server, queue, hosted, fleet, world, monkeypatch):
    monkeypatch.setattr(temporal_activities, "MAX_RESULT_BYTES", 50)
    fleet.start(grumpy, id="own")
    requests = {
        "BadInput": [None, {"agent": 5}, {"agent": "buyer", "inptu": {}}, {"agent": "buyer", "input": {"order": 5}}],
        "Conflict": [{"agent": "buyer", "input": ["a"], "id": "own"}],
        "NotFound": [{"id": "nobody"}],
        "RunFailed": [{"agent": "grumpy"}],
        "ResultTooLarge": [{"agent": "buyer", "input": ["a" * 100]}],
    }
    asked = {f"{queue}-{kind}-{n}": (kind, each) for kind, some in requests.items() for n, each in enumerate(some)}
    with hosted(grumpy, buyer):
        for id, (_, request) in asked.items():
            ask_for(server, queue, request, id)
        for id, (kind, _) in asked.items():
            failure = outcome(server, id)
            assert (failure.cause or failure).type == kind
        assert "private detail" in outcome(server, f"{queue}-RunFailed-0").message
        reaches(fleet, "own", "failed")
        assert "private detail" not in outcome(server, f"{queue}:own").message


def test_a_workflow_hears_of_a_run_that_ended_while_no_temporal_worker_was_up(server, queue, hosted, fleet, url, world):
    with hosted(patient):
        for order in "ab":
            ask_for(server, queue, {"agent": "patient", "input": [order], "id": order}, f"{queue}-{order}")
        eventually(lambda: len(fleet.ls(status="waiting")) == 2)
    fleet.cancel("a")
    fleet.send("b", "go", None)
    work(url, patient)
    with hosted(patient):
        assert "cancelled" in outcome(server, f"{queue}-a").message
        assert outcome(server, f"{queue}-b")["result"] == "b:7"


@on_sqlite
def test_cancelling_a_workflow_cancels_its_run_after_the_call_in_flight(server, queue, hosted, fleet, world):
    with hosted(buyer):
        ask_for(server, queue, {"agent": "buyer", "input": ["a", "shop"], "id": "a"}, queue)
        world.arrival("shop")
        server.call(lambda client: client.get_workflow_handle(queue).cancel())
        assert type(outcome(server, queue)).__name__ == "CancelledError"
        world.open("shop")
        assert reaches(fleet, "a", "cancelled").calls == 1
    assert (world.lines("priced-in-full"), world.lines("charged")) == (["a"], [])


@on_postgres
def test_a_run_outlives_a_workflow_that_is_terminated(server, queue, hosted, fleet, world):
    with hosted(patient):
        ask_for(server, queue, {"agent": "patient", "input": ["a"], "id": "a"}, queue)
        eventually(lambda: fleet.ls(status="waiting"))
        server.call(lambda client: client.get_workflow_handle(queue).terminate())
        fleet.send("a", "go", None)
        assert fleet.result("a", timeout=PATIENCE_S) == "a:7"
    assert served_once(world, "a")


@on_sqlite
def test_a_long_lived_run_keeps_its_workflows_history_short(server, queue, hosted, fleet, monkeypatch):
    monkeypatch.setattr(temporal_workflow, "EXECUTIONS_PER_HISTORY", 2)
    with hosted(counter):
        ask_for(server, queue, {"agent": "counter", "input": [4]}, queue)
        assert outcome(server, queue)["result"] == "counted"
    history = server.call(lambda client: client.get_workflow_handle(queue).fetch_history())
    assert history.events[0].workflow_execution_started_event_attributes.continued_execution_run_id


@on_postgres
def test_no_wake_up_is_lost_while_temporal_is_down(server, hosted, fleet, world, monkeypatch, caplog):
    monkeypatch.setattr(temporal_waker, "WAKE_AGAIN_S", 1.0)
    fleet.start(patient, "a", id="a")
    fleet.start(buyer, "b", "shop", id="b")
    with hosted(patient, buyer):
        reaches(fleet, "a", "waiting")
        world.arrival("shop")
        server.kill()
        try:
            fleet.send("a", "go", None)
            world.open("shop")
            assert fleet.result("b", timeout=PATIENCE_S) == "b:7"
            eventually(lambda: "Temporal did not take a wake-up" in caplog.text)
            assert fleet.show("a").status == "queued"
        finally:
            server.start()
        assert fleet.result("a", timeout=2 * PATIENCE_S) == "a:7"
    assert served_once(world, "a", "b")


@on_postgres
def test_the_deploy_window(server, queue, cli, fleet, world):
    source = """
        @becalm.step
        async def work(run, item):
            await wait_at(f"item-{item}")
            did("work", f"{run} {item} VERSION")

        @becalm.agent
        async def clerk(run):
            for item in range(2):
                await work(run, item)
    """
    runs, hosting = [f"run-{n}" for n in range(10)], ("--temporal", server.address, "--task-queue", queue)
    for run in runs:
        fleet.start("clerk", run, id=run)
    old = cli.worker(*hosting, file=cli.write(source.replace("VERSION", "old"), "old.py"))
    world.arrival("item-0", 10)
    migration = "from support.world import block_at; block_at('migration')"
    window = cli.spawn("window", "--all", "--reason", "deploy", "--", sys.executable, "-c", migration)
    eventually(lambda: old.poll() is None and _enforced(fleet))
    world.open("item-0")
    world.open("item-1")
    world.arrival("migration")
    old.send_signal(signal.SIGTERM)
    assert old.wait(PATIENCE_S) == 0
    new = cli.worker(*hosting, file=cli.write(source.replace("VERSION", "new"), "new.py"))
    eventually(lambda: [worker.pid for worker in fleet.workers()] == [new.pid])
    assert sorted(world.lines("work")) == [f"{run} 0 old" for run in runs]
    world.open("migration")
    assert window.wait(PATIENCE_S) == 0
    assert [outcome(server, f"{queue}:{run}")["status"] for run in runs] == ["done"] * 10
    assert sorted(world.lines("work")) == [f"{run} {item}" for run in runs for item in ("0 old", "1 new")]


def _enforced(fleet):
    """Whether the workers have heard of the hold."""
    with fleet._store.read() as tx:
        return bool(fleet.holds()) and all(each.report.get("rules") == tx.rules for each in workers.all_workers(tx))


@on_postgres
def test_a_kill_mid_charge_leaves_one_charge(server, queue, cli, fleet, world):
    cli.write("""
        async def send(order):
            did("charged", order)
            await wait_at("bank")
            return "receipt"

        async def find(key, order):
            return "found"

        charges = {"blind": becalm.effect(name="blind")(send), "sure": becalm.effect(name="sure", reconcile=find)(send)}

        @becalm.agent
        async def payer(order):
            return await charges[order](order)
    """)
    hosting = ("--temporal", server.address, "--task-queue", queue, "--namespace", "shop")
    for order in ("blind", "sure"):
        fleet.start("payer", order, id=order)
    first = cli.worker(*hosting)
    world.arrival("bank", 2)
    first.kill()
    first.wait()
    cli.worker(*hosting)
    reaches(fleet, "blind", "in_doubt")
    assert fleet.result("sure", timeout=PATIENCE_S) == "found"
    fleet.resolve("blind", happened=True, result="by hand")
    assert fleet.result("blind", timeout=PATIENCE_S) == "by hand"
    assert sorted(world.lines("charged")) == ["blind", "sure"]
    assert outcome(server, f"{queue}:sure", "shop")["status"] == "done"


@on_sqlite
def test_until_idle_exits_once_nothing_is_running_or_ready(server, queue, fleet, url, world):
    fleet.start(buyer, "a", id="a")
    fleet.start(patient, "b", id="b")
    worker = TemporalWorker([buyer, patient], url=url, address=server.address, task_queue=queue)
    asyncio.run(worker.run(until_idle=True))
    assert (fleet.show("a").status, fleet.show("b").status, fleet.workers()) == ("done", "waiting", [])


@on_sqlite
def test_a_worker_that_cannot_use_temporal_says_why(server, cli):
    cli.env["TEMPORAL_API_KEY"] = "hunter2"  # A key turns TLS on, which this server does not speak.
    refused = cli.work("--temporal", server.address, file="support.till", status=1)
    assert f"Cannot use Temporal at {server.address}" in refused.stderr
    assert "hunter2" not in refused.stderr
    del cli.env["TEMPORAL_API_KEY"]
    cli.env["TEMPORAL_NAMESPACE"] = "nowhere"
    assert "nowhere" in cli("worker", "support.till", "--temporal", server.address, status=1).stderr
    assert "--temporal" in cli.work("--task-queue", "q", file="support.till", status=2).stderr


@on_sqlite
def test_mutual_tls_is_set_up_by_temporals_own_variables(server, queue, hosted, fleet, world, tmp_path, monkeypatch):
    with temporal.behind_tls(server, tmp_path) as (address, certificate, key):
        for name, path in {"SERVER_CA_CERT": certificate, "CLIENT_CERT": certificate, "CLIENT_KEY": key}.items():
            monkeypatch.setenv(f"TEMPORAL_TLS_{name}_PATH", str(path))
        monkeypatch.setattr(server, "address", address)
        fleet.start(buyer, "a", id="a")
        with hosted(buyer):
            assert fleet.result("a", timeout=PATIENCE_S) == "a:7"


@on_sqlite
def test_each_tick_starts_one_run_among_workers_of_both_kinds(hosted, fleet, url):
    @becalm.agent
    async def hourly() -> None:
        pass

    fleet.set_schedule("hourly", hourly, every="1h", missed="all", overlap="allow")
    with hosted(hourly), hosted(hourly):
        advance_clock(fleet, 2 * 3600)
        eventually(lambda: len(fleet.ls(status="done")) >= 2, "two runs")
        advance_clock(fleet, 3600)
        work(url, hourly)
        eventually(lambda: len(fleet.ls(status="done")) >= 3, "three runs")

    assert len(fleet.ls()) == fleet.schedules()[0].started
    assert fleet.schedules()[0].skipped == 0


@on_sqlite
def test_runs_that_parked_for_a_limit_are_woken_by_priority(fleet, hosted, world):
    @becalm.step
    async def serve(who: str):
        did("served", who)

    @becalm.agent
    async def customer(who: str):
        await serve(who)

    fleet.set_limit("hourly", all=True, rate="1/h")
    fleet.set_priority("rush", "c", level=1)
    with hosted(customer):
        for who in "abc":
            reaches(fleet, fleet.start(customer, who, id=who).id, "done" if who == "a" else "waiting")
        advance_clock(fleet, 3600)
        reaches(fleet, "c", "done")
    assert world.lines("served") == ["a", "c"]
