import asyncio
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import becalm
from becalm.errors import BadInput, NotFound, UsageError
from becalm.testing import Harness


@dataclass
class Offer:
    cents: int


@becalm.step(uses="catalogue", retry=becalm.Retry(attempts=3, backoff="25s"))
async def search(item: str) -> Offer:
    raise AssertionError("The real catalogue was asked.")


@becalm.effect(review=becalm.Review(when=lambda cents: cents > 100))
def pay(cents: int) -> str:
    raise AssertionError("Real money was spent.")


@becalm.agent
async def buyer(item: str) -> tuple[Offer, str]:
    offer = await search(item)
    return offer, await pay(offer.cents)


@pytest.fixture
def harness(becalm_harness):
    becalm_harness.fake(search, lambda item: Offer(len(item)))
    becalm_harness.fake(pay, lambda cents: f"paid {cents}")
    return becalm_harness


def test_a_run_with_fakes_gives_its_exact_result(harness):
    run = harness.run(buyer, "lamp")
    assert (run.status, run.result) == ("done", (Offer(4), "paid 4"))
    assert [(call.name, call.args) for call in run.timeline] == [("search", {"item": "lamp"}), ("pay", {"cents": 4})]


def test_an_async_test_awaits_the_aio_form_and_may_fake_by_name(harness):
    async def test():
        offers = asyncio.Queue()
        offers.put_nowait(Offer(7))
        harness.fake("search", lambda item: offers.get())
        with pytest.raises(UsageError, match=r"await harness\.run\.aio"):
            harness.run(buyer, "lamp")
        return await harness.run.aio(buyer, "lamp")

    assert asyncio.run(test()).result == (Offer(7), "paid 7")


def test_a_fake_waits_for_a_hold(harness):
    asked = []
    harness.fake(search, lambda item: asked.append(item) or Offer(1))
    hold = harness.fleet.pause(uses="catalogue", reason="Outage").hold
    run = harness.run(buyer, "lamp")
    assert (run.status, asked) == ("paused", [])
    harness.fleet.resume(hold)
    assert (harness.work(run.id).status, asked) == ("done", ["lamp"])


def test_a_fake_waits_for_its_review(harness):
    harness.fake(search, lambda item: Offer(500))
    run = harness.run(buyer, "piano")
    assert run.status == "review"
    harness.fleet.approve(run.pending[0].ref)
    assert harness.work(run.id).result == (Offer(500), "paid 500")


def test_a_fake_effect_that_raises_is_in_doubt_until_it_is_resolved(harness):
    harness.fake(pay, lambda cents: 1 / 0)
    run = harness.run(buyer, "lamp")
    assert run.status == "in_doubt"
    harness.fleet.resolve(run.id, happened=True, result="by hand")
    assert harness.work(run.id).result == (Offer(4), "by hand")


def test_back_offs_and_asyncio_sleeps_are_not_waited_out(harness):
    @becalm.agent
    async def patient():
        began = await becalm.now()
        await asyncio.sleep(3600)
        await search("lamp")
        return (await becalm.now() - began).total_seconds()

    outcomes = iter([OSError(), OSError(), Offer(1)])

    def flaky(item):
        if isinstance(outcome := next(outcomes), OSError):
            raise outcome
        return outcome

    harness.fake(search, flaky)
    assert harness.run(patient).result > 3600 + 40


def test_a_durable_sleep_ends_when_the_clock_is_advanced(harness):
    @becalm.agent
    async def reminder():
        await becalm.sleep("3d")
        return await becalm.receive("reply")

    run = harness.run(reminder)
    harness.advance("2d")
    assert harness.work(run.id).pending[0].waits == "timer"
    harness.advance("1d")
    harness.fleet.send(run.id, "reply", "yes")
    assert harness.work(run.id).result == "yes"


def test_new_code_can_be_tried_on_a_parked_run(harness):
    def version(item):
        @becalm.agent(name="errand")
        async def errand():
            await search(item)
            return await becalm.receive("go")

        return errand

    harness.run(version("lamp"), id="errand-1")
    harness.fleet.send("errand-1", "go", 1)
    assert harness.run(version("desk"), id="errand-1").status == "refused"


def test_the_store_is_temporary_and_never_the_one_in_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("BECALM_URL", f"sqlite:///{tmp_path}/production.db")
    monkeypatch.chdir(tmp_path)

    @becalm.agent
    async def clock_watcher():
        return (await becalm.now()).tzname()

    with Harness() as harness:
        assert harness.run(clock_watcher).result == "UTC"
        assert harness.stress(clock_watcher).run.result == "UTC"
        store = Path(harness.fleet.init().store)
        assert store.exists()
    assert not store.parent.exists()
    assert list(tmp_path.iterdir()) == []


def test_mistakes_are_named(harness):
    with pytest.raises(BadInput, match="not a step or an effect"):
        harness.fake(search.fn, lambda item: None)
    with pytest.raises(BadInput, match="A fake is a function"):
        harness.fake(search, Offer(1))
    with pytest.raises(BadInput, match="not an agent"):
        harness.run(buyer.fn, "lamp")
    with pytest.raises(NotFound):
        harness.work("nothing")
    with pytest.raises(BadInput, match="a list for each topic"):
        harness.stress(buyer, "lamp", messages={"reply": "yes"})


def test_the_plugin_loads_none_of_the_runtime():
    code = "import sys, becalm.pytest_plugin; print(*{'apsw', 'pydantic', 'becalm.runtime'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
