"""Tagging the processes that calls start, so that they can be found when the call or its worker is gone."""

import asyncio
import functools
import os
import subprocess
from collections.abc import Callable
from typing import Any

from becalm.model.names import new_id
from becalm.runtime.scheduler.patching import Patches
from becalm.runtime.state.execution import Frame, current
from becalm.store.workers import process


def tag_new_processes(patches: Patches) -> None:
    """Give this process's tag to whatever inherits the environment. `subprocess` also adds that of the attempt."""
    before = os.environ.get(process.TAGS, "")
    os.environ[process.TAGS] = f"{before} {process.own_tag()}".strip()
    patches.on_restore(
        lambda: os.environ.update({process.TAGS: before}) if before else os.environ.pop(process.TAGS, "")
    )
    patches.replace(subprocess.Popen, "__init__", _tagging(subprocess.Popen.__init__))


def tag_loop_processes(patches: Patches) -> None:
    """Add the attempt's tag on a loop such as uvloop, which starts processes without `subprocess`."""
    loop = asyncio.get_running_loop()
    if not isinstance(loop, asyncio.BaseEventLoop):
        for name in ("subprocess_exec", "subprocess_shell"):
            patches.replace(loop, name, _tagging(getattr(loop, name)))


def _tagging(start: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(start)
    def tagged(*args: Any, **options: Any) -> Any:
        if (frame := current.get()) is not None and frame.call is not None:
            frame.process_tag = frame.process_tag or new_id("call")
            env = os.environ if options.get("env") is None else options["env"]
            options["env"] = {**env, process.TAGS: f"{process.own_tag()} {frame.process_tag}"}
        return start(*args, **options)

    return tagged


def kill_all(frame: Frame) -> bool:
    """Kill what an attempt that was cut off had started, since no pause could stop it. Returns whether any was left."""
    return frame.process_tag is not None and process.kill_tagged(frame.process_tag)
