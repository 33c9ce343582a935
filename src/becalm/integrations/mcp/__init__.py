"""An MCP client whose tool calls are effects, and whose reads are steps."""

import asyncio
import json
from collections import defaultdict
from dataclasses import replace
from typing import Any, Self, TypeVar

from becalm.integrations._extras import needs
from becalm.integrations._tools.calls import Tool, ToolOptions, Tools
from becalm.model.errors import BadInput, NotHappened, UsageError
from becalm.model.names import check_id
from becalm.runtime.adapters import CallSpec, Frame, effect, frame_for, make_call, outside, step

with needs("mcp"):
    from mcp import Client, types
    from pydantic import BaseModel

__all__ = ["wrap"]

MAX_PAGES = 100

Result = TypeVar("Result", bound=BaseModel)


def wrap(
    client: Client, *, tools: ToolOptions | None = None, trust_annotations: bool = False, uses: str | None = None
) -> "Session":
    """The client for use inside a `@becalm.agent`, with `async with`. It connects at its first live call.

    Each tool is an effect, unless `tools` has another decorator for its name. With `trust_annotations`, a tool that
    the server calls read-only is a step, and one that it calls idempotent is tried again after a crash.
    """
    if not isinstance(client, Client):
        raise BadInput(f"wrap takes an mcp.Client, not {type(client).__name__}.")
    upstream = None if uses is None else check_id(uses, "upstream")
    return Session(client, Tools(tools, uses=upstream), trust_annotations, upstream)


class NotSent(ConnectionError, NotHappened):
    """The server could not be reached."""


class Session:
    """The requests of `mcp.Client` that a run can record. Enter it once."""

    def __init__(self, client: Client, tools: Tools, trusted: bool, uses: str | None) -> None:
        self._client, self._tools, self._trusted, self._uses = client, tools, trusted, uses
        self._frame: Frame | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._connected: asyncio.Future[Client] | None = None
        # By frame, because a replay skips a finished step, and with it a listing that was made inside.
        self._listed: dict[Frame, dict[str, Tool]] = {}
        self._listing: dict[Frame, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def __aenter__(self) -> Self:
        if self._frame is not None:
            raise UsageError(
                "This session was entered before. Write `async with wrap(client) as session` in the agent."
            )
        self._frame = frame_for("A wrapped MCP client")
        return self

    async def __aexit__(self, *error: object) -> None:
        if self._keeper is not None:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])

    async def call_tool(
        self, name: str, arguments: dict[str, Any] | None = None, *args: Any, meta: Any = None, **options: Any
    ) -> types.CallToolResult:
        async def run(given: dict[str, Any]) -> Any:
            return _dumped(await (await self._connection()).call_tool(name, given, *args, meta=meta, **options))

        tool = (await self._known()).get(name) or Tool(name=name)
        outcome = await self._tools.call(tool, arguments or {}, run)
        if outcome.rejection is not None:
            return types.CallToolResult(content=[_text(outcome.rejection)], is_error=True)
        result = _loaded(outcome.result)
        if outcome.note is not None:
            result.content.insert(0, _text(outcome.note))
        return result

    async def list_tools(self, **options: Any) -> types.ListToolsResult:
        return await self._read(types.ListToolsResult, "list_tools", **options)

    async def list_resources(self, **options: Any) -> types.ListResourcesResult:
        return await self._read(types.ListResourcesResult, "list_resources", **options)

    async def list_resource_templates(self, **options: Any) -> types.ListResourceTemplatesResult:
        return await self._read(types.ListResourceTemplatesResult, "list_resource_templates", **options)

    async def read_resource(self, uri: str, **options: Any) -> types.ReadResourceResult:
        return await self._read(types.ReadResourceResult, "read_resource", uri=uri, **options)

    async def list_prompts(self, **options: Any) -> types.ListPromptsResult:
        return await self._read(types.ListPromptsResult, "list_prompts", **options)

    async def get_prompt(self, name: str, arguments: Any = None, **options: Any) -> types.GetPromptResult:
        return await self._read(types.GetPromptResult, "get_prompt", name=name, arguments=arguments, **options)

    async def _read(self, kind: type[Result], method: str, *, meta: Any = None, **request: Any) -> Result:
        async def read(request: dict[str, Any]) -> Any:
            return _dumped(await getattr(await self._connection(), method)(meta=meta, **request))

        self._require_entered()
        return kind.model_validate(await make_call(CallSpec(read, method, "step", uses=self._uses), (request,), {}))

    async def _known(self) -> dict[str, Tool]:
        frame = self._require_entered()
        async with self._listing[frame]:
            if frame not in self._listed:
                known: dict[str, Tool] = {}
                cursor = None
                for _ in range(MAX_PAGES):
                    page = await self.list_tools(cursor=cursor)
                    known |= {tool.name: self._describe(tool) for tool in page.tools}
                    if (cursor := page.next_cursor) is None:
                        break
                self._tools.check(known.values(), complete=cursor is None)
                self._listed[frame] = known
        return self._listed[frame]

    def _describe(self, tool: types.Tool) -> Tool:
        hints, default = tool.annotations if self._trusted else None, None
        if hints is not None and (hints.read_only_hint or hints.idempotent_hint):
            default = step if hints.read_only_hint else effect(idempotent_for="24h")
        return Tool(name=tool.name, schema=tool.input_schema, default=default)

    def _require_entered(self) -> Frame:
        frame = frame_for("A wrapped MCP client")
        if self._frame is None or self._frame.ex is not frame.ex:
            raise UsageError("Enter the session in the agent that uses it: `async with wrap(client) as session`.")
        return frame

    async def _connection(self) -> Client:
        if self._client._session is not None:  # Whoever connected it will close it.
            return self._client
        if self._connected is None or self._keeper is None or self._keeper.done():
            loop = asyncio.get_running_loop()
            self._connected = loop.create_future()
            # A connection must be closed by the task that opened it, and outlives the call that first needs it.
            self._keeper = loop.create_task(_keep(replace(self._client), self._connected), context=outside())
        return await asyncio.shield(self._connected)


async def _keep(client: Client, connected: asyncio.Future[Client]) -> None:
    try:
        async with client:
            connected.set_result(client)
            await asyncio.Event().wait()
    except Exception as error:
        # A later failure reaches the calls in flight through the client, and the next call connects anew.
        if not connected.done():
            connected.set_exception(NotSent(f"The MCP server could not be reached: {error!r}"))
    finally:
        connected.cancel()


def _dumped(result: BaseModel) -> dict[str, Any]:
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)


def _loaded(stored: Any) -> types.CallToolResult:
    """`reconcile` or a person may give any value."""
    if isinstance(stored, types.CallToolResult):
        return stored
    if isinstance(stored, dict) and isinstance(stored.get("content"), list) and "isError" in stored:
        return types.CallToolResult.model_validate(stored)
    text = stored if isinstance(stored, str) else json.dumps(stored, default=str)
    return types.CallToolResult(content=[_text(text)], structured_content=stored if isinstance(stored, dict) else None)


def _text(text: str) -> types.TextContent:
    return types.TextContent(type="text", text=text)
