"""What a server runs for a client, and the actions that a client does partly itself: its files and classes are here."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from becalm.fleet import ledger
from becalm.fleet.actions import Action
from becalm.fleet.runs import bundles, details, files, starting_files
from becalm.ledger.verifying import Witness
from becalm.model.duration import Duration
from becalm.rules import reviews

Send = Callable[..., Any]
"""Has the server run the action of this name."""

RESULT_POLL_S = 0.25

_FOR_CLIENTS = {
    "_checkpoint",
    "_checkpoints",
    "_ending",
    "_news",
    "_object",
    "_start_rows",
    "_to_check",
    "_unknown_name",
    "_verify_store",
}
"""Of the actions that have no route, those that commands need. None may take a path or SQL."""


def is_served(action: Action[..., Any]) -> bool:
    """`verify_ledger` has a route, but its paths would be the server's."""
    return action.name in _FOR_CLIENTS or (action.route is not None and action.name != "verify_ledger")


def start_from(send: Send, agent: object, file: str | os.PathLike[str], **options: Any) -> object:
    return send("_start_rows", agent, os.fspath(file), starting_files.content_of(file), **options)


def result(send: Send, run: str, *, timeout: Duration | None = None, agent: Any = None) -> object:
    return details.wait_for_result(partial(send, "_ending", run), timeout, agent, RESULT_POLL_S)


def answer(send: Send, review: str, value: object) -> object:
    return send("answer", review, reviews.as_json(value, "the answer"))


def copy_files(send: Send, run: str, to: str | Path) -> int:
    return files.copy_from(_bundle(send, run), to)


def verify_ledger(send: Send, path: Any = None, *, key: str | None = None, against: Any = None) -> object:
    trusted, witness = ledger.given_to_trust(key, against)
    if path is not None:
        return ledger.verify_files(path, trusted, witness, lambda: None)
    return send("_verify_store", trusted and str(trusted), witness and _head_of(witness))


def _head_of(witness: Witness) -> tuple[str, bytes]:
    return witness.name, witness.head.note


def _bundle(send: Send, run: str) -> bundles.Bundle:
    checkpoint, spend = send("_checkpoint", run)
    return bundles.Bundle(checkpoint, spend, partial(send, "_object", checkpoint.run.n))


def _sign_ledger(send: Send) -> None:
    """The server has signed, if it has the key."""


IN_THE_CLIENT: dict[str, Callable[..., Any]] = {
    fn.__name__: fn for fn in (start_from, result, answer, copy_files, verify_ledger, _bundle, _sign_ledger)
}
