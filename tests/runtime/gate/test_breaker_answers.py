"""A breaker counts an upstream's failures, and not its answers."""

from contextlib import suppress

import httpx
import pytest
import requests
import stripe
from support.embedded import work
from support.marks import sqlite_only
from support.postgres import free_port
from support.receiver import receiving
from support.world import did, lines

import becalm
from becalm.errors import NotHappened


class Declined(Exception):
    pass


class Busy(Exception):
    pass


def raising(error):
    def request(url):
        raise error

    return request


def posting(client, **options):
    return lambda url: client.post(url, **options).raise_for_status()


def refused(client, **options):
    return lambda url: client.post(f"http://127.0.0.1:{free_port()}", **options)


def refused_in_other_words(url):
    try:
        refused(httpx, content=b"x")(url)
    except httpx.ConnectError as error:
        raise NotHappened from error


def charges_made(fleet, url, request, status=200):
    """How many of five charges, one after another, reach the provider."""
    expected = (Declined, Busy, stripe.StripeError, httpx.HTTPError, OSError)

    @becalm.effect(uses="bank", not_happened=expected, retry=becalm.Retry(1, on=Busy))
    def charge(order: int) -> None:
        did("asked", order)
        request(bank.url)

    @becalm.step(uses="bank")
    async def check_out(order: int) -> None:
        await charge(order)

    @becalm.agent
    async def billing(order: int) -> None:
        with suppress(Exception):
            await check_out(order)

    fleet.set_breaker("bank", runs=2, within="1h")
    for order in range(5):
        fleet.start(billing, order)
    with receiving() as bank:
        bank.replies += [(status, {})] * 5
        work(url, billing, concurrency=1)
    return len(lines("asked"))


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_a_night_of_declined_cards_holds_no_payment(fleet, url, world):
    assert (charges_made(fleet, url, raising(Declined())), fleet.holds()) == (5, [])


@sqlite_only
@pytest.mark.parametrize(
    ("ask", "status"),
    [
        (raising(NotHappened()), 200),
        (raising(stripe.CardError("Declined.", None, "card_declined", http_status=402)), 200),
        (posting(httpx, content=b"x"), 402),
        (posting(requests, data=b"x"), 404),
    ],
)
def test_an_upstream_that_says_no_is_not_held(fleet, url, world, ask, status):
    assert (charges_made(fleet, url, ask, status), fleet.holds()) == (5, [])


@sqlite_only
@pytest.mark.parametrize(
    ("ask", "status"),
    [
        (raising(ConnectionRefusedError()), 200),
        (raising(Busy()), 200),
        (raising(stripe.APIConnectionError("No route.")), 200),
        (refused(httpx, content=b"x"), 200),
        (refused(requests, data=b"x"), 200),
        (refused_in_other_words, 200),
        (posting(httpx, content=b"x"), 503),
        (posting(requests, data=b"x"), 408),
    ],
)
def test_an_upstream_that_is_down_is_held_although_the_effect_did_not_happen(fleet, url, world, ask, status):
    assert charges_made(fleet, url, ask, status) == 2
    assert [hold.cause for hold in fleet.holds()] == ["breaker:bank"]
