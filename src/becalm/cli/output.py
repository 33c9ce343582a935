"""Everything that a command prints: data on stdout, progress and problems on stderr.

Text is escaped here and never wrapped, cut or read as markup, so ids and commands can be copied.
"""

import json as jsonlib
import os
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from decimal import Decimal
from typing import Any

import typer

from becalm.fleet.results import plain
from becalm.model.duration import human
from becalm.model.errors import BecalmError
from becalm.model.names import visible

PLAIN_PROGRESS_S = 2.0
COLOURS = {
    **dict.fromkeys(("running", "done", "live", "quiet"), "green"),
    **dict.fromkeys(("paused", "review", "draining", "pausing"), "yellow"),
    **dict.fromkeys(("in_doubt", "refused", "failed", "blocked", "silent", "dead", "unknown"), "red"),
}


def say(text: str = "", *, end_line: bool = True) -> None:
    _write(visible(text, lines=True), end_line=end_line)


def heading(text: str) -> None:
    _write("\n" + typer.style(visible(text), bold=True))


def note(text: str, colour: str | None = None) -> None:
    """A line on stderr. Losing it must not stop the command, which may be holding a fleet."""
    text = visible(text, lines=True)
    with suppress(OSError):
        _write(typer.style(text, fg=colour) if colour else text, err=True)


def warn(text: str) -> None:
    note(f"Warning: {text}", "yellow")


def error(text: str) -> None:
    note(f"Error: {text}", "red")


def save(data: bytes, path: str | None) -> None:
    """Write a run's data to stdout, or to a file that only its owner may read."""
    if path is None:
        sys.stdout.buffer.write(data)
        return
    try:
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
    except OSError as error:
        raise BecalmError(f"Cannot write {path}: {error.strerror}. Check the path and its permissions.") from None


def json(data: object, *, one_line: bool = False) -> None:
    # ASCII, so that no character in it can drive a terminal.
    _write(jsonlib.dumps(data, default=plain, indent=None if one_line else 2))


def table(header: Sequence[str] | None, rows: Sequence[Sequence[object]], title: str | None = None) -> None:
    """Print aligned columns. With a title they are a section of their own, which is left out if it has no rows.

    rich's own Table is about 40 times slower, which a list of many runs would show.
    """
    from rich.cells import cell_len

    if title:
        if not rows:
            return
        heading(title)
    lines = [[cell(value) for value in row] for row in ([header, *rows] if header else rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    coloured = [name in ("STATUS", "STATE") for name in header] if header else [False] * len(widths)
    shown = []
    for line in lines:
        cells = [
            (typer.style(text, fg=COLOURS[text]) if colour and text in COLOURS else text)
            + " " * (width - cell_len(text))
            for text, width, colour in zip(line, widths, coloured, strict=True)
        ]
        shown.append(("  " if title else "") + "  ".join(cells).rstrip())
    if header:
        shown[0] = typer.style(shown[0], bold=True)
    if shown:
        _write("\n".join(shown))


def fields(pairs: Mapping[str, object]) -> None:
    """Names beside their values, leaving out those that have none."""
    rows = [
        ("" if place else name, line)
        for name, value in pairs.items()
        if value is not None and value != ""
        for place, line in enumerate(str(value).split("\n"))
    ]
    table(None, [(name or " ", line or " ") for name, line in rows])


def cell(value: object) -> str:
    if value is None or value == "":
        return "-"
    return usd(value) if isinstance(value, Decimal) else visible(str(value))


def usd(amount: Decimal) -> str:
    return f"${amount:f}"


def value(data: object, limit: int | None = None) -> str:
    """A user's value as JSON on one line."""
    text = jsonlib.dumps(data, default=plain, ensure_ascii=False)
    return text if limit is None or len(text) <= limit else f"{text[: limit - 1]}…"


def call(name: str, args: Mapping[str, Any], limit: int | None = None) -> str:
    return f"{name}({', '.join(f'{parameter}={value(given, limit)}' for parameter, given in args.items())})"


def labels(pairs: Mapping[str, str]) -> str:
    return ",".join(f"{key}={text}" for key, text in sorted(pairs.items()))


def ago(moment: float | None) -> str | None:
    return None if moment is None else f"{human(time.time() - moment)} ago"


def span(seconds: float | None) -> str | None:
    return None if seconds is None else human(seconds)


class Progress(AbstractContextManager["Progress"]):
    """One line that is redrawn on a terminal. In a log it is a plain line now and then."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._last, self._next_at = "", 0.0

    def __exit__(self, *_: object) -> None:
        if self._terminal and self._last:
            self._redraw("")

    def update(self, text: str) -> None:
        if text == self._last:
            return
        if self._terminal:
            from rich.cells import set_cell_size

            self._redraw(set_cell_size(visible(text), shutil.get_terminal_size().columns - 1).rstrip())
        elif time.monotonic() < self._next_at:
            return
        else:
            note(text)
        self._last, self._next_at = text, time.monotonic() + PLAIN_PROGRESS_S

    def _redraw(self, text: str) -> None:
        with suppress(OSError):
            typer.echo(f"\r\x1b[K{text}", nl=False, err=True)


def _write(text: str, *, err: bool = False, end_line: bool = True) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    typer.echo(text, nl=end_line, err=err, color=False if os.environ.get("NO_COLOR") else None)
