"""MCP servers whose one tool refunds, and then goes wrong as it is told. Run as a module, it serves on stdio."""

import asyncio
import os
import threading
from contextlib import contextmanager

import uvicorn
from mcp import MCPError, types
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import TypeAdapter

from support.postgres import free_port
from support.processes import eventually
from support.world import did, lines, wait_at


def _tool(chosen_error, call_another):
    async def refund(then: str) -> str:
        """Refund the order."""
        if then == "decline":
            raise chosen_error("That order was refunded long ago.")
        if then == "unknown tool":
            raise MCPError(types.INVALID_PARAMS, "Unknown tool: refund")
        did("refunds", then)
        if len(lines("refunds")) > 1:
            return "refunded again"
        if then == "hang":
            await wait_at("never")
        elif then == "exit":
            os._exit(1)
        elif then == "crash":
            raise KeyError("receipt")
        elif then == "crash inside":
            await call_another("broken", {})
        elif then == "time out upstream":
            raise TimeoutError
        elif then == "fail to validate":
            TypeAdapter(int).validate_python("receipt")
        elif then == "invalid params":
            raise MCPError(types.INVALID_PARAMS, "Invalid request parameters")
        return "refunded"

    return refund


def broken() -> str:
    """Crash."""
    raise KeyError("receipt")


def official():
    server = MCPServer("shop", log_level="CRITICAL")
    server.add_tool(_tool(ToolError, server.call_tool))
    server.add_tool(broken)
    return server


def _fastmcp_app():
    import fastmcp

    server = fastmcp.FastMCP("shop")
    server.tool(_tool(fastmcp.exceptions.ToolError, server.call_tool))
    server.tool(broken)
    return server.http_app()


@contextmanager
def serving(kind):
    """Gives the URL of the "official" server or of "fastmcp", on loopback."""
    app, port = official().streamable_http_app() if kind == "official" else _fastmcp_app(), free_port()
    config = uvicorn.Config(app, host="127.0.0.1", port=port, log_config=None, timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=lambda: asyncio.run(server.serve()), daemon=True)
    thread.start()
    eventually(lambda: server.started, "the MCP server")
    try:
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        server.should_exit = True
        thread.join()


if __name__ == "__main__":
    official().run()
