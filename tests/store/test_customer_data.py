"""Encrypting and erasing: a marker in each kind of value, looked for in the bytes that the database keeps."""

import json
import random
import subprocess
import threading
from pathlib import Path

import pytest
from support import postgres
from support.embedded import advance_clock, work, working
from support.in_process import command
from support.processes import PATIENCE_S, reaches
from support.web import serving
from support.world import did, wait_at

import becalm
from becalm.errors import BecalmError, Conflict, NoKey, NotVerified
from becalm.model.actor import Actor
from becalm.model.scope import Scope
from becalm.store import amending, encrypting, events
from becalm.store.keyring import MARK, VARIABLE, new_key
from becalm.store.ledger import ledger
from becalm.store.runs import artifacts
from becalm.workspaces import outside

KINDS = "input argument result error message state summary edit reason answer output artifact file pack resolved child"
MARKERS = {kind: f"marker-of-{kind}" for kind in [*KINDS.split(), "schedule"]}
only_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


def marked(kind):
    return MARKERS[kind]


def among_noise(kind, size):
    """It does not compress, so the marker is stored as it is."""
    noise = random.Random(kind).randbytes(size)
    return noise + marked(kind).encode() + noise[::-1]


@becalm.step
async def think(text):
    becalm.emit(marked("output"))
    folder = await becalm.workspace()
    (folder / "small").write_bytes(among_noise("file", 2000))
    return marked("result")


@becalm.step
async def write_much():
    (await becalm.workspace() / "large").write_bytes(among_noise("pack", 200_000))


@becalm.effect(review=becalm.Review(summary=lambda: marked("summary"), editable="text"))
async def send(text: str) -> str:
    raise ConnectionError(marked("error"))


@becalm.agent
async def helper(text):
    return text


@becalm.agent
async def concierge(text: str):
    becalm.state()["note"] = marked("state")
    await think(marked("argument"))
    await write_much()
    await (await becalm.spawn(helper, marked("child"), id="child")).result()
    await becalm.receive("go")
    await becalm.ask("Well?")
    await send("draft")
    becalm.save_artifact("draft", marked("artifact"))
    raise RuntimeError(marked("error"))


@pytest.fixture(autouse=True)
def large_contents(tmp_path, monkeypatch):
    monkeypatch.setenv("BECALM_CONTENTS", str(tmp_path / "large"))


def serve_a_customer(url, until="failed"):
    fleet = becalm.Fleet(url, actor="tester")
    fleet.init_ledger()
    fleet.start(concierge, marked("input"), id="r", labels={"customer": "cus_1"})
    fleet.send("r", "go", marked("message"))
    work(url, concierge, helper)
    fleet.answer(fleet.reviews()[0].id, marked("answer"))
    work(url, concierge, helper)
    fleet.approve(fleet.reviews()[0].id, {"text": marked("edit")}, reason=marked("reason"))
    work(url, concierge, helper)
    fleet.send("r", "other", None)  # It wakes the run, which parks again with the same doubt.
    work(url, concierge, helper)
    fleet.resolve("r", happened=True, result=marked("resolved"))
    if until == "failed":
        work(url, concierge, helper)
    return fleet


def kept(url, tmp_path, also=""):
    """The kinds of value whose marker is in some byte."""
    if url.startswith("sqlite"):
        data = b"".join(path.read_bytes() for path in tmp_path.glob("fleet.db*") if path.is_file())
    else:
        data = subprocess.check_output([Path(postgres.programs(), "pg_dump"), url])
    data += b"".join(path.read_bytes() for path in (tmp_path / "large").rglob("*") if path.is_file()) + also.encode()
    return {
        kind for kind, marker in MARKERS.items() if marker.encode() in data or marker.encode().hex().encode() in data
    }


def everything_shown(fleet):
    """The kinds of value that an operator can see."""
    seen = [fleet.show("r"), fleet.show("child"), fleet.reviews(closed=True), fleet.history(everything=True)]
    seen += [fleet.output("r"), fleet.artifact("r", "draft"), fleet.file("r", "small"), fleet.file("r", "large")]
    return {kind for kind, marker in MARKERS.items() if marker in repr(seen)}


