"""pandas' frames, series, indexes and scalars. Each is taken apart into the others, and into numpy's arrays."""

import importlib
from typing import Any

from becalm.journal.added import Added, Fields, Unsupported, by_tag

pd: Any = importlib.import_module("pandas")

_EXACT = {
    pd.DataFrame: "DataFrame",
    pd.Series: "Series",
    pd.RangeIndex: "RangeIndex",
    pd.MultiIndex: "MultiIndex",
    pd.Categorical: "Categorical",
    pd.arrays.DatetimeArray: "DatetimeArray",
    pd.Timestamp: "Timestamp",
    pd.Timedelta: "Timedelta",
    pd.Period: "Period",
    pd.Interval: "Interval",
    type(pd.NaT): "NaT",
    type(pd.NA): "NA",
}


def tag_of(cls: type) -> str | None:
    if cls in _EXACT:
        return f"pandas.{_EXACT[cls]}"
    if issubclass(cls, pd.Index):
        return "pandas.Index"
    return "pandas.array" if issubclass(cls, pd.api.extensions.ExtensionArray) else None


def _values(column: Any) -> Any:
    return column.array if isinstance(column.dtype, pd.api.extensions.ExtensionDtype) else column.to_numpy()


def _zone(zone: Any) -> object:
    """One of pytz's zones goes by its name."""
    return getattr(zone, "zone", zone)


def _with_attrs(value: Any, kept: Fields) -> Any:
    value.attrs = kept["attrs"]
    return value


def _dump_frame(frame: Any) -> Fields:
    data = [_values(column) for _, column in frame.items()]
    return {"value": {"columns": frame.columns, "index": frame.index, "data": data}, "attrs": frame.attrs}


def _load_frame(kept: Fields) -> Any:
    index, data = kept["value"]["index"], kept["value"]["data"]
    # By position, since names may repeat, and with each dtype given, or pandas would infer another.
    columns = {place: pd.Series(values, dtype=values.dtype) for place, values in enumerate(data)}
    frame = pd.DataFrame(columns, index=pd.RangeIndex(len(index)))
    frame.index, frame.columns = index, kept["value"]["columns"]
    return _with_attrs(frame, kept)


def _dump_series(series: Any) -> Fields:
    return {"value": {"index": series.index, "data": _values(series)}, "name": series.name, "attrs": series.attrs}


def _load_series(kept: Fields) -> Any:
    index, data = kept["value"]["index"], kept["value"]["data"]
    return _with_attrs(pd.Series(data, index=index, dtype=data.dtype, name=kept["name"]), kept)


def _dump_index(index: Any) -> Fields:
    freq = index.freq if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) else None
    # A calendar with holidays of its own has no name that brings it back.
    named = freq is not None and not hasattr(freq, "holidays") and type(freq) is not pd.DateOffset
    return {"value": _values(index), "name": index.name, "freq": index.freqstr if named else None}


def _load_index(kept: Fields) -> Any:
    index = pd.Index(kept["value"], dtype=kept["value"].dtype, name=kept["name"], tupleize_cols=False)
    return type(index)(index, freq=kept["freq"]) if kept["freq"] else index


def _dump_array(array: Any) -> Fields:
    name = str(array.dtype)
    if isinstance(array.dtype, pd.StringDtype) and name == "string":
        name = f"string[{array.dtype.storage}]"
    try:
        exact = pd.api.types.pandas_dtype(name) == array.dtype
    except (TypeError, NotImplementedError):
        exact = False
    if not exact:
        raise Unsupported(f"has the dtype {name}, which cannot be stored exactly. Convert it with astype().")
    return {"dtype": name, "value": array.to_numpy(dtype=object, na_value=None).tolist()}


def _dump_moments(array: Any) -> Fields:
    return {"value": (array if array.tz is None else array.tz_convert(None)).to_numpy(), "zone": _zone(array.tz)}


def _load_moments(kept: Fields) -> Any:
    array = pd.array(kept["value"])
    return array if kept["zone"] is None else array.tz_localize("UTC").tz_convert(kept["zone"])


def _load_timestamp(kept: Fields) -> Any:
    moment = pd.Timestamp(kept["value"]).as_unit(kept["unit"])
    return moment if kept["zone"] is None else moment.tz_convert(kept["zone"])


TYPES = by_tag(
    Added("pandas.DataFrame", _dump_frame, _load_frame),
    Added("pandas.Series", _dump_series, _load_series),
    Added("pandas.Index", _dump_index, _load_index),
    Added(
        "pandas.RangeIndex",
        lambda index: {"value": range(index.start, index.stop, index.step), "name": index.name},
        lambda kept: pd.RangeIndex.from_range(kept["value"], name=kept["name"]),
    ),
    Added(
        "pandas.MultiIndex",
        lambda index: {"value": [index.get_level_values(level) for level in range(index.nlevels)]},
        lambda kept: pd.MultiIndex.from_arrays(kept["value"]),
    ),
    Added("pandas.array", _dump_array, lambda kept: pd.array(kept["value"], dtype=kept["dtype"])),
    Added("pandas.DatetimeArray", _dump_moments, _load_moments),
    Added(
        "pandas.Categorical",
        lambda array: {"value": {"categories": array.categories, "codes": array.codes}, "ordered": array.ordered},
        lambda kept: pd.Categorical.from_codes(**kept["value"], ordered=kept["ordered"]),
    ),
    Added(
        "pandas.Timestamp",
        lambda moment: {"value": moment.isoformat(), "unit": moment.unit, "zone": _zone(moment.tz)},
        _load_timestamp,
    ),
    Added(
        "pandas.Timedelta",
        lambda span: {"value": str(span), "exact": span.to_timedelta64()},
        lambda kept: pd.Timedelta(kept["exact"]),
    ),
    Added(
        "pandas.Period",
        lambda period: {"value": str(period), "ordinal": period.ordinal, "freq": period.freqstr},
        lambda kept: pd.Period(ordinal=kept["ordinal"], freq=kept["freq"]),
    ),
    Added(
        "pandas.Interval",
        lambda interval: {"value": [interval.left, interval.right], "closed": interval.closed},
        lambda kept: pd.Interval(*kept["value"], closed=kept["closed"]),
    ),
    Added("pandas.NaT", lambda _: {"value": None}, lambda _: pd.NaT),
    Added("pandas.NA", lambda _: {"value": None}, lambda _: pd.NA),
)
