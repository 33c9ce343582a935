"""Decisions through the command line and through HTTP. Each `work` is a new worker, as after a restart."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import embedded
from support import review_agents as agents
from support.world import did


@pytest.fixture
def work(url, world):
    return lambda: embedded.work(url, *agents.AGENTS)


@pytest.fixture
def parked(fleet, work):
    def parked(agent, *args):
        fleet.start(agent, *args, id="run")
        work()
        return [review.id for review in fleet.reviews()]

    return parked


def test_the_reviewer_sees_the_call_and_the_state_and_it_runs_once(door, fleet, parked, work, world):
    parked(agents.payer)
    (review,) = door.reviews()
    assert (review["run"], review["name"], review["summary"]) == ("run", "pay", "Pay 500 cents")
    assert review["args"] == {"to": "ada", "cents": 500, "memo": "thanks"}
    assert review["state"] == {"stage": "paying", "to": "ada"}
    assert (fleet.show("run").status, world.lines("paid")) == ("review", [])
    assert door.decide("approve", review["id"], if_version=review["version"])[0] == "ok"
    work()
    assert (fleet.result("run"), world.lines("paid")) == ("paid 500", ["ada 500 'thanks'"])


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_two_open_reviews_each_get_their_own_answer(door, fleet, parked, work, world, order):
    parked(agents.pair)
    ids = {review.args["cents"]: review.id for review in fleet.reviews()}
    decisions = {1: ("approve", {}), 2: ("reject", {"reason": "Not bob."})}
    for cents in order:
        verb, fields = decisions[cents]
        assert door.decide(verb, ids[cents], **fields)[0] == "ok"
        work()
    assert (fleet.result("run"), world.lines("paid")) == (["paid 1", "Not bob."], ["ada 1 'thanks'"])


@pytest.mark.parametrize("door", ["processes", "http"], indirect=True)
def test_of_two_people_deciding_at_once_one_wins_and_the_other_is_told(door, fleet, parked, work, world):
    (id,), together = parked(agents.payer), threading.Barrier(2)

    def decide(verb, **fields):
        together.wait()
        return door.decide(verb, id, who=verb, **fields)

    with ThreadPoolExecutor() as pool:
        futures = {"approve": pool.submit(decide, "approve"), "reject": pool.submit(decide, "reject", reason="No.")}
    winner = fleet.review(id).decided_by
    assert futures.pop(winner).result()[0] == "ok"
    ((kind, told),) = [future.result() for future in futures.values()]
    assert kind == "conflict" and f"by {winner}" in told
    work()
    assert len(world.lines("paid")) == (winner == "approve")


def test_a_null_empty_or_misspelt_decision_is_never_consent(door, fleet, parked, work, world):
    (id,) = parked(agents.payer)
    for verb, fields in [
        ("approve", {"edit": None}),
        ("approve", {"edit": {}}),
        ("approve", {"eddit": "{}"}),
        ("reject", {"reason": " "}),
        ("answer", {"value": True}),
    ]:
        assert door.decide(verb, id, **fields)[0] == "bad_input", fields
    assert door.decide("aprove", id)[0] in ("bad_input", "not_found")
    assert door.decide("approve", id, if_version="")[0] == "conflict"
    work()
    assert (fleet.review(id).status, world.lines("paid")) == ("open", [])


def test_a_rule_that_raises_asks_a_person(door, parked, world):
    parked(agents.misruler)
    (review,) = door.reviews()
    assert "TypeError" in review["summary"] and world.lines("paid") == []


def test_a_list_changed_after_it_was_shown_runs_as_approved(door, fleet, parked, work, world):
    (id,) = parked(agents.publisher)
    assert fleet.review(id).args == {"items": ["shown"]}
    door.decide("approve", id)
    work()
    assert world.lines("published") == ["shown"]


def test_an_edit_must_fit_the_calls_types_and_its_editable_parameters(door, parked, work, world):
    (id,) = parked(agents.payer)
    for edit, named in [({"cents": "lots"}, "whole number"), ({"to": "eve"}, "'to'"), ({"name": "wire"}, "'name'")]:
        kind, told = door.decide("approve", id, edit=edit)
        assert kind == "bad_input" and named in told
    assert door.decide("approve", id, edit={"cents": 300})[0] == "ok"
    work()
    assert world.lines("paid") == ["ada 300 'thanks'"]


def test_an_edit_needs_the_whole_quorum_again(door, fleet, parked, work, world):
    (id,) = parked(agents.wirer)
    seen = fleet.review(id).version
    assert door.decide("approve", id, "first")[0] == "ok"
    assert door.decide("approve", id, "First")[0] == "conflict"
    assert door.decide("approve", id, "second", edit={"cents": 900})[0] == "ok"
    assert door.decide("approve", id, "third", if_version=seen)[0] == "conflict"
    work()
    review = fleet.review(id)
    assert (review.approvals, review.edited, world.lines("paid")) == (["second"], {"cents": 500}, [])
    assert door.decide("approve", id, "first", if_version=review.version)[0] == "ok"
    work()
    assert world.lines("paid") == ["ada 900"]


def test_the_reason_for_a_rejection_reaches_the_agent_in_every_replay(door, fleet, parked, work, world):
    (id,) = parked(agents.stubborn)
    door.decide("reject", id, reason="Too dear.")
    work()
    fleet.send("run", "go", None)
    work()
    assert (world.lines("heard"), world.lines("paid")) == (["first: Too dear."] * 2, [])


def test_a_retried_run_asks_nobody_again_and_repeats_nothing(door, fleet, parked, work, world):
    door.decide("approve", *parked(agents.stumbler))
    work()
    assert fleet.show("run").status == "failed"
    did("mended", "yes")
    fleet.retry("run")
    work()
    assert (fleet.show("run").status, len(fleet.reviews(closed=True)), len(world.lines("paid"))) == ("done", 1, 1)


def test_the_sibling_of_a_reviewed_effect_runs_once_in_all(door, parked, work, world):
    (id,) = parked(agents.siblings)
    assert (world.lines("mailed"), world.lines("paid")) == (["hello"], [])
    door.decide("approve", id)
    work()
    assert (world.lines("mailed"), len(world.lines("paid"))) == (["hello"], 1)


def test_each_cycle_of_an_endless_agent_needs_a_new_review(door, fleet, parked, work, world):
    (first,) = parked(agents.endless, 2)
    door.decide("approve", first)
    work()
    (second,) = fleet.reviews()
    assert door.decide("approve", first)[0] == "conflict"
    assert second.id != first and len(world.lines("paid")) == 1


def test_an_answer_must_fit_the_questions_type(door, fleet, parked, work):
    (id,) = parked(agents.asker)
    for verb, fields in [("approve", {}), ("answer", {"value": None}), ("answer", {"value": "yse"})]:
        assert door.decide(verb, id, **fields)[0] == "bad_input"
    door.decide("answer", id, value=False)
    work()
    door.decide("answer", fleet.reviews()[0].id, value={"speed": "fast", "parcels": 2})
    work()
    assert fleet.result("run") == "(False, Delivery(speed='fast', parcels=2, note=''))"


def test_a_review_past_its_timeout_cannot_be_approved_although_no_worker_noticed(door, fleet, parked, work, world):
    (id,) = parked(agents.publisher)
    embedded.advance_clock(fleet, 3601)
    kind, told = door.decide("approve", id)
    assert kind == "conflict" and "expired" in told and fleet.reviews() == []
    work()
    assert (fleet.result("run"), world.lines("published")) == ("Nobody decided within 1 h.", [])
