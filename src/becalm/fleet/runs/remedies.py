"""What would get a failed run going. `retry` sets aside only an error, so it cannot mend a bad answer."""

from becalm.journal.entries import Error
from becalm.journal.history import History
from becalm.journal.record import Record
from becalm.model.names import shell


def for_failure(run: str, history: History) -> list[str]:
    """The commands to offer, the likeliest first."""
    end: Error = history.end or {}
    retry = f"becalm retry {shell(run)}"
    causes = [history.records[id] for id in end.get("causes", ()) if id in history.records]
    if causes:
        # A step that raised on what its inner calls gave it would be given the same again.
        step = causes[0]
        inner = [] if causes[1:] or step.kind != "step" else history.under({step.id})
        return [retry, _rewind(run, step)] if not step.parent and any(map(_is_an_answer, inner)) else [retry]
    answers = [record for record in history.records.values() if not record.parent and _is_an_answer(record)]
    if not answers or ("error" in end and end["error"]["class"].endswith(("UsageError", "Unstorable"))):
        return [retry]  # Only other code can help, and then nothing need be set aside.
    # If asking again has not helped, an earlier answer may be the bad one.
    asked_once = [record for record in answers if not record.generation]
    return [_rewind(run, asked_once[-1] if asked_once else answers[0])]


def _is_an_answer(record: Record) -> bool:
    return record.kind == "step" and record.result is not None


def _rewind(run: str, before: Record) -> str:
    return f"becalm rewind {shell(run)} --to {before.number - 1}"
