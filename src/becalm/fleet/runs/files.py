"""The files of a run's workspace, as its latest recorded call left them."""

import io
import stat
import tarfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from becalm.fleet.actions import Operator
from becalm.fleet.runs import bundles
from becalm.journal.history import History
from becalm.model.errors import BadInput, NotFound, Refused
from becalm.model.names import check_id, shell, visible
from becalm.store import reviews
from becalm.workspaces import diffs
from becalm.workspaces.contents import Contents, Damaged
from becalm.workspaces.diffs import FileDiff, Kind, kind_of
from becalm.workspaces.files import Files, present, without_git
from becalm.workspaces.folder import Folder

MAX_DOWNLOAD_BYTES = 512 * 2**20
_TAR_TYPES = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE, "pipe": tarfile.FIFOTYPE}


@dataclass(frozen=True)
class FileInfo:
    path: str
    kind: Kind
    """A folder that is `rebuilt` is not stored."""
    mode: str
    size: int
    target: str | None
    """Of a link."""


@dataclass(frozen=True)
class Diff:
    run: str
    files: list[FileDiff]


def files(op: Operator, run: str, folder: str = "", *, recursive: bool = False) -> list[FileInfo]:
    """What a folder of the run's workspace holds, by name. With `recursive`, all that is below it."""
    with _opened(op, run) as (contents, history):
        found = contents.files(history.files.lists())
    path = _find(run, found, folder) if folder.strip("./") else ""
    if path and not found[path].is_folder:
        listed = [path]
    else:
        below = (each for each in found if each.startswith(f"{path}/" if path else ""))
        listed = [each for each in below if recursive or each.rpartition("/")[0] == path]
    return [
        FileInfo(path, kind, f"{stat.S_IMODE(file.mode):03o}", file.size, file.target if kind == "link" else None)
        for path in sorted(listed, key=lambda path: path.split("/"))
        for file in [found[path]]
        for kind in [kind_of(file)]
    ]


def file(op: Operator, run: str, path: str) -> bytes:
    """The content of one file of the run's workspace."""
    with _opened(op, run) as (contents, history):
        found = contents.files(history.files.lists())
        path = _find(run, found, path)
        if (kind := kind_of(found[path])) != "file":
            raise BadInput(f"{visible(path)} is no plain file ({kind}). See: becalm files {shell(run)} {shell(path)}")
        return _downloaded(run, contents, {path: found[path]})[path]


def archive(op: Operator, run: str) -> bytes:
    """All the files of the run's workspace, as a tar file."""
    with _opened(op, run) as (contents, history):
        found = contents.files(history.files.lists())
        data = _downloaded(run, contents, found)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for path, each in sorted(found.items()):
            if (kind := _TAR_TYPES.get(kind_of(each))) is not None:
                info, content = tarfile.TarInfo(f"workspace/{path}"), data.pop(path)
                info.type, info.mode, info.mtime = kind, stat.S_IMODE(each.mode), each.mtime_ns / 1e9
                info.size, info.linkname = len(content), each.target
                tar.addfile(info, io.BytesIO(content))
    return packed.getvalue()


def copy_files(op: Operator, run: str, to: str | Path) -> int:
    """Write the run's workspace into a folder that is new or empty. Returns the number of paths."""
    return copy_from(bundles.from_store(op, run), to)


def copy_from(bundle: bundles.Bundle, to: str | Path) -> int:
    with _reading(bundle) as (contents, history):
        found = contents.files(history.files.lists())
        with writing_to(Path(to)) as folder:
            Folder(folder).restore(found, contents)
    return len(found)


def diff(op: Operator, run: str, *, call: int | None = None, review: str | None = None) -> Diff:
    """How the run's files differ from those that it began with, `.git` aside.

    With `call`, what the call of that number changed. With `review`, the files that the reviewed call would start with.
    """
    if call is not None and review is not None:
        raise BadInput("A diff is of a call or of a review. Give one of the two.")
    with _opened(op, run) as (contents, history):
        if review is not None:
            was, now = (present(contents.load(digest)) for digest in _of_review(op, run, review))
        else:
            series = (history.files.seed, history.files.lists()) if call is None else _around(run, history, call)
            was, now = (without_git(contents.files(lists)) for lists in series)
        return Diff(run, diffs.compare(contents, was, now))


@contextmanager
def writing_to(folder: Path) -> Iterator[Path]:
    """Gives the folder for a copy of a workspace. A restore removes whatever else is there, so nothing may be."""
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise BadInput(f"{folder} is not an empty folder. Name a new one.")
        yield folder.resolve()
    except OSError as error:
        raise BadInput(f"Cannot write to {folder}: {error.strerror}. Check the path and the free space.") from None


def _opened(op: Operator, run: str) -> AbstractContextManager[tuple[Contents, History]]:
    return _reading(bundles.from_store(op, run))


@contextmanager
def _reading(bundle: bundles.Bundle) -> Iterator[tuple[Contents, History]]:
    run, history = bundle.checkpoint.run.id, bundle.checkpoint.decided_history()
    if not history.files.ever:
        raise NotFound(f"Run {run} has no workspace. See what it has: becalm show {shell(run)}")
    try:
        yield Contents(bundle.fetch), history
    except Damaged as error:
        raise Refused(f"The checkpoint of {run} is damaged: {error}. Restore it from a backup.") from None


def _find(run: str, found: Files, given: str) -> str:
    """A name that cannot be typed may be given as listings show it."""
    path = given.removeprefix("./").rstrip("/")
    if (known := path if path in found else next((each for each in found if visible(each) == path), None)) is None:
        raise NotFound(f"Run {run} has no file {visible(given)}. See what it has: becalm files {shell(run)}")
    return known


def _downloaded(run: str, contents: Contents, wanted: Files) -> dict[str, bytes]:
    if sum(each.size for each in wanted.values()) > MAX_DOWNLOAD_BYTES:
        raise BadInput(
            f"That is over {MAX_DOWNLOAD_BYTES >> 20} MiB. Copy them instead: becalm files {shell(run)} --to FOLDER"
        )
    return contents.whole(wanted)


def _around(run: str, history: History, number: int) -> tuple[list[str], list[str]]:
    """Return the lists of changes up to a call, without its own and with them."""
    record = next((each for each in history.records.values() if each.number == number), None)
    if record is None:
        raise NotFound(f"Run {run} has no call number {number}. See its calls: becalm show {shell(run)}")
    if (own := history.files.by_call.get(record.id)) is None:
        return [], []
    before = history.files.until(record.id).lists(before=record.id)
    return before, [*before, own["changes"]]


def _of_review(op: Operator, run: str, review: str) -> tuple[str, str]:
    with op.store.read() as tx:
        row = reviews.get(tx, check_id(review, "review id"))
    if row is None or row.run_id != run or "files" not in row.request:
        raise NotFound(
            f"Run {run} has no review {review} that shows files. See its reviews: becalm reviews {shell(run)}"
        )
    return row.request["files"]["was"], row.request["files"]["now"]
