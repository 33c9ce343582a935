"""The route by which `Fleet` and the commands act from another machine. It is no part of the documented API."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import nullcontext, suppress
from typing import Any
from weakref import WeakValueDictionary

from fastapi import APIRouter, HTTPException, Request, Response

from becalm.fleet.actions import Action, Attempt
from becalm.fleet.fleet import EVERY_ACTION, Fleet
from becalm.fleet.remote import arguments, wire
from becalm.fleet.remote.in_the_client import is_served
from becalm.journal import codec
from becalm.model.errors import BadInput, BecalmError
from becalm.store.keyring import fault_for_log
from becalm.store.requests import RequestStore
from becalm.web import sse
from becalm.web.access import acting_as, keys_of, secret_of

log = logging.getLogger("becalm")
router = APIRouter(include_in_schema=False)

HEARTBEAT_S, TELL_S = 1.0, 0.1
MIN_KEY = 32

_under_way: "WeakValueDictionary[str, threading.Lock]" = WeakValueDictionary()


class _HungUp(Exception):
    pass


@router.post(wire.PATH + "{name}")
async def call(request: Request, name: str) -> Response:
    """Answers with events: any progress, and then the result or the error."""
    action = EVERY_ACTION.get(name)
    fleet = acting_as(action.role if action else "operator")(request)
    if action is None or not is_served(action):
        raise HTTPException(404, "This server does no such thing for a client.")
    if len(key := request.headers.get(wire.KEY, "")) < MIN_KEY:
        raise BadInput(f"A call needs the header {wire.KEY}, with at least {MIN_KEY} random characters.")
    secret = codec.dumps([secret_of(request), name, key])
    return sse.respond(_Call(fleet, keys_of(request).fleet, action, secret).events(await request.body()))


class _Call:
    """It has a thread of its own, so that no number of waits can keep a pause from being placed."""

    def __init__(self, fleet: Fleet, servers: Fleet, action: Action[..., Any], secret: bytes) -> None:
        self._fleet, self._servers, self._action = fleet, servers, action
        self._store = RequestStore(fleet._store, secret)
        self._classes = wire.classes_in(action.signature.return_annotation)
        self._loop, self._said = asyncio.get_running_loop(), asyncio.Queue[bytes | None]()
        self._hung_up, self._tell_at = False, 0.0
        # A change in several commits must not be overtaken by its own repeat. A wait may be: it is one commit.
        self._turn = nullcontext() if action.waits else _under_way.setdefault(self._store.id, threading.Lock())

    async def events(self, body: bytes) -> AsyncIterator[bytes]:
        threading.Thread(target=self._run, args=[body], name="becalm-call", daemon=True).start()
        try:
            while True:
                try:
                    event = await asyncio.wait_for(self._said.get(), HEARTBEAT_S)
                except TimeoutError:
                    event = b":\n\n"
                if event is None:
                    return
                yield event
        finally:
            self._hung_up = True

    def _run(self, body: bytes) -> None:
        try:
            with self._turn:
                self._say(wire.event(result=wire.pack(self._result(body), self._classes)))
        except _HungUp:
            pass
        except (BecalmError, TypeError) as error:
            self._say(wire.event(error=wire.pack_error(error)))
        except Exception as error:
            log.error("A client's call of %s failed.", self._action.name, exc_info=fault_for_log(error))
            self._say(wire.event(error=wire.pack_error(BecalmError("The server failed at this. Its log says why."))))
        self._say(None)

    def _result(self, body: bytes) -> object:
        try:
            sent = codec.loads(body)
            earlier_s = max(0.0, float(sent["earlier_s"]))
        except (LookupError, RecursionError, TypeError, ValueError):
            raise BadInput("The body is not a call from becalm's own client.") from None
        given = arguments.unpack(self._action, sent)
        if self._action.waits:
            given.arguments["progress"] = self._tell
        fleet = self._fleet._attempting(self._store, Attempt(self._once, earlier_s))
        try:
            return getattr(fleet, self._action.name)(*given.args, **given.kwargs)
        finally:
            if self._store.has_written:
                self._servers._sign_ledger()

    def _once(self, change: Callable[[], Any], returns: Any) -> Any:
        classes = wire.classes_in(returns)
        return wire.unpack(codec.loads(self._store.once(lambda: codec.dumps(wire.pack(change(), classes)))), classes)

    def _tell(self, state: object) -> None:
        if self._hung_up:
            raise _HungUp
        if time.monotonic() >= self._tell_at:
            self._tell_at = time.monotonic() + TELL_S
            self._say(wire.event(progress=wire.pack(state, self._classes)))

    def _say(self, event: bytes | None) -> None:
        with suppress(RuntimeError):  # The server has stopped.
            self._loop.call_soon_threadsafe(self._said.put_nowait, event)
