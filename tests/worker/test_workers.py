"""Workers that stop, die, freeze and come back."""

import asyncio
import signal

import pytest
from support import shop
from support.embedded import work, working
from support.faults import freeze, kill, kill_on_another_machine, thaw, worker_of
from support.processes import PATIENCE_S, eventually, reaches
from support.world import lines

import becalm
from becalm.errors import BadInput, NotFound, Refused
from becalm.store.workers import workers


def frozen_in(fleet, cli, world, door, *options):
    """A worker process that stopped answering while a call of its was at the door."""
    process = cli.worker("--lease", "500ms", *options, file="support.shop")
    world.arrival(door)
    freeze(fleet, process)
    return process


def test_two_sigterms_drain_once_and_the_other_worker_adopts_the_runs(fleet, cli, url, world):
    for name in "abc":
        fleet.start(shop.browser, name, "step", id=name)
    leaving = cli.worker(file="support.shop")
    world.arrival("step", 3)
    with working(url, shop.browser):
        leaving.terminate()
        eventually(lambda: worker_of(fleet, leaving).state == "draining")
        leaving.terminate()
        world.open("step")
        assert leaving.wait() == 0
        assert [fleet.result(name, timeout=60) for name in "abc"] == [[f"{name} 1", f"{name} 2"] for name in "abc"]
    assert (len(lines("pages")), fleet.holds(), fleet.workers()) == (6, [], [])


def test_a_call_that_outlasts_the_drain_counts_as_a_crash(fleet, cli, url, world):
    fleet.start(shop.buyer, "plain", 5, "after-charge", id="r")
    worker = cli.worker("--drain", "100ms", file="support.shop")
    world.arrival("after-charge")
    worker.terminate()
    assert worker.wait() == 3
    assert "charge in r" in worker.log.read_text()
    work(url, shop.buyer)
    assert (fleet.show("r").status, shop.charges()) == ("in_doubt", [5])


def test_a_step_that_outlasts_several_leases_keeps_its_run(fleet, cli, url, world):
    kinds, lease_s = ("awaits", "drains", "blocks"), 2
    for kind in kinds:
        fleet.start(kind, id=kind)
        source = f"""
            @becalm.step
            async def long():
                {"block_at" if kind == "blocks" else "await wait_at"}("step")

            @becalm.agent
            async def {kind}():
                await long()
        """
        cli.worker("--lease", f"{lease_s}s", "--drain", "5m", file=cli.write(source, f"{kind}.py"))
    world.arrival("step", 3)
    cli.started[1].terminate()
    holders = [fleet.show(kind).worker for kind in kinds]
    with working(url, shop.browser):  # A peer that would free their runs.
        since = max(worker.seen_at for worker in fleet.workers())
        eventually(lambda: min(worker.seen_at for worker in fleet.workers()) > since + 2.5 * lease_s)
        assert [fleet.show(kind).worker for kind in kinds] == holders
        world.open("step")
        for kind in kinds:
            reaches(fleet, kind, "done")
    assert len(lines("at-step")) == 3


def test_a_lease_shorter_than_the_stores_poll_is_renewed(fleet, url, world, monkeypatch):
    monkeypatch.setattr(type(fleet._store.dialect), "poll_s", 3600)
    fleet.start(shop.browser, "a", "step", id="r")
    with working(url, shop.browser, concurrency=1, lease="200ms"):  # It is full, so it makes no claims either.
        world.arrival("step")
        since = fleet.workers()[0].seen_at
        eventually(lambda: fleet.workers()[0].seen_at > since + 0.4)
        world.open("step")


