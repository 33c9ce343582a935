"""What the failure of an MCP request means, whichever library made it.

Frameworks hand the model a timeout, a lost connection or a server's crash as if the tool had said it, or quietly send
the request again. They all go through `ClientSession.call_tool`, so that is where the two are told apart.
"""

import functools
import re
from typing import Any

from mcp import ClientSession, MCPError, SessionNotFoundError, types

from becalm.integrations._tools.failures import Unknown, watched
from becalm.model.errors import NotHappened
from becalm.runtime.adapters import current, idempotency_key, now

KEY = "becalm/idempotency-key"
"""Where in a tool call's `_meta` a server finds its idempotency key."""

_CRASH = re.compile(
    r"Error executing tool \S+$"  # The official Python server, which gives a reason only if the tool chose one.
    r"|Error (reading|creating) resource (from template )?\S+$"
    r"|Error calling tool '|Rate limited by upstream API"  # FastMCP.
    r"|(?i:timed out|socket hang up|fetch failed|connection (reset|closed|lost))|ETIMEDOUT|ECONNRESET|Traceback \(most"
)
_BEFORE_THE_TOOL = (types.HEADER_MISMATCH, types.UNSUPPORTED_PROTOCOL_VERSION, types.URL_ELICITATION_REQUIRED)


class TurnedDown(MCPError, NotHappened):
    """The server said that it does not know the tool, or does not take these arguments."""


@functools.cache
def watch_requests() -> None:
    """Requests that are made outside a watched tool pass straight through."""
    send = ClientSession.call_tool

    @functools.wraps(send)
    async def call_tool(self: ClientSession, name: str, *args: Any, **options: Any) -> Any:
        if (attempt := watched.get()) is None or attempt.frame is not current.get():
            return await send(self, name, *args, **options)
        if attempt.unknown is not None:
            raise Unknown
        if attempt.failed:
            await now()  # Any call stops at the gate, and so this resend does.
        options["meta"] = {**(options.get("meta") or {}), KEY: idempotency_key()}
        in_effect, token = attempt.frame.in_effect, watched.set(None)  # A server in this process is not the tool.
        try:
            result = await send(self, name, *args, **options)
        except BaseException as error:
            attempt.failed = not in_effect
            if isinstance(error, MCPError) and _names_a_bad_request(error, name):
                raise TurnedDown(error.code, error.message, error.data) from None
            if not in_effect or _never_began(error):
                raise
            if not isinstance(error, Exception):  # A library's own timeout cancels the request.
                attempt.unknown = TimeoutError(f"{name} was given up on before its server answered.")
                raise
            attempt.unknown = error
            raise Unknown from None
        finally:
            watched.reset(token)
        if in_effect and (said := _crash_in(result)) is not None:
            attempt.unknown = RuntimeError(f"{name} crashed on the server: {said}")
            raise Unknown
        return result

    setattr(ClientSession, "call_tool", call_tool)  # noqa: B010


def _names_a_bad_request(error: MCPError, name: str) -> bool:
    """The codes alone prove nothing: servers also send them for errors that escape a tool which has acted."""
    tool = rf"""['"]?{re.escape(name)}['"]?(?![\w-])"""
    words = rf"(?i)unknown tool:? {tool}|tool {tool} not found|invalid arguments for tool {tool}"
    return error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND) and bool(re.search(words, error.message))


def _never_began(error: BaseException) -> bool:
    return isinstance(error, SessionNotFoundError) or (isinstance(error, MCPError) and error.code in _BEFORE_THE_TOOL)


def _crash_in(result: object) -> str | None:
    if not isinstance(result, types.CallToolResult) or not result.is_error:
        return None
    texts = (part.text for part in result.content if isinstance(part, types.TextContent))
    return next((text[:500] for text in texts if _CRASH.search(text)), None)
