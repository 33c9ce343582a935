"""What goes into the ledger, and what stays out."""

import json
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.embedded import work, working
from support.ledgers import add_events, approve_all, buyer, grow_to, key_file, sql, take_key_away
from support.processes import eventually, reaches

import becalm
from becalm.errors import BadInput, Conflict, NotFound, NotVerified
from becalm.ledger import keyfile, keys, signing
from becalm.ledger.layout import Folder
from becalm.ledger.notes import Head
from becalm.ledger.stored import Stored
from becalm.store import events

MARKER = "c0nfidential"


@becalm.effect
async def uncertain(note: str) -> str:
    raise OSError(note)


@becalm.agent
async def troubled(note: str) -> None:
    becalm.state()[note] = note
    await becalm.receive(note)
    raise ValueError(await uncertain(note))


def published_entries(folder):
    return [json.loads(entry) for bundle in Folder(folder).bundles() for entry in bundle]


def test_earlier_events_are_taken_in_with_who_did_them(fleet, url, world, tmp_path):
    fleet.start(buyer, "lamp", id="a")
    work(url, buyer)
    approve_all(becalm.Fleet(url, actor="approver"))
    work(url, buyer)
    fleet.resume(fleet.pause(all=True, reason="deploy").hold)
    fleet.init_ledger(origin="example.com/agents")
    fleet.publish_ledger(tmp_path / "public")
    public = {entry["kind"]: entry for entry in published_entries(tmp_path / "public")}
    assert list(public) == ["start", "review", "parked", "approve", "done", "hold", "release", "key"]
    assert [public["approve"][name] for name in ("actor", "via", "name")] == ["approver", "declared", "pay"]
    assert [public["done"][name] for name in ("agent", "version", "owner")] == ["buyer", "7", "checkout"]
    assert public["done"]["code"] and public["done"]["worker"].startswith("worker-")
    assert public["done"]["head"] == sql(fleet, "SELECT head_hash FROM runs")[0][0].hex()
    assert public["done"]["run"] == public["approve"]["run"] and public["hold"]["hold"] == public["release"]["hold"]
    assert {entry.status for entry in fleet.ledger().entries} == {"verified"}


def test_a_marker_in_customers_data_appears_nowhere_in_the_published_files(fleet, url, world, tmp_path):
    fleet.init_ledger()
    a, b, c = (f"{MARKER}-{name}" for name in "abc")
    fleet.set_budget(MARKER, labels=f"who={MARKER}", usd=5, reason=MARKER)
    fleet.set_breaker(MARKER, reason=MARKER)
    fleet.set_limit(MARKER, uses=MARKER, at_once=9, each=MARKER, reason=MARKER)
    fleet.set_priority(MARKER, labels=f"who={MARKER}", level=1, reason=MARKER)
    fleet.take_turns(MARKER, reason=MARKER)
    for run, agent in ((a, buyer), (b, buyer), (c, troubled)):
        fleet.start(agent, MARKER, id=run, labels={"who": MARKER, MARKER: "yes"})
    fleet.send(c, MARKER, MARKER, id=MARKER)
    work(url, buyer, troubled)
    reviews = {review.run: review.id for review in fleet.reviews()}
    fleet.approve(reviews[a], {"price": MARKER * 2}, reason=MARKER)
    fleet.reject(reviews[b], reason=MARKER)
    fleet.resolve(c, happened=True, result=MARKER, reason=MARKER)
    work(url, buyer, troubled)
    fleet.resume(fleet.pause(a, labels=f"who={MARKER}", id=MARKER, reason=MARKER).hold, reason=MARKER)
    fleet.rewind(c, reason=MARKER)
    fleet.cancel(c, reason=MARKER)
    fleet.revoke_token(fleet.create_token("auditor", role="viewer", groups=[MARKER]).id, reason=MARKER)
    fleet.prune(older_than=0, reason=MARKER)
    with fleet._store.write() as tx:
        events.add(tx, fleet._actor, "from_a_later_release", name=MARKER, agent=MARKER)
    fleet.rotate_ledger_key(reason=MARKER)
    fleet.publish_ledger(folder := tmp_path / "public")

    kinds = {entry["kind"] for entry in published_entries(folder)}
    assert kinds >= {"budget_set", "send", "approve", "reject", "resolve", "failed", "rewind", "cancel", "prune"}
    assert sum(MARKER in repr(entry) for entry in fleet.ledger(limit=100).entries) > 25
    for path in folder.rglob("*"):
        data = str(path.relative_to(folder)).encode() + (path.read_bytes() if path.is_file() else b"")
        assert MARKER.encode() not in data and MARKER.encode().hex().encode() not in data, path


