"""The agents of the stores that are kept here. Running this file writes the store for the current format."""

import asyncio
import sys
import tempfile
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import apsw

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


@becalm.agent(name="order")
async def changed_order(item: str) -> None:
    await search("something else")


def write_store(url):
    from becalm.model.status import STATUSES
    from becalm.store import claims, runs, workers

    def work(agent):
        asyncio.run(becalm.Worker(agent, url=url).run(until_idle=True))

    fleet = becalm.Fleet(url, actor="tester")
    fleet.init()
    fleet.set_budget("cap", all=True, usd=5)
    for status in STATUSES:
        fleet.start(order, status, id=status, labels={"team": "checkout"})
    work(order)
    fleet.cancel("cancelled")
    fleet.send("refused", "go", None)
    work(changed_order)
    fleet.pause("paused", id="deploy", reason="a deploy")
    for status in ("paused", "queued", "running"):
        fleet.send(status, "go", None)
    with fleet._store.write() as tx:  # As a worker on another machine leaves it when it is killed.
        lost = workers.WorkerRow(["order"], "", 1, id="lost", host="elsewhere", machine="elsewhere", pid=1)
        workers.register(tx, lost, 1)
        claims.claim(tx, lost.id, runs.numbered([runs.get(tx, "running").n]), 1)


if __name__ == "__main__":
    from becalm.store.migrations import FORMAT

    with tempfile.TemporaryDirectory() as folder:
        write_store(f"{folder}/fleet.db")
        kept = Path(__file__).with_name(f"format-{FORMAT}.db")
        if kept.exists():
            sys.exit(f"{kept} exists, and a store that a release wrote must never be written again.")
        apsw.Connection(f"{folder}/fleet.db").execute("VACUUM INTO ?", (str(kept),))
        apsw.Connection(str(kept)).execute("PRAGMA journal_mode = WAL").fetchall()
