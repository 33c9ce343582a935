"""Durations as people type them and read them."""

import re
from datetime import timedelta
from fractions import Fraction

from becalm.model.errors import BadInput
from becalm.model.names import brief

Duration = str | float | timedelta

MAX_SECONDS = 36_525 * 86_400
_MAX_CHARACTERS = 100
_UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_NUMBER = r"[0-9]+(?:\.[0-9]+)?|\.[0-9]+"
_PART = re.compile(rf"({_NUMBER}) *(ms|s|m|h|d|w) *")
_ADVICE = "Write a number and a unit (ms, s, m, h, d or w), such as 30s, 1.5h or 1h30m."


def seconds(value: Duration, what: str = "duration") -> float:
    """Return a duration in seconds. Text must carry a unit; a Python number is seconds."""
    if isinstance(value, str):
        total = _parse(value.strip(), what)
    elif isinstance(value, timedelta):
        total = value.total_seconds()
    elif isinstance(value, int | float) and not isinstance(value, bool):
        total = value
    else:
        raise BadInput(f"The {what} {brief(value)} is not a length of time. {_ADVICE}")
    if not 0 <= total <= MAX_SECONDS:
        raise BadInput(f"The {what} {brief(value)} is not between 0 and 100 years. {_ADVICE}")
    return float(total)


def _parse(text: str, what: str) -> float:
    if text == "0":
        return 0
    if len(text) > _MAX_CHARACTERS:
        raise BadInput(f"The {what} {brief(text)} is too long. {_ADVICE}")
    if re.fullmatch(_NUMBER, text):
        raise BadInput(f"The {what} {brief(text)} has no unit. Write {text}s or {text}m, for example.")
    if text.startswith("-"):
        raise BadInput(f"The {what} {brief(text)} is negative. {_ADVICE}")
    if not text or _PART.sub("", text):
        raise BadInput(f"The {what} {brief(text)} cannot be read. {_ADVICE}")
    # Not Decimal, whose precision the application may have lowered.
    return float(sum(Fraction(number) * _UNIT_MS[unit] for number, unit in _PART.findall(text)) / 1000)


def human(seconds: float) -> str:
    """Show a length of time in at most two units. Negative times, from clock skew, show as 0 ms."""
    seconds = max(seconds, 0)
    if round(seconds * 1000) < 1000:
        return f"{round(seconds * 1000)} ms"
    if round(seconds, 1) < 60:
        return f"{round(seconds, 1):g} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days} d {hours} h" if hours else f"{days} d"
    if hours:
        return f"{hours} h {minutes} m" if minutes else f"{hours} h"
    return f"{minutes} m {rest} s" if rest else f"{minutes} m"
