from contextlib import suppress
from decimal import Decimal, localcontext

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from becalm.model.errors import BadInput
from becalm.model.money import dollars, picos, show_usd

seeded = settings(derandomize=True, database=None, deadline=None)


def test_every_spelling_gives_the_same_amount():
    assert {picos(value) for value in (5, 5.0, "$5", " 5.00 ", Decimal(5))} == {5 * 10**12}


def test_floats_add_up_exactly():
    assert picos(0.1) + picos(0.2) == picos(0.3)


def test_finer_amounts_round_up():
    assert picos("1e-999999999") == picos(1e-13) == 1


def test_the_applications_decimal_precision_does_not_matter():
    with localcontext(prec=2):
        assert dollars(picos("1234.56")) == Decimal("1234.56")


@pytest.mark.parametrize("value", ["", "1,5", "-1", "nan", "1e999999999", 10**13, True, Decimal("sNaN")])
def test_a_bad_amount_names_the_option(value):
    with pytest.raises(BadInput, match="budget"):
        picos(value, "budget")


def test_amounts_show_two_decimals_or_all_that_matter():
    assert [show_usd(n) for n in (0, 5 * 10**12, 1)] == ["$0.00", "$5.00", "$0.000000000001"]


@seeded
@given(st.integers(0, 10**24))
def test_a_shown_amount_reads_back(amount):
    assert picos(show_usd(amount)) == amount


@seeded
@given(st.floats() | st.decimals())
def test_any_number_is_read_or_refused(value):
    with suppress(BadInput):
        assert picos(value) >= 0
