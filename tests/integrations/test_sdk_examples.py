"""The examples for the model SDKs and pydantic-ai, run as their users run them."""

import json

import pytest
import stripe
from support.llm.server import answer, script
from support.localstripe import KEY, customer_with_a_saved_card, serving_stripe
from support.processes import TESTS, reaches

EXAMPLES = TESTS.parent / "examples"


@pytest.fixture
def cli(cli, server):
    cli.env |= {"OPENAI_BASE_URL": f"{server.url}/v1", "ANTHROPIC_BASE_URL": server.url}
    cli.env |= {"OPENAI_API_KEY": "sk-for-tests", "ANTHROPIC_API_KEY": "sk-for-tests"}
    return cli


@pytest.mark.parametrize("name", ["openai", "anthropic", "pydantic_ai"])
def test_an_example_refunds_once_that_is_approved(name, cli, fleet, server):
    server.plans["Refund order 17"] = script(("refund", {"order": 17}))
    fleet.start("support", "Refund order 17", id="ticket")
    worker = cli.worker(file=EXAMPLES / "integrations" / f"with_{name}.py")
    reaches(fleet, "ticket", "review")
    [review] = fleet.reviews()
    assert (review.name, review.args) == ("refund", {"order": 17})
    fleet.approve(review.id)
    assert reaches(fleet, "ticket", "done").result == answer("Order 17 is refunded.")
    assert server.turns() == [0, 1]
    assert "outside any call" not in worker.log.read_text()


def test_the_shop_assistant_killed_mid_charge_leaves_one_charge(cli, fleet, server, monkeypatch):
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    server.plans["Two lamps"] = json.dumps(
        {"name": "main", "turns": [], "object": {"item": "desk lamp", "quantity": 2}}
    )
    with serving_stripe(after_charge=lambda: first.kill()) as address:
        payments = stripe.StripeClient(KEY, base_addresses={"api": address})
        customer = customer_with_a_saved_card(payments)
        cli.env |= {"STRIPE_API_KEY": KEY, "STRIPE_API_BASE": address}
        fleet.set_budget("models", uses="openai", usd=5, per="day")
        fleet.start("shop_assistant", customer, "Two lamps", id="order")
        first = cli.worker(file=EXAMPLES / "shop_assistant.py")
        reaches(fleet, "order", "review")
        fleet.approve(fleet.reviews()[0].id)
        assert first.wait(60) < 0

        cli.work(file=EXAMPLES / "shop_assistant.py")
        [charge] = payments.v1.charges.list({"customer": customer}).data
        [intent] = payments.v1.payment_intents.list({"customer": customer}).data
    run = fleet.show("order")
    assert (run.status, run.result["receipt"], charge.amount) == ("done", intent.id, 78_00)
    assert len(server.requests) == 2
    assert run.usd > 0
