"""A decision counts only for what its maker saw, through every interface and with no option given."""

import shlex

import pytest
from support.embedded import work
from support.in_process import command
from support.marks import sqlite_only
from support.web import serving
from support.world import did, lines

import becalm
from becalm.errors import Conflict, NotHappened


def look_up(key, item):
    if lines("books-are-open") and len(lines("charged")) == 1:
        raise NotHappened
    raise LookupError


@becalm.effect(reconcile=look_up, retry=becalm.Retry(5, backoff="1ms"))
async def charge(item: str) -> int:
    """Every reply is lost, but for that to a second attempt for the lamp."""
    did("charged", item)
    if item == "lamp" and lines("charged").count(item) > 1:
        return 7
    raise ConnectionResetError


@becalm.agent
async def buyer(items: list[str]) -> list[int]:
    return [await charge(item) for item in items]


@becalm.effect(review=becalm.Review(editable=["cents", "to"], quorum=2))
async def refund(to: str, cents: int) -> None:
    did("refunded", f"{cents} to {to}")


@becalm.agent
async def support() -> None:
    await refund("ada", 100)


@pytest.fixture(params=["Fleet", "command", "HTTP"])
def decide(request, fleet, url):
    """Makes a decision as "tester", and returns whether it was recorded."""

    def with_fleet(verb, target, **options):
        try:
            return bool(getattr(fleet, verb)(target, **options))
        except Conflict:
            return False

    def with_command(verb, target, happened=None, **options):
        verdict = [] if happened is None else ["--happened" if happened else "--not-happened"]
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        done = command(url, verb, target, *verdict, *flags)
        assert done.exit_code == 0 or "recorded" in done.stderr, done.stderr
        return done.exit_code == 0

    def with_http(verb, target, **options):
        path, body = ("resolve", {"run": target}) if verb == "resolve" else (f"reviews/{target}/{verb}", {})
        status = client.post(f"/api/v1/{path}", json=body | options).status_code
        assert status in (200, 409)
        return status == 200

    if request.param == "HTTP":
        with serving(fleet) as site:
            client = site.client(actor="tester")
            yield with_http
    else:
        yield with_fleet if request.param == "Fleet" else with_command


def in_doubt(fleet, url, *items):
    fleet.start(buyer, list(items), id="r")
    work(url, buyer)
    (doubt,) = fleet.show("r").pending
    return doubt


def test_a_repeated_verdict_does_not_apply_to_the_next_attempts_doubt(fleet, url, world, decide):
    first = in_doubt(fleet, url, "rug")
    assert decide("resolve", "r", happened=False)
    work(url, buyer)

    for call in ({}, {"call": first.ref}, {"call": "charge"}, {"call": "1"}):
        assert not decide("resolve", "r", happened=False, **call)
        assert not decide("resolve", "r", happened=True, result=1, **call)
    assert not decide("resolve", "r", happened=False, if_version=first.version)
    work(url, buyer)
    assert lines("charged") == ["rug", "rug"]

    assert decide("resolve", "r", happened=True, result=7, if_version=fleet.show("r").pending[0].version)
    work(url, buyer)
    assert (fleet.result("r", timeout=0), lines("charged")) == ([7], ["rug", "rug"])


@sqlite_only
def test_a_repeated_verdict_does_not_apply_to_the_next_effects_doubt(fleet, url, world):
    in_doubt(fleet, url, "lamp", "rug")
    fleet.resolve("r", happened=False)
    work(url, buyer)

    for call in (None, "charge"):
        with pytest.raises(Conflict, match="in doubt before"):
            fleet.resolve("r", happened=False, call=call)
    fleet.resolve("r", happened=True, result=8, call=fleet.show("r").pending[0].ref)
    work(url, buyer)
    assert (fleet.result("r", timeout=0), lines("charged")) == ([7, 8], ["lamp", "lamp", "rug"])


@sqlite_only
def test_a_late_verdict_does_not_apply_after_a_look_up_has_led_to_another_attempt(fleet, url, world):
    first = in_doubt(fleet, url, "rug")
    did("books-are-open", "yes")
    fleet.retry("r")
    work(url, buyer)

    for call in (None, first.ref):
        with pytest.raises(Conflict):
            fleet.resolve("r", happened=False, call=call)
    work(url, buyer)
    assert lines("charged") == ["rug", "rug"]


@sqlite_only
def test_the_command_that_show_prints_settles_its_own_doubt_and_no_other(fleet, url, world):
    in_doubt(fleet, url, "rug")
    for attempts in (2, 3):
        (printed,) = (shlex.split(line)[1:] for line in fleet.show("r").next if "--not-happened" in line)
        assert command(url, *printed).exit_code == 0
        work(url, buyer)
        assert command(url, *printed).exit_code != 0
        work(url, buyer)
        assert len(lines("charged")) == attempts


def test_nobody_decides_on_an_edit_that_they_have_not_seen(fleet, url, world, decide):
    fleet.start(support)
    work(url, support)
    (seen,) = fleet.reviews()
    becalm.Fleet(url, actor="grace").approve(seen.id, {"to": "grace"})

    assert not decide("approve", seen.id)
    assert not decide("reject", seen.id, reason="Ada was refunded already.")
    with pytest.raises(Conflict, match="grace has edited to"):
        fleet.approve(seen.id, {"cents": 5000})
    work(url, support)
    assert lines("refunded") == []

    assert decide("approve", seen.id, if_version=fleet.review(seen.id).version)
    work(url, support)
    assert lines("refunded") == ["100 to grace"]
