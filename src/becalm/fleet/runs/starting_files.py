"""Starting a run for each row of a file, without dropping a row or repeating one on a guess."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from becalm.fleet.actions import Operator
from becalm.fleet.results import utc
from becalm.fleet.runs import starting
from becalm.fleet.runs.starting import Target
from becalm.journal import codec
from becalm.journal.codec import Tree
from becalm.journal.entries import Start
from becalm.model import inputs, numbers
from becalm.model.errors import BadInput, Conflict
from becalm.model.names import brief, shell, visible
from becalm.model.parameters import fold
from becalm.runtime.state.agents import Agent, encode_value
from becalm.store.connection import Tx
from becalm.store.engines.sqlite import SQLite
from becalm.store.runs import runs, started

if TYPE_CHECKING:
    from becalm.fleet.input_files.rows import File, Row


@dataclass(frozen=True)
class Started:
    started: list[str]
    existing: list[str]
    """Runs that an earlier start had already made."""
    dry_run: bool = False
    first_started_at: float | None = None
    """When this file was first started, if it was."""
    left_out: list[str] | None = field(default_factory=list)
    """The columns that the agent does not take. None if no worker has published its parameters."""


def start_from(
    op: Operator,
    agent: Agent[..., Any] | str,
    file: str | os.PathLike[str],
    *,
    labels: Mapping[str, str] | None = None,
    dry_run: bool = False,
    id_column: str | None = "id",
    shared_rows: Literal["start", "skip"] | None = None,
) -> Started:
    """Queue one run for each row of a CSV, JSON or JSON Lines file, all or none. The same file again adds nothing.

    Rows without ids that are also in an earlier file raise Conflict, unless `shared_rows` is "start" or "skip".
    `id_column` may be None.
    """
    options: dict[str, Any] = {"labels": labels, "dry_run": dry_run, "id_column": id_column, "shared_rows": shared_rows}
    return start_rows(op, agent, os.fspath(file), content_of(file), **options)


def content_of(file: str | os.PathLike[str]) -> bytes:
    from becalm.fleet.input_files import rows, text_files

    with rows.naming(Path(file)):
        return text_files.read_bytes(Path(file))


def start_rows(
    op: Operator,
    agent: Agent[..., Any] | str,
    file: str,
    content: bytes,
    *,
    labels: Mapping[str, str] | None = None,
    dry_run: bool = False,
    id_column: str | None = "id",
    shared_rows: Literal["start", "skip"] | None = None,
) -> Started:
    """`file` is only a name here, since the file may be on a client's machine."""
    from becalm.fleet.input_files.rows import read_file

    if type(content) is not bytes:
        raise BadInput("Send the file's content.")
    if shared_rows not in ("start", "skip", None):
        raise BadInput(f"--shared-rows takes start or skip, not {brief(shared_rows)}.")
    target = starting.target_of(op, agent, labels)
    read = read_file(Path(file), target.name, target.schema, id_column, content)
    trees = [encode_value(row.input, f"the input on line {row.line}") for row in read.rows]
    if not dry_run:
        op.store.create_if_embedded()
    elif isinstance(op.store.dialect, SQLite) and not op.store.dialect.path.exists():
        return Started([row.id for row in read.rows], [], dry_run, None, read.left_out)
    with op.changing(dry_run) as tx:
        rows = _as_first_spelled(tx, read.rows)
        digest, known = _digest(target, rows), _known(tx, [row.id for row in rows])
        starts = started.starts(tx, list(known))
        first_at = started.file_started_at(tx, digest)
        listed = first_at is not None
        if not listed and len(starts) == len(rows):
            first_at = started.unlisted_file_started_at(tx, list(starts.values()))
        shared = [row for row in rows if row.derived and row.id in starts and starts[row.id][1] != first_at]
        if shared and first_at is None and shared_rows is None:
            raise _shares_rows(file, shared, len(rows), starts[shared[0].id][1])
        rows, repeats = _with_repeats(tx, digest, rows, shared, start=shared_rows == "start")
        known |= repeats
        given = {row.id: (row, tree) for row, tree in zip(rows, trees, strict=True)}
        _check_same(tx, target, read, {id: given[id] for id in given if id in known}, same_file=listed)
        new = {id: tree for id, (_, tree) in given.items() if id not in known}
        if not dry_run:
            if new:
                starting.create(op, tx, target, new, from_json=True, reading=read.reading)
            if not listed and (new or shared or first_at):
                started.remember_file(tx, digest, first_at or tx.now)
    return Started(list(new), [id for id in given if id in known], dry_run, first_at, read.left_out)


