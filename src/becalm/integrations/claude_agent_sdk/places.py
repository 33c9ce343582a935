"""Where a session stands, as the outcomes so far have it. A replay rebuilds this, and starts no program."""

from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

from becalm.integrations.claude_agent_sdk.replies import Json


class Progress(TypedDict):
    """What a call records of the program's way from one place to the next."""

    session: str
    after: str | None
    place: str
    """A random name, which tells whether a running program is still there."""
    frames: list[Json]
    """What the user's loop gets."""
    transcript: list[Json]
    """The new entries. While a subagent works there are none, so that the transcript never ends inside a tool."""
    depth: int
    """How many subagents deep it is."""
    history: NotRequired[tuple[int, list[Json]]]
    """A subagent's messages: how many stay as they were, and those that follow."""
    request: NotRequired[Json]
    """A summary of the request that it waits on."""
    ended: NotRequired[bool]
    others: list[Json]
    """What its requests besides the conversation's used, such as those to summarise it."""
    result: NotRequired[Any]
    """The tool's."""


@dataclass
class Level:
    """The session's own conversation, or a subagent's."""

    began_by: Json | None = None
    """The piece of an answer that started the subagent."""
    history: list[Json] = field(default_factory=list)
    pieces: list[Json] = field(default_factory=list)
    """What the program has yet to be given of the latest answer."""


@dataclass
class Place:
    session: str | None
    transcript: list[Json]
    name: str | None = None
    levels: list[Level] = field(default_factory=lambda: [Level()])

    def move(self, progress: Progress, served: Json | None) -> None:
        self.session, self.name = progress["session"], progress["place"]
        self.transcript += progress["transcript"]
        if progress["depth"] == len(self.levels):
            self.levels.append(Level(served))
        del self.levels[progress["depth"] + 1 :]
        if "history" in progress:
            kept, new = progress["history"]
            self.levels[-1].history[kept:] = new
