"""A run's chunks as AG-UI's messages, and the events that keep a front end's copy of them right."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from becalm.fleet.runs.following import Chunk

Json = dict[str, Any]

VALUE = "becalm.value"
ROLES = ("user", "assistant", "system")
# Without this, AG-UI's client keeps an activity that a snapshot leaves out, unless the snapshot has another.
_OWNS_VALUES = {"@ag-ui/client": {"authoritativeActivityTypes": [VALUE]}}


@dataclass
class _Message:
    id: str
    call: str | None
    role: str
    pieces: list[str] = field(default_factory=list)
    value: Any = None

    def as_json(self) -> Json:
        if self.role == "activity":
            return {"id": self.id, "role": self.role, "activityType": VALUE, "content": {"value": self.value}}
        return {"id": self.id, "role": self.role, "content": "".join(self.pieces)}


class Messages:
    """The conversation so far. AG-UI has no event that takes a message back, so a retraction is a new snapshot."""

    def __init__(self, held: Sequence[Json] = ()) -> None:
        self._held = held
        """What the front end says that it has."""
        self._all: dict[str, _Message] = {}
        self._unfinished: dict[str | None, _Message] = {}
        """The text that may go on, by its call."""
        self._open: dict[str, None] = {}
        """The ids of those that the front end has been told of, and not yet told are ended."""

    def take(self, chunk: Chunk) -> None:
        """Note a chunk of which the front end will learn by `introduce`."""
        if chunk.kind == "text":
            if chunk.call not in self._unfinished:
                self._unfinished[chunk.call] = self._add(_Message(chunk.id, chunk.call, "assistant"))
            self._unfinished[chunk.call].pieces.append(chunk.value)
        elif chunk.kind == "value":
            self._add(_from_value(chunk))
        else:
            self._unfinished.pop(chunk.call, None)
            if chunk.kind == "retract":
                self._all = {id: each for id, each in self._all.items() if each.call != chunk.call}

    def introduce(self) -> Iterator[Json]:
        """Replace whatever the front end has, so that it does not matter where an earlier connection broke off."""
        yield self._snapshot(without=[each.id for each in self._unfinished.values()])
        for each in self._unfinished.values():
            yield from self._say(each.id, "".join(each.pieces))

    def tell(self, chunk: Chunk) -> Iterator[Json]:
        """Note a chunk, and give its events."""
        before = len(self._all)
        self.take(chunk)
        yield from self.end(but=[each.id for each in self._unfinished.values()])
        if chunk.kind == "text":
            yield from self._say(self._unfinished[chunk.call].id, chunk.value)
        elif chunk.kind == "value" and not _is_message(chunk.value):
            content = {"value": chunk.value}
            yield {"type": "ACTIVITY_SNAPSHOT", "messageId": chunk.id, "activityType": VALUE, "content": content}
        elif chunk.kind == "value" or len(self._all) < before:
            # The front end may have its user's message already, and would add streamed text to it.
            yield self._snapshot()

    def end(self, but: Sequence[str] = ()) -> Iterator[Json]:
        for id in [id for id in self._open if id not in but]:
            del self._open[id]
            yield {"type": "TEXT_MESSAGE_END", "messageId": id}

    def _add(self, message: _Message) -> _Message:
        self._unfinished.pop(None, None)  # No `end` follows the agent's own text.
        self._all[message.id] = message
        return message

    def _say(self, id: str, text: str) -> Iterator[Json]:
        if id not in self._open:
            self._open[id] = None
            yield {"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}
        yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": text}

    def _snapshot(self, without: Sequence[str] = ()) -> Json:
        """It keeps what the user typed, which the agent need not have emitted."""
        own = {id: each.as_json() for id, each in self._all.items() if id not in without}
        held = {each["id"]: each for each in self._held if each.get("role") == "user" or each["id"] in own}
        messages = list(own.values()) if held.keys() <= own.keys() else list((held | own).values())
        return {"type": "MESSAGES_SNAPSHOT", "messages": messages, "metadata": _OWNS_VALUES}


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and value.get("role") in ROLES and isinstance(value.get("content"), str)


def _from_value(chunk: Chunk) -> _Message:
    if _is_message(value := chunk.value):
        return _Message(str(value.get("id") or chunk.id), chunk.call, value["role"], [value["content"]])
    return _Message(chunk.id, chunk.call, "activity", value=value)
