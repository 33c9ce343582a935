"""A folder's files go into objects and come back, with no run around them."""

import json
import os
import random
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import pytest
from support.files import listing

from becalm.errors import Unstorable
from becalm.workspaces import scanning
from becalm.workspaces.contents import CHUNK_BYTES, Contents, Damaged, digest_of
from becalm.workspaces.files import File, changes_between, with_changes
from becalm.workspaces.folder import Folder, remove


class Shelf(dict):
    def contents(self):
        return Contents(self.get, lambda objects, large: self.update(objects))

    @property
    def size(self):
        return sum(map(len, self.values()))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a").mkdir()
    return Folder(tmp_path / "a")


def test_a_change_within_one_tick_of_the_clock_that_keeps_the_size_is_seen(folder, monkeypatch):
    """As on a file system whose times move once an hour."""
    real = os.lstat

    def coarse(*args, **options):
        found = real(*args, **options)
        return os.stat_result(found, {"st_mtime_ns": 0, "st_ctime_ns": 0})

    monkeypatch.setattr(os, "lstat", coarse)
    contents, seen = Shelf().contents(), []
    for text in ("one", "two"):
        (folder.path / "f").write_text(text)
        seen.append(folder.scan(contents.add)["f"].chunks)
    assert seen == [(digest_of(b"one"),), (digest_of(b"two"),)]


def test_a_change_that_puts_the_time_back_is_seen_and_an_unchanged_file_is_not_read(folder, monkeypatch):
    monkeypatch.setattr(Folder, "_now", lambda self: 2**63)
    file, read = folder.path / "f", []
    file.write_text("one")
    (folder.path / "other").write_text("other")
    folder.scan(digest_of)
    was = file.stat()
    while file.stat().st_ctime_ns == was.st_ctime_ns:
        file.write_text("two")
        os.utime(file, ns=(was.st_atime_ns, was.st_mtime_ns))
    folder.scan(lambda chunk: read.append(chunk) or digest_of(chunk))
    assert read == [b"two"]


def test_content_is_stored_once_and_a_large_file_costs_only_the_part_that_changed(folder, tmp_path):
    shelf = Shelf()
    contents, data = shelf.contents(), random.Random(1).randbytes(6 * CHUNK_BYTES + 5)
    for name in ("big", "copy"):
        (folder.path / name).write_bytes(data)
    first = folder.scan(contents.add)
    lists = [contents.save(first)]
    assert len(data) < shelf.size < len(data) * 1.01
    with (folder.path / "big").open("ab") as file:
        file.write(b"more")
    before = shelf.size
    lists.append(contents.save(changes_between(first, folder.scan(contents.add))))
    assert shelf.size - before < 2000
    again = shelf.contents()
    Folder(tmp_path / "b").restore(again.files(lists), again)
    assert listing(tmp_path / "b") == listing(folder.path)


def _disturb(root, rng):
    path = root.joinpath(*rng.choices("abc", k=rng.randint(1, 3)))
    if any(each.is_symlink() or each.is_file() for each in path.parents if each.is_relative_to(root)):
        return
    if rng.random() < 0.5:
        remove(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() and not path.is_symlink():
        path.chmod(rng.choice([0o755, 0o700]))
        return
    path.unlink(missing_ok=True)
    match rng.randrange(5):
        case 0:
            path.mkdir()
        case 1:
            path.symlink_to(root.parent / "outside")
        case 2 | 3:
            path.write_text(rng.choice(["", "x", "y"]))
            path.chmod(rng.choice([0o600, 0o755]))


@pytest.mark.parametrize("seed", range(5))
def test_any_earlier_state_comes_back_over_any_other_and_nothing_outside_is_touched(folder, tmp_path, seed):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "a").write_text("mine")
    rng, shelf, lists, states = random.Random(seed), Shelf(), [], []
    contents = shelf.contents()
    for _ in range(30):
        before = folder.files
        _disturb(folder.path, rng)
        lists.append(contents.save(changes_between(before, folder.scan(contents.add))))
        states.append(listing(folder.path))
    for number in rng.sample(range(30), 15):
        _disturb(folder.path, rng)
        again = shelf.contents()
        folder.restore(again.files(lists[: number + 1]), again)
        assert listing(folder.path) == states[number]
        folder.restore(again.files(rng.sample(lists, 10)), again)  # As a rewind among parallel branches may leave.
    assert listing(tmp_path / "outside") == {"a": ("-rw-r--r--", b"mine")}


def test_no_path_leads_through_a_link():
    link, file = File(0o120000, target="/etc"), File(0o100644)
    assert with_changes({}, [{"a": link, "a/b/passwd": file}]) == {"a": link}


@pytest.mark.parametrize("path", ["../up", "/root", "a//b", "", "a/./b", "a\0"])
def test_a_list_with_a_path_that_leaves_the_folder_is_refused(path):
    data = zlib.compress(json.dumps({"files": {path: File(0o100644)}, "packs": {}}).encode())
    with pytest.raises(Damaged, match="cannot be read"):
        Contents(lambda digest: data).load(digest_of(data))


@pytest.mark.parametrize(("limit", "value", "said"), [("MAX_PATHS", 3, "3 paths"), ("MAX_BYTES", 10, "GiB")])
def test_past_a_limit_no_file_is_read_and_the_largest_folder_is_named(folder, monkeypatch, limit, value, said):
    monkeypatch.setattr(scanning, limit, value)
    (folder.path / "build").mkdir()
    for name in "abcd":
        (folder.path / "build" / name).write_text("four")
    with pytest.raises(Unstorable, match=f"{said}, and this has more, most of it in build"):
        folder.scan(pytest.fail)


SHUT_OUT = """
import os, sys
from pathlib import Path
from becalm.workspaces.contents import Contents
from becalm.workspaces.folder import Folder, remove
if os.geteuid() == 0:
    os.setuid(65534)
shelf, root = {}, Path(sys.argv[1])
contents = Contents(shelf.get, lambda objects, large: shelf.update(objects))
(root / "a/shut/inner").mkdir(parents=True)
(root / "a/shut/inner/file").write_text("kept")
for path, mode in (("shut/inner/file", 0), ("shut/inner", 0o555), ("shut", 0)):
    (root / "a" / path).chmod(mode)
first, second = Folder(root / "a"), Folder(root / "b")
files = first.scan(contents.add)
contents.save(files)
second.restore(files, contents)
assert Folder(root / "b").scan(contents.add) == Folder(root / "a").scan(contents.add) == files
first.restore({}, contents)
remove(root / "b")
print(files["shut/inner/file"].size, os.listdir(root), os.listdir(root / "a"))
"""


def test_modes_that_shut_the_owner_out_are_kept_for_a_user_who_is_not_root():
    with tempfile.TemporaryDirectory() as root:
        Path(root).chmod(0o777)
        done = subprocess.run([sys.executable, "-c", SHUT_OUT, root], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("4 ['a'] []\n", "")
