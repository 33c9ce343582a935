"""becalm inside an application's own process."""

import asyncio
import gc
import inspect
import sys
import textwrap
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from support import shop
from support.embedded import work, working
from support.processes import eventually
from support.world import lines

import becalm
from becalm.errors import BadInput, TimedOut, UsageError
from becalm.fleet.actions import Action


@becalm.agent
async def pricer(amount: Decimal, count: int = 2):
    return amount * count, await shop.browse("price")


def test_run_works_one_run_and_returns_its_exact_result(fleet, url, world):
    fleet.start(pricer, Decimal(1), id="other")
    for _ in range(2):
        run = becalm.run(pricer, Decimal("1.50"), id="r", labels={"team": "red"}, url=url)
        assert (run.status, run.result, run.labels) == ("done", (Decimal("3.00"), "price"), {"team": "red"})
    assert (lines("pages"), fleet.show("other").status, fleet.workers()) == (["price"], "queued", [])


def test_run_obeys_a_hold_and_picks_the_run_up_afterwards(fleet, url, world):
    fleet.pause(all=True, reason="test", id="h")
    assert (becalm.run(shop.browser, "a", id="r", url=url).status, lines("pages")) == ("paused", [])
    fleet.resume("h")
    assert becalm.run(shop.browser, "a", id="r", url=url).result == ["a 1", "a 2"]


def test_run_in_an_event_loop_points_to_its_async_form(url, world):
    async def main():
        with pytest.raises(UsageError, match=r"becalm\.run\.aio"):
            becalm.run(shop.browser, "a", url=url)
        return await asyncio.gather(*(becalm.run.aio(shop.browser, name, url=url) for name in "ab"))

    assert [run.result for run in asyncio.run(main())] == [["a 1", "a 2"], ["b 1", "b 2"]]


def test_input_is_checked_at_the_start_or_else_fails_the_run_clearly(fleet, url, world):
    with pytest.raises(BadInput, match="count"):
        fleet.start(pricer, input={"amount": "1", "count": "many"})
    fleet.start("pricer", input={"amount": "1", "count": "many"}, id="unchecked")
    fleet.start("pricer", input={"amount": "1.50"}, id="good")
    asyncio.run(becalm.Worker(pricer, url=url).run(until_idle=True))
    assert "count" in fleet.show("unchecked").error
    assert fleet.result("good", timeout=0) == (Decimal("3.00"), "price")
    with pytest.raises(BadInput, match="count"):
        fleet.start("pricer", input={"amount": "1", "count": "many"})
    assert len(fleet.ls()) == 2


def test_a_worker_and_a_fleet_share_one_event_loop(fleet, url, world):
    async def main():
        async with becalm.Worker(shop.browser, url=url):
            await fleet.start.aio(shop.browser, "a", "step", id="r")
            await shop.until(lambda: lines("at-step"))
            with pytest.raises(TimedOut, match="still running"):
                await fleet.result.aio("r", timeout=0)
            paused = await fleet.pause.aio("r", reason="test", progress=lambda _: world.open("step"))
            assert (paused.quiet, (await fleet.show.aio("r")).status) == (True, "paused")
            assert (await fleet.resume.aio(paused.hold)).resumed == 1
            return await fleet.result.aio("r", timeout=60)

    assert asyncio.run(main()) == ["a 1", "a 2"]


def test_one_fleet_serves_many_threads_and_one_id_is_one_run(fleet):
    together = threading.Barrier(6, timeout=60)

    def start(number):
        together.wait()
        return fleet.start("browser", id=f"r{number % 2}").id

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(start, range(6))) == ["r0", "r1"] * 3
    assert len(fleet.ls()) == 2


def test_every_method_of_a_fleet_is_documented_and_has_an_async_form(tmp_path):
    fleet = becalm.Fleet(tmp_path / "fleet.db")
    for name in (name for name in dir(fleet) if not name.startswith("_") and name != "stream"):
        assert isinstance(getattr(becalm.Fleet, name), Action), name
        assert getattr(fleet, name).__doc__ and inspect.iscoroutinefunction(getattr(fleet, name).aio), name


