"""Published folders and receipts: making them, and checking them with nothing but the public key."""

import itertools
import json
import os
import shutil

import pytest
from support.embedded import work
from support.ledgers import approve_all, buyer, grow_to, key_file, rewrite_journal, sql

import becalm
from becalm.errors import BadInput, BecalmError, NotFound, NotVerified


@pytest.fixture
def outsider(tmp_path):
    return becalm.Fleet(tmp_path / "nowhere" / "fleet.db")


@pytest.fixture
def receipt(local, world):
    for id in "ab":
        local.start(buyer, "lamp", id=id)
    work(local._store.url, buyer)
    approve_all(becalm.Fleet(local._store.url, actor="approver"))
    work(local._store.url, buyer)
    return json.loads(local.receipt("a"))


def files_in(folder):
    return {str(path.relative_to(folder)): path.stat().st_ino for path in folder.rglob("*") if path.is_file()}


def test_publishing_again_writes_only_what_is_new(local, tmp_path):
    folder = tmp_path / "public"
    grow_to(local, 300)
    local.publish_ledger(folder)
    before = files_in(folder)
    assert local.publish_ledger(folder).added == 0 and files_in(folder) == before
    grow_to(local, 515)
    assert local.publish_ledger(folder).added == 215
    after = files_in(folder)
    assert {name for name in before if after.get(name) == before[name]} == {
        "tile/0/000",
        "tile/entries/000",
        "tile/1/000.p/1",
    }
    assert before.keys() - after.keys() == {"tile/0/001.p/44", "tile/entries/001.p/44"}


def test_publishing_can_be_cut_off_at_any_write(local, outsider, tmp_path, monkeypatch):
    grow_to(local, 250)
    key = local.publish_ledger(tmp_path / "start").public_key
    grow_to(local, 520)
    local.rotate_ledger_key()
    sizes, replace = [], os.replace
    for cut in itertools.count():
        folder, writes = shutil.copytree(tmp_path / "start", tmp_path / f"cut-{cut}"), itertools.count()

        def failing(*paths, cut=cut, writes=writes):
            if next(writes) == cut:
                raise OSError(28, "No space left on device")
            replace(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", failing)
            try:
                local.publish_ledger(folder)
                break
            except BecalmError as error:
                assert "No space left" in str(error)
        sizes.append(outsider.verify_ledger(folder, key=key).size)
        local.publish_ledger(folder)
        assert outsider.verify_ledger(folder, key=key, against=tmp_path / "start").size == 521
        assert not list(folder.rglob(".*"))
    assert sizes == [250] * 9


def test_nothing_is_published_from_a_changed_store(local, tmp_path):
    grow_to(local, 300)
    sql(local, "UPDATE ledger_entries SET body = ? WHERE place = 280", b"{}")
    with pytest.raises(NotVerified, match="Entry 280"):
        local.publish_ledger(tmp_path / "public")
    assert files_in(tmp_path / "public") == {}


def test_a_folder_that_is_not_this_ledgers_is_left_alone(local, tmp_path):
    other = becalm.Fleet(tmp_path / "other" / "fleet.db")
    other.init()
    other.init_ledger()
    other.publish_ledger(tmp_path / "theirs")
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "checkpoint").write_text("weights")
    for folder, error in (("theirs", NotVerified), ("model", NotVerified), ("local", BadInput), ("", BadInput)):
        before = files_in(tmp_path / folder)
        with pytest.raises(error):
            local.publish_ledger(tmp_path / folder)
        assert files_in(tmp_path / folder) == before
    with pytest.raises(BecalmError, match="Cannot write"):
        local.publish_ledger(tmp_path / "model" / "checkpoint")
    with pytest.raises(NotVerified, match="another ledger's"):
        local.verify_ledger(tmp_path / "theirs")
    with pytest.raises(NotVerified, match="another ledger's"):
        local.verify_ledger(against=tmp_path / "theirs")


def test_any_damage_to_any_published_file_fails_verification(local, outsider, tmp_path):
    grow_to(local, 260)
    key = local.publish_ledger(folder := tmp_path / "public").public_key
    assert len(files_in(folder)) == 7
    for name in files_in(folder):
        good = (path := folder / name).read_bytes()
        flipped = good[:20] + bytes([good[20] ^ 1]) + good[21:]
        for bad in (flipped, good[:-3], good + b"\0", b"", b"\xff" * 100, b"[" * 100_000):
            path.write_bytes(bad)
            with pytest.raises(NotVerified):
                outsider.verify_ledger(folder, key=key)
        path.unlink()
        if name != "keys.json":
            os.mkfifo(path)
            with pytest.raises(NotVerified, match=r"missing|no file"):
                outsider.verify_ledger(folder, key=key)
            path.unlink()
        path.write_bytes(good)
    bundle = folder / "tile/entries/001.p/4"
    bundle.write_bytes(bundle.read_bytes().replace(b'"w257"', b'"w999"'))
    with pytest.raises(NotVerified, match="Entry 258 "):
        outsider.verify_ledger(folder, key=key)


def test_a_witnesss_signature_and_a_mirror_without_the_key_list_are_accepted(local, outsider, tmp_path):
    key = local.publish_ledger(folder := tmp_path / "public").public_key
    with (folder / "checkpoint").open("a") as note:
        note.write("\N{EM DASH} example.com/witness AAAAAAAAAAAA\n")
    (folder / "keys.json").unlink()
    (tmp_path / "key.txt").write_text(f"{key}\n")
    assert outsider.verify_ledger(folder, key=str(tmp_path / "key.txt")).size == 1


