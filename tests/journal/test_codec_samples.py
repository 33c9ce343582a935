"""Every kind of value comes back with its exact type, here and in another process."""

import datetime as dt
import os
import pathlib
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.samples import Basket, Colour, Offer, OpenItem, samples

from becalm.journal.codec import canonical, decode, display, dumps, encode, loads, render


@pytest.mark.parametrize("value", samples(), ids=lambda value: type(value).__name__)
def test_a_value_keeps_its_type_and_content(value):
    tree = encode(value, "it")
    copy = decode(loads(dumps(tree)))
    assert type(copy) is type(value)
    assert dumps(encode(copy, "it")) == dumps(tree)
    assert repr(copy) == repr(value) or isinstance(value, set)
    assert copy == value or "nan" in repr(value) or "Error" in repr(value)
    assert b'"$module"' not in dumps(display(tree))
    assert render(tree).isprintable()


def test_an_integer_too_long_to_print_is_kept():
    assert decode(loads(dumps(encode(-(10**5000), "it")))) == -(10**5000)


def test_a_model_keeps_what_was_set_its_extras_and_its_private_state():
    item = OpenItem(Name="lamp", colour="red")
    item._seen.append(2)
    copy = decode(encode(item, "it"))
    assert (copy.name, copy.colour, copy._seen) == ("lamp!", "red", [1, 2])
    assert copy.model_dump(exclude_unset=True) == {"name": "lamp!", "colour": "red"}


def test_a_dataclass_keeps_attributes_that_are_not_fields():
    assert vars(decode(encode(Basket([1]), "it"))) == {"offers": [1], "total": 1, "note": "not a field"}


def test_another_process_with_another_hash_seed_reads_and_writes_the_same(tmp_path):
    trees = [encode(value, "it") for value in samples()]
    (tmp_path / "trees").write_bytes(dumps(trees))
    done = subprocess.run(
        [sys.executable, __file__, tmp_path / "trees"],
        env={**os.environ, "PYTHONHASHSEED": "12345", "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
    )
    assert done.stdout == canonical(trees) * 2, done.stderr.decode()


hashables = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters())
    | st.sampled_from(["$", "$module", "$part", Colour.RED])
    | st.binary()
    | st.decimals(allow_nan=False)
    | st.datetimes(timezones=st.none() | st.just(dt.UTC))
    | st.timedeltas(),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=3) | st.builds(Offer, inner),
    max_leaves=4,
)
values = st.recursive(
    hashables, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(hashables, inner, max_size=4), max_leaves=10
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(values)
def test_any_nesting_comes_back_the_same(value):
    tree = encode(value, "it")
    copy = decode(loads(dumps(tree)))
    assert copy == value
    assert dumps(encode(copy, "it")) == dumps(tree)
    assert len(render(tree, 40)) <= 40


if __name__ == "__main__":
    decoded = decode(loads(pathlib.Path(sys.argv[1]).read_bytes()))
    sys.stdout.buffer.write(canonical(encode(decoded, "it")) + canonical(encode(samples(), "it")))
