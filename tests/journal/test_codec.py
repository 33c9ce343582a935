"""What the codec refuses, how it follows changed classes, and how it shows values."""

import dataclasses
import enum
import subprocess
import sys
import threading
import types
from decimal import Decimal

import pydantic
import pytest
from support.samples import Cents

from becalm.journal import codec
from becalm.journal.codec import Context, canonical, classes_near, decode, display, dumps, encode, render
from becalm.model.errors import Refused, Unstorable

KINDS = {
    "dataclass": "import dataclasses\n@dataclasses.dataclass(frozen=True, slots=True)\nclass Packet:\n",
    "model": "import pydantic\nclass Packet(pydantic.BaseModel, frozen=True):\n",
    "namedtuple": "import typing\nclass Packet(typing.NamedTuple):\n",
}
each_kind = pytest.mark.parametrize("head", KINDS.values(), ids=KINDS)


@dataclasses.dataclass
class Hit:
    client: object


class Size(enum.Enum):
    SMALL = "s"


@pytest.fixture
def deploy(monkeypatch):
    def load(source, name="depot"):
        module = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        exec(source, vars(module))
        return module

    return load


def test_a_refusal_names_the_path_and_the_type():
    with pytest.raises(Unstorable, match=r"the result of search: \[2\]\.client is a _thread\.lock, "):
        encode([1, 2, Hit(threading.Lock())], "the result of search")


@pytest.mark.parametrize("value", [type("Bag", (dict,), {})(), len, Hit, iter([]), {float("nan"): 1, -1e999 * 0: 2}])
def test_what_cannot_be_kept_exactly_is_refused(value):
    with pytest.raises(Unstorable):
        encode(value, "it")


def test_a_cycle_is_named():
    hit = Hit([])
    hit.client.append(hit)
    with pytest.raises(Unstorable, match=r"client\[0\] refers back"):
        encode(hit, "it")


def test_depth_is_limited():
    value = 1
    for _ in range(codec.MAX_DEPTH):
        value = Hit(value)
    assert decode(codec.loads(dumps(encode(value, "it")))) == value
    with pytest.raises(Unstorable, match="limit of 100 levels"):
        encode([value], "it")


def test_enormous_values_are_refused_without_being_walked():
    shared = [0]
    for _ in range(80):
        shared = [shared, shared]
    for value in (shared, [0] * 10_000_000, "a" * (codec.MAX_BYTES + 1)):
        with pytest.raises(Unstorable, match=r"the reply: it takes at least [\d,]+ bytes.*16 MiB"):
            encode(value, "the reply")


def test_the_size_check_names_the_size_and_the_limit():
    codec.check_size(codec.MAX_BYTES, "the reply")
    with pytest.raises(Unstorable, match=r"the reply.*16,777,217.*16,777,216"):
        codec.check_size(codec.MAX_BYTES + 1, "the reply")


def test_the_value_the_tree_and_the_copy_share_nothing():
    value = {"a": [[0] * 5000] * 2}
    tree = encode(value, "it")
    stored = dumps(tree)
    copy = decode(tree)
    value["a"][0].clear()
    copy["a"][0].clear()
    assert dumps(tree) == stored
    assert copy["a"][1]


def test_secrets_stay_out_of_the_tree_and_come_back_in_order():
    value = {"a": pydantic.SecretStr("hunter2"), "b": [Hit(pydantic.SecretBytes(b"two"))]}
    context = Context(secrets=[])
    tree = encode(value, "it", context)
    assert b"hunter2" not in dumps(tree)
    assert decode(tree, context) == decode(tree, context) == value
    with pytest.raises(Unstorable, match="secrets are never stored"):
        encode(value, "it")
    with pytest.raises(Refused):
        decode(tree)


def test_a_local_class_needs_a_context_that_knows_it():
    @dataclasses.dataclass
    class Inner:
        n: int

    class Outer(pydantic.BaseModel):
        inner: list[Inner]

    def step() -> dict[str, Outer]: ...

    with pytest.raises(Unstorable, match="inside a function"):
        encode(Inner(1), "it")
    for context, portable in ((Context(classes_near(step)), True), (Context(), False)):
        assert decode(encode(Inner(1), "it", context, portable=portable), context) == Inner(1)
    assert Inner in classes_near(lambda: Inner).values()


