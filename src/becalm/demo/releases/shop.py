"""Agents that charge cards and send mail."""

import asyncio
import os
import random
import time

import becalm
from becalm.demo.app import database
from becalm.errors import NotHappened

PRICES = {"lamp": 19_99, "desk": 240_00, "chair": 85_00}
SLOW_CUSTOMER = "cus_slow"


@becalm.step(uses="model", reserve_usd="0.02")
async def look_up_price(item: str) -> int:
    becalm.spend(usd="0.02", tokens=900)
    if item not in PRICES:
        raise LookupError(f"No such item: {item!r}")
    return PRICES[item]


@becalm.effect
def add_to_quote(cents: int) -> None:
    database().run("INSERT INTO quotes VALUES (?)", cents)


def find_charge(key: str) -> str:
    for (number,) in database().run("SELECT rowid FROM charges WHERE key = ?", key):
        return f"ch_{number}"
    raise NotHappened


@becalm.effect(
    uses="payments",
    reconcile=find_charge,
    review=becalm.Review(
        when=lambda cents: cents > 50_00,
        summary=lambda customer, cents: f"Charge {customer} ${cents / 100:.2f}",
        editable=["cents"],
    ),
)
def charge(customer: str, cents: int) -> str:
    key = becalm.idempotency_key()
    database().run("INSERT INTO charges VALUES (?, ?, ?, ?)", customer, cents, key, os.getpid())
    if customer == SLOW_CUSTOMER:
        time.sleep(60)  # The money has moved, and the reply is on its way.
    return find_charge(key)


@becalm.effect(uses="mail", not_happened=ConnectionRefusedError)
def send_mail(recipient: str) -> None:
    if database().count("outages WHERE upstream = 'mail'"):
        raise ConnectionRefusedError("The mail service is down.")
    database().run("INSERT INTO mails VALUES (?)", recipient)


@becalm.step(uses="model", reserve_usd="0.001")
async def draft(recipient: str, think_s: float = 0.0) -> str:
    await asyncio.sleep(think_s * random.uniform(0.5, 1.5))
    becalm.spend(usd="0.001", tokens=120)
    return f"Dear {recipient}, your order is on its way."


@becalm.agent(owner="checkout")
async def shopper(customer: str, item: str, wait: bool = False) -> str:
    cents = await look_up_price(item)
    becalm.state().update(item=item, cents=cents)
    if wait:
        await becalm.receive("confirm")
    return await charge(customer, cents)


@becalm.agent(owner="support")
async def mailer(recipient: str) -> None:
    becalm.save_artifact("draft.txt", await draft(recipient))
    await send_mail(recipient)


@becalm.agent(owner="support")
async def writer(recipient: str, written: int = 0) -> None:
    """Never ends, so that there is always something to pause."""
    for number in range(written, written + 20):
        becalm.state().update(written=number)
        await draft(recipient, think_s=2.0)
    becalm.continue_as_new(recipient, written + 20)