@becalm.agent
async def tagger(*, amount: Decimal, tag: str = "plain"):
    return amount, tag


def test_run_gives_keyword_only_parameters_by_name(url):
    with pytest.raises(BadInput, match="by name, in input="):
        becalm.run(tagger, Decimal(1), url=url)
    assert becalm.run(tagger, input={"amount": Decimal("1.50")}, url=url).result == (Decimal("1.50"), "plain")


def test_resume_without_a_hold_id_lifts_nothing(fleet):
    fleet.pause(all=True, reason="test", id="h")
    with pytest.raises(BadInput, match="hold id"):
        fleet.resume(None)
    assert fleet.start("browser").status == "paused"


@pytest.mark.parametrize(
    ("agent", "labels", "message"),
    [("shop.py:browser", None, "name alone"), ("shop.py", None, "name alone"), ("browser", "a=b", "a mapping")],
)
def test_a_mistaken_start_is_refused_and_creates_no_store(tmp_path, agent, labels, message):
    with pytest.raises(BadInput, match=message):
        becalm.Fleet(tmp_path / "fleet.db").start(agent, labels=labels)
    assert not (tmp_path / "fleet.db").exists()


def test_a_worker_refuses_a_file_that_defines_one_agent_twice(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    file = tmp_path / "copied_and_pasted.py"
    file.write_text("import becalm\n" + "@becalm.agent\nasync def pasted(): pass\n" * 2)
    with pytest.raises(BadInput, match=r"both the agent pasted: .*:4 and .*:2"):
        becalm.Worker(str(file), url=tmp_path / "fleet.db")


def test_a_worker_says_that_a_dot_is_no_module(tmp_path):
    with pytest.raises(BadInput, match="not a module"):
        becalm.Worker(".", url=tmp_path / "fleet.db")


def test_annotations_may_name_what_is_defined_later_or_only_for_type_checkers(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = """
        import dataclasses, typing
        import becalm

        if typing.TYPE_CHECKING:
            from nowhere import Client

        @becalm.step(ignore="client")
        async def count(client: Client, item: Item) -> Item:
            return Item(item.stock + 1)

        @becalm.agent
        async def stocktaker(item: Item, client: Client | None = None) -> int:
            return (await count(client, item)).stock

        @dataclasses.dataclass
        class Item:
            stock: int
    """
    lazily = "" if sys.version_info >= (3, 14) else "from __future__ import annotations"
    (tmp_path / "lazily_annotated.py").write_text(lazily + textwrap.dedent(source))
    fleet = becalm.Fleet(tmp_path / "fleet.db")
    fleet.start("stocktaker", input={"item": {"stock": "1"}}, id="r")
    work(tmp_path / "fleet.db", "lazily_annotated")
    assert fleet.result("r", timeout=0) == 2


def test_parked_runs_leave_nothing_in_a_worker_that_has_gone_idle(tmp_path):
    class Draft:
        pass

    drafts, url = [], f"sqlite:///{tmp_path}/fleet.db"

    @becalm.agent
    async def writer():
        draft = becalm.state()["draft"] = Draft()
        drafts.append(weakref.ref(draft))
        await becalm.receive("go")

    fleet, thresholds = becalm.Fleet(url), gc.get_threshold()
    for _ in range(100):
        fleet.start(writer)
    gc.set_threshold(10**9)  # As in an idle process, nothing sets the collector off.
    try:
        with working(url, writer):
            eventually(lambda: len(fleet.ls(status="waiting", limit=100)) == 100, "every run to park")
            eventually(lambda: not any(draft() for draft in drafts), "the drafts to be freed")
    finally:
        gc.set_threshold(*thresholds)
    assert len(drafts) >= 100
