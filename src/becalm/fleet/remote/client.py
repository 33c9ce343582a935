"""The transport that takes each call to `becalm serve`, and sends it again until it is answered."""

import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from becalm.fleet.actions import Action, P, R
from becalm.fleet.holds.resuming import Resume
from becalm.fleet.remote import arguments, wire
from becalm.fleet.remote.connection import Connection, Unanswered
from becalm.fleet.remote.in_the_client import IN_THE_CLIENT, is_served
from becalm.journal import codec
from becalm.model.duration import seconds
from becalm.model.errors import BadInput, Forbidden, StoreError, StoreUnavailable

PATIENCE_S, PATIENCE_IN_DOUBT_S = 5.0, 30.0
"""How long it keeps trying: while nothing can have been changed, and once something may have been."""
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.05, 1.0
_DOUBT = "\nAn answer was lost, so the change may or may not have been made. See: becalm history"


class HttpTransport:
    def __init__(self, url: str, token: str | None, actions: Mapping[str, Action[..., Any]]) -> None:
        self._connection, self._actions = Connection(url, token), actions
        self.url = self._connection.url

    def call(self, action: Action[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        action.signature.bind(*args, **kwargs)
        if action.name in IN_THE_CLIENT:
            result: R = IN_THE_CLIENT[action.name](self._send, *args, **kwargs)
        elif is_served(action):
            result = self._send(action.name, *args, **kwargs)
        else:
            raise BadInput(
                f"This works only beside the store, and {self.url} is a server. {action.why_no_route or ''}\n"
                "Nothing was changed. Do it on a machine where --url or BECALM_URL names the store itself."
            )
        return result

    def _send(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return _Call(self._connection, self._actions[name], args, kwargs).answer()


class _Call:
    """One call, through all its attempts."""

    def __init__(self, connection: Connection, action: Action[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
        self._connection, self._action = connection, action
        self._progress: Callable[[Any], None] = kwargs.pop("progress", None) or (lambda _: None)
        self._body = arguments.pack(action, action.signature.bind(*args, **kwargs))
        self._given = action.signature.bind(*args, **kwargs)
        self._key, self._began = secrets.token_urlsafe(32), time.monotonic()
        self._in_doubt = False
        self._state: Any = None
        """The latest progress. With that, the change is known to be made, and only the wait is left."""

    def answer(self) -> Any:
        pause_s, failing_since = FIRST_PAUSE_S, None
        while True:
            try:
                return self._attempt()
            except Unanswered as error:
                self._in_doubt |= error.delivered and self._changes()
                failing_since = failing_since or time.monotonic()
                patience_s = PATIENCE_IN_DOUBT_S if self._in_doubt else PATIENCE_S
                if self._state is None and time.monotonic() > failing_since + patience_s:
                    raise StoreUnavailable(f"{error}{_DOUBT if self._in_doubt else ''}") from None
            except (
                Forbidden,
                StoreError,
            ) as error:  # Between two attempts a token may lapse, or a proxy lose its route.
                raise type(error)(f"{error}{_DOUBT if self._in_doubt else ''}") from None
            if self._state is not None:  # As when the store is away: the wait goes on, and can be interrupted.
                self._state = replace(self._state, seconds=round(time.monotonic() - self._began, 3))
                if self._state.seconds >= self._longest_wait_s():
                    return replace(self._state, timed_out=True) if isinstance(self._state, Resume) else self._state
                self._progress(self._state)
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)

    def _attempt(self) -> Any:
        body = codec.dumps({**self._body, "earlier_s": time.monotonic() - self._began})
        with self._connection.post(self._action.name, body, self._key, waits=self._action.waits) as events:
            for event in events:
                if "error" in event:
                    error = wire.unpack_error(event["error"])
                    if isinstance(error, StoreUnavailable) and self._in_doubt:  # It cannot tell what was done before.
                        raise Unanswered(str(error), delivered=True)
                    raise error
                if "result" in event:
                    return self._read(event["result"])
                self._state = self._read(event["progress"])
                self._progress(self._state)
        raise Unanswered(f"The server at {self._connection.url} stopped before it had answered.", delivered=True)

    def _read(self, tree: Any) -> Any:
        try:
            return wire.unpack(tree, wire.classes_in(self._action.signature.return_annotation))
        except (KeyError, TypeError):
            raise StoreError(
                f"The server at {self._connection.url} did it, but its answer is another release's and cannot be read. "
                "Use the same release of becalm on both sides."
            ) from None

    def _changes(self) -> bool:
        return self._action.changes and not self._given.arguments.get("dry_run")

    def _longest_wait_s(self) -> float:
        self._given.apply_defaults()
        return sum(seconds(self._given.arguments.get(name, 0)) for name in ("timeout", "ramp"))
