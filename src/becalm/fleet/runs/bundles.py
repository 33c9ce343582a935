"""A run's checkpoint as one JSON file, which replays with no store."""

import json
import re
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from becalm.fleet.actions import Operator
from becalm.fleet.runs import seal_checks
from becalm.journal.chain import BrokenChain, NewerRelease
from becalm.model.errors import BadInput, Refused
from becalm.model.names import check_id
from becalm.store.budgets import spend
from becalm.store.holds import holds
from becalm.store.runs import checkpoints, contents, runs
from becalm.store.runs.checkpoints import Checkpoint
from becalm.store.runs.runs import RunRow
from becalm.workspaces.contents import Contents, Damaged, Fetch
from becalm.workspaces.files import present

FORMAT, VERSION = "becalm-bundle", 1
MAX_BYTES = 512 * 2**20
# Any of its keys may come first, since tools and databases that hold JSON reorder them.
_OPENING = re.compile(rb'\s*\{\s*"(format|version|run|spend|decisions|journal|files|digest)"')
_PEEK_BYTES = 256
_ROW = ("id", "agent", "labels", "ancestors", "status", "because", "cancel", "calls", "base_seq", "head_seq")


@dataclass(frozen=True)
class Bundle:
    checkpoint: Checkpoint
    spend: dict[str, dict[str, int]]
    """By call name: picodollars, tokens, calls, and how many of those were charged an estimate."""
    fetch: Fetch = field(compare=False)
    """Gives the stored objects of its workspace."""


def export(op: Operator, run: str) -> bytes:
    """The run's checkpoint as a JSON file for `becalm replay`. It holds every recorded value, and its files."""
    bundle = from_store(op, run)
    checkpoint, row = bundle.checkpoint, bundle.checkpoint.run
    content = {
        "format": FORMAT,
        "version": VERSION,
        "run": {**{name: getattr(row, name) for name in _ROW}, "head_hash": row.head_hash.hex()},
        "spend": bundle.spend,
        "decisions": [entry for _, entry in checkpoint.decisions],
        # As text, because the hashes are of these very bytes.
        "journal": [
            {"seq": seq, "hash": hash.hex(), "entry": body.decode(errors="surrogateescape")}
            for seq, body, hash in checkpoint.links
        ],
    }
    if objects := _objects(bundle):
        content["files"] = {digest: b64encode(data).decode() for digest, data in objects.items()}
    data = json.dumps({**content, "digest": _digest(content)}, indent=1).encode() + b"\n"
    if len(data) > MAX_BYTES:
        raise _too_large(row)
    return data


def _objects(bundle: Bundle) -> dict[str, bytes]:
    """Return what a replay fetches to validate the run's files."""
    run, objects, room = bundle.checkpoint.run, {}, MAX_BYTES * 3 // 4

    def fetch(digest: str) -> bytes | None:
        nonlocal room
        if (data := bundle.fetch(digest)) is not None and digest not in objects:
            objects[digest], room = data, room - len(data)
        if room < 0:
            raise _too_large(run)
        return data

    stored, changes = Contents(fetch), bundle.checkpoint.decided_history().files
    try:
        # Every state, and not just the last: other code may go back to an earlier one, if a rewind waits.
        for files in changes.by_call.values():
            stored.verify(present(stored.load(files["changes"])))
    except Damaged as error:
        raise Refused(f"The checkpoint of {run.id} is damaged: {error}. Restore it from a backup.") from None
    return objects


def _too_large(run: RunRow) -> BadInput:
    return BadInput(f"The bundle of {run.id} would be over {_limit()}. Replay it from the store instead.")


def from_store(op: Operator, run: str) -> Bundle:
    checkpoint, spent = checkpoint_of(op, run)
    return Bundle(checkpoint, spent, partial(stored_object, op, checkpoint.run.n))


