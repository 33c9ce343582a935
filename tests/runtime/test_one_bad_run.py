"""No one run's journal, and no fault of becalm's in one execution, stops a worker or a command."""

import asyncio
import json
from contextlib import contextmanager

import pytest
from support.embedded import work, working
from support.in_process import command
from support.marks import sqlite_only
from support.processes import eventually, reaches
from support.world import did, lines, wait_at

import becalm
from becalm.journal import chain, history
from becalm.runtime import checkpoint
from becalm.runtime.calls import steps
from becalm.store.runs import inbox, journals, runs


@becalm.effect
async def charge(who: str) -> str:
    did("charged", who)
    if who == "unsure":
        raise ConnectionResetError
    return f"paid {who}"


@becalm.step
async def check_out(who: str) -> str:
    return await charge(who)


@becalm.agent
async def buyer(who: str) -> str:
    receipt = await check_out(who)
    await becalm.receive("go")
    return receipt


@pytest.fixture
def parked(fleet, url, world):
    """The runs "r" and "other" have each been charged, and are ready to end."""
    for run in ("r", "other"):
        fleet.start(buyer, run, id=run)
    work(url, buyer)
    for run in ("r", "other"):
        fleet.send(run, "go", None)


def append(fleet, run, entry):
    """Add an entry with hashes that fit, as a worker would."""
    with fleet._store.write() as tx:
        row, body = runs.get(tx, run), json.dumps(entry).encode()
        head = row.head_seq + 1, chain.link(row.head_hash, body)
        journals.append(tx, [(row.n, head[0], body, head[1])], {})
        tx.run("UPDATE runs SET head_seq = ?, head_hash = ? WHERE n = ?", *head, row.n)


def claims_of(fleet, run):
    with fleet._store.read() as tx:
        return runs.get(tx, run).fence


def said(url, *args):
    done = command(url, *args)
    return done.stdout + done.stderr


@contextmanager
def a_release_that_knows(kind):
    history._HANDLERS[kind] = history.History._note
    history.KINDS.append(kind)
    try:
        yield
    finally:
        del history._HANDLERS[kind]
        history.KINDS.remove(kind)


def test_a_rewind_past_a_step_with_an_inner_call_repeats_no_effect(fleet, url, parked):
    fleet.rewind("r", to=0)
    assert fleet.show("r").status == "queued" and fleet.export("r")
    work(url, buyer)
    assert [fleet.result(run, timeout=0) for run in ("r", "other")] == ["paid r", "paid other"]
    assert sorted(lines("charged")) == ["other", "r"]


def add_decision(body):
    def add(fleet):
        with fleet._store.write() as tx:
            inbox.add_decisions(tx, [(runs.get(tx, "r").n, {})])
            tx.run("UPDATE inbox SET body = ? WHERE kind = 'decision'", body)

    return add


NONSENSE = {
    "a decision that lacks a field": add_decision(b'{"is": "set_aside"}'),
    "a decision that is no JSON": add_decision(b"\xff{"),
    "a checkpoint with no calls": lambda fleet: append(fleet, "r", {"is": "park"}),
    "a checkpoint with odd calls": lambda fleet: append(fleet, "r", {"is": "park", "pending": [7]}),
    "an entry of no kind": lambda fleet: append(fleet, "r", {"is": 7}),
}


@pytest.mark.parametrize("nonsense", NONSENSE)
def test_a_journal_that_makes_no_sense_stops_no_worker_and_no_command(fleet, url, parked, nonsense):
    NONSENSE[nonsense](fleet)
    work(url, buyer)
    assert (fleet.show("r").status, fleet.result("other", timeout=0)) == ("refused", "paid other")

    for words in (["show", "r"], ["export", "r"], ["check", __name__], ["replay", "r", __name__], ["status"]):
        assert "Traceback" not in said(url, *words)
    assert fleet.cancel(all=True).runs == ["r"]
    assert sorted(lines("charged")) == ["other", "r"]


