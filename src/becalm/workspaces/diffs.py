"""How two sets of files differ, for a person to read."""

import difflib
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from becalm.workspaces.contents import Contents
from becalm.workspaces.files import LEFT_OUT, File, Files

MAX_FILE_BYTES, MAX_READ_BYTES, MAX_FILES = 2**20, 8 * 2**20, 1000
MAX_MATCHED_LINES = 3000
"""Matching lines takes quadratic time, so a longer stretch is shown as replaced whole."""
CONTEXT = 3

Kind = Literal["file", "folder", "link", "pipe", "socket", "rebuilt"]
_KINDS: dict[int, Kind] = {
    LEFT_OUT: "rebuilt",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
    stat.S_IFIFO: "pipe",
    stat.S_IFSOCK: "socket",
}


@dataclass(frozen=True)
class FileDiff:
    path: str
    change: Literal["added", "changed", "removed"]
    note: str | None
    """What the lines cannot show, such as a new mode or a link's target, or why there are none."""
    lines: list[str]
    """As in a unified diff, without its two header lines."""


def kind_of(file: File) -> Kind:
    return _KINDS.get(stat.S_IFMT(file.mode), "file")


def compare(contents: Contents, was: Files, now: Files) -> list[FileDiff]:
    """Return every path that differs in more than its time. A folder that came or went with its files is left out."""
    paths = sorted(path for path in was.keys() | now.keys() if _differs(was.get(path), now.get(path)))
    parents = {path.rpartition("/")[0] for path in paths}
    paths = [path for path in paths if path not in parents or (path in was and path in now)]
    read, room = set[str](), MAX_READ_BYTES
    for path in paths:
        sizes = [files[path].size for files in (was, now) if path in files]
        if max(sizes) <= MAX_FILE_BYTES and sum(sizes) <= room and len(read) < MAX_FILES:
            read.add(path)
            room -= sum(sizes)
    old, new = (contents.whole({path: files[path] for path in read & files.keys()}) for files in (was, now))
    return [
        _diff(path, was.get(path), now.get(path), (old.get(path, b""), new.get(path, b"")) if path in read else None)
        for path in paths
    ]


def _differs(was: File | None, now: File | None) -> bool:
    return was != now and (was is None or now is None or was.without_time() != now.without_time())


def _diff(path: str, was: File | None, now: File | None, data: tuple[bytes, bytes] | None) -> FileDiff:
    notes, lines = [], []
    before, after = (each and _describe(each) for each in (was, now))
    if before and after:
        notes += [f"was {before}, is {after}"] if before != after else []
    elif (only := before or after) != "a file with mode 644":
        notes.append(str(only))
    if (was.chunks if was else ()) != (now.chunks if now else ()):
        sizes = " to ".join(f"{each.size:,}" for each in (was, now) if each)
        if data is None:
            notes.append(f"NOT SHOWN, as it is too much for one diff: {sizes} bytes")
        elif b"\0" in data[0] or b"\0" in data[1]:
            notes.append(f"NOT SHOWN, as it is binary: {sizes} bytes")
        else:
            lines = list(_unified(*map(_lines, data)))
    return FileDiff(
        path, "added" if was is None else "removed" if now is None else "changed", "; ".join(notes) or None, lines
    )


def _describe(file: File) -> str:
    kind = kind_of(file)
    return f"a link to {file.target}" if kind == "link" else f"a {kind} with mode {stat.S_IMODE(file.mode):o}"


def _lines(data: bytes) -> list[str]:
    *whole, rest = data.decode(errors="surrogateescape").split("\n")
    return [f"{line}\n" for line in whole] + [rest] * bool(rest)


def _unified(old: list[str], new: list[str]) -> Iterator[str]:
    start = max(0, _same(old, new) - CONTEXT)
    end = max(0, _same(old[start:][::-1], new[start:][::-1]) - 2 * CONTEXT)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if len(old) + len(new) > MAX_MATCHED_LINES:
        hunks = [[("replace", 0, len(old), 0, len(new))]]
    else:
        hunks = list(map(list, difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT)))
    for hunk in hunks:
        (_, a, _, b, _), (_, _, a_end, _, b_end) = hunk[0], hunk[-1]
        yield f"@@ -{start + a + (a_end > a)},{a_end - a} +{start + b + (b_end > b)},{b_end - b} @@"
        for how, a, a_end, b, b_end in hunk:
            yield from _marked(" " if how == "equal" else "-", old[a:a_end])
            yield from _marked("+", () if how == "equal" else new[b:b_end])


def _same(old: list[str], new: list[str]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False)))


def _marked(mark: str, lines: "list[str] | tuple[()]") -> Iterator[str]:
    for line in lines:
        yield mark + line.removesuffix("\n")
        if not line.endswith("\n"):
            yield "\\ No newline at end of file"
