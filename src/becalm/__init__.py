"""Graceful pauses for fleets of AI agents: nothing done twice, nothing lost."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from becalm._public import *  # noqa: F403
else:
    # Loaded on first use, so that the command starts quickly and a worker has its signal handlers early.
    def __getattr__(name):
        public = import_module("becalm._public")
        if name not in (*public.__all__, "__all__"):
            raise AttributeError(f"module 'becalm' has no attribute {name!r}")
        globals()[name] = getattr(public, name)
        return globals()[name]

    def __dir__():
        return __getattr__("__all__")