def test_with_a_key_no_value_is_in_the_store_or_the_log_and_all_can_be_read(fleet, url, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv(VARIABLE, new_key())
    fleet = serve_a_customer(url)
    fleet.set_schedule("yearly", helper, marked("schedule"), cron="0 0 1 1 *")
    assert "Run r is failed" in caplog.text
    assert kept(url, tmp_path, caplog.text) == set()
    assert everything_shown(fleet) == set(KINDS.split())
    assert marked("error") in fleet.ls("r")[0].because
    assert fleet.show("r").artifacts[0].size == len(marked("artifact"))
    assert fleet.verify_ledger().journals == 2
    assert marked("input") in fleet.receipt("r")


def test_a_store_is_encrypted_in_place_even_if_that_is_cut_off(fleet, url, tmp_path, monkeypatch):
    fleet = serve_a_customer(url, until="resolved")
    fleet.set_schedule("yearly", helper, marked("schedule"), cron="0 0 1 1 *")
    assert kept(url, tmp_path) == MARKERS.keys() - {"artifact"}
    monkeypatch.setenv(VARIABLE, new_key())
    fleet, encrypt, left = becalm.Fleet(url), encrypting._encrypt, [3]

    def cut_off(*args):
        left[0] -= 1
        return encrypt(*args) if left[0] else 1 / 0

    monkeypatch.setattr(encrypting, "_encrypt", cut_off)
    with pytest.raises(ZeroDivisionError):
        fleet.encrypt()
    assert fleet.encryption().plain_left
    work(url, concierge, helper)
    assert not fleet.encrypt().plain_left
    assert (kept(url, tmp_path), everything_shown(fleet)) == (set(), set(KINDS.split()))
    assert fleet.encrypt().changed == 0
    fleet.verify_ledger()
    (tmp_path / "receipt").write_text(fleet.receipt("r"))
    assert fleet.verify_ledger(tmp_path / "receipt", key=fleet.ledger().public_key).run == "r"


@pytest.mark.parametrize("pruned_first", [False, True])
def test_erase_leaves_no_value_and_a_ledger_that_verifies_and_says_so(fleet, url, tmp_path, pruned_first):
    fleet = serve_a_customer(url)
    becalm.run(helper, "kept", id="other", url=url)
    fleet.publish_ledger(tmp_path / "published")
    assert kept(url, tmp_path) == set(KINDS.split())
    if pruned_first:
        fleet.prune(labels="customer=cus_1", older_than=0)
    scope = {} if pruned_first else {"labels": "customer=cus_1"}
    assert sorted(fleet.erase(*["r", "child"] * pruned_first, reason="Asked.", **scope).runs) == ["child", "r"]
    assert (kept(url, tmp_path), fleet.result("other")) == (set(), "kept")
    fleet.verify_ledger(against=tmp_path / "published")
    entries = fleet.ledger(run="r").entries
    assert (entries[0].public["kind"], entries[0].reason) == ("erase", "Asked.")
    assert {each.status for each in entries} == {"verified"}
    assert {"approve", "resolve", "failed"} <= {each.kind for each in entries}
    (tmp_path / "receipt").write_text(fleet.receipt("r"))
    assert fleet.verify_ledger(tmp_path / "receipt", key=fleet.ledger().public_key).run == "r"
    with pytest.raises(Conflict, match="already run"):
        fleet.start(concierge, "again", id="r")

    with fleet._store.write() as tx:
        tx.run("UPDATE events SET reason = 'Made up.' WHERE kind = 'approve'")
    with pytest.raises(NotVerified, match="its event differ"):
        fleet.verify_ledger()


@only_sqlite
@pytest.mark.parametrize("kind", amending.KINDS)
@pytest.mark.parametrize(
    ("reason", "data"), [("Made up.", {}), (None, {"result": "made up"}), (None, {"call": "another"})]
)
def test_an_event_that_vouches_for_a_change_cannot_cover_a_forgery(url, fleet, tmp_path, kind, reason, data):
    fleet.init_ledger()
    becalm.run(helper, "text", id="r", url=url)
    with fleet._store.write() as tx:
        events.add(tx, fleet._actor, "resolve", run="r", reason="It did.", call="1", name="pay", result="paid")
    fleet.verify_ledger()
    with fleet._store.write() as tx:
        event = next(each for each in ledger.events_of_runs(tx, ["r"]) if each.kind == "resolve")
        forged = event._replace(reason=reason, data=json.dumps({"call": "1", "name": "pay"} | data))
        tx.update("events", "n", event.n, reason=forged.reason, data=forged.data)
        events.add(tx, fleet._actor, kind, run="r", amended={event.n: amending._digest(forged)})
    with pytest.raises(NotVerified, match="its event differ"):
        fleet.verify_ledger()
    with pytest.raises(NotVerified, match="its event differ"):
        (tmp_path / "receipt").write_text(fleet.receipt("r"))
        fleet.verify_ledger(tmp_path / "receipt", key=fleet.ledger().public_key)


@only_sqlite
def test_erase_takes_a_customers_label_out_of_the_limits(url, fleet, tmp_path):
    @becalm.step
    async def look():
        pass

    @becalm.agent
    async def looker():
        await look()

    fleet.set_limit("fair", all=True, each="customer", rate="100/s")
    fleet.start(looker, id="r", labels={"customer": marked("input")})
    work(url, looker)
    advance_clock(fleet, 60)
    fleet.erase("r")
    assert kept(url, tmp_path) == set()


@only_sqlite
def test_a_confined_token_sees_no_damage_in_its_encrypted_schedule(url, fleet, monkeypatch):
    monkeypatch.setenv(VARIABLE, new_key())
    fleet = becalm.Fleet(url)
    fleet.set_schedule("hourly", helper, "text", every="1h", labels={"team": "shop"})
    advance_clock(fleet, 7200)
    shop = fleet._acting_as(Actor("shopper", "token", (), Scope(selector="team=shop")))
    assert shop.schedules()[0].because == fleet.schedules()[0].because


@only_sqlite
def test_nothing_is_erased_while_a_run_is_unfinished_or_wanted_by_its_parent(url, fleet, tmp_path):
    fleet = serve_a_customer(url, until="resolved")
    assert "r is queued" in command(url, "erase", "-l", "customer=cus_1").stderr
    assert "may still ask for its result" in command(url, "erase", "child").stderr
    fleet.cancel("r")
    assert "still has the input and the result" in command(url, "erase", "child", "--dry-run").stderr
    assert len(fleet.ls()) == 2


@only_sqlite
@pytest.mark.parametrize("given", [None, "another"])
def test_a_missing_or_wrong_key_is_a_clear_refusal_and_never_damage(url, fleet, monkeypatch, given):
    monkeypatch.setenv(VARIABLE, key := new_key())
    serve_a_customer(url).retry("r")
    becalm.run(becalm.agent(lambda: 1 / 0, name="failing"), id="failed", url=url)
    monkeypatch.setenv(VARIABLE, new_key()) if given else monkeypatch.delenv(VARIABLE)
    reading = ("show r", "export r", "files r", "reviews --closed", "ledger verify")
    for words in (*reading, "send r go 1", "start other", "key encrypt", "key rotate"):
        done = command(url, *words.split())
        assert (done.exit_code, "is encrypted with the key" in done.stderr) == (1, True), (words, done.output)
    with pytest.raises(NoKey):
        work(url, concierge, helper)
    for words in ("status", "ls", "history --everything", "pause --all --reason why --id h", "resume h --no-wait"):
        assert command(url, *words.split()).exit_code == 0, words
    assert becalm.Fleet(url).ls("failed")[0].because == "(encrypted)"
    monkeypatch.setenv(VARIABLE, key)
    assert (becalm.Fleet(url).show("r").status, becalm.Fleet(url).workers()) == ("queued", [])


@only_sqlite
def test_a_changed_value_is_damage(url, fleet, monkeypatch):
    monkeypatch.setenv(VARIABLE, new_key())
    fleet = serve_a_customer(url, until="resolved")
    with fleet._store.write() as tx:
        body = tx.value("SELECT body FROM journal WHERE run = 1 AND seq = 2")
        tx.run("UPDATE journal SET body = ? WHERE run = 1 AND seq = 2", body[:-1] + bytes([body[-1] ^ 1]))
    work(url, concierge, helper)
    assert "entry 2 of its journal does not match its hash" in fleet.show("r").because


def test_after_a_rotation_the_old_key_is_not_needed_and_opens_nothing(fleet, url, tmp_path, monkeypatch):
    old, new, file = new_key(), new_key(), tmp_path / "keys"
    file.write_text(old)
    monkeypatch.setenv(VARIABLE, str(file))
    monkeypatch.setattr(encrypting, "AT_ONCE", 1)
    fleet = serve_a_customer(url)
    with working(url, helper):
        file.write_text(f"{new}\n{old}\n")
        assert fleet.rotate_key().changed == 2
        file.write_text(new)
        fleet = becalm.Fleet(url)
        assert fleet.result(fleet.start(helper, "later").id, timeout=60) == "later"
    assert everything_shown(fleet) == set(KINDS.split())
    file.write_text(old)
    with pytest.raises(NoKey):
        becalm.Fleet(url).show("r")


@only_sqlite
def test_a_rolling_deploy_of_the_key_loses_and_repeats_nothing(url, fleet, world, monkeypatch):
    @becalm.effect
    async def charge():
        did("charges", "one")
        await wait_at("bank")

    @becalm.agent
    async def payer():
        await charge()
        return await becalm.receive("go")

    fleet.start(payer, id="r")
    with working(url, payer):
        world.arrival("bank")
        monkeypatch.setenv(VARIABLE, new_key())
        keyed = becalm.Fleet(url)
        with pytest.raises(NoKey, match="its workers have no key"):
            keyed.send("r", "go", "too early")
        with working(url, payer):
            keyed.send("r", "go", "hello")
            world.open("bank")
            assert reaches(keyed, "r", "done", "refused", "failed").result == "hello"
    assert world.lines("charges") == ["one"]


@pytest.mark.parametrize("change", ["encrypt", "rotate_key"])
def test_what_a_worker_without_the_key_had_to_store_is_known_to_be_plain(
    url, fleet, world, tmp_path, monkeypatch, change
):
    @becalm.step
    async def slow():
        await wait_at("upstream")
        becalm.emit(marked("output"))
        return marked("result")

    @becalm.agent
    async def caller():
        await slow()
        await becalm.receive("never")

    old = new_key()
    if change == "rotate_key":
        monkeypatch.setenv(VARIABLE, old)
    becalm.Fleet(url).start(caller, id="r")
    with working(url, caller):
        world.arrival("upstream")
        monkeypatch.setenv(VARIABLE, f"{new_key()} {old}")
        keyed = becalm.Fleet(url)
        with working(url, helper):  # It switches the store over.
            pass
        getattr(keyed, change)()
        world.open("upstream")
        reaches(keyed, "r", "queued", "waiting")
    assert kept(url, tmp_path)
    assert keyed.encryption().plain_left
    assert not keyed.encrypt().plain_left
    assert kept(url, tmp_path) == set()


@only_sqlite
def test_a_file_that_is_still_on_its_way_outside_is_not_taken_for_encrypted(url, fleet, tmp_path, monkeypatch):
    @becalm.agent
    async def writer():
        await write_much()

    put, noted, go = outside.put, threading.Event(), threading.Event()

    def slowly(*args):
        noted.set()
        go.wait(PATIENCE_S)
        put(*args)

    monkeypatch.setattr(outside, "put", slowly)
    fleet.start(writer, id="r")
    with working(url, writer):
        assert noted.wait(PATIENCE_S)
        monkeypatch.setenv(VARIABLE, new_key())
        keyed = becalm.Fleet(url)
        with working(url, helper):  # It switches the store over.
            pass
        meanwhile = keyed.encrypt()
        go.set()
        reaches(keyed, "r", "queued", "done")
    assert not keyed.encrypt().plain_left
    assert (kept(url, tmp_path), meanwhile.plain_left) == (set(), True)


def test_an_artifact_that_begins_as_encrypted_values_do_is_like_any_other(url, fleet, tmp_path, monkeypatch):
    data = MARK + marked("artifact").encode()

    @becalm.agent
    async def saver():
        becalm.save_artifact("copy", data)

    def seen(fleet):
        return fleet.artifact("r", "copy"), fleet.show("r").artifacts[0].size

    fleet.start(saver, id="r")
    work(url, saver)
    assert seen(fleet) == (data, len(data))
    monkeypatch.setenv(VARIABLE, new_key())
    keyed = becalm.Fleet(url)
    keyed.encrypt()
    assert (seen(keyed), kept(url, tmp_path), keyed.encrypt().changed) == ((data, len(data)), set(), 0)


@only_sqlite
def test_with_a_key_the_server_logs_a_fault_without_its_message(url, fleet, monkeypatch, caplog, capfd):
    def failing(*_):
        raise KeyError(marked("input")) from ValueError(marked("state"))

    monkeypatch.setenv(VARIABLE, new_key())
    becalm.run(helper, "text", id="r", url=url)
    monkeypatch.setattr(artifacts, "of_run", failing)
    with serving(becalm.Fleet(url)) as site:
        with pytest.raises(BecalmError, match="Its log says why"):
            becalm.Fleet(site.url, token=site.token()).show("r")
        assert site.client().get("/runs/r").status_code == 500
    logged = caplog.text + capfd.readouterr().err
    assert "marker-of" not in logged
    assert logged.count("KeyError (left out") >= 2 and "in failing" in logged


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@only_sqlite
def test_a_key_file_may_be_saved_in_any_way(url, tmp_path, monkeypatch, encoding):
    monkeypatch.setenv(VARIABLE, key := new_key())
    becalm.run(helper, "text", id="r", url=url)
    (tmp_path / "key").write_text(f'# Made in spring.\r\n "{key}" \r\n', encoding=encoding, newline="")
    monkeypatch.setenv(VARIABLE, str(tmp_path / "key"))
    assert becalm.Fleet(url).result("r") == "text"


@only_sqlite
@pytest.mark.parametrize(
    "slip", [lambda key: key[:-3], lambda key: key[:20] + "0f"[key[20] == "0"] + key[21:], str.upper]
)
def test_a_key_with_a_slip_in_it_encrypts_nothing_and_is_not_echoed(url, fleet, monkeypatch, slip):
    monkeypatch.setenv(VARIABLE, given := slip(new_key()))
    done = command(url, "start", "helper")
    assert (done.exit_code, VARIABLE in done.stderr, given[25:40] in done.stderr) == (1, True, False)
    assert (fleet.encryption().keys, fleet.ls()) == ([], [])
