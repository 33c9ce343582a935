"""How a function becomes a command, and how an error becomes an exit status.

    commands = Commands()

    @commands.add()
    def ls(cli: Cli, scope: Runs, limit: Annotated[int, option("--limit N", "...")] = 100) -> None:
        '''The help text.'''
        found = cli.fleet.ls(*scope.ids, limit=limit, **scope.where)
        cli.emit(found, lambda: output.table(["ID"], [[run.id] for run in found]))

`commands.group("budget", "Help.")` returns a `Commands` for subcommands. A command exists once it is
in `index.py`. What runs agents or serves is slow to load, so a command imports that inside its function.
"""

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import typer
from typer.core import TyperCommand

from becalm.cli import output
from becalm.cli.options import Options
from becalm.model.errors import BadInput, BecalmError, Refused, TimedOut

F = TypeVar("F", bound=Callable[..., None])

ERROR, USAGE, TIMED_OUT, REFUSED = 1, 2, 3, 4
BROKEN_PIPE = 141


class Command(TyperCommand):
    """Plain help, with options under the heading that they name as their `rich_help_panel`."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for each in self.get_params(ctx):
            shown, help = each.get_help_record(ctx) or ("", "")
            if each.param_type_name == "argument":
                sections["Arguments"].append((each.metavar or shown, help))  # Typer would add its Python type.
            else:
                sections.setdefault(getattr(each, "rich_help_panel", None) or "Options", []).append((shown, help))
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


class Commands:
    """The commands of one module, or the subcommands of one command."""

    def __init__(self) -> None:
        self.attachers: dict[str, Callable[[typer.Typer], object]] = {}
        self._default: Callable[..., None] | None = None

    def add(self, name: str | None = None, **settings: Any) -> Callable[[F], F]:
        """`settings` are those of `Typer.command`."""

        def register(fn: F) -> F:
            word, options = name or fn.__name__, {"cls": Command, **settings}
            self.attachers[word] = lambda app: app.command(word, **options)(_as_command(fn))
            return fn

        return register

    def default(self, fn: F) -> F:
        """Mark what a group runs when no subcommand is given."""
        self._default = fn
        return fn

    def group(self, name: str, help: str) -> "Commands":
        inner = Commands()

        def attach(app: typer.Typer) -> None:
            group = typer.Typer(help=help, no_args_is_help=inner._default is None)
            if inner._default is not None:
                group.callback(invoke_without_command=True, help=help)(_as_command(inner._default))
            for attach_one in inner.attachers.values():
                attach_one(group)
            app.add_typer(group, name=name)

        self.attachers[name] = attach
        return inner


def exit_status(error: BecalmError) -> int:
    statuses = {BadInput: USAGE, TimedOut: TIMED_OUT, Refused: REFUSED}
    return next((status for kind, status in statuses.items() if isinstance(error, kind)), ERROR)


@contextmanager
def reading_files() -> Iterator[None]:
    """A fault in a file that the command names is an error, and not a mistake in how the command was typed."""
    try:
        yield
    except BadInput as error:
        raise BecalmError(str(error)) from None


def _as_command(fn: Callable[..., None]) -> Callable[..., None]:
    """Spread each `Options` parameter into its fields, which is how Typer wants them."""
    parameters = inspect.signature(fn, eval_str=True).parameters
    bundles = {
        name: (each.annotation, inspect.signature(each.annotation).parameters)
        for name, each in parameters.items()
        if inspect.isclass(each.annotation) and issubclass(each.annotation, Options)
    }

    def command(**given: Any) -> None:
        with _reporting_errors():
            for name, (bundle, fields) in bundles.items():
                given[name] = bundle(**{field: given.pop(f"{name}_{field}") for field in fields})
            if given["cli"].context.invoked_subcommand is None:  # A group's default gives way to a subcommand.
                fn(**given)

    spread: list[inspect.Parameter] = []
    for name in sorted(parameters, key=lambda name: name == "cli"):
        fields = bundles[name][1].values() if name in bundles else None
        spread += [field.replace(name=f"{name}_{field.name}") for field in fields] if fields else [parameters[name]]
    command.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in spread])  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in spread}
    command.__doc__ = fn.__doc__
    return command


@contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BecalmError as error:
        output.error(str(error))
        raise typer.Exit(exit_status(error)) from None
    except BrokenPipeError:
        # Otherwise Python complains when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(BROKEN_PIPE) from None
