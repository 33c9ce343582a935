"""The bodies of a session's calls. Each brings a program to the session's place, and takes it one move further."""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import claude_agent_sdk as sdk
import httpx2

from becalm.integrations._models.answers import StreamError
from becalm.integrations._models.calls import Models
from becalm.integrations._models.conversations import digest
from becalm.integrations._models.meter import Meter
from becalm.integrations._sdk_client import BadStatus
from becalm.integrations.claude_agent_sdk import options as program_options
from becalm.integrations.claude_agent_sdk import transcripts, upstream
from becalm.integrations.claude_agent_sdk.places import Place, Progress
from becalm.integrations.claude_agent_sdk.process import Exited, Job, Process
from becalm.integrations.claude_agent_sdk.proxy import Held, error_body
from becalm.integrations.claude_agent_sdk.replies import Json, tool_in, with_tool
from becalm.integrations.claude_agent_sdk.totals import used_by
from becalm.model.errors import NotHappened, UsageError
from becalm.model.names import new_id
from becalm.runtime.adapters import Workspace, supervised

START_SUBAGENTS = ("Agent", "Task", "Skill")
NO_SUCH_TOOL = "already_recorded"
SETTLE_S = 0.12
"""The program writes its transcript every 0.1 s, and may send a request before it has."""
PATIENCE_S = 120.0
"""For what needs no work of the program's: resuming, or writing its transcript."""
EXIT_S = 5.0


class NotStarted(sdk.CLIConnectionError, NotHappened):
    """The program did not come to the session's place, so no tool ran."""


class NeedsPermission(Exception):
    """The program asks whether the tool may run, and nobody has said so yet."""


@dataclass
class _Subagent:
    id: str
    earlier: list[Json] | None = None
    """Its messages from before this program. No program can resume a subagent, so they go into each of its requests."""
    opening: Json | None = None
    """Its first message, which changes once the program has summarised those."""


