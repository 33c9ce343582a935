"""The `demo` command."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from becalm.cli import output
from becalm.cli.command import ERROR, Commands, reading_files
from becalm.cli.options import Cli, argument, option

if TYPE_CHECKING:
    from becalm.demo.stage import Stage

commands = Commands()


@commands.add()
def demo(
    cli: Cli,
    folder: Annotated[
        Path | None, argument("FOLDER", "The files to index. By default Python's standard library.")
    ] = None,
    serve: Annotated[bool, option("--serve", "Afterwards, leave a live fleet in the console.")] = False,
    port: Annotated[int, typer.Option("--port", min=0, max=65535, help="For --serve. 0 picks a free one.")] = 0,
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

    def explore(stage: "Stage") -> None:
        from becalm.web.server import Server

        tour.bring_to_life(stage)
        server = Server(stage.fleet, host="127.0.0.1", port=port, hosts=())
        say("heading", "The fleet is live until you press Ctrl-C.")
        say("text", f"Sign in to its console: {server.sign_in}")
        say("text", f"Or use the commands on it: export BECALM_URL={stage.url}")
        with suppress(KeyboardInterrupt):
            server.run()

    if serve:
        from becalm.web import check_installed

        check_installed()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that its workers are stopped too.
    with reading_files():
        outcome = tour.run(folder, say, explore if serve else None)
    cli.emit(outcome, lambda: None)
    if outcome.duplicated or outcome.lost:
        raise typer.Exit(ERROR)
