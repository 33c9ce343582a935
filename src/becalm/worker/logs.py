"""Log records that say which run and call they come from, and their JSON form."""

import json
import logging
import sys
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any

import pythonjsonlogger.json

from becalm.journal.masking import Mask
from becalm.runtime.replay.validation import Replay
from becalm.runtime.state.execution import current

_OWN = ("run", "agent", "call", "call_id", "replaying")
_TRACES = {"exception": "exc_info", "stack": "stack_info"}


@cache
def stamp_records() -> None:
    """Give every record in the process the attributes becalm_run, becalm_call and so on. They are None outside a run.

    This is done as the record is made, because a handler may see it later, in another thread.
    """
    make = logging.getLogRecordFactory()

    def stamped(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record, frame = make(*args, **kwargs), current.get()
        call = frame and frame.call
        record.becalm_run = frame and frame.ex.run.id
        record.becalm_agent = frame and frame.ex.run.agent
        record.becalm_call = call and call.spec.name
        record.becalm_call_id = call and call.id
        record.becalm_replaying = frame and Replay.of(frame.ex).repeats(frame)
        if frame is not None and frame.call is not None:
            _mask(record, frame.call.mask)
        return record

    logging.setLogRecordFactory(stamped)


def _mask(record: logging.LogRecord, mask: Mask) -> None:
    """An HTTP client logs each URL, and a call may log its error. A record with nothing to mask is left as it is."""
    with suppress(Exception):  # Logging reports a message that does not fit its arguments.
        if (text := mask(message := record.getMessage())) != message:
            record.msg, record.args = text, ()
        if record.exc_info and (text := mask(trace := logging.Formatter().formatException(record.exc_info))) != trace:
            record.exc_info, record.exc_text = None, text


class JsonFormatter(pythonjsonlogger.json.JsonFormatter):
    """Puts becalm's fields first, and lets no field of `extra=` replace one."""

    def add_fields(self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any]) -> None:
        extra: dict[str, Any] = {}
        super().add_fields(extra, record, {})
        log_data.update(
            time=datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            level=record.levelname.lower(),
            logger=record.name,
            message=record.getMessage(),
            **{name: value for name in _OWN if (value := extra.pop(f"becalm_{name}", None))},
            **{name: str(message_dict[given]) for name, given in _TRACES.items() if given in message_dict},
        )
        log_data.update({name: _plain(value) for name, value in extra.items() if name not in log_data})


def log_as_json() -> None:
    """Make JSON lines of whatever the process logs to the console. Other handlers are left alone."""
    stamp_records()
    logging.captureWarnings(True)
    root = logging.getLogger()
    if not root.handlers:
        root.setLevel(logging.INFO)
    consoles: list[logging.Handler] = [
        handler
        for handler in root.handlers
        if isinstance(handler, logging.StreamHandler) and handler.stream in (sys.stderr, sys.stdout)
    ]
    for handler in consoles or [logging.StreamHandler()]:
        handler.setFormatter(JsonFormatter())
        root.addHandler(handler)


def _plain(value: object) -> object:
    """The value as strict JSON. The formatter would write NaN, and lose the record over a value that holds itself."""
    try:
        return json.loads(json.dumps(value, default=str, allow_nan=False))
    except (TypeError, ValueError, RecursionError):
        return repr(value)
