"""Finds the cheapest offer for each item and buys it, once. Try it: python examples/shopper.py"""

import asyncio

import becalm

CHARGES: dict[str, int] = {}
"""Stands in for a payment provider that honours idempotency keys."""


class CardDeclined(Exception):
    pass


@becalm.step(retry=becalm.Retry(attempts=3), timeout="10s")
async def quote(shop: str, item: str) -> int:
    await asyncio.sleep(0.01)
    return 100 * len(shop) + len(item)


@becalm.effect(
    idempotent_for="24h",
    not_happened=CardDeclined,
    uses="payments",
    review=becalm.Review(when=lambda cents: cents > 5000),
)
async def charge(customer: str, cents: int) -> str:
    if customer == "blocked":
        raise CardDeclined(customer)
    CHARGES.setdefault(becalm.idempotency_key(), cents)
    return f"{customer} paid {cents}"


@becalm.agent
async def shopper(customer: str, items: list[str]) -> list[str]:
    receipts: list[str] = []
    for position, item in enumerate(items):
        becalm.state().update(position=position, receipts=receipts)
        offers = await asyncio.gather(quote("corner", item), quote("market hall", item))
        receipts.append(await charge(customer, min(offers)))
    return receipts


if __name__ == "__main__":
    print(becalm.run(shopper, "cus_1", ["lamp", "kettle"]).result)
