"""Large journal entries are stored compressed, and everything that reads a journal gets them as they were written."""

import tracemalloc
import zlib
from pydoc_data.topics import topics

import pytest
from support.embedded import work

import becalm
from becalm.store.keyring import VARIABLE, new_key
from becalm.store.runs import compression

TEXT = " ".join(topics["specialnames"].split())[:20_000]


@becalm.step
async def read(text):
    return text.upper()


@becalm.agent
async def reader(text):
    loud = await read(text)
    await becalm.receive("go")
    return loud


def rows(fleet):
    with fleet._store.read() as tx:
        return tx.run("SELECT seq, body FROM journal ORDER BY seq")


@pytest.mark.parametrize("encrypted", ["never", "from the start", "in place"])
def test_large_entries_take_less_room_and_read_back_whole(fleet, url, monkeypatch, encrypted):
    if encrypted == "from the start":
        monkeypatch.setenv(VARIABLE, new_key())
    fleet = becalm.Fleet(url, actor="tester")
    fleet.init_ledger()
    fleet.start(reader, TEXT, id="r")
    work(url, reader)
    if encrypted == "in place":
        monkeypatch.setenv(VARIABLE, new_key())
        fleet = becalm.Fleet(url, actor="tester")
        fleet.encrypt()
    assert sum(len(body) for _, body in rows(fleet)) < 0.6 * 3 * len(TEXT)
    assert fleet.start(reader, TEXT, id="r").id == "r"
    assert TEXT[:20].upper().encode() in fleet.export("r")
    fleet.send("r", "go", 1)
    work(url, reader)
    assert fleet.result("r") == TEXT.upper()
    assert fleet.verify_ledger().journals == 1


def test_small_entries_and_those_that_would_grow_are_stored_as_they_are():
    small, noise = b"{" + b" " * 1000, zlib.compress(TEXT.encode())
    assert [compression.compressed(each) for each in (small, noise)] == [small, noise]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    "damage", [lambda body: body[:-1], lambda body: body + b" ", lambda body: body[:9] + body[10:]]
)
def test_a_damaged_compressed_entry_is_refused(fleet, url, damage):
    fleet.start(reader, TEXT, id="r")
    with fleet._store.write() as tx:
        tx.run("UPDATE journal SET body = ?", damage(tx.value("SELECT body FROM journal")))
    work(url, reader)
    assert "entry 0 of its journal does not match its hash" in fleet.show("r").because


def test_a_row_that_expands_to_more_than_any_is_written_with_is_not_read_to_its_end(monkeypatch):
    monkeypatch.setattr(compression, "MAX_BYTES", 10_000)
    huge = b" " * 5_000_000
    stored = compression.MARK + zlib.compress(huge)
    assert compression.compressed(huge) == huge
    tracemalloc.start()
    try:
        assert compression.expanded(stored) == stored
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
