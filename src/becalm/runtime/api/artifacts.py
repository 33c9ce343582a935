"""Keeping drafts and files with a run."""

import threading
from collections.abc import Awaitable, Generator
from typing import Any

from becalm.model.errors import BadInput
from becalm.model.names import check_id
from becalm.runtime.state.execution import frame_for
from becalm.store.group_commit.batch import Batch, Write
from becalm.store.runs import artifacts

MAX_BYTES = 64 * 2**20


class _Saved:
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

    def action(batch: Batch) -> tuple[None, tuple[bytes, ...]]:
        artifacts.save(batch.tx, ex.run.n, name, content)
        return None, ()

    def submit() -> None:
        if not ex.sealed and not ex.void:
            ex.log.when_live(Write(ex.claim, action=action))

    if not ex.replay.replaying:
        if threading.get_ident() == ex.thread:
            submit()
        else:
            ex.loop.call_soon_threadsafe(submit)
    return _Saved()
