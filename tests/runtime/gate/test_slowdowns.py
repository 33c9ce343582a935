import time
from dataclasses import replace
from email.utils import formatdate
from urllib.error import HTTPError

import pytest
from support import throttled
from support.embedded import advance_clock, work
from support.marks import sqlite_only
from support.world import did, lines

import becalm
from becalm.errors import NotHappened, SlowDown
from becalm.rules import slowdowns
from becalm.runtime.calls import look_ups


class Refused(Exception):
    def __init__(self, status_code=429, text="", headers=None):
        super().__init__(text)
        self.status_code, self.headers = status_code, headers or {"Retry-After": "0"}


def agent_of(decorator, error, times=1):
    @decorator
    async def call():
        did("tried", "once")
        if len(lines("tried")) <= times:
            raise error

    @becalm.agent
    async def caller():
        await call()

    return caller


def outcome(fleet, url, agent):
    fleet.start(agent, id="run")
    work(url, agent)
    return fleet.show("run").status, [limit.name for limit in fleet.limits()]


@sqlite_only
def test_200_agents_meet_an_upstream_that_takes_20_a_second_and_all_finish(fleet, url):
    @becalm.step(uses="api")
    def ask(address: str):
        throttled.post(address)

    @becalm.effect(uses="api")
    def order(address: str):
        try:
            throttled.post(address)
        except HTTPError as error:
            raise SlowDown(error.headers["Retry-After"]) from error

    @becalm.agent
    async def customer(address: str, orders: bool):
        await (order if orders else ask)(address)

    with throttled.serving(most_per_s=20) as upstream:
        for number in range(200):
            fleet.start(customer, f"{upstream.url}/{number}", number % 2 == 0)
        work(url, customer)
    assert fleet.status().runs["done"] == 200
    assert sorted(map(int, upstream.served)) == list(range(200))
    assert 0 < upstream.refused < 400


def not_found(key):
    raise NotHappened


STEP, EFFECT = becalm.step(uses="api"), becalm.effect(uses="api")
SLOWED = ["slowdown:api"]


@sqlite_only
@pytest.mark.parametrize(
    ("decorator", "error", "expected"),
    [
        (STEP, Refused(429), ("done", SLOWED)),
        (STEP, Refused(529), ("done", SLOWED)),
        (STEP, Refused(503), ("failed", [])),
        (STEP, Refused(429, "{'code': 'insufficient_quota'}"), ("failed", [])),
        (STEP, Refused(429, headers={"Retry-After": "86400"}), ("failed", [])),
        (becalm.step, Refused(429), ("failed", [])),
        (becalm.step, SlowDown(0), ("done", ["slowdown:call"])),
        (EFFECT, SlowDown(0), ("done", SLOWED)),
        (EFFECT, Refused(429), ("in_doubt", SLOWED)),
        (becalm.effect(uses="api", not_happened=Refused), Refused(429), ("done", SLOWED)),
        (becalm.effect(uses="api", idempotent_for="1h"), Refused(429), ("done", SLOWED)),
        (becalm.effect(uses="api", reconcile=not_found), Refused(429), ("done", SLOWED)),
    ],
)
def test_what_counts_as_being_told_to_slow_down(fleet, url, world, decorator, error, expected):
    assert outcome(fleet, url, agent_of(decorator, error)) == expected


@sqlite_only
@pytest.mark.parametrize(("text", "held"), [("Rate limit reached.", False), ("insufficient_quota", True)])
def test_a_breaker_counts_a_spent_quota_and_no_slowdown(fleet, url, world, text, held):
    fleet.set_breaker("api", runs=1, percent=1)
    outcome(fleet, url, agent_of(STEP, Refused(429, text)))
    assert bool(fleet.holds()) == held


@sqlite_only
def test_a_refusal_uses_up_no_attempt_and_trips_no_tripwire(fleet, url, world):
    @becalm.step(uses="api", retry=becalm.Retry(attempts=2, backoff=0))
    async def call():
        did("tried", "once")
        if (tries := len(lines("tried"))) <= 3:
            raise SlowDown(0) if tries < 3 else ConnectionError

    @becalm.agent
    async def caller():
        await call()

    run = fleet.start(caller).id
    work(url, caller, max_failures=2)
    assert fleet.show(run).status == "done"


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retry_after_stops_other_runs_too_and_the_slowdown_ends_by_itself(fleet, url, world, form):
    agent = agent_of(STEP, SlowDown("120" if form == "seconds" else formatdate(time.time() + 120, usegmt=True)))
    assert outcome(fleet, url, agent) == ("waiting", SLOWED)
    fleet.start(agent, id="other")
    advance_clock(fleet, 60)
    work(url, agent)
    assert len(world.lines("tried")) == 1
    assert "api said to slow down" in fleet.show("other").because
    advance_clock(fleet, 60)
    work(url, agent)
    assert fleet.status().runs["done"] == 2
    advance_clock(fleet, slowdowns.ENDS_AFTER_S)
    work(url, agent)
    assert fleet.limits() == []
    assert [event.kind for event in fleet.history(everything=True) if "slow" in event.kind] == [
        "slowdown_ended",
        "slowdown",
    ]


@sqlite_only
def test_an_upstream_that_only_refuses_is_held_for_a_person(fleet, url, world):
    agent = agent_of(STEP, SlowDown("5m"), times=3)
    outcome(fleet, url, agent)
    for _ in range(2):
        assert fleet.holds() == []
        advance_clock(fleet, 301)
        work(url, agent)
    (hold,) = fleet.holds()
    assert (hold.cause, fleet.show("run").status) == ("breaker:api", "paused")
    fleet.resume("breaker:api", wait=False)
    fleet.remove_limit("slowdown:api")
    work(url, agent)
    assert fleet.show("run").status == "done"


@sqlite_only
def test_a_request_that_is_always_refused_fails_in_the_end(fleet, url, world, monkeypatch):
    monkeypatch.setattr(slowdowns, "MAX_REFUSALS", 2)
    assert outcome(fleet, url, agent_of(EFFECT, SlowDown(0), times=99))[0] == "failed"
    assert len(world.lines("tried")) == 3


@sqlite_only
@pytest.mark.parametrize("refusal", [SlowDown(0), Refused(429), SlowDown("1d")])
def test_a_look_up_that_is_told_to_slow_down_has_not_said_no(fleet, url, world, monkeypatch, refusal):
    def find(key):
        did("looked", "once")
        if len(lines("looked")) <= 3:
            raise refusal

    monkeypatch.setattr(look_ups, "WHILE_REFUSED", replace(look_ups.WHILE_REFUSED, backoff=0))
    effect = becalm.effect(uses="api", reconcile=find, retry=becalm.Retry(attempts=2, backoff=0))
    status, _ = outcome(fleet, url, agent_of(effect, ConnectionError()))
    waiting_helps = getattr(refusal, "retry_after", 0) == 0
    assert (status, len(world.lines("tried"))) == ("done" if waiting_helps else "in_doubt", 1)


@sqlite_only
def test_an_inner_calls_refusal_does_not_say_that_the_effect_around_it_did_not_happen(fleet, url, world):
    @STEP
    async def inner():
        raise SlowDown("1d")

    @becalm.effect(retry=becalm.Retry(attempts=2, backoff=0))
    async def outer():
        did("charged", "once")
        await inner()

    @becalm.agent
    async def caller():
        await outer()

    assert (outcome(fleet, url, caller)[0], world.lines("charged")) == ("in_doubt", ["once"])