def test_only_a_keys_first_signature_is_checked(local, outsider, tmp_path):
    key = local.publish_ledger(folder := tmp_path / "public").public_key
    text, _, line = (folder / "checkpoint").read_text().partition("\n\n")
    forged = line[:-20] + line[-20:-4][::-1] + line[-4:]
    (folder / "checkpoint").write_text(f"{text}\n\n{forged}{line}")
    with pytest.raises(NotVerified, match="not signed by"):
        outsider.verify_ledger(folder, key=key)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_key_files_may_be_saved_again_on_windows(local, tmp_path, encoding):
    first = local.publish_ledger(folder := tmp_path / "public").public_key
    local.rotate_ledger_key()
    local.publish_ledger(folder)
    (tmp_path / "key.txt").write_text(first)
    for path in (tmp_path / "key.txt", folder / "keys.json", key_file(local)):
        path.write_text(f"{path.read_text()} \n\n", encoding, newline="\r\n")
    assert local.verify_ledger(folder, key=str(tmp_path / "key.txt")).size == local.verify_ledger().size == 2


def test_no_damaged_line_of_a_private_key_is_passed_over(local):
    local.rotate_ledger_key()
    good = key_file(local).read_text() + f"takes-over {'ab' * 32}\n"
    key_file(local).write_text(good)
    assert local.ledger().pinned
    for bad in (good[:-3], good.replace("former", "formed"), good.replace("takes-", "take-"), good + good):
        key_file(local).write_text(bad)
        with pytest.raises(BecalmError, match="not a ledger's private key"):
            local.ledger()


def test_verifying_a_file_needs_a_key_from_elsewhere(local, outsider, tmp_path):
    key = local.publish_ledger(folder := tmp_path / "public").public_key
    for given in (None, "", key[:-1], key.replace("+", "+0", 1), str(key_file(local)), "x" * 10_000, "\0"):
        with pytest.raises(BadInput) as caught:
            outsider.verify_ledger(folder, key=given)
        assert "PRIVATE" not in str(caught.value)
    for path in (tmp_path / "absent", "", "\0", "x" * 300):
        with pytest.raises(BadInput):
            outsider.verify_ledger(path, key=key)
    assert not (tmp_path / "nowhere").exists()


def test_a_receipt_proves_offline_what_a_run_did_and_who_approved_it(local, outsider, receipt, tmp_path):
    (path := tmp_path / "receipt.json").write_text(json.dumps(receipt))
    found = outsider.verify_ledger(path, key=local.ledger().public_key)
    assert [(call.name, call.result) for call in found.calls] == [
        ("quote", "price of lamp"),
        ("pay", "paid price of lamp"),
    ]
    assert [(e.actor, e.data["name"]) for e in found.entries if e.kind == "approve"] == [("approver", "pay")]
    assert {entry.run for entry in found.entries} == {"a"} and found.entries[-1].public["owner"] == "checkout"


def test_a_changed_or_foreign_receipt_fails(local, outsider, receipt, tmp_path):
    text, entries, other = json.dumps(receipt), receipt["entries"], json.loads(local.receipt("b"))
    wrong = [None, 1, "", "x", [], [None], [{}], {}, "\ud800"]
    changed = [
        *(text.replace(old, new) for old, new in (("approver", "somebody"), ("paid price", "paid twice"))),
        *(text[:-5], "", "[]", "[" * 100_000, "9" * 5000, receipt["checkpoint"]),
        receipt | {"run": "b"},
        receipt | {"journal": receipt["journal"][:-1]},
        receipt | {"journal": [*receipt["journal"], "{}"]},
        receipt | {"entries": entries[:-1]},
        receipt | {"entries": entries[::-1]},
        receipt | {"entries": [entries[0], *entries]},
        receipt | {"entries": sorted([*entries, other["entries"][3]], key=lambda entry: entry["index"])},
        receipt | {"entries": [entries[0] | {"event": entries[0]["event"].replace("tester", "x")}, *entries[1:]]},
        *(receipt | {name: value} for name in receipt for value in wrong),
        *(
            receipt | {"entries": [entries[0] | {name: value}, *entries[1:]]}
            for name in entries[0]
            for value in [-1, *wrong[2:], None]
        ),
    ]
    key, path = local.ledger().public_key, tmp_path / "receipt.json"
    for bad in changed:
        path.write_text(bad if isinstance(bad, str) else json.dumps(bad))
        with pytest.raises(NotVerified):
            outsider.verify_ledger(path, key=key)
    with pytest.raises(NotVerified, match="not a receipt"):
        outsider.verify_ledger(tmp_path / "local" / "fleet.db", key=key)
    os.truncate(path, 1 << 30)
    with pytest.raises(BadInput, match="larger than a receipt"):
        outsider.verify_ledger(path, key=key)


def test_no_receipt_is_given_for_a_rewritten_or_unknown_run(local, receipt):
    rewrite_journal(local, "a", b"paid price", b"paid twice")
    with pytest.raises(NotVerified):
        local.receipt("a")
    with pytest.raises(NotFound):
        local.receipt("nobody")
