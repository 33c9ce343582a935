"""Ids and times that agent code makes up, often through a library. A replay would give its calls others.

`uuid4` is made to give the same ids again. The time and `secrets` must stay what they are, so a call that is given
such a value fails the run there and then, and not when a pause has long passed.
"""

import base64
import os
import random
import re
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from importlib import import_module
from typing import Any

from becalm.journal import codec
from becalm.model.errors import UsageError
from becalm.runtime import libraries, stacks
from becalm.runtime.scheduler.patching import Patches
from becalm.runtime.scheduler.turns import Turns
from becalm.runtime.state.execution import Call, Execution, Part, current
from becalm.store.runs import journals

REMEMBERED_TOKENS = 32
SHORT_BYTES = 200
ADVICE = "Take it from `await becalm.now()`, `await becalm.uuid()` or a step, or make it inside the call."

# Each begins with a literal, which makes the search of a long transcript quick.
_DATES = re.compile(rb"20\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d\.(\d{6})([+-]\d\d:\d\d)?")
_TIME_ORDERED_IDS = re.compile(rb"-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-([0-9a-f]{12})")
_MAY_BE_A_TIME = re.compile(rb"\d{6}|-7")
"""One search that is quicker than those three, in a short text."""
_LOOKS_MADE_UP = re.compile(r"\d\d:\d\d:\d\d(\.\d+)?|\b[12]\d{9}[.\d]*|[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")


class Drawn(Part):
    """The random bytes that the agent's own code has asked for."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self._ids: Counter[tuple[int, str]] = Counter()
        self._counting = threading.Lock()
        self.tokens: deque[bytes] = deque(maxlen=REMEMBERED_TOKENS)

    def next_id(self, library: str) -> bytes:
        """Return bytes that depend on the run's random nonce and on this place in it, so no other run has them.

        Counting afresh for each outcome and library keeps an id that only one process makes from shifting the rest.
        """
        with self._counting:
            place = (self.ex.received, library)
            if self._ids and next(iter(self._ids))[0] != place[0]:
                self._ids.clear()
            self._ids[place] += 1
            return sha256(f"uuid {self.ex.history.start['nonce']} {place} {self._ids[place]}".encode()).digest()[:16]

    def remember(self, data: bytes) -> bytes:
        if len(data) >= 4:
            self.tokens.append(data[-6:].hex().encode())
        if len(data) >= 6:
            self.tokens.append(base64.urlsafe_b64encode(data[:6]))
        return data


def suspect(call: Call) -> tuple[bytes, list[bytes]] | None:
    """Return text in a new call's arguments that the agent seems to have made up, and how an outcome would spell it."""
    if call.ex.history.parked_in_format_1:
        return None  # It was allowed then, and the run may never be replayed again.
    text = call.arguments.canonical
    for token in list(Drawn.of(call.ex).tokens):
        if token in text:
            return token, []
    if len(text) < SHORT_BYTES and not _MAY_BE_A_TIME.search(text):
        return None
    for found, earliest, latest, spellings in _times(text):
        turns = Turns.of(call.ex).recent
        if turns and latest >= turns[0][0] and earliest <= turns[-1][1]:  # noqa: SIM102
            if any(began <= latest and earliest <= ended for began, ended in turns):
                return found, spellings
    return None


async def confirm(call: Call, found: bytes, spellings: list[bytes]) -> UsageError | None:
    """Return the run's error, unless an outcome has the value: a server may have taken that very instant."""
    ex, run = call.ex, call.ex.run
    if spellings:
        links = await ex.session.read(lambda tx: journals.links(tx, [(run.n, run.base_seq)])[run.n])
        if any(spelling in body for _, body, _ in links for spelling in spellings):
            return None
    trees = call.arguments.trees
    name = next((name for name in trees if found in codec.canonical(trees[name])), "")
    what = f"a time or an id, {found.decode()}," if spellings else "a random value"
    return UsageError(
        f"{stacks.suspended_line(call.asker) or ex.agent.name} gives {call.spec.name}, in its argument {name}, "
        f"{what} that was made outside any call, perhaps by a library. A replay would make another, "
        f"so the run could never resume. {ADVICE}"
    )


def differ_only_in_such(recorded: bytes, now: bytes) -> bool:
    """Whether two calls' arguments are the same but for times and ids."""
    return _LOOKS_MADE_UP.sub("", recorded.decode()) == _LOOKS_MADE_UP.sub("", now.decode())


def _times(text: bytes) -> Iterator[tuple[bytes, float, float, list[bytes]]]:
    """Yield each instant in the text that is exact enough to tell who took it, with its bounds and its spellings."""
    for found in _DATES.finditer(text):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(found[0].decode())
            for each in (moment,) if found[2] else (moment, moment.replace(tzinfo=UTC)):
                yield from _instant(found[0], each.timestamp())
    for found in _epochs(int(time.time()) // 10**7).finditer(text):
        yield from _instant(found[0], float(found[1] + b"." + found[2]))
    for found in _TIME_ORDERED_IDS.finditer(text):
        with suppress(ValueError):
            at = int(text[found.start() - 13 : found.start()].replace(b"-", b""), 16) / 1000
            yield found[1], at, at + 0.001, [found[1]]


def _instant(found: bytes, at: float) -> Iterator[tuple[bytes, float, float, list[bytes]]]:
    micros = round(at % 1 * 10**6)
    if micros % 1000:
        near = [b"%06d" % each for each in (micros - 1, micros, micros + 1)]
        yield found, at - 1e-6, at + 1e-6, [*near, *(b"." + digits[:5] for digits in near)]


@cache
def _epochs(first_digits: int) -> re.Pattern[bytes]:
    """Seconds since 1970 with a fraction, or microseconds or nanoseconds, in these few months."""
    return re.compile(rb"(%d\d{7})\.?(\d{4,9})" % first_digits)


class _OsForUuid:
    """Stands for `os` in the module `uuid` alone, since libraries keep their own references to `uuid4`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(os, name)

    def urandom(self, size: int) -> bytes:
        frame, maker = current.get(), sys._getframe(1)
        caller = maker.f_back if maker.f_code.co_name == "uuid4" else None
        if frame is None or frame.call is not None or caller is None or libraries.is_allowed(caller):
            return _urandom(size)
        library = caller.f_globals.get("__name__", "") if stacks.is_library(caller.f_code.co_filename) else ""
        return Drawn.of(frame.ex).next_id(library.partition(".")[0])


def _urandom(size: int) -> bytes:
    """Return the system's random bytes, and remember those that the agent's own code asked for."""
    frame, data = current.get(), os.urandom(size)
    return data if frame is None or frame.call is not None else Drawn.of(frame.ex).remember(data)


def watch_random_bytes(patches: Patches) -> None:
    patches.replace(import_module("uuid"), "os", _OsForUuid())
    patches.replace(random, "_urandom", _urandom)  # Where `secrets` gets its bytes.
