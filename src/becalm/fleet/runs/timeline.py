"""A run's calls, as people read them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from hashlib import sha256
from typing import Any, Literal

from becalm.fleet.results import from_row
from becalm.journal import codec
from becalm.journal.entries import Pending
from becalm.journal.history import History
from becalm.journal.record import Record
from becalm.model import numbers
from becalm.model.money import dollars


@dataclass(frozen=True)
class RecordedCall:
    number: int
    id: str
    parent: str | None
    name: str
    kind: str
    status: Literal["done", "failed", "open", "unknown", "set_aside"]
    args: dict[str, Any]
    result: Any
    error: str | None
    failures: int
    usd: Decimal
    tokens: int
    at: float | None
    key: str | None


@dataclass(frozen=True)
class PendingCall:
    id: str
    name: str
    kind: str
    args: dict[str, Any]
    waits: str
    """hold, doubt, review, timer, backoff, message, child, lock, workspace, files or sibling."""
    why: str
    ref: str | None = None
    """The review, topic or run that it waits for, or the effect that is in doubt."""
    key: str | None = None
    version: str | None = None
    """Of a doubt. Pass it to `resolve` as `if_version` to decide only on what you saw."""
    result_schema: dict[str, Any] | None = None
    """Of a doubt: the JSON Schema of the effect's result, if it declares a type."""
    happened: bool = False
    """Of a doubt: the effect is known to have happened, and only its result is wanting."""


def recorded(history: History, count: int, before: int | None) -> list[RecordedCall]:
    """The latest calls numbered below `before`, oldest first."""
    records = sorted((*history.records.values(), *history.aside), key=lambda record: record.number)
    earlier = [record for record in records if before is None or record.number < before]
    return [_recorded(history, record) for record in earlier[max(0, len(earlier) - count) :]]


def pending(history: History, *, cancelled: bool = False) -> list[PendingCall]:
    """The calls that were waiting when the run last parked, and any effect whose outcome is unknown.

    A run that is `cancelled` waits for nothing but those effects, whatever they were waiting for until then.
    """
    found: dict[str, PendingCall] = {}
    for each in () if cancelled else still_pending(history):
        record = history.records.get(each["call"])
        args = _args(history, record) if record else shown(history, each["args"])
        key = record.key if record else None
        call = PendingCall(
            each["call"], each["name"], each["kind"], args, each["waits"], each["why"], each.get("ref"), key
        )
        if call.waits == "doubt" and (effect := history.find(each["ref"])) is not None:
            version = doubt_version(history, effect, None if effect is record else call.id)
            happened = effect is record and (
                effect.known is not None or bool(effect.failure and effect.failure.get("happened"))
            )
            call = replace(call, version=version, result_schema=each.get("schema"), happened=happened)
        found[call.id] = call
    for record in history.unsure():
        open_effect = PendingCall(
            record.ref,
            record.name,
            record.kind,
            _args(history, record),
            "doubt",
            "It began, and its outcome is not recorded.",
            record.ref,
            record.key,
            doubt_version(history, record),
        )
        found.setdefault(record.ref, open_effect)
    return list(found.values())


def doubt_version(history: History, effect: Record, rewording: str | None = None) -> str:
    """Differs for each attempt of an effect, each result given for it, and each later call that may repeat it."""
    about = [history.start["nonce"], effect.ref, effect.intent_position, effect.known is not None, rewording]
    return sha256(codec.dumps(about)).hexdigest()[:16]


def still_pending(history: History) -> list[Pending]:
    parked = [] if history.end else history.pending()
    return [each for each in parked if (record := history.records.get(each["call"])) is None or record.outcome is None]


def shown(history: History, tree: codec.Tree) -> Any:
    return codec.display(history.parts.unpack(tree))


def error_text(entry: Mapping[str, Any] | None) -> str | None:
    if entry is None or "error" not in entry:
        return None
    return f"{entry['error']['class']}: {entry['error']['message']}".removesuffix(": ")


def _recorded(history: History, record: Record) -> RecordedCall:
    last = record.outcome or record.failure or record.intent or record.began
    status: Any = "open" if record.outcome is None else "failed" if "error" in record.outcome else "done"
    if record.unsure:
        status = "unknown"
    elif history.records.get(record.id) is not record:
        status = "set_aside"
    return from_row(
        RecordedCall,
        record,
        id=record.ref,
        parent=record.parent or None,
        status=status,
        args=_args(history, record),
        result=shown(history, record.result["result"]) if record.result else None,
        error=error_text(last),
        usd=dollars(record.usd),
        at=last.get("at") if last else None,
    )


def _args(history: History, record: Record) -> dict[str, Any]:
    """What it ran with, or would: defaults and a reviewer's edit included."""
    sending = record.intent or record.review
    args: dict[str, Any] = shown(history, sending.get("sent", record.args) if sending else record.args)
    return args if record.intent or not record.decision else args | numbers.shown(record.decision.get("edit", {}))
