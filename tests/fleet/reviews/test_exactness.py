"""What a person types is what runs, and no secret is stored on the way."""

from typing import NotRequired

import pytest
from pydantic import BaseModel, SecretStr
from support.embedded import work
from support.world import did
from typing_extensions import TypedDict

import becalm
from becalm.errors import BadInput

pytestmark = pytest.mark.usefixtures("world")


class Line(BaseModel):
    sku: str
    count: int = 100


class Wrapping(TypedDict):
    note: NotRequired[str]


@becalm.effect(review=becalm.Review(when=lambda key: int(key.get_secret_value()), editable=["lines", "wrap", "key"]))
async def buy(lines: list[Line] | None, wrap: Wrapping, key: SecretStr) -> None:
    did("bought", f"{lines} {wrap}")


@becalm.agent
async def careful_buyer() -> None:
    await buy([Line(sku="lamp", count=1)], {"note": "Enjoy"}, SecretStr("hunter2"))


@pytest.fixture
def review(fleet, url):
    fleet.start(careful_buyer)
    work(url, careful_buyer)
    return fleet.reviews()[0]


def test_an_edit_neither_loses_a_misspelt_field_nor_gains_a_default(fleet, url, review, world):
    for line, named in [({"sku": "desk"}, "count"), ({"sku": "desk", "count": 1, "cuont": 2}, "cuont")]:
        with pytest.raises(BadInput, match=named):
            fleet.approve(review.id, {"lines": [line]})
    fleet.approve(review.id, {"lines": [{"sku": "desk", "count": 2}], "wrap": {}})
    work(url, careful_buyer)
    assert world.lines("bought") == ["[Line(sku='desk', count=2)] {}"]


def test_neither_a_rule_that_raises_nor_an_edit_stores_a_secret(fleet, review):
    assert "ValueError" in review.summary and "hunter2" not in repr(review)
    with pytest.raises(BadInput, match="secret"):
        fleet.approve(review.id, {"key": "hunter3"})


def test_an_answer_has_no_unknown_field_and_is_never_a_secret(fleet, url):
    @becalm.agent
    async def curious() -> None:
        await becalm.ask("Which?", Line)
        await becalm.ask("Passwords?", list[SecretStr])

    fleet.start(curious, id="run")
    work(url, curious)
    (question,) = fleet.reviews()
    with pytest.raises(BadInput, match="cuont"):
        fleet.answer(question.id, {"sku": "desk", "cuont": 2})
    fleet.answer(question.id, {"sku": "desk"})
    work(url, curious)
    assert fleet.reviews() == [] and "cannot take a secret" in str(fleet.show("run").error)


def test_gathered_arguments_cannot_be_editable():
    async def mail(*to: str) -> None: ...

    with pytest.raises(BadInput, match="'to'"):
        becalm.effect(review=becalm.Review(editable=["to"]))(mail)
