"""Putting the commands together. A module listed here has a `commands = Commands(panel)`."""

import importlib
from typing import Annotated

import typer

from becalm.cli.options import Json, Url

MODULES = [
    "demo",
    "work",
    "start",
    "look",
    "pause",
    "window",
    "reviews",
    "repair",
    "postmortem",
    "budget",
    "notify",
    "serve",
    "ledger",
    "store",
    "doctor",
]  # fmt: skip

HELP = """Pause a fleet of AI agents and resume it, with nothing done twice and nothing lost.

Exit status: 0 done, 1 error, 2 usage, 3 timed out, 4 refused or not verified."""


def build() -> typer.Typer:
    app = typer.Typer(
        help=HELP,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="rich",
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    app.callback()(_before_any_command)
    for name in MODULES:
        importlib.import_module(f"becalm.cli.{name}").commands.attach(app)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"becalm {version('becalm')}")
        raise typer.Exit


def _before_any_command(
    url: Url = None,
    json: Json = False,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """`Cli` reads these options from the context."""
