"""The examples for the Agents SDK, LangGraph and MCP, run as their users run them."""

import pytest
from support.llm.forks import QUIET
from support.llm.server import answer, script
from support.processes import TESTS, reaches

EXAMPLES = TESTS.parent / "examples" / "integrations"


def approved(name, request, cli, fleet):
    cli.env |= QUIET
    fleet.start("support", request, id="ticket")
    worker = cli.worker(file=EXAMPLES / f"with_{name}.py")
    reaches(fleet, "ticket", "review")
    [review] = fleet.reviews()
    assert (review.name, review.args) == ("refund", {"order": 17})
    fleet.approve(review.id)
    result = reaches(fleet, "ticket", "done").result
    assert "outside any call" not in worker.log.read_text()
    return result


@pytest.mark.parametrize("name", ["openai_agents", "langgraph"])
def test_an_example_refunds_once_that_is_approved(name, cli, fleet, server):
    cli.env |= {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "sk-for-tests"}
    server.plans["Refund order 17"] = script(("refund", {"order": 17}))
    assert approved(name, "Refund order 17", cli, fleet) == answer("Order 17 is refunded.")
    assert server.turns() == [0, 1]


def test_the_mcp_example_refunds_through_a_server_in_another_process(cli, fleet):
    assert approved("mcp", 17, cli, fleet) == ["Order 17 is one desk lamp.", "Order 17 is refunded."]
