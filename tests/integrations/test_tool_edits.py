"""An edit reaches a framework's tool through the tool's JSON Schema."""

from decimal import Decimal

from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel
from support import in_process
from support.embedded import work
from support.world import did, lines

import becalm
from becalm.integrations.pydantic_ai import wrap


def test_an_edited_amount_reaches_a_tools_decimal_with_every_digit(fleet, url, world):
    async def refund(amount: Decimal) -> str:
        did("refunds", amount)
        return "refunded"

    reviewed = becalm.effect(review=becalm.Review(editable=["amount"]))
    assistant = wrap(Agent(TestModel(), name="assistant", tools=[refund]), tools={"refund": reviewed})

    @becalm.agent
    async def helper():
        return (await assistant.run("Refund it.")).output

    becalm.run(helper, id="r", url=url)
    (review,) = fleet.reviews()
    in_process.command(url, "approve", review.id, "--edit", '{"amount": 12345678901234567.89}')
    work(url, helper)
    assert lines("refunds") == ["12345678901234567.89"]
    assert 'amount\\": \\"12345678901234567.89' in fleet.result("r", timeout=0)