def _known(tx: Tx, ids: list[str]) -> set[str]:
    return {run.id for run in runs.with_ids(tx, ids)} | started.pruned(tx, ids).keys() if ids else set()


def _as_first_spelled(tx: Tx, rows: "list[Row]") -> "list[Row]":
    """A spreadsheet rewrites 2030-01-31 in its own way when it saves a file, and that makes no new row."""
    known = _known(tx, [id for row in rows if row.iso_id for id in (row.id, row.iso_id)])
    known -= {row.id for row in rows if not row.iso_id}
    return [replace(row, id=row.iso_id) if row.iso_id in known and row.id not in known else row for row in rows]


def _digest(target: Target, rows: "list[Row]") -> str:
    """It depends on neither the rows' order nor the file's name or encoding."""
    marks = sorted(row.id if row.derived else f"{row.id} {row.record!r}" for row in rows)
    return sha256(codec.dumps([target.name, marks])).hexdigest()


def _shares_rows(file: object, shared: "list[Row]", total: int, at: float) -> Conflict:
    return Conflict(
        visible(f"No run was started from {file}: {len(shared):,} of its {total:,} rows ")
        + f"{'is' if len(shared) == 1 else 'are'} also in a file that was started earlier, such as line "
        f"{shared[0].line}, started {utc(at)}. Without ids, a repeat cannot be told from the same work.\n"
        "If they are new work, such as repeat orders: --shared-rows start\n"
        "If they were done already, as in a file that has grown: --shared-rows skip"
    )


def _with_repeats(
    tx: Tx, digest: str, rows: "list[Row]", shared: "list[Row]", *, start: bool
) -> "tuple[list[Row], set[str]]":
    """Give the shared rows that are new work ids of this file's own. Also returns those that were started before."""
    from becalm.fleet.input_files.row_ids import spelled

    own = {row.id: spelled(f"{digest} {row.id}".encode()) for row in shared}
    known = _known(tx, list(own.values()))
    own = {id: other for id, other in own.items() if start or other in known}
    return [replace(row, id=own[row.id]) if row.id in own else row for row in rows], known


def _check_same(
    tx: Tx, target: Target, read: "File", given: "Mapping[str, tuple[Row, Tree]]", *, same_file: bool
) -> None:
    def same(id: str, start: Start) -> bool:
        row, tree = given[id]
        return starting.same_input(target, start, tree) or (read.is_csv and _same_cells(target, start, row, tree))

    existing = runs.with_ids(tx, list(given))
    starting.check_same(tx, target, existing, same)
    gone = given.keys() - {run.id for run in existing}
    for id, digest in started.pruned(tx, list(gone)).items():
        row, tree = given[id]
        if not (row.derived or same_file or digest == started.input_digest(id, target.name, tree)):
            raise Conflict(
                f"Run {shell(id)} was pruned, and line {row.line} may be other work under its id, so nothing was "
                "started. Give the row another id, or remove it if it was done."
            )


def _same_cells(target: Target, start: Start, row: "Row", tree: Tree) -> bool:
    """Whether the run is this row, as it was read with no schema or by format 1, which changed keys and empty cells."""
    stored = _loosely(codec.display(start["input"]))
    if stored == _loosely(row.record):
        return True
    if "reading" in start:
        return False
    given = _loosely(codec.display(numbers.as_floats(tree)))
    return bool(stored == given) or (
        target.schema is not None and inputs.same_input(target.name, target.schema, stored, given)
    )


def _loosely(value: object) -> object:
    if not isinstance(value, dict):
        return value
    return {fold(key): each for key, item in value.items() if (each := _loosely(item)) not in ("", None, {})}