def test_equal_events_have_unrelated_digests_in_two_ledgers(tmp_path):
    found = []
    for name in "ab":
        fleet = becalm.Fleet(tmp_path / name / "fleet.db")
        fleet.start("anything", id="order-1")
        sql(fleet, "UPDATE events SET at = 0, data = '{}'")
        fleet.init_ledger()
        found.append(fleet.ledger(run="order-1").entries[0].public)
    assert {name for name in found[0] if found[0][name] != found[1][name]} == {"run", "kept", "event"}


def test_an_oversized_field_is_left_out_so_that_its_entry_fits_the_format(local, tmp_path):
    with local._store.write() as tx:
        events.add(tx, local._actor, "parked", agent="a", owner="x" * 70_000)
    local.publish_ledger(tmp_path / "public")
    assert published_entries(tmp_path / "public")[1].keys() == {"at", "kind", "actor", "via", "agent", "event"}


def test_many_workers_and_operators_leave_no_gap_and_no_fork(fleet, url, cli, tmp_path):
    cli.write("""
        from becalm.worker import sealing
        sealing.EVERY_S = 0.005

        @becalm.agent
        async def napper():
            await becalm.sleep("50ms")
    """)
    fleet.init_ledger()
    workers = [cli.worker("--concurrency", 3) for _ in range(3)]
    eventually(lambda: len(fleet.workers()) == 3)

    def operate(number):
        own = becalm.Fleet(url)
        for _ in range(15):
            own.start("napper")
            own.publish_ledger(tmp_path / f"public-{number % 2}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(operate, range(4)))
    eventually(lambda: fleet.status().runs.get("done") == 60)
    for worker in workers:
        worker.terminate()
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    assert not any("ledger" in worker.log.read_text() for worker in workers)

    numbers = [n for (n,) in sql(fleet, "SELECT n FROM events ORDER BY n")]
    assert sql(fleet, "SELECT place, event FROM ledger_entries ORDER BY place") == list(enumerate(numbers))
    with fleet._store.read() as tx:
        heads, hashes = [Head.parse(note, "") for note in tx.column("SELECT note FROM ledger_heads")], Stored(tx).tree
        assert len(heads) > 15 and all(hashes.root(head.size) == head.root for head in heads)
    for number in range(2):
        assert fleet.verify_ledger(against=tmp_path / f"public-{number}").journals == 60


def test_a_signer_that_loses_the_race_writes_nothing_and_tries_again(fleet, monkeypatch):
    fleet.init_ledger()
    add_events(fleet, 5)
    prepare = signing._signed

    def overtaken(*args):
        monkeypatch.setattr(signing, "_signed", prepare)
        with monkeypatch.context() as patch:
            patch.setattr(signing, "AT_ONCE", 2)
            signing.sign_some(fleet._store, args[-1])
        return prepare(*args)

    monkeypatch.setattr(signing, "_signed", overtaken)
    assert fleet.verify_ledger().size == 6
    assert sql(fleet, "SELECT size FROM ledger_heads ORDER BY size") == [(1,), (3,), (6,)]


def test_a_worker_signs_in_the_background(local, world):
    with working(local._store.url, buyer):
        local.start(buyer, "lamp", id="a")
        reaches(local, "a", "review")
        eventually(
            lambda: sql(local, "SELECT max(event) FROM ledger_entries") == sql(local, "SELECT max(n) FROM events")
        )


def test_pruning_a_run_and_using_its_id_again_breaks_nothing(fleet, url, world, tmp_path):
    fleet.init_ledger()
    for item in ("lamp", "sofa"):
        with fleet._store.write() as tx:
            tx.run("DELETE FROM pruned")  # Format 1 let an id be used again.
        fleet.start(buyer, item, id="a")
        work(url, buyer)
        approve_all(fleet)
        work(url, buyer)
        assert fleet.verify_ledger().journals == 1
        (tmp_path / item).write_text(fleet.receipt("a"))
        fleet.publish_ledger(tmp_path / "public")
        fleet.prune(older_than=0)
        assert fleet.verify_ledger(against=tmp_path / "public").journals == 0
    for item in ("lamp", "sofa"):
        assert fleet.verify_ledger(tmp_path / item).calls[0].args == {"item": item}
    (tmp_path / "pruned").write_text(fleet.receipt("a"))
    pruned = fleet.verify_ledger(tmp_path / "pruned")
    assert [entry.kind for entry in pruned.entries] == ["start", "review", "parked", "approve", "done", "prune"]
    assert pruned.calls == []


def test_without_the_key_everything_but_signing_works(fleet, tmp_path):
    key = fleet.init_ledger().public_key
    bring_back = take_key_away(fleet, tmp_path)
    add_events(fleet, 2)
    assert [entry.status for entry in fleet.ledger().entries] == ["unsigned", "unsigned", "verified"]
    assert fleet.publish_ledger(tmp_path / "public").unsigned == fleet.verify_ledger(key=key).unsigned == 2
    assert (fleet.init_ledger().public_key, fleet.init_ledger().key_file) == (key, None)
    with pytest.raises(Conflict, match="rotate --lost"):
        fleet.rotate_ledger_key()
    bring_back()
    assert fleet.publish_ledger(tmp_path / "public").added == 2


def test_the_private_key_is_kept_out_of_the_store_and_never_overwritten(local, tmp_path, monkeypatch):
    secret = key_file(local).read_bytes()
    assert stat.S_IMODE(key_file(local).stat().st_mode) == 0o600
    local._store.close()
    assert secret.strip()[-44:] not in (tmp_path / "local" / "fleet.db").read_bytes()
    assert not local.init_ledger().changed
    monkeypatch.setenv("BECALM_LEDGER_KEY", str(key_file(local)))
    other = becalm.Fleet(tmp_path / "other.db")
    other.init()
    with pytest.raises(Conflict, match="this store has none"):
        other.init_ledger()
    with pytest.raises(BadInput):
        other.init_ledger(origin="two words")
    with pytest.raises(NotFound, match="ledger init"):
        other.ledger()
    assert key_file(local).read_bytes() == secret


def test_the_first_public_key_verifies_everything_after_rotations(fleet, tmp_path):
    first, folder = fleet.init_ledger().public_key, tmp_path / "public"
    fleet.start("anything", id="a")
    (tmp_path / "before").write_text(fleet.receipt("a"))
    fleet.publish_ledger(tmp_path / "old")
    second, last = (fleet.rotate_ledger_key().public_key for _ in range(2))
    assert len({first, second, last}) == 3
    (tmp_path / "after").write_text(fleet.receipt("a"))
    fleet.publish_ledger(folder)
    for key in (first, second, last, None):
        assert fleet.verify_ledger(key=key, against=tmp_path / "old").size == 4
        assert fleet.verify_ledger(folder, key=key, against=tmp_path / "old").size == 4
        assert fleet.verify_ledger(tmp_path / "after", key=key).run == "a"
    assert fleet.verify_ledger(tmp_path / "before").public_key == first


def test_a_retired_key_signs_nothing_more(local):
    retired = key_file(local).read_bytes()
    local.rotate_ledger_key()
    key_file(local).write_bytes(retired)
    add_events(local, 1)
    assert local.verify_ledger().unsigned == 1


def test_a_lost_key_is_replaced_and_the_same_folder_goes_on(fleet, tmp_path):
    old, folder = fleet.init_ledger().public_key, tmp_path / "public"
    grow_to(fleet, 3)
    fleet.publish_ledger(folder)
    (tmp_path / "earlier").write_bytes((folder / "checkpoint").read_bytes())
    key_file(fleet).unlink()
    new = fleet.rotate_ledger_key(lost=True).public_key
    fleet.publish_ledger(folder)
    assert published_entries(folder)[-1].items() >= {"kind": "key", "key": new, "lost": True}.items()
    assert fleet.verify_ledger(folder, key=new, against=tmp_path / "earlier").size == 4
    with pytest.raises(NotVerified, match="lost and replaced"):
        fleet.verify_ledger(folder, key=old)


@pytest.mark.parametrize(
    ("action", "cut"),
    [
        ("init_ledger", (signing, "sign_now")),
        ("init_ledger", (keyfile.Key, "remember")),
        ("rotate_ledger_key", (signing, "sign_now")),
        ("rotate_ledger_key", (keys, "_put_in_place")),
    ],
)
def test_an_interrupted_change_of_key_is_finished_by_repeating_it(tmp_path, monkeypatch, action, cut):
    def interrupt(*_):
        raise KeyboardInterrupt

    fleet = becalm.Fleet(tmp_path / "fleet.db")
    fleet.init()
    first = None if action == "init_ledger" else fleet.init_ledger().public_key
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*cut, interrupt)
        getattr(fleet, action)()
    assert getattr(fleet, action)().key_file
    add_events(fleet, 1)
    assert fleet.verify_ledger(key=first).size == (3 if first else 2)