def test_an_effect_whose_inner_call_ends_after_the_run_was_lost_does_not_keep_the_fleet_from_quiet(fleet, url, world):
    @becalm.effect
    async def order():
        return await shop.browse("price", "step")

    @becalm.agent
    async def orderer():
        return await order()

    fleet.start(orderer, id="r")
    with working(url, orderer):
        world.arrival("step")
        fleet.pause(all=True, reason="Test", id="h", wait=False)
        (worker,) = fleet.workers()
        with fleet._store.write() as tx:
            workers.expire(tx, worker.id)
        world.open("step")
        assert fleet.pause(all=True, reason="Test", id="h", timeout=PATIENCE_S).quiet


def test_a_dead_neighbours_runs_are_taken_over_without_waiting_for_its_lease(fleet, cli, url, world):
    fleet.start(shop.buyer, "reconciled", 5, "before-charge", id="r")
    neighbour = cli.worker("--lease", "10m", file="support.shop")
    world.arrival("before-charge")
    with working(url, shop.buyer):
        neighbour.kill()  # Left as a zombie, as under a parent that is slow to collect it.
        world.arrival("before-charge", 2)
        world.open("before-charge")
        assert fleet.result("r", timeout=60) == "paid 5"
        assert len(fleet.workers()) == 1
    assert shop.charges() == [5]


def test_a_frozen_worker_that_wakes_is_fenced_off_and_leaves_evidence(fleet, cli, url, world):
    fleet.start(shop.buyer, "plain", 5, "before-charge", id="r")
    frozen = frozen_in(fleet, cli, world, "before-charge")
    with working(url, shop.buyer):
        reaches(fleet, "r", "in_doubt")
    with pytest.raises(Refused, match="may still be in flight"):
        fleet.resolve("r", happened=False)
    world.open("before-charge")
    thaw(frozen)
    (evidence,) = eventually(lambda: fleet.show("r").evidence)
    frozen.terminate()
    assert frozen.wait() == 0
    work(url, shop.buyer)
    run = fleet.show("r")
    assert (evidence.result, evidence.key) == ("paid 5", *shop.keys())
    assert (run.status, run.calls, lines("pages")) == ("in_doubt", 0, [])
    with pytest.raises(Refused, match="did happen"):
        fleet.resolve("r", happened=False)
    fleet.resolve("r", happened=True, result=evidence.result)
    work(url, shop.buyer)
    assert (fleet.result("r", timeout=0), shop.charges(), lines("pages")) == ("paid 5", [5], ["thanks"])


def test_a_look_up_is_believed_neither_under_a_frozen_worker_nor_against_its_evidence(fleet, cli, url, world):
    def lagging(key, cents):
        raise becalm.errors.NotHappened

    charge = becalm.effect(name="charge", reconcile=lagging)(shop.reconciled.fn)

    @becalm.agent(name="buyer")
    async def buyer(way: str, cents: int, door: str):
        return await charge(cents, door)

    fleet.start(shop.buyer, "reconciled", 5, "before-charge", id="r")
    frozen = frozen_in(fleet, cli, world, "before-charge")
    with working(url, buyer):
        assert "lost its lease" in reaches(fleet, "r", "in_doubt").because
    world.open("before-charge")
    frozen.terminate()
    fleet.pause(all=True, reason="keep the run from the waking worker", id="h", wait=False)
    thaw(frozen)
    assert frozen.wait() == 0
    fleet.resume("h")
    work(url, buyer)
    assert (fleet.show("r").status, shop.charges()) == ("in_doubt", [5])


def test_an_effect_with_inner_calls_ends_on_a_worker_that_lost_its_run(fleet, cli, url, world):
    cli.write("""
        from support import shop

        @becalm.effect
        async def checkout():
            await wait_at("checkout")
            return await shop.plain(5)

        @becalm.agent
        async def order():
            return await checkout()
    """)
    fleet.start("order", id="r")
    worker = cli.worker()
    world.arrival("checkout")
    with fleet._store.write() as tx:
        workers.expire(tx, worker_of(fleet, worker).id)
    world.open("checkout")
    assert fleet.pause(all=True, reason="test", timeout="60s").quiet
    assert shop.charges() == []


