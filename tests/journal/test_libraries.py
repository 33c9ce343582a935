"""numpy's, pandas' and Stripe's values come back as they were, and are recorded alike the second time."""

import datetime as dt
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import stripe

from becalm.errors import Unstorable
from becalm.journal import codec

ARRAYS = [
    np.arange(6, dtype="int32").reshape(2, 3),
    np.array([0.1, np.nan, -np.inf], "float32"),
    np.array([2**64 - 1], "uint64"),
    np.array([1], "longdouble") / 3,
    np.zeros((0, 3)),
    np.array([1 + 2j]),
    np.array(["é", ""]),
    np.array([b"\xff"]),
    np.array(["a"], "T"),
    np.array(["2030-01-31T01:02:03.123456789", "NaT"], "M8[ns]"),
    np.array([5, "NaT"], "m8[s]"),
    np.fromiter([[1], [2], Decimal("1.50")], object),
    np.array([(1, "a")], [("n", "i2"), ("text", "U3")]),
    *(np.float64(0.1), np.float16(0.1), np.int64(3), np.bool_(True), np.str_("a"), np.datetime64("2030-01-31")),
]
DAYS = pd.date_range("2030-10-26 02:30", periods=3, freq="12h", tz="Europe/Berlin", name="day")
FRAME = pd.DataFrame(
    {
        "n": [1, 2, 3],
        "price": [1.5, None, 3],
        "text": ["a", None, "c"],
        "objects": pd.array(["a", "b", "c"], dtype=object),
        "string": pd.array(["a", None, "c"], dtype="string"),
        "maybe": pd.array([2**62 + 1, None, 3], dtype="Int64"),
        "kind": pd.Categorical(["b", "a", None], ["b", "a"], ordered=True),
        "aware": DAYS,
        "naive": pd.to_datetime(["2030-01-31", None, "2030-02-01"]),
        "took": pd.to_timedelta([1, 2, None], "s"),
        "month": pd.period_range("2030-01", periods=3, freq="M"),
        "band": pd.cut([1, 5, 9], 2),
        "money": [Decimal("1.50"), None, Decimal(2)],
    }
).astype({"objects": object})
FRAMES = [
    FRAME,
    FRAME.set_index(DAYS),
    FRAME.set_index(["text", "n"]),
    FRAME[["n", "n"]].set_axis([7, 7, 8]),
    FRAME.iloc[:0],
    FRAME.groupby("kind")[["n", "price"]].agg(["sum", "mean"]),
    pd.DataFrame(),
]
SCALARS = [
    pd.Timestamp("2030-01-31 01:02:03.123456789"),
    pd.Timestamp("2030-10-27 00:30", tz="UTC").tz_convert("Europe/Berlin"),
    pd.Timestamp("2030-01-31", tz=dt.UTC),
    pd.Timedelta(1, "ns"),
    pd.Period("2030Q1"),
    pd.NaT,
    pd.NA,
]


def reloaded(value):
    tree = codec.loads(codec.dumps(codec.encode(value, "it")))
    copy = codec.decode(tree)
    assert type(copy) is type(value)
    assert codec.canonical(codec.encode(copy, "it")) == codec.canonical(tree)
    assert codec.render(tree) and codec.dumps(codec.display(tree))
    return copy


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: f"{type(array).__name__} {array.dtype}")
def test_a_numpy_value_keeps_its_dtype_shape_and_items(array):
    np.testing.assert_array_equal(reloaded(array), array, strict=True)


@pytest.mark.parametrize("place", range(len(FRAMES)))
def test_a_frame_and_its_series_keep_their_dtypes_and_indexes(place):
    frame = FRAMES[place]
    pd.testing.assert_frame_equal(reloaded(frame), frame, check_exact=True, check_index_type=True)
    for _, series in frame.items():
        pd.testing.assert_series_equal(reloaded(series), series, check_exact=True)


@pytest.mark.parametrize("value", SCALARS, ids=str)
def test_a_pandas_scalar_keeps_its_unit_and_zone(value):
    copy = reloaded(value)
    assert (repr(copy), getattr(copy, "unit", None)) == (repr(value), getattr(value, "unit", None))


def test_a_stripe_list_keeps_its_classes_filters_and_account_but_not_its_key():
    charge = {"object": "charge", "id": "ch_1", "description": "", "outcome": {"type": "authorized"}}
    charges = stripe.ListObject.construct_from({"object": "list", "data": [charge]}, "sk_hunter2", None, "acct_1")
    charges._retrieve_params = {"customer": "cus_1", "api_key": "sk_hunter2"}
    copy = reloaded(charges)
    assert (copy, type(copy.data[0].outcome)) == (charges, stripe.Charge.Outcome)
    assert (copy.stripe_account, copy._retrieve_params) == ("acct_1", {"customer": "cus_1"})
    assert b"hunter2" not in codec.dumps(codec.encode(charges, "it"))


@pytest.mark.parametrize(
    ("value", "cause"),
    [(np.broadcast_to(0, 10**10), "16 MiB"), (np.ma.array([1], mask=[True]), "MaskedArray")],
    ids=["huge", "masked"],
)
def test_an_array_that_would_not_come_back_whole_is_refused(value, cause):
    with pytest.raises(Unstorable, match=cause):
        codec.encode(value, "it")


def test_no_library_is_imported_until_a_value_of_its_own_is_met():
    program = """
import decimal, sys, becalm
from becalm.journal import codec
codec.decode(codec.encode([decimal.Decimal(1), ValueError("a")], "it"))
print(sorted({"numpy", "pandas", "stripe", "httpx", "httpx2", "requests", "aiohttp"} & sys.modules.keys()))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