class Driver:
    """Runs the program for one turn, and starts it again whenever it is not where the session is."""

    def __init__(self, workspace: Workspace, options: sdk.ClaudeAgentOptions, models: Models, place: Place) -> None:
        self.upstream = upstream.Upstream(options.env)
        self._workspace, self._options, self._models, self._place = workspace, options, models, place
        self._process: Process | None = None
        self._working, self._closed = 0, False
        self._at: str | None = None
        self._session = ""
        self._held: Held | None = None
        self._subagents: list[_Subagent] = []
        self._written: set[str] = set()
        """The tool calls whose results are in a transcript."""
        self._entries: list[Json] = []
        self._frames: list[Json] = []
        self._others: list[Json] = []
        self._ended = False
        self._tool: Json = {}
        """The one that may run."""
        self._result: Json | None = None
        self._approved, self._note = False, ""

    async def begin(self, prompt: Any) -> Progress:
        async with self._at_work():
            await self._start(self._place.session or str(uuid.uuid4()), prompt)
            return await self._progress()

    async def ask_model(self, meter: Meter) -> Json:
        held = await self._arrive()
        answer = await self.upstream.send(held, self._body(held), meter, shown=not self._subagents)
        names = {block.get("name") for block in answer["message"]["content"]}
        offered = (tool for tool in held.body.get("tools", ()) if tool.get("name") in names)
        return answer | {"schemas": {tool["name"]: tool.get("input_schema", {}) for tool in offered}}

    async def hand_over(self, give: Callable[[Held], None] | None) -> Progress:
        """Answer the program's request with something that runs no tool. With None, only wait for that request."""
        async with self._at_work():
            if give is not None:
                self._give(await self._arrive(), give)
            elif self._process is None or self._at != self._place.name:
                await self._start(str(self._place.session), None)
                await self._until_request(PATIENCE_S)
                self._frames = [frame for frame in self._frames if frame.get("subtype") != "init"]
            return await self._progress()

    async def run_tool(self, piece: Json, *, approved: bool, note: str) -> Progress:
        """Raises NeedsPermission, with the tool not run, unless the program's own rules or a callback decide."""
        async with self._at_work():
            held = await self._arrive()
            program = self._running.program
            before = program.children()
            self._give_tool(held, piece, approved=approved, note=note)
            await self._until(lambda: self._result is not None or self._held is not None or self._ended)
            await program.end_children(but=before)
            progress = await self._progress(after_tool=True)
            result = {} if self._result is None else {"result": transcripts.as_result(self._result)}
            return cast(Progress, {**result, **progress})  # It comes first, since a timeline has room for little.

    async def stand_in(self, piece: Json, result: Any) -> Progress:
        """Put a result that the program did not produce in the conversation.

        The program is given a call of a tool that does not exist, so nothing can run. Its record of that is mended.
        """
        use = tool_in(piece)
        async with self._at_work():
            self._give_tool(await self._arrive(), with_tool(piece, name=NO_SUCH_TOOL))
            progress = await self._progress(after_tool=True)
        await self._kill()
        return cast(Progress, transcripts.with_blocks(progress, use, transcripts.as_block(use["id"], result)))

    def close(self) -> None:
        """End the program, once an effect that the agent has given up on has run to its end."""
        self._closed = True
        if self._process is not None and not self._working:
            self._process.stop()

    @property
    def _running(self) -> Process:
        if self._process is None:
            raise sdk.CLIConnectionError("Claude Code is not running.")
        return self._process

    @asynccontextmanager
    async def _at_work(self) -> AsyncIterator[None]:
        """A call that ends early leaves nothing that could go on with its tool."""
        self._working += 1
        try:
            yield
        except (Exception, asyncio.CancelledError):
            await self._kill()
            raise
        finally:
            self._working -= 1
        if self._closed and not self._working:
            await self._kill()

    async def _kill(self) -> None:
        process, self._process, self._at = self._process, None, None
        if process is not None:
            process.stop()
            await supervised.to_the_end(asyncio.ensure_future(process.gone.wait()))

    async def _arrive(self) -> Held:
        """Return the request that the session waits on, from a new program if need be."""
        place = self._place
        if self._at == place.name and self._held is not None and self._held.is_open:
            return self._held
        try:
            async with self._at_work():
                await self._start(str(place.session), None)
                held = await self._waiting_at(0)
                for depth, level in enumerate(place.levels[1:], 1):
                    self._give_tool(held, level.began_by or {}, approved=True)
                    held = await self._waiting_at(depth)
                    self._subagents[-1].earlier = list(level.history)
        except (sdk.ClaudeSDKError, OSError) as error:
            raise NotStarted(f"Claude Code could not resume the session. {error}") from None
        self._at, self._frames = place.name, []
        return held

    async def _waiting_at(self, depth: int) -> Held:
        await self._until_request(PATIENCE_S)
        if self._held is None or len(self._subagents) != depth:
            raise sdk.CLIConnectionError(f"It did not ask the model again: {self._frames[-1:]}")
        return self._held

    async def _start(self, session: str, prompt: Any) -> None:
        await self._kill()
        workspace, transcript = self._workspace, self._place.transcript
        env = supervised.private_environment(workspace.path, workspace.beside)
        config = workspace.beside / "claude" / session
        file = config / "projects" / program_options.PROJECT / f"{session}.jsonl"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        if transcript:
            file.write_text("".join(json.dumps(entry | {"sessionId": session}) + "\n" for entry in transcript))
        env |= program_options.variables(self._options) | {"CLAUDE_CONFIG_DIR": str(config)}
        env |= {
            "CLAUDE_CODE_TMPDIR": env["TMPDIR"],
            "CLAUDE_CODE_RESUME_INTERRUPTED_TURN": "1" if prompt is None else "",
        }
        options = replace(
            self._with_callbacks(program_options.for_program(self._options)),
            resume=session if transcript else None,
            session_id=None if transcript else session,
        )
        self._session, self._held, self._ended, self._tool, self._result = session, None, False, {}, None
        self._subagents, self._entries, self._frames = [], [], []
        self._written = {block["tool_use_id"] for block in transcripts.results_in(transcript)}
        self._process = Process(options, workspace.path / (options.cwd or ""), env, prompt)
        self._process.start(workspace.ex)

    def _give(self, held: Held, give: Callable[[Held], None]) -> None:
        self._at, self._held, self._tool, self._result = None, None, {}, None
        give(held)

    def _give_tool(self, held: Held, piece: Json, *, approved: bool = False, note: str = "") -> None:
        self._give(held, partial(Held.answer, message=piece))
        self._tool, self._approved, self._note = tool_in(piece), approved, note

    async def _progress(self, *, after_tool: bool = False) -> Progress:
        """Let the program go on to its next request or its end, and return what it did on the way."""
        # A summary of the conversation takes long, and must not keep a tool that has run from being recorded.
        aside = await self._until_request(until_aside=after_tool and not self._subagents)
        if self._ended:
            await self._see_out()
        else:
            await self._until_written()
        if aside is not None:
            self._running.events.put_nowait(aside)
        depth = 0 if self._ended else len(self._subagents)
        progress = Progress(
            session=self._session,
            after=self._place.name,
            place=new_id("place"),
            frames=self._frames,
            transcript=[] if depth else self._entries,
            depth=depth,
            others=self._others,
        )
        self._at, self._frames, self._others, self._entries = progress["place"], [], [], self._entries if depth else []
        if self._ended:
            progress["ended"] = True
        elif self._held is not None:
            body = self._body(self._held)
            progress["request"] = upstream.summary(body)
            if depth:
                history, levels = transcripts.without_cache_marks(body["messages"]), self._place.levels
                kept = transcripts.shared(levels[depth].history, history) if depth < len(levels) else 0
                progress["history"] = (kept, history[kept:])
        return progress

    async def _until_written(self) -> None:
        asked = transcripts.results_in(self._held.body["messages"]) if self._held else [self._result or {}]
        needed = {block["tool_use_id"] for block in asked}
        is_new = not self._place.transcript

        def is_written() -> bool:
            has_prompt = not is_new or self._subagents or any(entry["type"] == "user" for entry in self._entries)
            return needed <= self._written and bool(has_prompt)

        settled = asyncio.get_running_loop().time() + SETTLE_S
        await self._until(is_written, PATIENCE_S)
        await asyncio.sleep(settled - asyncio.get_running_loop().time())
        await self._until(self._running.events.empty)

    async def _see_out(self) -> None:
        """Let it exit by itself, which runs its last hooks and closes its servers."""
        process = self._running
        await process.end_input()
        with suppress(sdk.ClaudeSDKError):
            await self._until(lambda: False, EXIT_S)
        await self._kill()

    async def _until_request(self, patience_s: float | None = None, *, until_aside: bool = False) -> Held | None:
        """Returns the request besides the conversation's that stopped it, if `until_aside` let one do so."""
        while self._held is None and not self._ended:
            event = await self._next(patience_s)
            if until_aside and self._result and isinstance(event, Held) and self._depth_of(event) is None:
                return event
            await self._handle(event)
        return None

    async def _until(self, is_there: Callable[[], bool], patience_s: float | None = None) -> None:
        while not is_there():
            await self._handle(await self._next(patience_s))

    async def _next(self, patience_s: float | None) -> Json | Held | Job | Exited:
        try:
            async with asyncio.timeout(patience_s):
                return await self._running.events.get()
        except TimeoutError:
            raise sdk.CLIConnectionError(f"Claude Code did nothing for {patience_s:.0f} s.") from None

    async def _handle(self, event: Json | Held | Job | Exited) -> None:
        if isinstance(event, Exited):
            raise event.error
        if isinstance(event, Job):
            await event.run()
        elif not isinstance(event, Held):
            self._read(event)
        elif (depth := self._depth_of(event)) is None:
            await self._pass_on(event)
        else:
            if depth > len(self._subagents):
                self._subagents.append(_Subagent(event.headers["x-claude-code-agent-id"]))
                self._subagents[-1].opening = transcripts.without_cache_marks(event.body["messages"][:1])[0]
            del self._subagents[depth:]
            self._held = event

    def _depth_of(self, held: Held) -> int | None:
        """Return whose conversation the request carries on, or None if it is besides them all."""
        kind, agent = held.headers.get("x-claude-code-request-class"), held.headers.get("x-claude-code-agent-id")
        known = [subagent.id for subagent in self._subagents]
        is_own = held.headers.get("x-claude-code-session-id") == self._session  # A command may start another program.
        if held.counts_tokens or not is_own or kind not in ("main", "subagent"):
            return None
        if kind == "main":
            return 0
        if agent in known:
            return known.index(agent) + 1
        return len(known) + 1 if agent and self._tool.get("name") in START_SUBAGENTS else None

    def _read(self, frame: Json) -> None:
        if frame["type"] == "transcript_mirror":
            entries = frame["entries"]
            self._written |= {block["tool_use_id"] for block in transcripts.results_in(entries)}
            self._entries += entries if frame["filePath"].endswith(f"/{self._session}.jsonl") else []
        else:
            entries, self._ended = [frame], self._ended or frame["type"] == "result"
            self._frames += [] if frame["type"] in ("command_lifecycle", "keep_alive") else [frame]
        own = (block for block in transcripts.results_in(entries) if block["tool_use_id"] == self._tool.get("id"))
        self._result = self._result or next(own, None)

    def _body(self, held: Held) -> Json:
        messages = transcripts.without_resumes(held.body["messages"])
        for subagent in self._subagents:
            is_its = subagent.id == held.headers.get("x-claude-code-agent-id")
            if is_its and subagent.earlier and transcripts.without_cache_marks(messages[:1]) == [subagent.opening]:
                since = next((at for at, each in enumerate(messages) if each["role"] == "assistant"), len(messages))
                messages = subagent.earlier + messages[since:]
        return held.body | {"messages": messages}

    async def _pass_on(self, held: Held) -> None:
        """Make a request that a tool or the program has for its own ends, as an inner call."""
        body = self._body(held)
        asked = json.dumps([body.get("system"), transcripts.without_cache_marks(body["messages"])])
        place = {"aside": digest(asked.replace(str(self._workspace.path), "").encode())}
        request = self.upstream.request(place, upstream.summary(body), counts_tokens=held.counts_tokens)
        try:
            answer = await self._models.call(request, partial(self.upstream.send, held, body, shown=False))
        except BadStatus as error:
            return held.refuse(error.answer["status"], error.answer["body"])
        except (StreamError, httpx2.TransportError) as error:
            return held.refuse(502, error_body(str(error)))
        self._others += [] if held.counts_tokens else [used_by(answer)]
        return held.answer(answer["message"])

    def _with_callbacks(self, options: sdk.ClaudeAgentOptions) -> sdk.ClaudeAgentOptions:
        hooks = {
            event: [replace(each, hooks=list(map(self._in_the_call, each.hooks))) for each in matchers]
            for event, matchers in (options.hooks or {}).items()
        }
        guard = sdk.HookMatcher(hooks=[self._in_the_call(self._guard)], timeout=2**21, on_failure="block")
        hooks["PreToolUse"] = [guard, *hooks.get("PreToolUse", ())]
        asks = None if options.permission_prompt_tool_name else self._in_the_call(self._may_run)
        return replace(options, hooks=hooks, can_use_tool=options.can_use_tool if asks is None else asks)

    def _in_the_call(self, callback: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        async def queued(*args: Any) -> Any:
            answer = asyncio.get_running_loop().create_future()

            async def run() -> None:
                settle: Callable[[], None]
                try:
                    settle = partial(answer.set_result, await callback(*args))
                except (UsageError, NeedsPermission):
                    raise
                except Exception as error:
                    settle = partial(answer.set_exception, error)
                if not answer.done():
                    settle()

            self._running.events.put_nowait(Job(run))
            return await answer

        return queued

    async def _guard(self, asked: Json, id: str | None, context: object) -> Json:
        """Stop a tool that has not passed the gate, as when the answer to a request besides the session's calls one."""
        said = {"additionalContext": self._note} if self._note else {}
        if id != self._tool.get("id") or (asked["tool_name"] in START_SUBAGENTS and "isolation" in asked["tool_input"]):
            said = {"permissionDecision": "deny", "permissionDecisionReason": "becalm could not record this call."}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **said}} if said else {}

    async def _may_run(self, name: str, input: Json, context: sdk.ToolPermissionContext) -> sdk.PermissionResult:
        if self._options.can_use_tool is not None:
            return await self._options.can_use_tool(name, input, context)
        if not self._approved:
            raise NeedsPermission(context.decision_reason or "No rule allows it.")
        return sdk.PermissionResultAllow()
