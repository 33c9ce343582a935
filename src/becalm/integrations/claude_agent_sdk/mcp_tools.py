"""The user's in-process MCP tools, run so that they are part of the tool's call."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import Any

import claude_agent_sdk as sdk
from claude_agent_sdk._internal.sdk_mcp_bridge import SdkMcpBridge

from becalm.integrations.claude_agent_sdk.replies import Json

_raised: ContextVar[list[Exception] | None] = ContextVar("becalm_tool_errors", default=None)


async def call_tool(name: str, server: Any, greetings: list[Json], message: Json) -> Json | None:
    """Return the server's response, or raise what the tool raised.

    The server gets a connection of its own, since the tasks of the SDK's connection belong to no call.
    """
    _hear_of_errors()
    raised: list[Exception] = []
    bridge, token = SdkMcpBridge(name, server), _raised.set(raised)
    try:
        for greeting in greetings:
            await bridge.handle(greeting)
        response = await bridge.handle(message)
    finally:
        _raised.reset(token)
        await bridge.aclose()
    if raised:
        raise raised[0]
    return response


@cache
def _hear_of_errors() -> None:
    """The SDK tells the model of any error, and the model might then repeat an effect that happened."""
    as_result: Callable[[str], Any] = sdk._tool_error_result

    def noting(message: str) -> Any:
        error, raised = sys.exception(), _raised.get()
        if raised is not None and isinstance(error, Exception) and not message.startswith("Input validation error"):
            raised.append(error)
        return as_result(message)

    vars(sdk)["_tool_error_result"] = noting
