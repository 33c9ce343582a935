"""numpy's scalars and arrays."""

import importlib
from typing import Any

from becalm.journal.added import Added, Fields, Unsupported, by_tag
from becalm.journal.trees import MAX_BYTES, over_the_limit

np: Any = importlib.import_module("numpy")


def tag_of(cls: type) -> str | None:
    return "numpy.ndarray" if cls is np.ndarray else "numpy.scalar" if issubclass(cls, np.generic) else None


def _dump(array: Any) -> Fields:
    dtype = array.dtype
    if array.size > MAX_BYTES // 2:
        raise Unsupported(f"has {array.size:,} items, {over_the_limit()}")
    if dtype.names:
        value: object = {name: array[name] for name in dtype.names}
        return {"dtype": "record", "shape": list(array.shape), "value": value}
    if dtype.kind == "O":
        value = list(array.flat)
    elif dtype.kind == "m":
        value = array.astype("int64").tolist()
    elif dtype.kind == "M" or dtype.char == "g":  # Python's own types would round these.
        value = array.astype(str).tolist()
    elif dtype.kind in "biufcSU" and dtype.char != "G":
        value = array.tolist()
    elif dtype.kind == "T" and not hasattr(dtype, "na_object"):
        return {"dtype": "T", "shape": list(array.shape), "value": array.tolist()}
    else:
        raise Unsupported(f"has the dtype {dtype}, which cannot be stored exactly. Convert it with astype().")
    return {"dtype": dtype.str, "shape": list(array.shape), "value": value}


def _load(kept: Fields) -> Any:
    shape, value = kept["shape"], kept["value"]
    if kept["dtype"] == "record":
        array = np.empty(shape, [(name, part.dtype, part.shape[len(shape) :]) for name, part in value.items()])
        for name, part in value.items():
            array[name] = part
        return array
    dtype = np.dtype(kept["dtype"])
    # np.array would look inside items that are themselves lists.
    return (np.fromiter(value, dtype) if dtype.kind == "O" else np.array(value, dtype)).reshape(shape)


TYPES = by_tag(
    Added("numpy.ndarray", _dump, _load),
    Added("numpy.scalar", lambda scalar: _dump(np.asarray(scalar)), lambda kept: _load(kept)[()]),
)
