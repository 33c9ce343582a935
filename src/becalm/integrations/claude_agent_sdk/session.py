"""A session as agent code: a loop that makes one call after another, and goes by their outcomes alone."""

import json
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast
from weakref import WeakKeyDictionary

import claude_agent_sdk as sdk

from becalm.integrations._models.calls import ModelOptions
from becalm.integrations._sdk_client import BadStatus
from becalm.integrations._tools.calls import Tool, ToolOptions, Tools, require_pausable
from becalm.integrations.claude_agent_sdk import options as program_options
from becalm.integrations.claude_agent_sdk.driver import START_SUBAGENTS, Driver, NeedsPermission
from becalm.integrations.claude_agent_sdk.places import Place, Progress
from becalm.integrations.claude_agent_sdk.proxy import Held
from becalm.integrations.claude_agent_sdk.replies import Json, pieces, tool_in, with_tool
from becalm.integrations.claude_agent_sdk.totals import Totals, used_by
from becalm.integrations.claude_agent_sdk.upstream import RetriedModels
from becalm.model.errors import BadInput, UsageError
from becalm.model.names import suggestion
from becalm.runtime.adapters import CallSpec, Frame, Workspace, enclosing_call, frame_for, make_call, step

_STEPS = (
    *START_SUBAGENTS,
    *("Read", "Glob", "Grep", "LSP", "WebFetch", "WebSearch", "ListMcpResourcesTool", "ReadMcpResourceTool"),
    *("AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "ReportFindings", "StructuredOutput", "ToolSearch"),
    *("TodoWrite", "TaskCreate", "TaskGet", "TaskList", "TaskStop", "TaskUpdate"),
)
"""The tools that change nothing outside the session."""
_EDITS = {"Edit": "file_path", "Write": "file_path", "NotebookEdit": "notebook_path"}
"""These are steps if that argument is in the workspace."""
_BUILT_IN = sorted([*_STEPS, *_EDITS, "Bash"])
_FOR_THE_PROGRAM = (400, 404, 413, 422)
"""The provider's errors that it may have a remedy for, such as summarising a conversation that is too long."""

_transcripts: WeakKeyDictionary[Frame, dict[str, list[Json]]] = WeakKeyDictionary()
"""By session id, with the latest last. A replay skips a finished step, so each frame knows only its own."""


class Calls:
    """The options of one `wrap`."""

    def __init__(self, tools: ToolOptions | None, options: ModelOptions) -> None:
        self.models = RetriedModels(options)
        self.tools, self.declared = Tools(tools, models=self.models), list(tools or ())
        for name in self.declared:
            if name not in _BUILT_IN and not name.startswith("mcp__"):
                raise BadInput(
                    f"tools names {name!r}, but there is no such tool.{suggestion(name, _BUILT_IN)} "
                    f"The tools are mcp__SERVER__TOOL, and: {', '.join(_BUILT_IN)}."
                )


class Session:
    def __init__(self, calls: Calls, options: sdk.ClaudeAgentOptions) -> None:
        frame = frame_for("A wrapped session")
        require_pausable("runs an agent")
        self._workspace = Workspace.of(frame.ex)
        program_options.check(options, self._workspace.path)
        self._calls, self.options, self._known = calls, options, _transcripts.setdefault(frame, {})
        earlier = options.resume or (next(reversed(self._known), None) if options.continue_conversation else None)
        if earlier is not None and earlier not in self._known:
            raise BadInput(f"resume names {earlier!r}, but only a session that this code has run can be resumed.")
        self._id = options.session_id if earlier is None or options.fork_session else earlier
        self._transcript = list(self._known[earlier]) if earlier else []

    async def turn(self, prompt: Any) -> AsyncGenerator[Json, None]:
        """Yield the frames of the program's output, up to the result."""
        place = Place(self._id, self._transcript)
        turn = _Turn(self._calls, self.options, self._workspace, place)
        try:
            progress, served = await _step(prompt, self._id, partial(turn.driver.begin, prompt)), None
            while True:
                place.move(progress, served)
                self._id = progress["session"]
                self._known.pop(self._id, None)
                self._known[self._id] = self._transcript
                if any(frame["type"] == "conversation_reset" for frame in progress["frames"]):  # As by /clear.
                    self._id, self._transcript = None, []
                turn.totals.used += progress["others"]
                for frame in progress["frames"]:
                    yield turn.totals.in_result(frame) if frame["type"] == "result" else frame
                if progress.get("ended"):
                    return
                if "request" in progress and not place.levels[-1].pieces:
                    limit = turn.totals.limit_reached(
                        self.options, progress["session"], in_subagent=progress["depth"] > 0
                    )
                    if limit is not None:
                        turn.driver.close()
                        yield limit
                        return
                progress, served = await turn.advance(progress)
        finally:
            turn.driver.close()


class _Turn:
    def __init__(self, calls: Calls, options: sdk.ClaudeAgentOptions, workspace: Workspace, place: Place) -> None:
        self.driver, self.totals = Driver(workspace, options, calls.models, place), Totals()
        self._calls, self._place, self._root, self._cwd = calls, place, workspace.path, options.cwd or ""
        self._schemas: Json = {}

    async def advance(self, progress: Progress) -> tuple[Progress, Json | None]:
        """Make the next call or two. Returns their progress, and the piece of an answer that the program was given."""
        level, driver = self._place.levels[-1], self.driver
        if "request" not in progress:
            return await self._step(partial(driver.hand_over, None)), None
        if not level.pieces:
            request = driver.upstream.request({"after": self._place.name}, progress["request"])
            try:
                answer = await self._calls.models.call(request, driver.ask_model)
            except BadStatus as error:
                if error.answer["status"] not in _FOR_THE_PROGRAM:
                    raise
                refuse = partial(Held.refuse, status=error.answer["status"], body=error.answer["body"])
                return await self._step(partial(driver.hand_over, refuse)), None
            level.pieces = pieces(answer["message"])
            self._schemas |= answer["schemas"]
            self.totals.used.append(used_by(answer))
            self.totals.turns += progress["depth"] == 0
        piece = level.pieces.pop(0)
        if tool_in(piece):
            return await self._use_tool(piece)
        return await self._step(partial(driver.hand_over, partial(Held.answer, message=piece))), None

    async def _use_tool(self, piece: Json) -> tuple[Progress, Json]:
        use, review = tool_in(piece), False
        schema = self._schemas.get(use["name"]) or {"properties": {name: {} for name in use["input"]}}
        tool = Tool(name=use["name"], schema=schema, default=self._default(use))
        if not re.fullmatch(r"\w[\w.-]{0,127}", use["name"], re.ASCII):
            return await self._stand_in(piece, {"error": f"No such tool available: {use['name']}"})
        while True:
            try:
                outcome = await self._calls.tools.call(tool, use["input"], partial(self._run, piece), review=review)
            except (UsageError, BadInput, sdk.ClaudeSDKError):
                raise
            except Exception as error:  # A step's, or one that proves that an effect did not happen.
                return await self._stand_in(piece, {"error": str(error)})
            if outcome.rejection is not None:
                return await self._stand_in(piece, {"error": outcome.rejection})
            result, edited = outcome.result, with_tool(piece, input=use["input"] | dict(outcome.edit))
            if not isinstance(result, dict) or not result.keys() & {"needs_permission", "place"}:
                return await self._stand_in(edited, result)
            if "needs_permission" in result:
                review = True
            elif result.get("after") == self._place.name:
                return cast(Progress, result), edited
            else:  # The effect happened at another place, before a rewind or in a turn that was stopped.
                return await self._stand_in(edited, result.get("result", result))

    async def _run(self, piece: Json, arguments: Json) -> Progress | Json:
        record = enclosing_call("A tool").record
        decision = record.decision if record is not None else None
        edit = {name: arguments[name] for name in (decision.get("edit", {}) if decision else ())}
        note = f"A reviewer changed these arguments before the tool ran: {json.dumps(edit)}" if edit else ""
        try:
            edited = with_tool(piece, input=tool_in(piece)["input"] | edit)
            return await self.driver.run_tool(edited, approved=decision is not None, note=note)
        except NeedsPermission as why:
            return {"needs_permission": str(why)}

    def _default(self, use: Json) -> Callable[[Any], Any] | None:
        path = use["input"].get(_EDITS.get(use["name"]))
        is_own_file = isinstance(path, str) and not path.startswith("~")
        is_own_file = is_own_file and program_options.is_inside(self._root, self._root / self._cwd / str(path))
        return step if use["name"] in _STEPS or is_own_file else None

    async def _stand_in(self, piece: Json, result: Any) -> tuple[Progress, Json]:
        return await self._step(partial(self.driver.stand_in, piece, result)), piece

    async def _step(self, body: Callable[[], Awaitable[Progress]]) -> Progress:
        progress: Progress = await make_call(_MOVE, (self._place.name, body), {})
        return progress


async def _step(prompt: Any, session: str | None, body: Callable[[], Awaitable[Progress]]) -> Progress:
    progress: Progress = await make_call(_PROMPT, (prompt, session, body), {})
    return progress


async def _prompt(prompt: Any, session: str | None, body: Callable[[], Awaitable[Progress]]) -> Progress:
    return await body()


async def _move(after: str, body: Callable[[], Awaitable[Progress]]) -> Progress:
    return await body()


_PROMPT = CallSpec(_prompt, "claude prompt", "step", ignore=frozenset({"body"}))
_MOVE = replace(_PROMPT, fn=_move, name="claude")
