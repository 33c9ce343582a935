"""Putting the commands together. Each module in the index has a `commands = Commands()`."""

import importlib
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from becalm.cli import index
from becalm.cli.options import Json, Url


class _Root(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write(index.help_page())


def build(command: str | None = None) -> typer.Typer:
    """Only what `command` needs, if there is such a command: Typer takes a while over each option."""
    app = typer.Typer(
        cls=_Root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    app.callback()(_before_any_command)
    for name in [command] if command in index.MODULES else index.MODULES:
        importlib.import_module(f"becalm.cli.{index.MODULES[name]}").commands.attachers[name](app)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"becalm {version('becalm')}")
        raise typer.Exit


def _before_any_command(
    url: Url = None,
    json: Json = False,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False,
) -> None:
    """`Cli` reads these options from the context."""