def test_a_frozen_worker_blocks_quiet_and_a_look_up_until_it_is_forgotten(fleet, cli, url, world):
    fleet.start(shop.buyer, "reconciled", 5, "before-charge", id="r")
    frozen = frozen_in(fleet, cli, world, "before-charge")
    ghost = worker_of(fleet, frozen).id
    world.open("before-charge")
    with working(url, shop.buyer):
        assert f"becalm workers forget {ghost}" in reaches(fleet, "r", "in_doubt").next
        waited = cli.json("pause", "--all", "--reason", "test", "--id", "h", "--timeout", "50ms", status=4)
        assert (waited["quiet"], waited["silent_workers"], shop.charges()) == (False, [ghost], [])
        assert f"kill -9 {frozen.pid}" in cli("workers", "forget", ghost, status=4).stderr
        kill_on_another_machine(fleet, frozen)
        cli("workers", "forget", ghost)
        assert fleet.pause(all=True, reason="test", id="h").quiet
        fleet.resume("h")
        assert fleet.result("r", timeout=60) == "paid 5"
    assert shop.charges() == [5]


def test_a_run_is_not_called_paused_while_a_frozen_worker_may_be_in_its_step(fleet, cli, url, world):
    fleet.start(shop.browser, "a", "step", id="r")
    frozen = frozen_in(fleet, cli, world, "step")
    fleet.pause(all=True, reason="test", id="h", wait=False)
    with working(url, shop.browser):
        eventually(lambda: fleet.show("r").worker is None)
    assert fleet.show("r").status == "running"
    world.open("step")
    thaw(frozen)
    assert fleet.pause(all=True, reason="test", id="h").quiet
    run = fleet.show("r")
    assert (run.status, run.calls, lines("pages")) == ("paused", 0, ["a 1"])


def announced(fleet):
    with fleet._store.read() as tx:
        return tx.value("SELECT count(*) FROM events WHERE kind = 'silent_worker'") or len(workers.all_workers(tx)) < 2


@pytest.mark.parametrize("kind", ["async def", "def"])
def test_a_worker_that_wakes_after_dead_after_doubles_no_effect_and_breaks_no_quiet(kind, fleet, cli, world):
    cli.write(f"""
        def find(key):
            if not lines("charges"):
                raise becalm.errors.NotHappened

        @becalm.effect(reconcile=find)
        {kind} charge():
            {"block_at" if kind == "def" else "await wait_at"}("bank")
            did("charges", 5)

        @becalm.agent
        async def buyer():
            await charge()
    """)
    fleet.start("buyer", id="r")
    frozen = cli.worker("--lease", "500ms", "--dead-after", "1s")
    world.arrival("bank")
    freeze(fleet, frozen)
    world.open("bank")
    cli.worker()
    reaches(fleet, "r", "in_doubt")
    eventually(lambda: announced(fleet), "the silence to outlast --dead-after")
    assert not fleet.pause(all=True, reason="test", id="h", timeout=0).quiet
    assert (fleet.show("r").status, world.lines("charges")) == ("in_doubt", [])
    thaw(frozen)
    assert fleet.pause(all=True, reason="test", id="h").quiet
    fleet.resume("h")
    reaches(fleet, "r", "done")
    assert world.lines("charges") == ["5"]


def test_a_long_silent_worker_with_no_run_is_removed(fleet, url):
    with fleet._store.write() as tx:
        workers.register(tx, workers.WorkerRow(["buyer"], "code", 1, 0.1, 0.1, id="idle", machine="elsewhere"), 1)
    with working(url, shop.buyer):
        eventually(lambda: "idle" not in [worker.id for worker in fleet.workers()])


def test_a_worker_that_answers_cannot_be_forgotten(fleet):
    row = workers.WorkerRow(["buyer"], "code", 1)
    with fleet._store.write() as tx:
        workers.register(tx, row, 1)
        tx.run("UPDATE workers SET seen_at = seen_at + 600")  # However slow this test is.
    with pytest.raises(Refused, match="is alive"):
        fleet.forget_worker(row.id)
    with pytest.raises(NotFound):
        fleet.forget_worker("worker-0")


