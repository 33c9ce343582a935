"""Which code may open connections and start processes although it is in no call."""

import sys
from contextvars import Context, ContextVar, copy_context
from types import FrameType

from becalm.runtime import stacks

_CALLING_BACK = (
    # Imports, logging and tracing exporters. They may do it through the user's own code, such as a handler.
    "importlib._bootstrap.",
    "_frozen_importlib.",
    "logging.",
    "loguru._handler.",
    "opentelemetry.sdk.trace.export.",
    "opentelemetry.sdk._logs.",
    "opentelemetry.sdk.metrics.",
    "agents.tracing.",
    "langchain_core.tracers.langchain.",
)
_ALLOWED = (
    *_CALLING_BACK,
    "opentelemetry.exporter.",
    "opentelemetry.sdk.resources.",
    "langsmith.client.",
    "langsmith.env.",
    "langsmith._internal._background_thread.",
    "sentry_sdk.client.",
    "ddtrace.internal.writer.",
    # The sessions that the integrations' libraries open, and what they fetch to make a request.
    "mcp.client.",
    "fastmcp.client.",
    "pydantic_ai.mcp.",
    "agents.mcp.",
    "langgraph.checkpoint.postgres.",
    "langgraph.store.postgres.",
    "google.auth.",
    "azure.identity.",
    "botocore.credentials.",
    "openai.auth.",
    "anthropic.lib.credentials.",
    "tiktoken.",
    "becalm.store.",
    # These ask a program what machine this is.
    "platform.",
    "distro.",
    "uuid.",
    "ctypes.util.",
)

safe: ContextVar[bool] = ContextVar("becalm_safe_to_repeat", default=False)


def is_allowed(code: FrameType) -> bool:
    """Whether this running code may reach outside although it is in no call."""
    if safe.get():
        return True
    allowed: tuple[str, ...] = _ALLOWED
    for frame in stacks.running(code):
        if _module(frame).startswith(allowed):
            return True
        if not stacks.is_library(frame.f_code.co_filename):
            allowed = _CALLING_BACK
    return False


def only_imports_or_logs(code: FrameType) -> bool:
    """Whether this running code reaches outside for an import, a log or a trace, which no hold is meant to stop."""
    return any(_module(frame).startswith(_CALLING_BACK) for frame in stacks.running(code))


def context_for_task(context: Context | None) -> Context | None:
    """Return the context for a new task, which is allowed if an allowed library starts it in order to connect."""
    for frame in stacks.running(sys._getframe()):
        if _module(frame).startswith(_ALLOWED):
            context = copy_context() if context is None else context.copy()
            context.run(safe.set, True)
            break
        if not stacks.is_library(frame.f_code.co_filename):
            break
    return context


def _module(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}."
