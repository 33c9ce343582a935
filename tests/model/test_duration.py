from contextlib import suppress
from datetime import timedelta
from decimal import localcontext

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from becalm.model.duration import human, seconds
from becalm.model.errors import BadInput


@pytest.mark.parametrize(
    ("value", "expected"),
    [("0", 0), ("250ms", 0.25), ("1h30m", 5400), ("1.1h", 3960), ("2 d 1 h", 176_400), ("1w", 604_800)],
)
def test_text_is_read_by_its_units(value, expected):
    assert seconds(value) == expected


def test_the_applications_decimal_precision_does_not_matter():
    with localcontext(prec=2):
        assert seconds("1234s") == 1234


def test_python_numbers_are_seconds():
    assert seconds(90) == seconds(timedelta(minutes=1.5)) == 90


@pytest.mark.parametrize(
    "value", ["", "30", "-1s", "1M", "1h30", "1,5s", "1.2.3s", "6000w", -1, True, None, float("nan"), 1e999]
)
def test_a_bad_duration_names_the_option(value):
    with pytest.raises(BadInput, match="timeout"):
        seconds(value, "timeout")


@pytest.mark.parametrize(
    ("value", "shown"), [(0.12, "120 ms"), (3.42, "3.4 s"), (59.99, "1 m"), (312, "5 m 12 s"), (273_600, "3 d 4 h")]
)
def test_people_see_at_most_two_units(value, shown):
    assert human(value) == shown


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats() | st.integers())
def test_any_number_is_read_or_refused(value):
    with suppress(BadInput):
        assert seconds(value) >= 0