def checkpoint_of(op: Operator, run: str) -> tuple[Checkpoint, dict[str, dict[str, int]]]:
    """With what the run has spent."""
    keys = seal_checks.own_keys(op.store)
    with op.store.read() as tx:
        row = runs.get(tx, check_id(run, "run id"), holds.merged(tx))
        (checkpoint,) = checkpoints.load(tx, seal_checks.checked(tx, keys, [row]))
        totals = spend.totals(tx, "name", run=row.n)
    try:
        checkpoint.decided_history()
    except BrokenChain as error:
        raise Refused(f"The checkpoint of {row.id} is damaged: {error}. Restore its rows from a backup.") from None
    spent = {str(name): {**each.cost._asdict(), "estimated": each.estimated} for name, each in totals.items()}
    return checkpoint, spent


def checkpoints_of(op: Operator, numbers: list[int]) -> list[Checkpoint]:
    keys = seal_checks.own_keys(op.store)
    with op.store.read() as tx:
        return checkpoints.load(tx, seal_checks.checked(tx, keys, runs.with_numbers(tx, numbers)))


def stored_object(op: Operator, run: int, digest: str) -> bytes | None:
    """Return a stored object of the run's workspace."""
    with op.store.read() as tx:
        found = contents.find(tx, run, digest)
    return contents.fetched(found)


def from_file(path: Path) -> Bundle:
    """Raises BadInput for a file that is no bundle of this release's, and Refused for one that is damaged."""
    data = _read(path)
    try:
        content = json.loads(data)
    except (ValueError, RecursionError):
        raise _damaged(path, "it is cut short, or is no longer JSON") from None
    if content.get("format") != FORMAT:
        raise _not_a_bundle(path)
    if (version := content.get("version")) != VERSION and type(version) is int:
        raise BadInput(
            f"{path} is a version {version} bundle, and this release reads version {VERSION}. "
            "Replay it with the release that exported it."
        )
    try:
        digest = content.pop("digest")
        bundle = _bundle(content)
        whole = digest == _digest(content)
        bundle.checkpoint.decided_history()
    except NewerRelease:
        if whole:
            raise
    except BrokenChain as error:
        raise _damaged(path, str(error)) from None
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        raise _damaged(path, "a part of it is missing or malformed") from None
    if not whole:
        raise _damaged(path, "its content does not match its digest")
    return bundle


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            start = file.read(_PEEK_BYTES)
            # PowerShell's `>` writes UTF-16 with a byte order mark, which `json` reads.
            if not _OPENING.match(start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")):
                raise _not_a_bundle(path)
            data = b"" if path.stat().st_size > MAX_BYTES else start + file.read(MAX_BYTES)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if not 0 < len(data) <= MAX_BYTES:
        raise BadInput(f"{path} is over {_limit()}, which no bundle is. Export the run again.")
    return data


def _bundle(content: dict[str, Any]) -> Bundle:
    given = content["run"]
    row = RunRow(**{name: given[name] for name in _ROW}, head_hash=bytes.fromhex(given["head_hash"]))
    links = [
        (each["seq"], each["entry"].encode(errors="surrogateescape"), bytes.fromhex(each["hash"]))
        for each in content["journal"]
    ]
    objects = {digest: b64decode(data) for digest, data in content.get("files", {}).items()}
    return Bundle(Checkpoint(row, links, list(enumerate(content["decisions"]))), content["spend"], objects.get)


def _digest(content: dict[str, Any]) -> str:
    """Covers what the chain does not. It shows damage, and is no signature."""
    return sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _not_a_bundle(path: Path) -> BadInput:
    return BadInput(f"{path} is not a becalm bundle. Make one with: becalm export RUN > FILE")


def _damaged(path: Path, why: str) -> Refused:
    return Refused(f"The bundle {path} is damaged: {why}. Nothing was replayed. Export the run again.")


def _limit() -> str:
    return f"{MAX_BYTES // 2**20} MiB"
