"""`show` and `result` believe no more than a worker would."""

import pytest
from support.embedded import work
from support.ledgers import buyer, quote, rewrite_journal, sql

import becalm
from becalm.errors import Refused


@becalm.agent
async def pricer(item: str) -> str:
    return await quote(item) + " (firm)"


@becalm.agent
async def delegator() -> None:
    await becalm.spawn(pricer, "lamp", id="child")


def test_show_does_not_present_a_rewritten_journal_as_the_runs(fleet, url, world):
    fleet.init_ledger()
    fleet.start(buyer, "lamp", id="a")
    work(url, buyer)
    assert fleet.show("a").pending

    rewrite_journal(fleet, "a", b"lamp", b"sofa")
    shown = fleet.show("a")
    assert "is not sealed" in shown.because and (shown.input, shown.pending, shown.timeline) == (None, [], [])


def test_a_rewritten_result_is_refused_where_the_run_keeps_its_seal(fleet, url, world):
    fleet.init_ledger()
    fleet.start(delegator)
    work(url, delegator, pricer)
    assert fleet.result("child").endswith("(firm)")

    rewrite_journal(fleet, "child", b"(firm)", b"(free)")
    with pytest.raises(Refused, match="Run child is done, but its journal is not sealed"):
        fleet.result("child")


def test_a_run_marked_done_without_an_ending_is_refused_and_not_called_cancelled(fleet):
    fleet.start(pricer, "lamp", id="a")
    sql(fleet, "UPDATE runs SET status = 'done'")
    with pytest.raises(Refused, match="has no ending"):
        fleet.result("a")


def test_a_refused_run_is_not_told_to_send_the_message_that_it_once_waited_for(fleet, url, world):
    @becalm.agent(name="listener")
    async def before() -> None:
        await quote("lamp")
        await becalm.receive("go")

    @becalm.agent(name="listener")
    async def after() -> None:
        await quote("desk")

    fleet.start(before, id="a")
    work(url, before)
    assert "becalm send a go JSON" in fleet.show("a").next
    fleet.send("a", "go", None)
    work(url, after)
    assert fleet.show("a").next == ["becalm check FILE a", "becalm worker FILE"]
