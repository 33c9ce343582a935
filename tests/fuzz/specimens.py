"""Real files from a real fleet, for the targets to damage."""

import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from support.embedded import work
from support.ledgers import approve_all, grow_to, key_file

import becalm
from becalm.ledger.tree import WIDTH


@becalm.step(retry=becalm.Retry(attempts=1))
async def look_up(item: str) -> tuple[str, int]:
    becalm.spend(usd="0.01", tokens=5)
    if item == "moon":
        raise KeyError(item)
    return f"{item} " * 50, 1999


@becalm.step
async def compare(item: str) -> int:
    return (await look_up(item))[1]


@becalm.effect(review=True)
async def charge(cents: int) -> str:
    return f"charged {cents}"


@becalm.agent
async def shopper(item: str) -> str:
    try:
        cents = await look_up("moon")
    except KeyError:
        cents = await compare(item)
    await charge(cents)
    return await becalm.receive("delivered")


class Specimens:
    """Made once for a folder. Keys and nonces are random, so a failing input goes with the folder that it came from."""

    def __init__(self, folder: Path):
        self.bundle, self.receipt = folder / "bundle.json", folder / "receipt.json"
        self.private_key, self.public_key = folder / "ledger-key", folder / "key.txt"
        self.published = folder / "published"
        if not self.bundle.exists():
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory() as home:
                fleet = becalm.Fleet(Path(home, "fleet.db"), actor="tester")
                with closing(fleet._store):
                    self._make(fleet)

    def _make(self, fleet):
        fleet.init()
        self.public_key.write_text(f"{fleet.init_ledger(origin='example.com/agents').public_key}\n")
        fleet.start(shopper, "lamp", id="order", labels={"team": "checkout"})
        work(fleet._store.url, shopper)
        approve_all(fleet)
        work(fleet._store.url, shopper)
        # So that the first key verifies only through a handover, and the tree has two levels of tiles.
        fleet.rotate_ledger_key()
        grow_to(fleet, WIDTH + 2)
        shutil.rmtree(self.published, ignore_errors=True)
        fleet.publish_ledger(self.published)
        shutil.copyfile(key_file(fleet), self.private_key)
        self.receipt.write_text(fleet.receipt("order"))
        fleet.rewind("order")
        self.bundle.write_bytes(fleet.export("order"))
