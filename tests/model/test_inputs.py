import enum
import json
import socket
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, SecretStr, WithJsonSchema

from becalm.model.errors import BadInput
from becalm.model.inputs import call_arguments, check_input, coerce_input, name_input, schema_of
from becalm.model.parameters import by_position


class Size(enum.IntEnum):
    SMALL = 1
    LARGE = 2


class Order(BaseModel, extra="forbid"):
    sku: Annotated[str, Field(pattern="^[a-z]+$")]
    count: Annotated[int, Field(gt=0)] = 1
    size: Size = Size.SMALL
    parts: list["Order"] = []


class Aliased(BaseModel, populate_by_name=True):
    sku: str = Field(alias="SKU")


class Chosen(BaseModel):
    sku: str = Field(validation_alias=AliasChoices("code", "sku"))


class Strict(BaseModel, strict=True):
    sku: date


class Typed(TypedDict, total=False):
    sku: int


@dataclass
class Plain:
    sku: str


class Pair(NamedTuple):
    sku: int


def shopper(customer: str, items: list[str], limit: int = 3): ...


def taking(annotation):
    def agent(value: annotation): ...

    return agent


def named(fn, given):
    return name_input("agent", schema_of(fn), given)


def test_lists_are_positional_and_dicts_are_by_name():
    expected = {"customer": "c", "items": ["x"]}
    assert named(shopper, ["c", ["x"]]) == named(shopper, {"id": 1, "Items": ["x"], "customer": "c"}) == expected
    assert named(taking(str), "c") == {"value": "c"}


@pytest.mark.parametrize("annotation", [Order, Plain, Typed, dict, Order | None])
def test_a_dict_can_be_the_only_argument(annotation):
    fn = taking(annotation)
    assert named(fn, {"sku": "a"}) == named(fn, {"value": {"sku": "a"}}) == {"value": {"sku": "a"}}


@pytest.mark.parametrize("items", [[], ["a"], ["a", "b"]])
def test_a_list_of_any_length_can_be_the_only_argument(items):
    assert named(taking(list[str]), items) == named(taking(list[str]), [items]) == {"value": items}


def test_python_callers_get_no_guessing():
    with pytest.raises(BadInput, match="given 2 arguments"):
        by_position("agent", schema_of(taking(list[str])), ["a", "b"])


@pytest.mark.parametrize(
    ("value", "cause"), [(["c"], "missing a value for items"), ({"custmer": 1}, "Did you mean 'customer'")]
)
def test_a_mismatch_shows_the_signature(value, cause):
    with pytest.raises(BadInput, match=rf"{cause}.*agent\(customer, items, limit=...\)"):
        named(shopper, value)


def test_every_kind_of_parameter_reaches_the_function():
    def agent(a: int, /, b: int = 2, *rest: int, c: int = 3, **more: int):
        return a, b, rest, c, more

    def call(value):
        args, kwargs = call_arguments(agent, coerce_input("agent", agent, named(agent, value)))
        return agent(*args, **kwargs)

    assert call(["1", "5", "6"]) == (1, 5, (6,), 3, {})
    assert call({"a": 1, "rest": [7], "c": 4, "z": "9"}) == (1, 2, (7,), 4, {"z": 9})


def test_stored_names_that_no_longer_fit_are_refused():
    with pytest.raises(BadInput, match="no parameter 'old'"):
        call_arguments(taking(dict), {"old": {}})


def test_odd_annotations_spoil_only_their_own_parameter():
    class Host:
        def agent(self, a: "Missing", b: socket.socket, c: list["Missing"], d: "int"): ...  # noqa: F821

    schema = json.loads(json.dumps(schema_of(Host().agent)))
    assert [p["schema"] for p in schema["parameters"]] == [{}, {}, {}, {"type": "integer"}]


def test_a_published_schema_holds_no_defaults():
    class Login(BaseModel):
        password: str = "hunter2"

    assert "hunter2" not in json.dumps(schema_of(taking(Login)))


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (int, "5", 5),
        (str, "[1]", "[1]"),
        (list[int], "[1]", [1]),
        (Literal[1, 2], "2", 2),
        (Order, '{"sku": "a"}', Order(sku="a")),
        (Order, Order(sku="a"), Order(sku="a")),
        (Typed, {"sku": "1"}, {"sku": 1}),
        (Strict, {"sku": "2030-01-31"}, Strict(sku=date(2030, 1, 31))),
    ],
)
def test_values_take_the_annotated_type(annotation, value, expected):
    check_input("agent", schema_of(taking(annotation)), {"value": value})
    assert coerce_input("agent", taking(annotation), {"value": value}) == {"value": expected}


@pytest.mark.parametrize(("annotation", "text"), [(int, "1.000"), (datetime, "45352")])
def test_ambiguous_text_is_not_guessed_at(annotation, text):
    with pytest.raises(BadInput, match="can be read"):
        coerce_input("agent", taking(annotation), {"value": text})


@pytest.mark.parametrize(
    ("value", "field"),
    [
        ({}, "sku"),
        ({"sku": 5}, "sku"),
        ({"sku": "A"}, "sku"),
        ({"sku": "a", "count": 0}, "count"),
        ({"sku": "a", "size": 3}, "size"),
        ({"sku": "a", "colour": 3}, "colour"),
        ({"sku": "a", "parts": [{}]}, r"parts\[0\].sku"),
    ],
)
def test_the_bad_field_is_named_with_the_function_or_without(value, field):
    with pytest.raises(BadInput, match=f"value.{field}:"):
        check_input("agent", schema_of(taking(Order)), {"value": value})
    with pytest.raises(BadInput, match=f"value.{field}:"):
        coerce_input("agent", taking(Order), {"value": value})


class All(BaseModel):
    terms: list["Rule"]
    kind: Literal["all"]


class Either(BaseModel):
    terms: list["Rule"]
    kind: Literal["either"]


Rule = Annotated[All | Either, Field(discriminator="kind")]


def test_a_deep_tree_of_unions_is_not_walked_once_for_each_choice():
    schema, rule = schema_of(taking(Rule)), {"terms": [], "kind": "all"}
    for _ in range(40):
        rule = {"terms": [rule], "kind": "either"}
    check_input("agent", schema, {"value": rule})
    with pytest.raises(BadInput, match=r"value\.kind"):
        check_input("agent", schema, {"value": rule | {"kind": "neither"}})


ANNOTATIONS = [
    *(int, float, bool, str, bytes, Decimal, date, datetime, timedelta, Path, SecretStr, Size),
    *(Order, Aliased, Chosen, Strict, Typed, Plain, Pair, list[Aliased], Order | Plain | None),
    *(tuple[int, str], dict[str, int], Literal["a", 1], Annotated[set[int], Field(max_length=1)]),
    Annotated[list[str], BeforeValidator(lambda text: text.split(","))],
    Annotated[int, WithJsonSchema({"type": "array"})],
]
AGENTS = [(fn, schema_of(fn)) for fn in map(taking, ANNOTATIONS)]
LEAVES = st.sampled_from([None, True, 0, 1, 1.0, 2.5, "", "a", "1", " 2 ", "yes", "2030-01-31", "[1]", "null"])
KEYS = st.sampled_from(["sku", "SKU", "count", "size", "parts"])
VALUES = st.recursive(LEAVES, lambda v: st.lists(v, max_size=2) | st.dictionaries(KEYS, v, max_size=2))


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(VALUES)
def test_the_schema_never_refuses_what_the_function_accepts(value):
    for fn, schema in AGENTS:
        try:
            coerce_input("agent", fn, {"value": value})
        except BadInput:
            continue
        check_input("agent", schema, {"value": value})
