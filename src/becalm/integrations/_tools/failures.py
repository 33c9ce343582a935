"""One rule for what a tool's failure means: only an answer that the tool chose to give reaches the model."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from becalm.runtime.adapters import Frame, frame_for, is_library


class Unknown(BaseException):
    """Ends an attempt whose outcome is unknown. It is no Exception, so that libraries neither reword nor retry it."""


@dataclass
class Attempt:
    frame: Frame
    unknown: Exception | None = None
    """Why nobody knows whether the effect happened."""
    failed: bool = False
    """A step's request has failed, so the next is a resend."""


watched: ContextVar[Attempt | None] = ContextVar("becalm_watched_tool", default=None)


async def undisguised(fn: object, run: Callable[[], Awaitable[Any]]) -> Any:
    """Run a tool, and raise what left its outcome unknown, whatever its library made of that.

    `fn` is the tool's function, if it has one. What the user's own function makes of an error is its choice.
    """
    code = getattr(fn, "__code__", None)
    attempt = Attempt(frame_for("A tool")) if code is None or is_library(code.co_filename) else None
    token = watched.set(attempt)
    try:
        result = await run()
    except (Exception, Unknown, BaseExceptionGroup):
        if attempt is None or attempt.unknown is None:
            raise
    finally:
        watched.reset(token)
    if attempt is not None and attempt.unknown is not None:
        raise attempt.unknown
    return result
