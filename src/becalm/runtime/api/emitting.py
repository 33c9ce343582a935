"""Live output, for whoever follows the run."""

import asyncio
import threading

from becalm.journal import codec
from becalm.journal.codec import Tree
from becalm.model.errors import BadInput
from becalm.runtime.calls.output import Output
from becalm.runtime.scheduler import portals
from becalm.runtime.state.execution import Frame, current, frame_for
from becalm.store.runs.output import Kind

MAX_BYTES = 2**20


def emit(value: object) -> None:
    """Show a value to those who follow the run. It returns at once, and a replay shows nothing twice."""
    frame = portal.frame if (portal := portals.own()) and current.get() is None else frame_for("becalm.emit()")
    context = codec.Context(secrets=[])
    if frame.call is not None:
        context.mask = frame.call.mask
    shown = codec.display(codec.encode(value, "the value given to emit", context, portable=False))
    if (size := len(codec.dumps(shown))) > MAX_BYTES:
        raise BadInput(f"emit was given {size:,} bytes, and the limit is {MAX_BYTES:,}. Use becalm.save_artifact.")
    _hand_over(frame, "value", shown)


def emit_text(text: str) -> None:
    """Show the next piece of a model's answer. Followers join the pieces of one call."""
    if text:
        _hand_over(frame_for("becalm.emit_text()"), "text", text)


def _hand_over(frame: Frame, kind: Kind, value: Tree) -> None:
    ex = frame.ex
    if threading.get_ident() == ex.thread:
        Output.of(ex).emit(frame, asyncio.current_task(ex.loop), kind, value)
    else:
        task = portal.task if (portal := portals.own()) else None
        portals.post(ex.loop, lambda: Output.of(ex).emit(frame, task, kind, value))
