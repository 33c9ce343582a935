"""Following a run for a front end. Each of its turns is what AG-UI calls a run, and the whole of it a thread."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from uuid import uuid4

from fastapi import HTTPException, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from becalm.fleet.fleet import Fleet
from becalm.fleet.runs.following import Chunk, Output
from becalm.model.errors import NotFound, StoreError
from becalm.model.status import FINAL
from becalm.web import sse
from becalm.web.ag_ui.messages import Json, Messages

PROTOCOL = "1.0"


class _Held(BaseModel):
    model_config = ConfigDict(extra="allow")
    id: str


class _Input(BaseModel):
    """The part of AG-UI's `RunAgentInput` that the answer depends on."""

    thread_id: str | None = Field(None, alias="threadId")
    run_id: str | None = Field(None, alias="runId")
    messages: list[_Held] = []


async def respond(fleet: Fleet, run: str, request: Request, only: Callable[[Chunk], bool] | None) -> Response:
    one_turn = request.method == "POST"
    try:
        given = _Input.model_validate((await request.json()) if one_turn else {})
    except ValueError:
        raise HTTPException(400, "The body is not AG-UI's RunAgentInput.") from None
    thread = _Thread(fleet, run, given, only)
    page = await thread.catch_up()
    if page is not None and page.status in FINAL and request.headers.get("last-event-id") == sse.ENDED:
        return Response(status_code=204)
    return sse.respond(thread.events(page, one_turn))


class _Thread:
    """What one connection has been told."""

    def __init__(self, fleet: Fleet, run: str, given: _Input, only: Callable[[Chunk], bool] | None) -> None:
        self._fleet, self._run, self._given, self._only = fleet, run, given, only
        self._follower = fleet._follower(run)
        self._messages = Messages([each.model_dump() for each in given.messages])
        self._turn: Json | None = None
        """The ids of the AG-UI run that is open."""
        self._status: str | None = None

    async def catch_up(self) -> Output | None:
        """Read what the run has emitted so far, and return the last page."""
        while True:
            page = await self._follower.anext_page()
            for chunk in self._shown(page):
                self._messages.take(chunk)
            if page is None or not page.more:
                return page

    async def events(self, page: Output | None, one_turn: bool) -> AsyncIterator[bytes]:
        told = [*self._start(), *self._messages.introduce()]
        with suppress(NotFound, StoreError):  # A front end takes a stream that breaks off as a lost connection.
            while True:
                if page is None or not page.more:
                    told += self._stand(page.status if page else "waiting", await self._is_idle(page))
                if self._follower.ended:
                    yield b"".join([*map(sse.event, told[:-1]), sse.event(told[-1], sse.ENDED)])
                    return
                yield b"".join(map(sse.event, told))
                if one_turn and self._turn is None:
                    return
                if (page := await self._follower.anext_page()) is None:
                    return  # It has been pruned.
                told = [event for chunk in self._shown(page) for event in self._messages.tell(chunk)]
                told = [*self._start(), *told] if told else []

    def _shown(self, page: Output | None) -> list[Chunk]:
        chunks = page.chunks if page else []
        return [each for each in chunks if each.kind in ("end", "retract") or self._only is None or self._only(each)]

    async def _is_idle(self, page: Output | None) -> bool:
        """Whether it is the user's turn: the run has yet to start, or waits for a message and not for a timer."""
        if page is None or page.status != "waiting":
            return page is None
        run = await self._fleet.show.aio(self._run, last=1)
        unchanged = self._follower.has_seen(run.status, run.updated_at)
        return unchanged and any(call.waits == "message" for call in run.pending)

    def _start(self) -> Iterator[Json]:
        if self._turn is None:
            self._turn = {"threadId": self._given.thread_id or self._run, "runId": self._given.run_id or str(uuid4())}
            yield {"type": "RUN_STARTED", **self._turn, "protocolVersion": PROTOCOL}

    def _stand(self, status: str, idle: bool) -> Iterator[Json]:
        if status != self._status or not idle:
            yield from self._start()
        if status != self._status:
            self._status = status
            yield {"type": "CUSTOM", "name": "becalm.status", "value": status}
        if self._turn is not None and (idle or status in FINAL):
            yield from self._messages.end()
            if status == "failed":  # Its error is for operators, and may hold what a customer must not see.
                yield {"type": "RUN_ERROR", "message": "The agent failed.", "code": status}
            else:
                outcome = "cancelled" if status == "cancelled" else "success"
                yield {"type": "RUN_FINISHED", **self._turn, "outcome": {"type": outcome}}
            self._turn = None
