"""A handler gets the same error, with the same data, live and in replay."""

import dataclasses
import json
import subprocess
import threading

import pydantic
import pytest

from becalm.journal.codec import MAX_BYTES, decode_error, dumps, encode_error, loads
from becalm.model.errors import Rejected


class Declined(ValueError):
    __slots__ = ("code",)

    def __init__(self, *, code, response=None):
        super().__init__(f"declined: {code}")
        self.code = code
        self.response = response


@dataclasses.dataclass(frozen=True)
class OverLimit(Exception):
    cents: int


class Wordy(Exception):
    def __str__(self):
        return f"locked: {self.lock.locked()}"


class Order(pydantic.BaseModel):
    count: int = pydantic.Field(gt=0)
    name: str
    note: str

    @pydantic.field_validator("note")
    @classmethod
    def never(cls, note):
        raise ValueError("no notes")


def raised(fn):
    with pytest.raises(Exception) as caught:
        fn()
    return caught.value


def replayed(error):
    return decode_error(loads(dumps(encode_error(error))))


@pytest.mark.parametrize(
    ("error", "names"),
    [
        (Declined(code=51), "args code response"),
        (OverLimit(5), "args cents"),
        (Rejected("too dear", by="ana"), "args reason by"),
        (KeyError(("a", 1)), "args"),
        (FileNotFoundError(2, "No such file", "a.txt"), "args errno strerror filename filename2"),
        (TimeoutError(), "args errno"),
        (SystemExit(3), "code"),
        (raised(lambda: b"\xff".decode()), "args encoding object start end reason"),
        (raised(lambda: json.loads("{")), "args msg doc pos lineno"),
        (raised(lambda: compile("(", "a.py", "exec")), "args lineno"),
        (subprocess.CalledProcessError(2, ["ls"], b"out"), "returncode cmd stdout"),
        (ValueError(threading.Lock(), 1), ""),
        (raised(lambda: Order(count=0, note="")), "title"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_an_error_keeps_its_class_text_and_data(error, names):
    copy = replayed(error)
    assert (type(copy), str(copy)) == (type(error), str(error))
    for name in names.split():
        assert getattr(copy, name) == getattr(error, name)


def test_an_attribute_that_cannot_be_stored_becomes_none():
    for response in (threading.Lock(), pydantic.SecretStr("key"), "a" * MAX_BYTES):
        copy = replayed(Declined(code=51, response=response))
        assert (copy.code, copy.response) == (51, None)


def test_text_that_needs_a_lost_attribute_is_kept():
    error = Wordy()
    error.lock = threading.Lock()
    copy = replayed(error)
    assert isinstance(copy, Wordy)
    assert str(copy) == "locked: False"
    assert encode_error(copy) == encode_error(error)


def test_a_group_keeps_its_members_and_causes():
    member = Declined(code=51)
    member.__cause__ = KeyError("card")
    copy = replayed(ExceptionGroup("both", [member, OSError("down")]))
    assert str(copy) == "both (2 sub-exceptions)"
    assert repr(copy.subgroup(Declined).exceptions[0].__cause__) == "KeyError('card')"


def test_a_class_that_is_gone_gets_a_stand_in_under_its_nearest_base():
    tree = {**encode_error(Declined(code=51)), "class": "TimeoutError", "$module": "gone"}
    copy = decode_error(tree)
    assert (type(copy).__name__, type(copy).__bases__) == ("TimeoutError", (ValueError,))
    assert (str(copy), copy.code) == ("declined: 51", 51)


def test_no_error_is_too_odd_to_record():
    loop = ValueError("loop")
    loop.left = loop.right = loop.__cause__ = loop
    chain = ValueError()
    for _ in range(2000):
        cause, chain = chain, ValueError("link")
        chain.__cause__ = cause
    for error in (loop, chain, Wordy(), ValueError("a" * MAX_BYTES)):
        assert len(dumps(encode_error(error))) < MAX_BYTES // 2
        assert isinstance(replayed(error), type(error))


@pytest.mark.parametrize("tree", [None, {}, {"class": "Queue", "$module": "queue", "message": "a"}])
def test_a_damaged_tree_still_gives_an_error(tree):
    assert isinstance(decode_error(tree), Exception)


@pytest.mark.parametrize("bases", [0, None, "ab", [1]])
def test_an_error_from_a_damaged_tree_can_be_recorded_again(bases):
    tree = {**encode_error(Declined(code=51)), "$module": "gone", "bases": bases}
    assert str(replayed(decode_error(tree))) == "declined: 51"


@pytest.mark.parametrize("title", [{}, None, "\ud800"], ids=ascii)
def test_a_validation_error_with_a_damaged_title_is_still_a_value_error(title):
    error = raised(lambda: Order(count=0, note=""))
    tree = encode_error(error)
    tree["validation"]["title"] = title
    copy = decode_error(tree)
    assert isinstance(copy, ValueError) and str(copy) == str(error)
