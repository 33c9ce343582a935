"""The published formats, checked by Go's sumdb/tlog and sumdb/note."""

import json
import os
import shutil
import subprocess
from base64 import b64encode
from pathlib import Path

import pytest
from support.ledgers import grow_to
from support.postgres import missing

from becalm.ledger.layout import Folder, tile_path

GOPATH = Path("/usr/share/gocode")
SIZES = [1, 2, 3, 255, 256, 257, 511, 512, 513, 65_535, 65_536, 65_537]


@pytest.fixture(scope="module")
def go(tmp_path_factory):
    if not shutil.which("go") or not (GOPATH / "src/golang.org/x/mod/sumdb").exists():
        missing("Go's sumdb", "apt-get install golang-go golang-golang-x-mod-dev")
    built = tmp_path_factory.mktemp("go")
    env = os.environ | {"GO111MODULE": "off", "GOPATH": str(GOPATH), "GOCACHE": str(built), "CGO_ENABLED": "0"}
    subprocess.run(
        ["go", "build", "-o", built / "verifier", Path(__file__).with_name("verifier.go")], env=env, check=True
    )
    return lambda **asked: subprocess.run([built / "verifier"], input=json.dumps(asked), capture_output=True, text=True)


def encoded(proof):
    return [b64encode(hash).decode() for hash in proof]


def test_go_verifies_tiles_and_proofs_on_both_sides_of_each_tile_boundary(local, tmp_path, go):
    folder, heads = tmp_path / "public", []
    for size in SIZES:
        grow_to(local, size)
        key = local.publish_ledger(folder).public_key
        published = Folder(folder)
        heads.append(published.head)
        places = {0, size // 2, size - 1} | {place for place in (255, 256, 65_535) if place < size}
        done = go(
            folder=str(folder),
            key=key,
            included=[{"index": at, "proof": encoded(published.tree.inclusion(at))} for at in places],
            earlier=[
                {"checkpoint": old.note.decode(), "proof": encoded(published.tree.consistency(old.size))}
                for old in heads
            ],
        )
        assert (done.stderr, done.stdout.split()) == ("", [str(size), str(len(places)), str(len(heads))])
    assert local.verify_ledger(folder, key=key).size == local.verify_ledger(against=folder).size == SIZES[-1]


def test_go_accepts_a_receipts_proof_and_refuses_what_is_wrong(local, tmp_path, go):
    local.start("anything", id="a")
    grow_to(local, 300)
    folder = tmp_path / "public"
    asked = {"folder": str(folder), "key": local.publish_ledger(folder).public_key}
    (entry,) = json.loads(local.receipt("a"))["entries"]
    assert go(**asked, included=[entry]).stdout.split() == ["300", "1", "0"]
    assert "invalid transparency proof" in go(**asked, included=[entry | {"index": 2}]).stderr
    assert "no verifiable signatures" in go(**asked | {"key": local.rotate_ledger_key().public_key}).stderr
    bundle = folder / "tile/entries/000"
    bundle.write_bytes(bundle.read_bytes().replace(b"tester", b"nobody", 1))
    assert "do not lead to the root" in go(**asked).stderr


def test_long_tile_numbers_are_split_as_the_format_says():
    assert tile_path(0, 999, 256) == "tile/0/999"
    assert tile_path(1, 1000, 7) == "tile/1/x001/000.p/7"
    assert tile_path(None, 1_234_067, 256) == "tile/entries/x001/x234/067"
