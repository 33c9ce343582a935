"""The agents of the stores that are kept here."""

import asyncio
from dataclasses import dataclass
from decimal import Decimal

import becalm

done = []


@dataclass
class Offer:
    price: Decimal
    tags: frozenset[str]


@becalm.step
async def search(item: str) -> Offer:
    done.append(f"search {item}")
    becalm.spend(usd="0.01")
    return Offer(Decimal("19.99"), frozenset({item * 500}))


@becalm.effect(review=becalm.Review(when=lambda item: item == "review"))
async def charge(item: str, offer: Offer) -> str:
    done.append(f"charge {item}")
    if item == "in_doubt":
        raise ConnectionResetError
    return f"{item} {offer.price}"


@becalm.step
async def ship(item: str) -> None:
    if item == "failed" and "mended" not in done:
        raise KeyError(item)
    done.append(f"ship {item}")


@becalm.agent
async def order(item: str) -> str:
    offer, _ = await asyncio.gather(search(item), asyncio.sleep(0.01))
    becalm.state()["offer"] = offer
    becalm.save_artifact("draft", item)
    receipt = await charge(item, offer)
    if item in ("waiting", "paused", "queued", "running", "refused", "cancelled"):
        await becalm.receive("go")
    await ship(item)
    return receipt
