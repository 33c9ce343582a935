"""Keeping drafts and files with a run."""

import threading
from collections.abc import Awaitable, Generator
from typing import Any

from becalm.model.errors import BadInput
from becalm.model.names import check_id
from becalm.runtime import journal
from becalm.runtime.replay.validation import Replay
from becalm.runtime.state.execution import frame_for
from becalm.store.group_commit.batch import Write
from becalm.store.runs import artifacts

MAX_BYTES = 64 * 2**20


class _Saved:
    """What `save_artifact` returns, so that it may be awaited."""

    def __await__(self) -> Generator[Any, None, None]:
        # It does not suspend: that would order the agent's branches by something that is not recorded.
        yield from ()


def save_artifact(name: str, data: str | bytes) -> Awaitable[None]:
    """Keep a draft or a file with the run, replacing any of that name. Awaiting the result is optional.

    It is durable by the time the run's next call is recorded or the run parks. A replay saves nothing.
    """
    ex = frame_for("becalm.save_artifact()").ex
    check_id(name, "artifact name")
    if not isinstance(data, str | bytes | bytearray):
        raise BadInput(f"An artifact is text or bytes, and {name} is a {type(data).__name__}. Try json.dumps.")
    content = data.encode(errors="backslashreplace") if isinstance(data, str) else bytes(data)
    if len(content) > MAX_BYTES:
        raise BadInput(
            f"Artifact {name} has {len(content):,} bytes, and the limit is {MAX_BYTES:,}. "
            "Store it elsewhere and keep a link."
        )

    def submit() -> None:
        write = Write.doing(ex.claim, lambda tx: artifacts.save(tx, ex.run.n, name, content))
        if ex.live and not ex.void:
            journal.send(ex, write)
        elif not ex.void:
            ex.early_writes.append(write)

    if not Replay.of(ex).replaying:
        if threading.get_ident() == ex.thread:
            submit()
        else:
            ex.loop.call_soon_threadsafe(submit)
    return _Saved()
