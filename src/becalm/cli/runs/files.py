"""A run's workspace: `files` and `diff`."""

from collections.abc import Iterator
from typing import Annotated

from becalm.cli import output
from becalm.cli.command import Commands
from becalm.cli.options import Cli, RunId, argument, option
from becalm.cli.runs import look
from becalm.fleet.runs.files import Diff, FileInfo
from becalm.model.errors import BadInput
from becalm.model.names import counted, shell, visible

commands = Commands()


@commands.add()
def files(
    cli: Cli,
    run: RunId,
    path: Annotated[str, argument("[PATH]", "A folder or a file in the workspace. By default its top.")] = "",
    recursive: Annotated[bool, option("--recursive", "List all that is below it.")] = False,
    cat: Annotated[bool, option("--cat", "Print the file's content.")] = False,
    to: Annotated[str | None, option("--to FOLDER", "Copy the whole workspace into a new folder.")] = None,
) -> None:
    """List, print or copy the files of a run's workspace, as its latest recorded call left them."""
    if (to is not None and (path or cat or not to)) or (cat and not path):
        raise BadInput("--cat takes the PATH of a file. --to takes a folder and no PATH, since it copies everything.")
    if to is not None:
        count = cli.fleet.copy_files(run, to)
        cli.emit({"run": run, "folder": to, "paths": count}, f"Wrote {counted(count, 'path')} to {to}.")
    elif cat:
        look.content(
            cli, cli.fleet.file(run, path), f"becalm files {shell(run)} {shell(path)} --cat", run=run, path=path
        )
    else:
        found = cli.fleet.files(run, path, recursive=recursive)
        rows = [[each.mode, f"{each.size:,}" if each.kind == "file" else each.kind, _name(each)] for each in found]
        cli.emit(found, lambda: output.table(["MODE", "SIZE", "PATH"], rows) if rows else output.note("It is empty."))


@commands.add()
def diff(
    cli: Cli,
    run: RunId,
    call: Annotated[int | None, option("--call N", "Only what this call changed, as `show` numbers it.")] = None,
    review: Annotated[str | None, option("--review ID", "The files that this reviewed call would start with.")] = None,
) -> None:
    """Show how a run's files differ from those that it began with, `.git` aside."""
    found = cli.fleet.diff(run, call=call, review=review)
    cli.emit(found, lambda: output.say("\n".join(lines_of(found))) if found.files else output.note("No file differs."))


def lines_of(diff: Diff) -> Iterator[str]:
    """Each begins with a mark of its own, so that no name or content can pass for another file's heading."""
    for each in diff.files:
        yield visible(f"=== {each.path} ({each.change}{f': {each.note}' if each.note else ''})")
        yield from (line.expandtabs(4) for line in each.lines)


def _name(file: FileInfo) -> str:
    return f"{file.path} -> {file.target}" if file.kind == "link" else file.path + "/" * (file.kind == "folder")
