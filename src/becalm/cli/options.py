"""The options that commands share."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import typer

from becalm.cli import output
from becalm.model.errors import BadInput

if TYPE_CHECKING:
    from becalm.fleet.fleet import Fleet
    from becalm.model.scope import Where

Url = Annotated[
    str | None, typer.Option("--url", metavar="URL", help="The store. By default BECALM_URL, else .becalm/fleet.db.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")]
Reason = Annotated[str | None, typer.Option("--reason", metavar="TEXT", help="Why, for the record.")]
OutputFile = Annotated[
    str | None, typer.Option("--output", "-o", metavar="FILE", help="Write it here, and not to stdout.")
]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]


def duration(flag: str, help: str) -> Any:
    return typer.Option(flag, metavar="DURATION", help=help)


def json_value(text: str, what: str) -> object:
    """`-` reads standard input, since a command line holds only so much."""
    from becalm.model.jsontext import MAX_BYTES, parse_json

    if text == "-":
        text = sys.stdin.buffer.read(MAX_BYTES + 1).decode(errors="surrogateescape")
    return parse_json(text, what)


class Options:
    """A dataclass whose fields are options. A command takes them all through one parameter of this type."""


@dataclass
class Cli(Options):
    """What every command takes, as its parameter `cli`."""

    context: typer.Context
    url: Url = None
    json: Json = False

    def __post_init__(self) -> None:
        outer = self.context.parent
        while outer is not None:
            for prefix in ("", "cli_"):
                self.url = outer.params.get(f"{prefix}url") if self.url is None else self.url
                self.json = self.json or bool(outer.params.get(f"{prefix}json"))
            outer = outer.parent

    @property
    def defers(self) -> bool:
        """Whether this is a group's default command, and a subcommand was given."""
        return self.context.invoked_subcommand is not None

    @cached_property
    def fleet(self) -> "Fleet":
        from becalm.fleet.fleet import Fleet
        from becalm.fleet.ledger import sign_what_was_done

        fleet = Fleet(self.url)
        self.context.call_on_close(lambda: sign_what_was_done(fleet))
        return fleet

    def emit(self, data: object, for_people: str | Callable[[], object]) -> None:
        """Print the data under --json. Otherwise print the text, or call the function that prints."""
        if self.json:
            output.json(data)
        elif isinstance(for_people, str):
            output.say(for_people)
        else:
            for_people()


def _scope_option(*flags: str, metavar: str | None = None, help: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, rich_help_panel="Scope (ANDed)")


def _once(flag: str, values: list[str] | None) -> str | None:
    # Taking the last would quietly leave the other out of the scope.
    if values and len(set(values)) > 1:
        raise BadInput(f"{flag} can be given once, because the parts of a scope are ANDed. Run one command for each.")
    return values[0] if values else None


@dataclass
class Scope(Options):
    """What every scope has. Pass one on as `*scope.ids, **scope.where`."""

    runs: Annotated[list[str] | None, typer.Argument(metavar="RUN", help="Run ids.")] = None
    all: Annotated[bool, _scope_option("--all", help="Every run.")] = False
    agent: Annotated[list[str] | None, _scope_option("--agent", metavar="NAME", help="Runs of this agent.")] = None
    selector: Annotated[
        list[str] | None,
        _scope_option("--selector", "-l", metavar="SELECTOR", help="Runs whose labels match: team=ops,env!=dev"),
    ] = None

    @property
    def ids(self) -> list[str]:
        return self.runs or []

    @property
    def where(self) -> "Where":
        labels = ",".join(self.selector) if self.selector else None
        return {"all": self.all, "agent": _once("--agent", self.agent), "labels": labels}


@dataclass
class Runs(Scope):
    """The scope of a command that acts once."""

    status: Annotated[
        list[str] | None, _scope_option("--status", metavar="STATUS", help="Runs with any of these statuses.")
    ] = None
    since: Annotated[
        str | None, _scope_option("--since", metavar="DURATION", help="Runs that changed this recently.")
    ] = None

    @property
    def where(self) -> "Where":
        return {**super().where, "status": self.status, "since": self.since}


@dataclass
class Standing(Scope):
    """The scope of something that lasts, such as a hold or a budget."""

    uses: Annotated[
        list[str] | None, _scope_option("--uses", metavar="UPSTREAM", help="Only the calls that use this upstream.")
    ] = None

    @property
    def where(self) -> "Where":
        return {**super().where, "uses": _once("--uses", self.uses)}
