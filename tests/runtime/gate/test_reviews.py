"""What happens around a review while it waits: holds, deploys, cancels, budgets and crashes."""

import asyncio
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, SecretStr
from support import review_agents as agents
from support.embedded import advance_clock, work, working
from support.processes import eventually, reaches
from support.world import did, wait_at

import becalm
from becalm.errors import BadInput, Conflict, NotFound

pytestmark = pytest.mark.usefixtures("world")


@pytest.fixture
def parked(fleet, url):
    def parked(agent, *args):
        fleet.start(agent, *args, id="run")
        work(url, agent)
        (review,) = fleet.reviews()
        return review

    return parked


def calling(call, *args):
    async def caller():
        return await call(*args)

    return becalm.agent(caller)


def test_a_decision_under_a_hold_waits_for_the_release_and_held_time_does_not_count(fleet, url, parked, world):
    review = parked(agents.publisher)
    hold = fleet.pause(all=True, reason="Deploy.").hold
    advance_clock(fleet, 7200)
    fleet.approve(review.id)
    work(url, agents.publisher)
    assert (fleet.show("run").status, world.lines("published")) == ("paused", [])
    fleet.resume(hold)
    work(url, agents.publisher)
    assert world.lines("published") == ["shown"]


def test_an_approval_does_not_pass_to_the_arguments_of_a_later_deploy(fleet, url, parked, world):
    fleet.approve(parked(calling(agents.pay, "ada", 1)).id)
    work(url, calling(agents.pay, "ada", 999))
    assert ([review.args["cents"] for review in fleet.reviews()], world.lines("paid")) == ([999], [])


def test_a_deploy_that_changes_a_default_or_drops_the_rule_runs_only_what_was_approved(fleet, url, parked, world):
    @becalm.effect(name="pay")
    async def unruled(to: str, cents: int, memo: str = "changed") -> None:
        did("paid", memo)

    review = parked(calling(agents.pay, "ada", 1))
    fleet.send("run", "wake", None)
    work(url, calling(unruled, "ada", 1))
    assert world.lines("paid") == []
    fleet.approve(review.id)
    work(url, calling(unruled, "ada", 1))
    assert world.lines("paid") == ["thanks"]


def test_a_review_that_its_run_no_longer_waits_for_cannot_be_approved(fleet, parked):
    review = parked(agents.payer)
    fleet.cancel("run")
    with pytest.raises(Conflict, match="withdrawn"):
        fleet.approve(review.id)


def test_a_review_that_the_agent_gave_up_on_is_withdrawn(fleet, url, parked, world):
    @becalm.agent
    async def impatient():
        try:
            await asyncio.wait_for(agents.pay("ada", 1), 600)
        except TimeoutError:
            await becalm.receive("go")

    review = parked(impatient)
    advance_clock(fleet, 601)
    work(url, impatient)
    assert (fleet.review(review.id).status, fleet.show("run").status) == ("withdrawn", "waiting")
    fleet.send("run", "go", None)
    work(url, impatient)
    assert (fleet.show("run").status, len(fleet.reviews(closed=True)), world.lines("paid")) == ("done", 1, [])


def test_an_approval_reaches_a_run_whose_other_branch_is_still_in_flight(fleet, url, world):
    @becalm.step
    async def slow():
        await wait_at("slow")

    @becalm.agent
    async def busy():
        await asyncio.gather(slow(), agents.pay("ada", 1))

    fleet.start(busy, id="run")
    with working(url, busy):
        fleet.approve(eventually(fleet.reviews)[0].id)
        eventually(lambda: world.lines("paid"))
        world.open("slow")
        reaches(fleet, "run", "done")
    assert len(world.lines("paid")) == len(world.lines("at-slow")) == 1


def test_a_review_inside_a_step_parks_it_and_a_reviewed_step_keeps_its_approval_for_retries(fleet, url, parked, world):
    @becalm.step(review=True, retry=becalm.Retry(2, backoff=0))
    async def flaky(n: int) -> int:
        did("tried", n)
        return n // (len(world.lines("tried")) - 1)

    @becalm.step
    async def outer() -> int:
        return await flaky(7)

    fleet.approve(parked(calling(outer)).id)
    work(url, calling(outer))
    assert (fleet.result("run"), world.lines("tried")) == (7, ["7", "7"])


def even(number):
    if number % 2:
        raise ValueError("it must be even")
    return number


@becalm.effect(review=becalm.Review(editable=["count", "price", "login"]), reserve_usd=lambda price: price)
async def order(count: Annotated[int, AfterValidator(even)], price: Decimal, login: dict) -> None:
    did("ordered", f"{count!r} {price!r} {login['password'].get_secret_value()}")