def test_a_sweep_changes_nothing_in_a_run_that_finished_first(fleet, url, world):
    fleet.start(shop.browser, "a", "step", id="r")
    with working(url, shop.browser):
        world.arrival("step")
        picked = fleet.show("r").worker
        world.open("step")
        finished = reaches(fleet, "r", "done")
        with fleet._store.write() as tx:
            workers.expire(tx, picked)
        assert fleet.show("r") == finished
        assert fleet.pause("r", reason="test", timeout=0).quiet
        fleet.start(shop.browser, "b", id="next")
        assert fleet.result("next", timeout=60) == ["b 1", "b 2"]
    assert lines("pages") == ["a 1", "a 2", "b 1", "b 2"]


def test_a_run_that_keeps_killing_its_worker_is_held_and_its_neighbours_go_on(fleet, cli, world):
    cli.write("""
        import os, signal

        @becalm.step
        async def work(name):
            if name == "killer":
                did("kills", "x")
                os.kill(os.getpid(), signal.SIGKILL)
            if len(lines("kills")) < 3:  # Until then they go down with it, having made no progress either.
                await asyncio.Event().wait()
            return name

        @becalm.agent
        async def job(name: str):
            return await work(name)
    """)
    for name in ("before", "killer", "after"):
        fleet.start("job", name, id=name)
    assert [cli.work(status=None).returncode for _ in range(6)] == [-signal.SIGKILL] * 5 + [0]
    assert {run.id: run.status for run in fleet.ls()} == {"before": "done", "killer": "paused", "after": "done"}
    (hold,) = fleet.status().holds
    assert (hold.kind, hold.scope) == ("crashes", "killer")
    assert "5 times in a row" in fleet.show("killer").because


def test_a_worker_works_no_more_runs_than_its_concurrency(fleet, url, world):
    for name in "abc":
        fleet.start(shop.browser, name, "step", id=name)
    with working(url, shop.browser, concurrency=2):
        world.arrival("step", 2)
        assert [run.id for run in fleet.ls(status="queued")] == ["c"]
        world.open("step")
        reaches(fleet, "c", "done")


def test_workers_that_share_runs_make_each_call_once(fleet, cli, url, world):
    processes = [cli.worker("--concurrency", 5, file="support.shop") for _ in range(2)]
    for cents in range(30):
        fleet.start(shop.buyer, "plain", cents, "before-charge")
    assert set(world.arrival("before-charge", 10)) == {process.pid for process in processes}
    world.open("before-charge")
    eventually(lambda: fleet.status().runs["done"] == 30)
    assert sorted(shop.charges()) == list(range(30))
    for process in processes:
        kill(process)


def test_a_worker_whose_task_is_cancelled_parks_its_runs(fleet, url, world):
    async def main():
        task = asyncio.ensure_future(becalm.Worker(shop.browser, url=url).run())
        await shop.until(lambda: lines("at-step"))
        task.cancel()
        await asyncio.to_thread(eventually, lambda: fleet.workers()[0].state == "draining")
        world.open("step")
        with pytest.raises(asyncio.CancelledError):
            await task

    fleet.start(shop.browser, "a", "step", id="r")
    asyncio.run(main())
    run = fleet.show("r")
    assert (run.status, run.calls, lines("pages"), fleet.workers()) == ("queued", 1, ["a 1"], [])


@pytest.mark.parametrize("options", [{"concurrency": 0}, {"lease": "1ms"}, {"lease": "2m", "dead_after": "1m"}])
def test_options_that_make_no_sense_are_refused(tmp_path, options):
    with pytest.raises(BadInput):
        becalm.Worker(shop.browser, url=tmp_path / "fleet.db", **options)
    assert list(tmp_path.iterdir()) == []
