"""What an adapter for any other framework needs: model requests as steps, and tools as effects or declared steps."""

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar, Unpack
from weakref import WeakKeyDictionary

from becalm.integrations._models import conversations
from becalm.integrations._models.calls import ModelOptions, Models
from becalm.integrations._models.meter import Meter
from becalm.integrations._models.prices import Item, provider_at
from becalm.integrations._models.sdk_hooks import gate_retries
from becalm.integrations._models.streams import Emit
from becalm.integrations._models.threads import Blocking, from_thread
from becalm.integrations._models.usage import chars_in
from becalm.integrations._tools.calls import (
    Outcome,
    Tool,
    ToolOptions,
    Tools,
    any_reviewed,
    failing_on_misuse,
    require_pausable,
    tools_of,
)
from becalm.integrations._tools.nesting import to_gate
from becalm.runtime.adapters import Frame, current, emit_text, frame_for, portals

__all__ = ["ModelOptions", "Outcome", "PerRun", "Recorder", "Reply", "Request", "Tool"]

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a model is asked."""

    provider: str
    """Such as "openai". It finds the price, and is the upstream that a hold can name."""
    model: str
    conversation: Any
    """As JSON, without instructions, times or random ids. It identifies the call, so a change refuses a parked run."""
    instructions: Any = None
    """These and the settings may change under a parked run. Only their digest is stored."""
    settings: Any = None
    max_tokens: int | None = None
    client: object = None
    """The OpenAI or Anthropic client that will send it, if any. becalm then gates its retries and reads its usage."""


@dataclass(frozen=True)
class Reply:
    """A model's answer, or one piece of a streamed one."""

    value: Any
    """As JSON. It is recorded, and is what the adapter gets back."""
    text: str = ""
    """What a piece adds to the answer's text, for live output."""
    input_tokens: int | None = None
    """The totals so far, if this says what they are. Cached tokens are part of the input."""
    output_tokens: int | None = None
    cached_tokens: int = 0


class Recorder:
    """Makes the calls of one wrapped agent. It takes the options of `wrap`."""

    def __init__(self, *, tools: ToolOptions | None = None, **options: Unpack[ModelOptions]) -> None:
        self._models = Models(options)
        self._tools = Tools(tools, models=self._models)

    @classmethod
    def around(cls, tools: Iterable[Tool], client: object = None) -> Self | None:
        """The recorder for an unwrapped agent that starts here, or None outside a run or if a call answers for it."""
        of_client = tools_of(client)
        if (scope := to_gate(recorded_model=of_client is not None, reviewed=any_reviewed(tools))) is None:
            return None
        recorder = cls()
        recorder._models = recorder._tools.models = (of_client and of_client.models) or scope.models
        return recorder

    def check(self, tools: Iterable[Tool]) -> None:
        """Raise BadInput if the option `tools` does not fit these, which are all that the agent has."""
        self._tools.check(list(tools))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Goes around each run of the agent, so that the options follow into any agent that it starts."""
        frame_for("A wrapped agent")
        require_pausable("runs an agent")
        with self._tools.applied():
            yield

    async def request(self, request: Request, send: Callable[[], Awaitable[Reply]]) -> Any:
        """Make a request as a step, and return its reply's value. A replay does not call `send`."""

        async def metered(meter: Meter) -> Any:
            reply = await send()
            _count(meter, reply)
            return reply.value

        return await self._models.call(_described(request), metered)

    async def stream(self, request: Request, send: Callable[[], AsyncIterable[Reply]]) -> AsyncGenerator[Any, None]:
        """Make a streamed request as a step, and yield each piece's value as it comes. Read it all, or close it."""

        async def metered(meter: Meter, emit: Emit) -> None:
            pieces: Any = send()
            async with aclosing(pieces) if hasattr(pieces, "aclose") else nullcontext():
                last = None
                async for piece in pieces:
                    _count(meter, piece, final=False)
                    last = last if piece.output_tokens is None else piece
                    emit(piece.value)
                    emit_text(piece.text)
            if last is not None:
                meter.report(_used(meter, last))

        async with aclosing(self._models.stream(_described(request), metered)) as values:
            async for value in values:
                yield value

    async def call(
        self, tool: Tool, arguments: Mapping[str, Any], run: Callable[[dict[str, Any]], Awaitable[Any]]
    ) -> Outcome:
        """Run a tool through the gate. `run` gets the arguments to use, which a reviewer may have edited."""
        with failing_on_misuse():
            return await self._tools.call(tool, arguments, run)

    def request_sync(self, request: Request, send: Callable[[], Reply]) -> Any:
        """As `request`, for blocking code. `send` runs in another thread."""

        async def in_thread() -> Reply:
            [reply] = [reply async for reply in from_thread(lambda: [send()])]
            return reply

        return portals.call("A wrapped model", lambda: self.request(request, in_thread))

    def stream_sync(self, request: Request, send: Callable[[], Iterable[Reply]]) -> Generator[Any, None, None]:
        """As `stream`, for blocking code. `send` runs in another thread."""
        with closing(Blocking[Any](self.stream(request, lambda: from_thread(send)))) as values:
            yield from values

    def call_sync(self, tool: Tool, arguments: Mapping[str, Any], run: Callable[[dict[str, Any]], Any]) -> Outcome:
        """As `call`, for blocking code."""
        with failing_on_misuse():
            return self._tools.call_sync(tool, arguments, run)


class PerRun(Generic[T]):
    """For an agent that keeps its conversation in itself, which neither other runs nor a replay may find there."""

    def __init__(self, original: T, copy: Callable[[T], T]) -> None:
        self._original, self._copy = original, copy
        self._copies: WeakKeyDictionary[Frame, T] = WeakKeyDictionary()

    def get(self) -> T:
        """The copy for this execution of the run, or for this attempt of a call. Outside a run, the original."""
        if (frame := current.get()) is None:
            return self._original
        if frame not in self._copies:
            self._copies.setdefault(frame, self._copy(self._original))
        return self._copies[frame]


def _described(request: Request) -> conversations.Request:
    gate_retries(request.client)
    return conversations.Request(
        provider=provider_at(str(getattr(request.client, "base_url", "")), request.provider),
        model=request.model,
        conversation=request.conversation,
        setup=[request.instructions, request.settings],
        instructions=request.instructions,
        max_tokens=request.max_tokens,
    )


def _count(meter: Meter, reply: Reply, *, final: bool = True) -> None:
    meter.output(len(reply.text) or chars_in(reply.value))
    meter.report(_used(meter, reply), final=final and reply.output_tokens is not None)


def _used(meter: Meter, reply: Reply) -> list[Item]:
    counts = {
        "input_tokens": reply.input_tokens,
        "output_tokens": reply.output_tokens,
        "cache_read_tokens": reply.cached_tokens,
    }
    return [Item({unit: count for unit, count in counts.items() if count}, meter.request.model)]