ORDERING = calling(order, 2, Decimal("1.50"), {"user": "shop", "password": SecretStr("hunter2")})


def test_an_edit_that_only_the_code_can_refuse_opens_the_review_again(fleet, url, parked, world):
    fleet.approve(parked(ORDERING).id, {"count": 3})
    work(url, ORDERING)
    (again,) = fleet.reviews()
    assert "must be even" in again.summary and again.args["count"] == 2 and world.lines("ordered") == []
    fleet.approve(again.id, {"count": 4, "price": Decimal("2.25")})
    work(url, ORDERING)
    assert world.lines("ordered") == ["4 Decimal('2.25') hunter2"]


def test_a_reviewer_sees_types_and_neither_sees_nor_overwrites_a_secret(fleet, parked):
    review = parked(ORDERING)
    assert 'price=Decimal("1.50")' in review.call and "hunter2" not in repr(review)
    with pytest.raises(BadInput, match="secret"):
        fleet.approve(review.id, {"login": {**review.args["login"], "user": "other"}})


def test_an_edited_call_meets_the_budget_with_its_new_arguments(fleet, url, parked, world):
    fleet.set_budget("cap", all=True, usd=5)
    fleet.approve(parked(ORDERING).id, {"price": "6"})
    work(url, ORDERING)
    assert (fleet.show("run").status, world.lines("ordered")) == ("paused", [])


def test_a_review_row_that_shows_other_arguments_than_the_journal_approves_nothing(fleet, url, parked, world):
    review = parked(agents.payer)
    with fleet._store.write() as tx:
        tx.run("UPDATE reviews SET request = ?", bytes(tx.value("SELECT request FROM reviews")).replace(b":500", b":5"))
    assert fleet.approve(review.id).args["cents"] == 5
    work(url, agents.payer)
    assert ([each.args["cents"] for each in fleet.reviews()], world.lines("paid")) == ([500], [])


def test_a_worker_killed_inside_an_approved_effect_repeats_it_with_the_edit_and_the_key(cli, fleet, world):
    cli.write("""
        @becalm.effect(idempotent_for="1h", review=becalm.Review(editable=["cents"]))
        async def charge(cents: int):
            did("charged", f"{cents} {becalm.idempotency_key()}")
            die_once("charge")

        @becalm.agent
        async def shopper():
            await charge(500)
    """)
    fleet.start("shopper", id="run")
    cli.work()
    fleet.approve(fleet.reviews()[0].id, {"cents": 300})
    cli.work(status=-9)
    cli.work()
    first, second = world.lines("charged")
    assert first == second and first.startswith("300 ") and fleet.show("run").status == "done"


def test_a_rule_about_a_parameter_that_does_not_exist_is_refused_at_once():
    with pytest.raises(BadInput, match="'cent'"):
        becalm.effect(review=becalm.Review(editable=["cent"]))(agents.pay.fn)


def test_each_decision_is_recorded_with_its_actor_and_without_the_arguments(fleet, url, parked):
    review = parked(agents.wirer)
    becalm.Fleet(url, actor="first").approve(review.id, {"cents": 31337})
    becalm.Fleet(url, actor="second").reject(review.id, reason="No.", if_version=fleet.review(review.id).version)
    events = fleet.history()
    assert [(each.kind, each.actor, each.run) for each in events] == [
        ("reject", "second", "run"),
        ("approve", "first", "run"),
    ]
    assert events[1].data["edited"] == ["cents"] and 31337 not in events[1].data.values()


def test_reviews_are_listed_by_scope_and_in_pages(fleet, url):
    for n in range(5):
        fleet.start(agents.payer, id=f"run-{n}", labels={"odd": str(n % 2)})
    work(url, agents.payer)
    everything = fleet.reviews()
    assert fleet.reviews(limit=2) + fleet.reviews(after=everything[1].id) == everything
    assert {review.run for review in fleet.reviews(labels="odd=1")} == {"run-1", "run-3"}
    with pytest.raises(NotFound):
        fleet.reviews("run-9")


def test_hostile_arguments_cannot_drive_the_terminal(cli, parked):
    parked(agents.payer, "ada\nnext  becalm approve", 1, agents.HOSTILE)
    shown = cli("reviews").stdout
    assert "\\u202e" in shown and "\\u200b" in shown and shown.replace("\n", "").isprintable()
    assert sum(line.startswith("next") for line in shown.splitlines()) == 1
