"""What a run emits, once: a replay leaves out what is stored, and a call that runs again retracts what it had said."""

import asyncio
from collections import Counter
from hashlib import blake2b
from typing import Any

from becalm.journal import codec
from becalm.journal.codec import Tree
from becalm.runtime.calls.streams import Streams
from becalm.runtime.state.execution import Call, Execution, Frame, Part
from becalm.store.runs.output import FENCE_SHIFT, Kind, OutputRow


class Output(Part):
    """Numbers an execution's chunks and hands them to the store, where they are no later than its next entry."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self._place = ex.run.fence << FENCE_SHIFT
        self._early: list[tuple[Kind, Tree]] = []
        """What the agent has emitted in its replay."""
        self._stored: Counter[str] = Counter()
        self._ahead: Counter[str] = Counter()
        """Digests of the agent's stored values: those that a replay reaches, and those behind a timer that was lost."""
        self._received_when_live = -1
        self._sources = {each.source for each in ex.emitted if each.source is not None}
        """The calls that have emitted something, and may run again."""
        self._ended = {each.source for each in ex.emitted if each.kind == "end"}
        """Those of them whose end is marked. A call that was given up has no outcome, so each replay closes it anew."""
        self._cut_off: dict[str, Call] = {}
        """Inner calls that were closed with the attempt around them. What becomes of that call decides their fate."""

    def emit(self, frame: Frame, task: "asyncio.Task[Any] | None", kind: Kind, value: Tree) -> None:
        ex = self.ex
        if ex.over or frame.closed:
            return
        if frame.call is not None:  # Even in a void execution, where a call in flight still gets its outcome.
            self._send(kind, frame.call, value)
        elif ex.void:
            return
        elif not ex.live:
            self._early.append((kind, value))
        else:
            self._emit_for_agent(task, kind, value)

    def go_live(self) -> None:
        """Deal with the calls that the last execution left open, and then with what the replay has emitted."""
        ex = self.ex
        for source in dict.fromkeys(e.source for e in ex.emitted if e.source and e.source not in self._ended):
            if (record := ex.history.find(source.partition(":")[2])) is not None and record.outcome is not None:
                self._mark("end", source)
            else:
                self._retract(source)
        for each in ex.emitted:
            if each.digest is not None and (each.source is None or each.source in self._sources):
                (self._ahead if each.ahead else self._stored)[each.digest] += each.rows
        self._received_when_live, early, self._early, ex.emitted = ex.received, self._early, [], []
        for kind, value in early:
            self._emit_for_agent(None, kind, value)

    def attempt_begins(self, call: Call) -> None:
        for source in (*self._take_cut_off(call), _source(call)):
            if source in self._sources:
                self._retract(source)

    def call_closed(self, call: Call) -> None:
        """Say that its output is whole, or as whole as it will be if the code has given it up."""
        if self.ex.void or self.ex.over:
            return
        source = _source(call)
        if not _is_last_attempt(call):
            if source in self._sources and call.frame.closed:
                self._cut_off[source] = call
            return
        for each in (*self._take_cut_off(call), source):
            if each in self._sources and each not in self._ended:
                self._mark("end", each)
        if call.outcome is not None:
            self._sources.discard(source)

    def _take_cut_off(self, outer: Call) -> list[str]:
        inside = [source for source, call in self._cut_off.items() if outer in call.frame.enclosing()]
        for source in inside:
            del self._cut_off[source]
        return inside

    def _emit_for_agent(self, task: "asyncio.Task[Any] | None", kind: Kind, value: Tree) -> None:
        ex, digest = self.ex, blake2b(codec.canonical(self.ex.recorded(value)), digest_size=8).hexdigest()
        # What it makes of a stream that is not yet recorded stands or falls with that stream.
        reading = [each for each in Streams.of(ex).read_by(ex.top, task) if each.call in ex.open]
        if not reading and ex.received == self._received_when_live and self._stored[digest] > 0:
            self._stored[digest] -= 1
        elif not reading and self._ahead[digest] > 0:
            self._ahead[digest] -= 1
        else:
            self._send(kind, reading[0].call if reading else None, value, digest)

    def _retract(self, source: str) -> None:
        self._sources.remove(source)
        self._ended.discard(source)
        self._cut_off.pop(source, None)
        self._mark("retract", source)

    def _mark(self, kind: Kind, source: str) -> None:
        self._add(kind, source, None, {})

    def _send(self, kind: Kind, call: Call | None, value: Tree, digest: str | None = None) -> None:
        if call is None:
            return self._add(kind, None, digest, {"value": value})
        self._sources.add(source := _source(call))
        inside = [outer.spec.name for outer in call.frame.enclosing()][::-1]
        return self._add(kind, source, digest, {"value": value, "names": [*inside, call.spec.name]})

    def _add(self, kind: Kind, source: str | None, digest: str | None, body: Tree) -> None:
        self._place += 1
        run, session = self.ex.run, self.ex.session
        where = (run.n, self._place, run.base_seq, run.base_seq + self.ex.history.position)
        session.emit(OutputRow(*where, kind, source, digest, codec.dumps(body), session.now()))


def _is_last_attempt(call: Call) -> bool:
    """Whether it has an outcome or was given up, other than by an attempt of a call around it that may run again."""
    outer = call.frame.call if call.frame.closed else None
    return call.outcome is not None or (call.abandoned and (outer is None or _is_last_attempt(outer)))


def _source(call: Call) -> str:
    """A name that no other call of the run has, in any cycle, even after a rewind."""
    generation = call.ex.history.generations.get(call.id)
    return f"{call.ex.run.base_seq}:{call.id}" + (f"/{generation}" if generation else "")
