"""Fields that are made from types: what is typed in them, and what they give back untouched."""

import datetime as dt
import enum
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr

from becalm.model.conversion import coerce, schema_for
from becalm.web.console.fields import Filled, Typed
from becalm.web.console.from_types import for_edit, for_new_value
from becalm.web.console.wording import plainly


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


@dataclass
class Cat:
    lives: int


@dataclass
class Dog:
    name: str


class Tree(BaseModel):
    name: str
    twigs: list["Tree"] = []


def read(annotation, typed):
    errors = {}
    value = for_new_value(schema_for(annotation), "it").read("x", Typed(typed), errors)
    return errors or coerce(annotation, value, "it")


@pytest.mark.parametrize(
    ("annotation", "typed", "value"),
    [
        (str, {"x": '"quoted" 5'}, '"quoted" 5'),
        (str | None, {}, None),
        (int, {"x": " -12 "}, -12),
        (float, {"x": "$.5"}, 0.5),
        (Decimal, {"x": "$12345678901234567.10"}, Decimal("12345678901234567.10")),
        (Decimal | None, {"x": "1.50"}, Decimal("1.50")),
        (bool, {"x": "1"}, False),
        (Speed, {"x": "1"}, Speed.FAST),
        (dt.date, {"x": "2030-01-31"}, dt.date(2030, 1, 31)),
        (list[int], {"x": "1\n\n2\n"}, [1, 2]),
        (list[str], {}, []),
        (set[Literal["a", "b", "c"]], {"x.0": "on", "x.2": "on"}, {"a", "c"}),
        (tuple[int, str], {"x.0": "1", "x.1": "a"}, (1, "a")),
        (dict[str, int], {"x.0.0.0": "a", "x.0.0.1": "1", "x.1.0.0": "b", "x.1.remove": "on"}, {"a": 1}),
        (Cat | Dog, {"x": "1", "x.0.0": "left over", "x.1.0": "Rex"}, Dog("Rex")),
        (Tree, {"x.0": "a", "x.1.0.0.0": "b"}, Tree(name="a", twigs=[Tree(name="b")])),
        (Any, {"x": "0", "x.0": "5"}, "5"),
        (Any, {"x": "1", "x.1": "5"}, 5),
        (Any, {"x": "5"}, None),
        (None, {}, None),
    ],
)
def test_what_is_typed_becomes_a_value_of_the_type(annotation, typed, value):
    assert repr(found := read(annotation, typed)) == repr(value) or (type(value) is set and found == value)


@pytest.mark.parametrize(
    ("annotation", "typed", "said"),
    [
        (str, " ", "Fill this in"),
        (Any, "", "Choose one"),
        (int, "45.00", "whole number"),
        (int, "$45", "whole number"),
        (Decimal, "1,500", "two ways"),
        (Decimal, "NaN", "takes a number"),
        (Annotated[Decimal, Field(gt=0)], "0", "more than 0"),
        (dt.date, "31/01/2030", "such as 2030-01-31"),
        (list[int], "1\nx", "Line 2"),
        (Annotated[list[str], Field(min_length=1)], "", "at least 1"),
    ],
)
def test_what_does_not_fit_is_explained_in_plain_words(annotation, typed, said):
    error = read(annotation, {"x": typed})["x"]
    assert said in error and plainly(error) == error


texts = st.text(max_size=6) | st.sampled_from(["", " ", "a\r\nb", "\\n\u200b", "5"])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b.c", "é"]), inner),
    max_leaves=8,
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(values)
def test_an_edit_of_one_part_leaves_every_other_as_it_was(other):
    value = {"cents": 1, "other": other}
    fields = {"x": for_edit({}, "it", value)}
    filled = Filled(fields, Typed(Filled.showing(fields, {"x": value}).typed.texts | {"x.0": "2"}))
    assert repr(filled.read({"x": value})) == repr({"x": value | {"cents": 2}}) and filled.errors == {}


def test_a_default_is_not_described_beside_a_secret():
    class Login(BaseModel):
        user: str = "ops"
        password: SecretStr = SecretStr("hunter2")

    assert "default'" not in repr(schema_for(Login))
