"""Printing a run's live output."""

import re
import time
from contextlib import suppress

from becalm.cli import output
from becalm.fleet.runs.following import Chunk, Follower
from becalm.model.errors import StoreUnavailable

MARGIN = "| "
"""Begins each line of a run's own, so that none can pass for a line of becalm's."""


class Transcript:
    """Prints chunks as they come, and becalm's own lines between them. As JSON, a line is a chunk."""

    def __init__(self, follower: Follower, *, json: bool) -> None:
        self._follower, self._json = follower, json
        self._in_line = False
        self._speaker: str | None = None
        self._names: dict[str | None, str] = {}
        """Of the calls that have said something, and may yet take it back."""

    def catch_up(self) -> None:
        """Print all that is stored now."""
        with suppress(StoreUnavailable):
            while (page := self._follower.read_page()) is not None:
                self._print(self._follower.chunks(page))
                if not page.more:
                    return

    def follow_for(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with suppress(TimeoutError):
            while not self._follower.ended and (left_s := deadline - time.monotonic()) > 0:
                self._print(self._follower.chunks(self._follower.next_page(left_s)))

    def tell(self, line: str) -> None:
        self.close()
        (output.note if self._json else output.say)(line)

    def close(self) -> None:
        """End the line that the run has begun."""
        if self._in_line:
            self._in_line = False
            output.say()

    def _print(self, chunks: list[Chunk]) -> None:
        for chunk in chunks:
            if self._json:
                output.json(chunk, one_line=True)
            elif chunk.kind in ("text", "value"):
                self._say(chunk)
            elif chunk.kind != "status":
                name = self._names.pop(chunk.call, None)
                if chunk.kind == "retract" and name is not None:
                    self.tell(f"Retracted: what {name} said above. It was cut off, and starts again.")

    def _say(self, chunk: Chunk) -> None:
        if chunk.kind == "value" or chunk.call != self._speaker:
            self.close()
        self._speaker, self._names[chunk.call] = chunk.call, "".join(chunk.names[-1:])
        text = chunk.value if chunk.kind == "text" else f"{output.value(chunk.value)}\n"
        for line in re.findall(r".*\n|.+", text):
            output.say(line if self._in_line else MARGIN + line, end_line=False)
            self._in_line = not line.endswith("\n")
