"""The `demo` command."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from becalm.cli import output
from becalm.cli.command import ERROR, Commands, reading_files
from becalm.cli.options import Cli

commands = Commands("Try it")


@commands.add()
def demo(
    cli: Cli,
    folder: Annotated[
        Path | None, typer.Argument(help="The files to index.", show_default="Python's standard library")
    ] = None,
) -> None:
    """Watch a real fleet come through a deploy, a kill, an outage and more.

    It needs no network or key, works in a temporary folder, and never touches your store. It counts the results
    in the application's own data, and exits 1 if anything was doubled or lost.
    """
    from becalm.demo import tour

    def say(style: str, text: str) -> None:
        if cli.json:
            output.note(text)
        elif style == "heading":
            output.heading(text)
        else:
            output.say(f"  $ {text}" if style == "command" else f"  {text}")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that its workers are stopped too.
    with reading_files():
        outcome = tour.run(folder, say)
    cli.emit(outcome, lambda: None)
    if outcome.duplicated or outcome.lost:
        raise typer.Exit(ERROR)
