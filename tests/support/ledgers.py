"""Filling a ledger, and changing a test's own store as someone with a database client could."""

import shutil
from pathlib import Path

import becalm
from becalm.journal import chain
from becalm.ledger import entries, keyfile, tree
from becalm.ledger.stored import Stored
from becalm.store import events
from becalm.store.events import NewEvent
from becalm.store.ledger import ledger
from becalm.store.runs import journals
from support.world import did, wait_at

TABLES = ("events", "runs", "journal", "ledger", "ledger_keys", "ledger_entries", "ledger_tiles", "ledger_heads")
TABLES += ("holds", "reviews")


@becalm.step
async def quote(item: str) -> str:
    did("quotes", item)
    return f"price of {item}"


@becalm.effect(review=becalm.Review(editable=["price"]))
async def pay(price: str) -> str:
    did("payments", price)
    return f"paid {price}"


@becalm.agent(version="7", owner="checkout")
async def buyer(item: str) -> str:
    return await pay(await quote(item))


@becalm.step
async def slow() -> None:
    await wait_at("slow")


@becalm.agent
async def lingerer() -> str:
    await slow()
    await becalm.receive("go")
    return await quote("late")


def add_events(fleet, count, note="x"):
    with fleet._store.write() as tx:
        events.add_all(tx, fleet._actor, [NewEvent("forget", None, note, {"worker": f"w{n}"}) for n in range(count)])


def grow_to(fleet, size, note="x"):
    add_events(fleet, size - fleet.ledger(limit=1).size, note)
    assert fleet.ledger(limit=1).size == size


def approve_all(fleet):
    for review in fleet.reviews():
        fleet.approve(review.id)


def sql(fleet, statement, *params):
    with fleet._store.write() as tx:
        return tx.run(statement, *params)


def key_file(fleet):
    return keyfile.place(fleet._store)


def take_key_away(fleet, to):
    """Returns the function that brings it back."""
    moved = {path: Path(to, f"away-{path.name}") for path in key_file(fleet).parent.glob("*.ledger-key*")}
    for path, away in moved.items():
        shutil.move(path, away)
    return lambda: [shutil.move(away, path) for path, away in moved.items()]


def back_up(fleet):
    """Returns the function that restores the backup."""
    with fleet._store.read() as tx:
        saved = {table: tx.rows(f"SELECT * FROM {table}") for table in TABLES}

    def restore():
        with fleet._store.write() as tx:
            for table, rows in saved.items():
                tx.run(f"DELETE FROM {table}")
                for row in rows:
                    tx.run(
                        f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", *row.values()
                    )

    return restore


def rehash_ledger(fleet, *, from_events=False):
    """Make every hash fit the entries again. Only the signatures are left as they were."""
    with fleet._store.write() as tx:
        stored = Stored(tx)
        for event in ledger.events_after(tx, 0, 10**6) if from_events else ():
            tx.run(
                "UPDATE ledger_entries SET body = ? WHERE event = ?", entries.entry_for(event, stored.salts), event.n
            )
        edge = tree.Edge(0, None)
        full = edge.extend(b"".join(tree.leaf_hash(row.body) for row in ledger.entries(tx, 0, 10**6)))
        tx.run("DELETE FROM ledger_tiles")
        for tile in full + edge.unfinished():
            tx.run("INSERT INTO ledger_tiles (level, number, hashes) VALUES (?, ?, ?)", *tile)


def rewrite_journal(fleet, run, old, new):
    """Change a journal, and recompute its chain and the run's head."""
    with fleet._store.write() as tx:
        n, previous = tx.value("SELECT n FROM runs WHERE id = ?", run), chain.origin(run)
        rows = [(seq, body) for seq, body, _ in journals.links(tx, [(n, 0)])[n]]
        assert any(old in body for _, body in rows)
        for seq, body in rows:
            previous = chain.link(previous, body := body.replace(old, new))
            tx.run("UPDATE journal SET body = ?, hash = ? WHERE run = ? AND seq = ?", body, previous, n, seq)
        tx.run("UPDATE runs SET head_hash = ? WHERE n = ?", previous, n)