@each_kind
def test_a_moved_class_is_found_and_compares_the_same(deploy, head):
    def trees(module):
        return [encode(value, "it") for value in (module.Packet(grams=1), {module.Packet(grams=1): 2})]

    before = trees(deploy(head + " grams: int"))
    deploy("")
    moved = deploy(head + " grams: int", "warehouse")
    assert type(decode(before[0])) is moved.Packet
    assert list(map(canonical, trees(moved))) == list(map(canonical, before))
    again = deploy(head + " grams: int", "warehouse")
    assert type(decode(before[0])) is again.Packet


def test_a_moved_error_of_becalm_is_not_taken_for_a_users_with_the_same_name(deploy):
    source = "class BadGateway(Exception): pass"
    tree = codec.encode_error(deploy(source, "becalm.before").BadGateway("502"))
    deploy("", "becalm.before")
    deploy(source, "shop")
    moved = deploy(source, "becalm.after")
    assert type(codec.decode_error(tree)) is moved.BadGateway


@each_kind
def test_a_new_field_needs_a_default(deploy, head):
    head = head.replace("Packet", "Crate")  # Other tests' parcels can be found until they are collected.
    tree = encode(deploy(head + " grams: int").Crate(grams=1), "it")
    deploy(head + " grams: int\n fragile: bool = True")
    assert decode(tree).fragile is True
    deploy(head + " grams: int\n fragile: bool")
    with pytest.raises(Refused, match="requires the field fragile"):
        decode(tree)
    deploy("")
    with pytest.raises(Refused, match="no such class"):
        decode(tree)


@pytest.mark.parametrize("tag", ["dataclass", "model", "enum", "subclass", "namedtuple", "url", "other"])
@pytest.mark.parametrize(("module", "name"), [("builtins", "print"), ("queue", "Queue"), ("this", "s")])
def test_a_tree_cannot_call_or_import_what_it_names(tag, module, name):
    with pytest.raises(Refused):
        decode({"$": tag, "class": name, "$module": module, "fields": {}, "value": "x"})
    assert "this" not in sys.modules


@pytest.mark.parametrize("tag", ["tuple", "set", "frozenset", "deque", "counter", "complex", "timedelta"])
def test_a_tree_cannot_have_a_small_value_unrolled_into_a_large_one(tag):
    with pytest.raises(Refused, match="stored as range"):
        decode({"$": tag, "value": encode(range(3), "it"), "maxlen": None})


def test_a_tree_cannot_have_an_exponent_worked_out():
    for tree in ({"$": "fraction", "value": ["1e9"]}, encode(Cents(1), "it") | {"value": encode(Decimal("1e9"), "it")}):
        with pytest.raises(Refused):
            decode(tree)


def test_canonical_ignores_order_but_not_type_or_text():
    def of(value):
        return canonical(encode(value, "it"))

    assert of({"a": {1: 1, 2: 2}, "b": 0}) == of({"b": 0, "a": {2: 2, 1: 1}})
    distinct = [1, 1.0, True, [1], (1,), {"a": 1, "$module": "x"}, {"a": 1, "$module": "y"}]
    distinct += [',"$module":"x"', ',"$module":"y"']
    assert len(set(map(of, distinct))) == len(distinct)


def test_display_is_plain_json():
    value = {"$ref": (Hit(Decimal("1.5")), Size.SMALL, b"a", float("inf"), pydantic.SecretStr("s")), 1: {2}}
    assert display(encode(value, "it", Context(secrets=[]))) == {
        "$ref": [{"client": "1.5"}, "s", "YQ==", "inf", "**********"],
        "1": [2],
    }


def test_render_is_one_bounded_line():
    tree = encode([Hit(Decimal("1.5")), {"a": (None,)}, Size.SMALL, "\n\x9b\ud800"], "it")
    assert render(tree) == r'[Hit(client=Decimal("1.5")), {"a": (None,)}, Size.SMALL, "\n\x9b\ud800"]'
    assert render("a" * 500, 5) == '"aaa…'


def test_the_codec_does_not_import_pydantic():
    script = "import sys, becalm.journal.codec as c; c.encode((1,), ''); sys.exit('pydantic' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
