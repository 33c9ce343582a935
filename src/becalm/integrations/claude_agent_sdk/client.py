"""What stands for ClaudeSDKClient. No program runs between turns, so a run can park there like anywhere else."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing
from dataclasses import replace
from typing import Any, ClassVar, NoReturn, Self

import claude_agent_sdk as sdk
from claude_agent_sdk._internal.message_parser import parse_message
from claude_agent_sdk._internal.query import _error_result_text

from becalm.integrations.claude_agent_sdk.replies import Json
from becalm.integrations.claude_agent_sdk.session import Calls, Session
from becalm.model.errors import BadInput, UsageError


class Client:
    """A conversation. A turn runs as its messages are read."""

    _calls: ClassVar[Calls]

    def __init__(self, options: sdk.ClaudeAgentOptions | None = None) -> None:
        self.options = options or sdk.ClaudeAgentOptions()
        self._session: Session | None = None
        self._turns: deque[AsyncGenerator[Json, None]] = deque()
        self._last: Json = {}

    async def __aenter__(self) -> Self:
        await self.connect()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.disconnect()

    async def connect(self, prompt: str | AsyncIterable[Json] | None = None) -> None:
        self._session = Session(self._calls, self.options)
        if prompt is not None:
            await self.query(prompt)

    async def disconnect(self) -> None:
        self._session = None
        while self._turns:
            await self._turns.popleft().aclose()

    async def query(self, prompt: str | AsyncIterable[Json], session_id: str = "default") -> None:
        if not isinstance(prompt, str | AsyncIterable):
            raise BadInput(f"A prompt is text, or an async iterable of messages, not {type(prompt).__name__}.")
        self._turns.append(self._frames(self._connected(), prompt))

    async def receive_messages(self) -> AsyncGenerator[sdk.Message, None]:
        """Yield the messages of every prompt that has been given, and then end."""
        while self._turns:
            async for frame in self._turns[0]:
                self._last = frame
                if (message := parse_message(frame)) is not None:
                    yield message
            self._turns.popleft()

    async def receive_response(self) -> AsyncGenerator[sdk.Message, None]:
        async with aclosing(self.receive_messages()) as messages:
            async for message in messages:
                yield message
                if isinstance(message, sdk.ResultMessage):
                    return

    async def set_model(self, model: str | None = None) -> None:
        """It applies from the next turn."""
        session = self._connected()
        session.options = replace(session.options, model=model)

    async def set_permission_mode(self, mode: sdk.PermissionMode) -> None:
        """It applies from the next turn."""
        session = self._connected()
        session.options = replace(session.options, permission_mode=mode)

    async def interrupt(self) -> NoReturn:
        raise UsageError("A replay could not repeat interrupt(). Put the turn in `async with becalm.stoppable():`.")

    def raise_if_failed(self) -> None:
        """As the SDK's `query` does after a result that is an error."""
        if self._last.get("is_error"):
            text = f"Claude Code returned an error result: {_error_result_text(self._last)}"
            raise sdk.ResultError(text, data=self._last, exit_code=1)

    def __getattr__(self, name: str) -> Any:
        why = ", since no program runs between turns" if hasattr(sdk.ClaudeSDKClient, name) else ""
        raise AttributeError(f"A wrapped ClaudeSDKClient has no {name}{why}.")

    def _connected(self) -> Session:
        if self._session is None:
            raise sdk.CLIConnectionError("Not connected. Call connect() first.")
        return self._session

    async def _frames(self, session: Session, prompt: str | AsyncIterable[Json]) -> AsyncGenerator[Json, None]:
        async for content in _contents(prompt):
            async with aclosing(session.turn(content)) as frames:
                async for frame in frames:
                    yield frame


async def _contents(prompt: str | AsyncIterable[Json]) -> AsyncGenerator[Any, None]:
    if isinstance(prompt, str):
        yield prompt
    else:
        async for each in prompt:
            yield each["message"]["content"]
