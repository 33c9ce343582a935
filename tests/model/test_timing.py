from datetime import datetime

import pytest

from becalm.errors import BadInput
from becalm.model.timing import read_moment, read_timing


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("cron", "after", "ticks"),
    [
        ("30 2 * * *", "2027-03-27T12:00Z", ["2027-03-28T03:00+02:00", "2027-03-29T02:30+02:00"]),
        ("0,30 2 * * *", "2027-03-27T12:00Z", ["2027-03-28T03:00+02:00", "2027-03-29T02:00+02:00"]),
        ("30 2 * * *", "2027-10-30T12:00Z", ["2027-10-31T02:30+02:00", "2027-11-01T02:30+01:00"]),
        ("30 2 * * *", "2027-10-31T02:10+01:00", ["2027-11-01T02:30+01:00", "2027-11-02T02:30+01:00"]),
        ("30 * * * *", "2027-10-31T02:10+02:00", ["2027-10-31T02:30+02:00", "2027-10-31T02:30+01:00"]),
        (" @Daily\n", "2027-01-01T12:00Z", ["2027-01-02T00:00+01:00", "2027-01-03T00:00+01:00"]),
    ],
)
def test_ticks_in_berlin(cron, after, ticks):
    timing, (first, second) = read_timing(cron, "Europe/Berlin", None), map(at, ticks)

    assert (timing.after(at(after)), timing.after(first)) == (first, second)
    assert timing.between(int(first), second) == [first, second]


def test_an_interval_ticks_at_its_multiples_whenever_it_was_set():
    timing = read_timing(None, None, "15m")

    assert (
        timing.after(at("2027-01-01T09:07:01.5Z")) == timing.after(at("2027-01-01T09:00Z")) == at("2027-01-01T09:15Z")
    )


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ((None, None, None), "either --cron or --every"),
        (("* * * * *", None, "1h"), "either --cron or --every"),
        (("0 30 2 * * *", None, None), "five fields"),
        (("61 * * * *", None, None), "Bad minute"),
        (("0 0 30 2 *", None, None), "Bad day-of-month"),
        ((5, None, None), "must be text"),
        (("@daily", "europe/berlin", None), "Did you mean 'Europe/Berlin'"),
        (("@daily", "localtime", None), "no time zone"),
        ((None, "UTC", "1h"), "use --cron with --zone"),
        ((None, None, "1500ms"), "whole number of seconds"),
        ((None, None, "0"), "1s or more"),
    ],
)
def test_times_that_cannot_be_used_say_why(given, words):
    with pytest.raises(BadInput, match=words):
        read_timing(*given).after(0)


@pytest.mark.parametrize("given", ["2027-03-01T09:00", datetime(2027, 3, 1), "tomorrow", 5, "0001-01-01T00:00+01:00"])
def test_a_time_needs_its_offset(given):
    with pytest.raises(BadInput, match="Write it like"):
        read_moment(given)
