"""When a schedule ticks: by a cron expression in a time zone, or at an interval."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from itertools import islice, takewhile

from becalm.model.duration import Duration, human, seconds
from becalm.model.errors import BadInput
from becalm.model.names import brief, check_id, suggestion

AT_ONCE = 2000
"""A cron expression gives its ticks one by one, and the store is locked meanwhile."""

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_ADVICE = "Write minute, hour, day of month, month and day of week, in quotes: '30 2 * * MON-FRI'."


@dataclass(frozen=True)
class Timing:
    """It has `cron` or `every_s`. A tick is a whole number of seconds since 1970."""

    cron: str | None
    zone: str
    every_s: int | None

    def after(self, moment: float) -> int:
        """The first tick that is later than this."""
        if self.every_s is not None:
            return (int(moment) // self.every_s + 1) * self.every_s
        if (tick := next(self._cron_ticks(moment), None)) is None:
            raise BadInput(f"The cron expression {brief(self.cron)} names no time in the next 50 years. {_ADVICE}")
        return tick

    def between(self, first: int, now: float) -> Sequence[int]:
        """The ticks from `first` until now. Of a cron expression's, only the earliest AT_ONCE."""
        if self.every_s is not None:
            return range(first, int(now) + 1, self.every_s)
        return list(islice(takewhile(lambda tick: tick <= now, self._cron_ticks(first - 1)), AT_ONCE))

    def local(self, tick: float) -> datetime:
        return datetime.fromtimestamp(tick, _zone(self.zone))

    def __str__(self) -> str:
        return f"{self.cron} in {self.zone}" if self.every_s is None else f"every {human(self.every_s)}"

    def _cron_ticks(self, after: float) -> Iterator[int]:
        from cronsim import CronSim, CronSimError

        try:
            times = CronSim(str(self.cron), self.local(after))
        except CronSimError as error:
            raise BadInput(f"The cron expression {brief(self.cron)} cannot be read: {error}. {_ADVICE}") from None
        for time in times:
            # Begun inside the hour that is repeated in autumn, cronsim can give a time from that hour's first pass.
            if (tick := int(time.timestamp())) > after:
                yield tick
                after = tick


def read_timing(cron: str | None, zone: str | None, every: Duration | None) -> Timing:
    if cron is not None and every is None:
        return Timing(_read_cron(cron), "UTC" if zone is None else _read_zone(zone), None)
    if every is None or cron is not None:
        raise BadInput("A schedule needs either --cron or --every, such as --cron '30 2 * * *' or --every 15m.")
    if zone is not None:
        raise BadInput("An interval is the same in every time zone. For a local time of day, use --cron with --zone.")
    if (every_s := seconds(every, "interval")) < 1 or not every_s.is_integer():
        raise BadInput(f"The interval {brief(every)} is not a whole number of seconds. Use 1s or more.")
    return Timing(None, "UTC", int(every_s))


def read_moment(given: datetime | str) -> float:
    """A time with its offset from UTC, in seconds since 1970."""
    example = "Write it like 2027-03-01T09:00+01:00, or with Z for UTC."
    try:
        moment = given if isinstance(given, datetime) else datetime.fromisoformat(given.strip())
        if moment.utcoffset() is not None:
            return moment.astimezone(UTC).timestamp()
    except (ValueError, AttributeError, OverflowError):
        raise BadInput(f"The time {brief(given)} cannot be read. {example}") from None
    raise BadInput(f"The time {brief(str(given))} has no offset from UTC, so it can mean several. {example}")


def _read_cron(text: str) -> str:
    cron = " ".join(check_id(text.strip().expandtabs() if isinstance(text, str) else text, "cron expression").split())
    cron = _NICKNAMES.get(cron.lower(), cron)
    # cronsim takes a sixth field for seconds, and then ticks twice when the clocks go back.
    if len(cron.split()) != 5:
        raise BadInput(f"The cron expression {brief(text)} does not have five fields. {_ADVICE}")
    return cron


def _read_zone(name: str) -> str:
    from zoneinfo import available_timezones

    known = available_timezones() - {"localtime"}  # That one differs from worker to worker.
    if check_id(name, "time zone") not in known:
        hint = suggestion(name, known) or " Name one like Europe/Berlin."
        raise BadInput(f"There is no time zone {brief(name)}.{hint}")
    return name


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except ZoneInfoNotFoundError:
        raise BadInput(f"This machine lacks the time zone {name}. Update it: pip install --upgrade tzdata") from None
