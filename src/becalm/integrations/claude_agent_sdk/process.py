"""One start of the SDK's program: under the supervisor, behind its proxy, and with all that it does as events."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import claude_agent_sdk as sdk
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport

from becalm.integrations._models.answers import json_object
from becalm.integrations.claude_agent_sdk import mcp_tools
from becalm.integrations.claude_agent_sdk.proxy import Held, Proxy
from becalm.integrations.claude_agent_sdk.replies import Json
from becalm.runtime.adapters import Execution, OwnTasks, supervised

STDERR_BYTES = 4000
_GREETINGS = ("initialize", "notifications/initialized")


@dataclass(frozen=True)
class Job:
    """Code of the user's that the program waits for. The call in flight runs it, so that it is part of that call."""

    run: Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class Exited:
    error: Exception


Event = Json | Held | Job | Exited
"""A frame of its output, a request to the model, a job, or its end."""


class Process(sdk.Transport):
    """The SDK's own `query` runs on top of this, and sees to the handshake, hooks and in-process servers."""

    program: supervised.Program

    def __init__(self, options: sdk.ClaudeAgentOptions, cwd: Path, env: dict[str, str], prompt: Any) -> None:
        self.events: asyncio.Queue[Event] = asyncio.Queue()
        self._options, self._cwd, self._env, self._prompt = options, cwd, env, prompt
        self._for_sdk: asyncio.Queue[Json] = asyncio.Queue()
        self._greetings: dict[str, list[Json]] = {}
        self._unread = {"stdout": bytearray(), "stderr": bytearray()}
        self._stderr = b""
        self._stop, self.gone = asyncio.Event(), asyncio.Event()

    def start(self, ex: Execution) -> None:
        """Its tasks belong to the execution and not to a call, since it lives on between calls."""
        OwnTasks.of(ex).start(self._live())

    def stop(self) -> None:
        self._stop.set()

    async def connect(self) -> None:
        return None

    async def close(self) -> None:
        return None

    def is_ready(self) -> bool:
        return True

    async def write(self, data: str) -> None:
        if not self.program.stdin.is_closing():
            self.program.stdin.write(data.encode())

    async def end_input(self) -> None:
        self.program.stdin.close()

    async def read_messages(self) -> AsyncIterator[Json]:
        while True:
            yield await self._for_sdk.get()

    async def _live(self) -> None:
        error: Exception = sdk.CLIConnectionError("Claude Code was stopped.")
        proxy = Proxy(self.events.put_nowait)
        try:
            async with proxy, self._running(proxy) as self.program:
                tasks = [asyncio.ensure_future(each) for each in (self._talk(), self._exit(), self._stop.wait())]
                try:
                    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                    done.pop().result()
                finally:
                    for task in tasks:
                        task.cancel()
                    await self.program.end()
                    await asyncio.gather(*tasks, return_exceptions=True)
        except Exception as raised:
            error = raised
        finally:
            self.events.put_nowait(Exited(error))
            self.gone.set()

    def _running(self, proxy: Proxy) -> Any:
        asks = self._options.permission_prompt_tool_name or "stdio"
        builder = SubprocessCLITransport("", replace(self._options, permission_prompt_tool_name=asks, cwd=self._cwd))
        builder._cli_path = builder._cli_path or builder._find_cli()
        return supervised.running(
            builder._build_command(),
            cwd=self._cwd,
            env=self._env | {"ANTHROPIC_BASE_URL": proxy.url, "ANTHROPIC_API_KEY": proxy.key},
            has_stdin=True,
            stdout=self._read_stdout,
            stderr=self._read_stderr,
        )

    async def _talk(self) -> None:
        # The SDK would warn that the program's rules come before can_use_tool, which the user may not have given.
        skills = None if self._options.skills == "all" else self._options.skills
        options = replace(self._options, allowed_tools=[], permission_mode=None, skills=skills)
        async for _ in sdk.query(prompt=self._prompts(), options=options, transport=self):
            pass

    async def _prompts(self) -> AsyncIterator[Json]:
        if self._prompt is not None:
            message = {"role": "user", "content": self._prompt}
            yield {"type": "user", "session_id": "", "message": message, "parent_tool_use_id": None}
        await asyncio.Event().wait()  # Or the SDK would close the program's input.

    async def _exit(self) -> None:
        status = (await self.program.wait()).status
        raise sdk.ProcessError("Claude Code exited", status, self._stderr.decode(errors="replace").strip())

    def _lines(self, stream: str, data: bytes) -> list[bytes]:
        unread = self._unread[stream]
        unread += data
        if b"\n" not in data:
            return []
        *lines, unread[:] = bytes(unread).split(b"\n")
        return lines

    def _read_stderr(self, data: bytes) -> None:
        self._stderr = (self._stderr + data)[-STDERR_BYTES:]
        if self._options.stderr is not None:
            for line in self._lines("stderr", data):
                self._options.stderr(line.decode(errors="replace"))

    def _read_stdout(self, data: bytes) -> None:
        for frame in filter(None, map(json_object, self._lines("stdout", data))):
            request = frame.get("request") or {}
            method = request["message"].get("method") if request.get("subtype") == "mcp_message" else None
            if method in _GREETINGS:
                self._greetings.setdefault(request["server_name"], []).append(request["message"])
            if method == "tools/call":
                self.events.put_nowait(Job(partial(self._call_tool, frame["request_id"], request)))
            elif frame["type"].startswith("control_"):
                self._for_sdk.put_nowait(frame)
            else:
                self.events.put_nowait(frame)

    async def _call_tool(self, id: str, request: Json) -> None:
        name, servers = request["server_name"], self._options.mcp_servers
        server: Any = servers[name] if isinstance(servers, dict) else {}
        result = await mcp_tools.call_tool(name, server["instance"], self._greetings.get(name, []), request["message"])
        response = {"subtype": "success", "request_id": id, "response": {"mcp_response": result}}
        await self.write(json.dumps({"type": "control_response", "response": response}) + "\n")