@pytest.mark.parametrize("place", ["in a commit", "at the end"])
def test_a_fault_of_becalms_own_stops_only_its_run_and_loses_nothing(fleet, url, parked, monkeypatch, place):
    with fleet._store.read() as tx:
        faulty = runs.get(tx, "r").n
    take_message, last_write = inbox.take_message, checkpoint.last_write

    def take_and_fail(tx, run, topic):
        taken = take_message(tx, run, topic)
        return 1 / 0 if run == faulty else taken

    with monkeypatch.context() as patch:
        if place == "in a commit":
            patch.setattr(inbox, "take_message", take_and_fail)
        else:
            patch.setattr(checkpoint, "last_write", lambda ex: 1 / 0 if ex.run.n == faulty else last_write(ex))
        work(url, buyer)
    assert (fleet.show("r").status, fleet.result("other", timeout=0)) == ("refused", "paid other")
    assert "fault in becalm itself (ZeroDivisionError)" in fleet.show("r").because

    fleet.retry("r")
    work(url, buyer)
    assert (fleet.result("r", timeout=0), sorted(lines("charged"))) == ("paid r", ["other", "r"])


@sqlite_only
def test_a_fault_of_becalms_own_lets_an_effect_in_flight_finish(fleet, url, world, monkeypatch):
    @becalm.effect
    async def wire() -> None:
        await wait_at("bank")
        did("wired", "once")

    @becalm.step
    async def think() -> None:
        while not lines("at-bank"):
            await asyncio.sleep(0.005)

    @becalm.agent
    async def both() -> None:
        await asyncio.gather(wire(), think())

    fleet.start(both, id="r")
    entry_for = steps._entry_for
    monkeypatch.setattr(steps, "_entry_for", lambda attempt: did("faults", 1) or 1 / 0)
    with working(url, both):
        eventually(lambda: lines("faults"))
        monkeypatch.setattr(steps, "_entry_for", entry_for)
        world.open("bank")
        reaches(fleet, "r", "refused")
        fleet.retry("r")
        reaches(fleet, "r", "done")
    assert lines("wired") == ["once"]


def test_a_run_that_a_newer_release_wrote_waits_for_such_a_worker(fleet, url, parked):
    append(fleet, "r", {"is": "novelty"})
    before = claims_of(fleet, "r")
    for _ in range(2):
        work(url, buyer)
    assert (fleet.show("r").status, fleet.show("other").status) == ("queued", "done")
    assert claims_of(fleet, "r") == before + 1

    for words in (["show", "r"], ["export", "r"], ["check", __name__], ["replay", "r", __name__], ["rewind", "r"]):
        text = said(url, *words)
        assert "newer release" in text and "damage" not in text, words

    with a_release_that_knows("novelty"):
        work(url, buyer)
        assert (fleet.result("r", timeout=0), sorted(lines("charged"))) == ("paid r", ["other", "r"])


def test_cancelling_leaves_a_newer_releases_doubt_to_a_newer_worker(fleet, url, world):
    fleet.start(buyer, "unsure", id="r")
    work(url, buyer)
    append(fleet, "r", {"is": "novelty"})

    assert "newer release" in fleet.cancel("r").skipped["r"]
    work(url, buyer)
    with a_release_that_knows("novelty"):
        work(url, buyer)
        assert fleet.show("r").status == "in_doubt"
        fleet.resolve("r", happened=True, result="paid")
        assert (fleet.show("r").status, lines("charged")) == ("cancelled", ["unsure"])


@sqlite_only
def test_a_newer_releases_ledger_receipt_and_bundle_are_not_called_damaged(fleet, url, parked, tmp_path):
    append(fleet, "r", {"is": "novelty"})
    fleet.init_ledger()
    with a_release_that_knows("novelty"):
        work(url, buyer)
        (tmp_path / "bundle").write_bytes(fleet.export("r"))
    (tmp_path / "receipt").write_text(fleet.receipt("r"))

    assert fleet.verify_ledger().journals == 2
    for words in (["ledger", "verify", tmp_path / "receipt"], ["replay", tmp_path / "bundle", __name__]):
        text = said(url, *words)
        assert "newer release" in text and "damage" not in text, words
