"""Holds stack, cover later runs, and stop exactly their scope."""

import itertools

import pytest
from support import shop
from support.embedded import advance_clock, work, working
from support.faults import heard
from support.processes import reaches
from support.world import did, lines, wait_at

import becalm
from becalm.errors import BadInput, Conflict, NotFound
from becalm.model.scope import Scope
from becalm.store import scopes
from becalm.store.holds import holds
from becalm.store.runs import runs


def statuses(fleet):
    return {run.id: run.status for run in fleet.ls()}


def test_a_run_goes_on_only_when_its_last_hold_is_lifted(fleet, url, world):
    for team in ("red", "blue"):
        fleet.start(shop.browser, team, id=team, labels={"team": team})
    fleet.pause(all=True, reason="deploy", id="everyone")
    fleet.pause(labels="team=red", reason="audit", id="reds")
    assert fleet.show("red").holds == ["everyone", "reds"]
    with working(url, shop.browser):
        resumed = fleet.resume("everyone")
        assert (resumed.resumed, resumed.holds) == (1, ["reds"])
        reaches(fleet, "blue", "done")
        assert (fleet.show("red").status, lines("pages")) == ("paused", ["blue 1", "blue 2"])
        assert "Held by reds: audit" in fleet.show("red").because
        fleet.resume("reds")
        reaches(fleet, "red", "done")


def test_a_hold_covers_later_runs_and_never_lifts_itself(fleet, url, world):
    placed = fleet.pause(agent="browser", reason="test")
    assert (placed.quiet, placed.covered) == (True, 0)
    assert fleet.start(shop.browser, "later", id="later").status == "paused"
    fleet.start(shop.buyer, "plain", 5, id="free")
    advance_clock(fleet, 10 * 365 * 86400)
    work(url, shop.browser, shop.buyer)
    assert (statuses(fleet), lines("pages")) == ({"later": "paused", "free": "done"}, ["thanks"])


def test_a_hold_covers_labels_that_only_the_agents_code_knows(fleet, url, world):
    labelled = becalm.agent(name="labelled", labels={"team": "red"})(shop.browser.fn)
    fleet.start("labelled", "a", id="r")
    assert fleet.pause(labels="team=red", reason="test").quiet
    work(url, labelled)
    assert (statuses(fleet), lines("pages")) == ({"r": "paused"}, [])


def test_the_same_id_is_the_same_hold_until_it_is_lifted(fleet):
    for _ in range(2):
        fleet.pause(agent="a", reason="test", id="h")
    with pytest.raises(Conflict, match="another scope"):
        fleet.pause(agent="b", reason="test", id="h")
    for _ in range(2):
        fleet.resume("h")
    fleet.pause(agent="b", reason="test", id="h")
    assert [(hold.scope, hold.active) for hold in fleet.holds()] == [("--agent b", True), ("--agent a", False)]


def test_a_dry_run_and_bad_input_place_and_lift_nothing(fleet):
    fleet.start(shop.browser, "a")
    assert fleet.pause(all=True, reason="test", dry_run=True).covered == 1
    for scope in ({}, {"labels": ""}, {"labels": "a in ("}, {"status": "queued"}, {"all": True, "agent": "a"}):
        with pytest.raises(BadInput):
            fleet.pause(reason="test", **scope)
    with pytest.raises(NotFound):
        fleet.resume("h")
    assert fleet.holds() == []
    fleet.pause(all=True, reason="test", id="h")
    assert (fleet.resume("h", dry_run=True).queued, fleet.holds()[0].active) == (1, True)


def test_a_hold_on_an_upstream_stops_only_the_calls_that_use_it(fleet, url, world):
    @becalm.effect(uses="bank")
    async def pay(name):
        await wait_at("bank")
        did("paid", name)

    @becalm.agent
    async def payer(name: str):
        await shop.browse(name, name)
        await pay(name)

    world.open("early")
    for name in ("early", "late"):
        fleet.start(payer, name, id=name)
    with working(url, payer):
        world.arrival("bank"), world.arrival("late")
        heard(fleet, fleet.pause(uses="bank", reason="test", id="h", wait=False).hold)
        waited = fleet.pause(uses="bank", reason="test", id="h", timeout=0)
        assert (waited.quiet, [(call.run, call.name) for call in waited.in_flight]) == (False, [("early", "pay")])
        world.open("bank")
        assert fleet.pause(uses="bank", reason="test", id="h").quiet
        assert fleet.show("late").status == "running"
        world.open("late")
        assert [call.name for call in reaches(fleet, "late", "paused").pending] == ["pay"]
        assert lines("paid") == ["early"]
        fleet.resume("h")
        reaches(fleet, "late", "done")
    assert lines("paid") == ["early", "late"]


def test_a_ramp_lets_runs_go_evenly(fleet):
    for _ in range(20):
        fleet.start("browser")
    fleet.pause(all=True, reason="test", id="h")
    fleet.resume("h", ramp="100h", wait=False)
    for free in (5, 10, 15, 20):
        advance_clock(fleet, 25 * 3600)
        assert abs(len(fleet.ls(status="queued")) - free) <= 1
    assert fleet.ls(status="paused") == []


def test_a_hold_records_how_long_each_part_took(fleet, url, world):
    fleet.start(shop.browser, "a")
    fleet.pause(all=True, reason="test", id="h")
    advance_clock(fleet, 3600)
    with working(url, shop.browser):
        fleet.resume("h")
    (hold,) = fleet.holds()
    assert (hold.actor, hold.lifted_by, hold.active) == ("tester", "tester", False)
    assert 0 <= hold.seconds_to_quiet < 3600 <= hold.seconds_held
    assert 0 <= hold.seconds_to_resume < 3600


def test_the_store_and_the_gate_agree_on_what_a_scope_covers(fleet):
    labels = [{}, {"team": "red"}, {"team": "blue", "env": "dev"}, {"team": "", "env": "prod"}, {"Team": "RED"}]
    selectors = [None, "team", "!team", "team=red", "team!=red", "team=", "team in (red,blue)", "env notin (dev),team"]
    with fleet._store.write() as tx:
        for number, (own, agent) in enumerate(itertools.product(labels, "ab")):
            parent = None
            for id, name in ((f"r{number}", agent), (f"r{number}.child", "b"), (f"r{number}.grandchild", "c")):
                runs.create(tx, [runs.NewRun(id, name, own, b"{}", parent)])
                parent = runs.get(tx, id)
        everyone, sizes = runs.find(tx, scopes.TRUE), set()
        for parts in itertools.product([(), ("r2",), ("r0", "r5.child", "none")], [None, "a", "b", "c"], selectors):
            scope = Scope(*parts)
            covered = {run.id for run in everyone if scope.covers(run.subject)}
            assert {run.id for run in runs.find(tx, scopes.covered(scope))} == covered, scope
            sizes.add(len(covered))
    assert {0, 3, 30} < sizes


def test_a_thousand_holds_do_not_overwhelm_the_store(fleet, url, world):

    for name in ("held", "free"):
        fleet.start(shop.browser, name, id=name, labels={"tenant": "999" if name == "held" else "none"})
    with fleet._store.write() as tx:
        for tenant in range(1000):
            holds.place(tx, fleet._actor, Scope(selector=f"tenant={tenant}"), "test")
    work(url, shop.browser)
    assert statuses(fleet) == {"held": "paused", "free": "done"}
