"""What is particular to MCP."""

from typing import Annotated, Any

import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.server.mcpserver import Context, MCPServer
from pydantic import WithJsonSchema
from support.embedded import work

import becalm
from becalm.errors import BadInput
from becalm.integrations.mcp import wrap


@pytest.fixture
def run(fleet, url):
    """Work a run that uses the session, until it parks or ends."""

    def run(server, use, **options):
        @becalm.agent
        async def subject():
            async with wrap(Client(server), **options) as session:
                return await use(session)

        fleet.start("subject", id="run")
        work(url, subject)
        return fleet.show("run")

    return run


async def call(session):
    return (await session.call_tool("act")).content[0].text


def serving(act, **hints):
    server = MCPServer("shop")
    server.add_tool(act, name="act", annotations=types.ToolAnnotations(**hints))
    return server


@pytest.mark.parametrize(("trusted", "status"), [(False, "in_doubt"), (True, "done")])
def test_a_crash_in_a_read_only_tool_reaches_the_model_only_if_the_server_is_trusted(run, trusted, status):
    assert run(serving(lambda: 1 / 0, read_only_hint=True), call, trust_annotations=trusted).status == status


@pytest.mark.parametrize(("trusted", "status", "tries"), [(False, "in_doubt", 1), (True, "done", 2)])
def test_an_idempotent_tool_is_tried_again_under_its_key_only_if_the_server_is_trusted(run, trusted, status, tries):
    keys = []

    def act(context: Context) -> str:
        keys.append(context.request_context.meta["becalm/idempotency-key"])
        if len(keys) == 1:
            raise MCPError(types.INTERNAL_ERROR, "The bank hung up.")
        return "done"

    assert run(serving(act, idempotent_hint=True), call, trust_annotations=trusted).status == status
    assert keys == [keys[0]] * tries


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": ["string", "integer"], "minimum": 0}, "all", -1),
        ({"type": ["string", "integer"], "maxLength": 3}, 5000, "too long"),
        ({"type": "integer", "minimum": 0.5}, 1, 0),
        ({"type": "array", "maxItems": 1.0}, [1], [1, 2]),
    ],
)
def test_a_reviewers_edit_meets_the_bounds_in_the_tools_schema_that_fit_its_type(run, fleet, schema, good, bad):
    def act(amount: Annotated[Any, WithJsonSchema(schema)]) -> str:
        return repr(amount)

    async def use(session):
        return (await session.call_tool("act", {"amount": 2})).content[-1].text

    server, options = serving(act), {"tools": {"act": becalm.effect(review=becalm.Review(editable=["amount"]))}}
    (pending,) = run(server, use, **options).pending
    with pytest.raises(BadInput, match="does not fit"):
        fleet.approve(pending.ref, edit={"amount": bad})
    fleet.approve(pending.ref, edit={"amount": good})
    assert run(server, use, **options).result == repr(good)


def test_a_replay_needs_no_server(run, fleet, tmp_path):
    server = serving(lambda: "acted")
    server.resource("shop://hours", name="hours")(lambda: "9 to 5")

    async def use(session):
        found = [(await session.read_resource("shop://hours")).contents[0].text, await call(session)]
        await becalm.receive("go")
        return found

    assert run(server, use).status == "waiting"
    fleet.send("run", "go", None)
    assert run(StdioServerParameters(command=str(tmp_path / "gone")), use).result == ["9 to 5", "acted"]


def test_a_hold_on_the_server_stops_its_tools_and_losing_it_then_leaves_no_doubt(run, fleet, tmp_path):
    async def act() -> str:
        await fleet.pause.aio(uses="shop", reason="outage", id="hold", wait=False)
        return "acted"

    async def twice(session):
        return [await call(session), await call(session)]

    assert [each.name for each in run(serving(act), twice, uses="shop").pending] == ["act"]
    fleet.resume("hold", wait=False)
    failed = run(StdioServerParameters(command=str(tmp_path / "gone")), twice, uses="shop")
    assert failed.status == "failed"
    assert "could not be reached" in failed.error
