"""Journal entries: JSON objects whose "is" field names their kind. docs/architecture.md lists the kinds."""

import secrets
from typing import Any

from becalm.journal import codec

Entry = dict[str, Any]


def start_entry(run_id: str, agent: str, input: codec.Tree, *, from_json: bool, reading: Entry | None = None) -> Entry:
    """A run's first entry, or the first after `continue_as_new`.

    `reading` is what a worker needs to read a row of a file that was started with no schema. Format 1 had none.
    """
    # The nonce goes into every idempotency key, so a run id that is used again never repeats a key.
    nonce = secrets.token_hex(16)
    return {
        "is": "start",
        "run": run_id,
        "agent": agent,
        "input": input,
        "json": from_json,
        "reading": reading or {},
        "nonce": nonce,
    }


def parse(bodies: list[bytes]) -> list[Entry]:
    entries: list[Entry] = codec.loads(b"[" + b",".join(bodies) + b"]")
    return entries
