"""The options that commands share."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import typer

from becalm.cli import output
from becalm.fleet.fleet import Fleet
from becalm.model.errors import BadInput
from becalm.model.jsontext import MAX_BYTES, parse_json
from becalm.model.scope import Where

_SCOPE = "Scope (ANDed)"


def option(usage: str, help: str, heading: str | None = None) -> Any:
    """An option as its help shows it: the flags and then, if it takes a value, a word for that."""
    flags = [word for word in usage.split() if word.startswith("-")]
    metavar = None if usage.endswith(flags[-1]) else usage.split()[-1]
    return typer.Option(*flags, metavar=metavar, help=help, rich_help_panel=heading)


def argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help)


Url = Annotated[str | None, option("--url URL", "Store or server. By default BECALM_URL, else .becalm/fleet.db.")]
Json = Annotated[bool, option("--json", "Print JSON.")]
DryRun = Annotated[bool, option("--dry-run", "Say what would happen, and change nothing.")]
Reason = Annotated[str | None, option("--reason TEXT", "Why, for the record.")]
OutputFile = Annotated[str | None, option("--output -o FILE", "Write it here, and not to stdout.")]
RunId = Annotated[str, argument("RUN", "The run's id.")]


def json_value(text: str, what: str) -> object:
    """`-` reads standard input, since a command line holds only so much."""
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

    @cached_property
    def fleet(self) -> Fleet:
        fleet = Fleet(self.url)
        self.context.call_on_close(fleet._sign_ledger)
        return fleet

    def emit(self, data: object, for_people: str | Callable[[], object]) -> None:
        """Print the data under --json. Otherwise print the text, or call the function that prints."""
        if self.json:
            output.json(data)
        elif isinstance(for_people, str):
            output.say(for_people)
        else:
            for_people()


def once(flag: str, values: list[str] | None) -> str | None:
    # Taking the last would quietly leave the other out of the scope.
    if values and len(set(values)) > 1:
        raise BadInput(f"{flag} can be given once, because the parts of a scope are ANDed. Run one command for each.")
    return values[0] if values else None


@dataclass
class Scope(Options):
    """What every scope has. Pass one on as `*scope.ids, **scope.where`."""

    runs: Annotated[list[str] | None, argument("RUN", "Run ids.")] = None
    all: Annotated[bool, option("--all", "Every run.", _SCOPE)] = False
    agent: Annotated[list[str] | None, option("--agent NAME", "Runs of this agent.", _SCOPE)] = None
    selector: Annotated[
        list[str] | None, option("--selector -l SELECTOR", "Runs whose labels match: team=ops,env!=dev", _SCOPE)
    ] = None

    @property
    def ids(self) -> list[str]:
        return self.runs or []

    @property
    def where(self) -> Where:
        labels = ",".join(self.selector) if self.selector else None
        return {"all": self.all, "agent": once("--agent", self.agent), "labels": labels}


@dataclass
class Runs(Scope):
    """The scope of a command that acts once."""

    status: Annotated[list[str] | None, option("--status STATUS", "Runs with any of these statuses.", _SCOPE)] = None
    since: Annotated[str | None, option("--since DURATION", "Runs that changed this recently.", _SCOPE)] = None

    @property
    def where(self) -> Where:
        return {**super().where, "status": self.status, "since": self.since}


@dataclass
class Standing(Scope):
    """The scope of something that lasts, such as a hold or a budget."""

    uses: Annotated[list[str] | None, option("--uses UPSTREAM", "Only the calls that use this upstream.", _SCOPE)] = (
        None
    )

    @property
    def where(self) -> Where:
        return {**super().where, "uses": once("--uses", self.uses)}
