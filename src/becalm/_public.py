"""The names that `becalm` offers."""

from importlib import import_module
from typing import TYPE_CHECKING

import becalm.errors as errors
import becalm.sync as sync
from becalm.journal.added import register_type
from becalm.model.errors import Rejected
from becalm.runtime.api.commands import CommandResult, command
from becalm.runtime.api.current_run import continue_as_new, idempotency_key, replaying, save_artifact, spend, state
from becalm.runtime.api.decorators import agent, effect, step
from becalm.runtime.api.emitting import emit
from becalm.runtime.api.stoppable import stoppable
from becalm.runtime.api.waits import ask, now, receive, sleep, uuid
from becalm.runtime.api.workspaces import workspace
from becalm.runtime.children import Child, spawn
from becalm.runtime.outside_io import safe_to_repeat
from becalm.runtime.policies import Retry, Review
from becalm.runtime.replay.patches import patched

if TYPE_CHECKING:
    from becalm.fleet.fleet import Fleet
    from becalm.web import ag_ui_response, web_app
    from becalm.worker.single import run
    from becalm.worker.worker import Worker
else:
    # A module that only defines agents does not pay for these.
    _HOMES = {
        "Fleet": "fleet.fleet",
        "web_app": "web",
        "ag_ui_response": "web",
        "run": "worker.single",
        "Worker": "worker.worker",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(name)
        return getattr(import_module(f"becalm.{_HOMES[name]}"), name)


__all__ = [
    "Child",
    "CommandResult",
    "Fleet",
    "Rejected",
    "Retry",
    "Review",
    "Worker",
    "ag_ui_response",
    "agent",
    "ask",
    "command",
    "continue_as_new",
    "effect",
    "emit",
    "errors",
    "idempotency_key",
    "now",
    "patched",
    "receive",
    "register_type",
    "replaying",
    "run",
    "safe_to_repeat",
    "save_artifact",
    "sleep",
    "spawn",
    "spend",
    "state",
    "step",
    "stoppable",
    "sync",
    "uuid",
    "web_app",
    "workspace",
]
