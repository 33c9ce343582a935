"""The agents of the stores that are kept here. Runs of theirs are parked in those stores, so only add to them."""

import asyncio
import enum
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from pydantic import BaseModel, SecretStr

import becalm

CENTURY_S = 100 * 365 * 86400

done = []
"""The world: what the calls have done."""
deploy = 3
"""Which version of the code this is. The stores were written under 1 and 2, and are opened under 3."""


@dataclass
class Offer:
    price: Decimal
    tags: frozenset[str]


class Size(enum.Enum):
    LARGE = "L"


class Parcel(BaseModel):
    size: Size
    due: datetime
    id: uuid.UUID
    label: bytes
    weights: tuple[float, ...]
    note: str | None = None


@becalm.step
async def search(item: str) -> Offer:
    done.append(f"search {item}")
    becalm.spend(usd="0.01")
    return Offer(Decimal("19.99"), frozenset({item * 500}))


@becalm.effect(review=becalm.Review(when=lambda item: item == "review"))
async def charge(item: str, offer: Offer) -> str:
    done.append(f"charge {item}")
    if item in ("in_doubt", "resolved", "just_resolved"):
        raise ConnectionResetError
    return f"{item} {offer.price}"


@becalm.step
async def ship(item: str) -> None:
    if item == "failed" and deploy < 3:
        raise KeyError(item)
    done.append(f"ship {item}")


@becalm.agent
async def order(item: str) -> str:
    """Its runs are named for the status in which they were left."""
    offer, _ = await asyncio.gather(search(item), asyncio.sleep(0.01))
    becalm.state()["offer"] = offer
    becalm.save_artifact("draft", item)
    receipt = await charge(item, offer)
    if item in ("waiting", "paused", "queued", "running", "refused", "cancelled"):
        await becalm.receive("go")
    await ship(item)
    return receipt


async def buy(item):
    return await charge(item, await search(item))


async def finish(item, result):
    await becalm.receive("go")
    await ship(item)
    return result


@becalm.agent
async def plain(item: str) -> str:
    """For what only operators do to a run: resolve it, or rewind it to a number."""
    return await finish(item, await buy(item))


@becalm.step(reserve_usd="0.05")
async def bargain(item: str) -> str:
    becalm.spend(usd="0.02")
    return await finish(item, await buy(item))


@becalm.agent
async def nested(item: str) -> str:
    return await bargain(item)


@becalm.effect(reconcile=lambda key, item: f"{item} 19.99")
def wire(item: str) -> str:
    done.append(f"wire {item}")
    raise ConnectionResetError


@becalm.agent
async def looked_up(item: str) -> str:
    return await finish(item, await wire(item))


@becalm.effect(idempotent_for=CENTURY_S, retry=becalm.Retry(2, backoff="1h", max_backoff="1h"))
async def transfer(item: str) -> str:
    done.append(f"transfer {becalm.idempotency_key()}")
    if deploy < 3:
        raise ConnectionResetError
    return f"{item} 19.99"


@becalm.agent
async def keyed(item: str) -> str:
    return await finish(item, await transfer(item))


@becalm.step(retry=becalm.Retry(2, backoff="1ms"))
async def fickle(item: str) -> str:
    """Its second attempt fails before it comes to the charge that its first one made."""
    if deploy == 1 and f"charge {item}" in done:
        raise KeyError(item)
    receipt = await buy(item)
    if deploy == 1:
        raise KeyError(item)
    return receipt


@becalm.agent
async def retried(item: str) -> str:
    return await finish(item, await fickle(item))


@becalm.effect(review=becalm.Review(editable=["price"]))
async def refund(item: str, price: Decimal) -> str:
    done.append(f"refund {item}")
    return f"{item} {price}"


@becalm.agent
async def edited(item: str) -> str:
    return await finish(item, await refund(item, Decimal(90)))


@becalm.agent
async def asking(item: str) -> str:
    return await finish(item, f"{item} {await becalm.ask('How much?', Decimal)}")


@becalm.agent
async def cleaning_up(item: str) -> None:
    try:
        await buy(item)
        await becalm.receive("never")
    finally:
        await finish(item, None)


@becalm.agent
async def patched(item: str) -> str:
    return await finish(item, await buy(item) if becalm.patched("buy") else "The patch did not hold.")


@becalm.agent
async def unpatched(item: str) -> str:
    """The second deploy rolled the patch back, and the third brings it again."""
    if deploy != 2 and becalm.patched("review"):
        return await refund(item, Decimal(90))
    return await finish(item, await buy(item))


@becalm.step
async def proofread(item: str) -> None:
    done.append(f"proofread {item}")
    if deploy < 3:
        raise ValueError("too short")


@becalm.agent
async def tripped(item: str) -> str:
    while True:
        with suppress(ValueError):
            await proofread(item)
            return await finish(item, f"{item} 19.99")


@becalm.agent
async def accepted(item: str) -> str:
    return await finish(item, await charge(item, await search(item if deploy == 1 else item.upper())))


@becalm.agent
async def rewound(item: str) -> str:
    if deploy == 1:
        await search("something else")
    return await finish(item, await buy(item))


@becalm.agent
async def continued(item: str, receipt: str | None = None) -> str:
    if receipt is None:
        becalm.continue_as_new(item, await buy(item))
    return await finish(item, receipt)


@becalm.agent
async def parent(item: str) -> str:
    child = await becalm.spawn(plain, "child", id="child")
    return await finish(item, (await child.result()).replace("child", item))


@becalm.agent
async def timed(item: str) -> str:
    await becalm.sleep("1h")
    async with asyncio.timeout(CENTURY_S):
        return await finish(item, f"{item} 19.99")


@becalm.effect(ignore=["client"])
async def post(parcel: Parcel, extras: dict, key: SecretStr, client: object, express: bool = False) -> Parcel:
    done.append("post")
    return parcel


@becalm.agent
async def valued(item: str, key: SecretStr) -> str:
    parcel = Parcel(size=Size.LARGE, due=await becalm.now(), id=await becalm.uuid(), label=b"\0\xff", weights=(0.1,))
    extras = {(1, 2): {timedelta(days=1)}, "$": datetime(2030, 1, 31, tzinfo=UTC), "é": [2**70, Decimal("19.90")]}
    posted = await post(parcel, extras, key, object())
    return await finish(item, f"{item} {key.get_secret_value()}" if posted == parcel else "The parcel changed.")


HISTORIES = {
    "resolved": plain,
    "just_resolved": plain,
    "set_aside": plain,
    **{
        agent.name: agent
        for agent in (
            *(nested, looked_up, keyed, retried, edited, asking, cleaning_up, patched, unpatched, tripped),
            *(accepted, rewound, continued, parent, timed, valued),
        )
    },
}
"""By their ids, the parked runs whose journals have between them every kind of entry."""
AGENTS = [order, *dict.fromkeys(HISTORIES.values())]
