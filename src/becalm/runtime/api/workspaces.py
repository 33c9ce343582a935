"""The folder that belongs to a run."""

import inspect
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from becalm.model.errors import BadInput, Refused, UsageError
from becalm.model.names import shell
from becalm.runtime.api.decorators import spec_of
from becalm.runtime.calls.dispatch import make_call
from becalm.runtime.calls.unawaited import awaited_or_blocking
from becalm.runtime.gate.files import FileTurns, workspace_for
from becalm.runtime.policies import Retry
from becalm.runtime.state.execution import Call, Frame, current, frame_for
from becalm.runtime.state.specs import CallSpec, is_async
from becalm.runtime.workspace import seeding
from becalm.workspaces.files import is_inside
from becalm.workspaces.scanning import ANY_DEPTH

Location = str | os.PathLike[str]


@awaited_or_blocking("becalm.workspace")
async def workspace(
    seed: Location | None = None,
    *,
    git: Location | None = None,
    revision: str | None = None,
    rebuild: Mapping[str, Callable[[], object] | None] | None = None,
) -> Path:
    """Return the run's own folder, whose files are part of its checkpoint. Use them inside steps and effects.

    It starts empty, as a copy of the folder `seed`, or as a clone of `git` at `revision`. `rebuild` names folders that
    are not stored, each with the step that makes it again, or with None for a cache that needs none.
    """
    frame = frame_for("becalm.workspace")
    source = seeding.source(seed, git, revision)
    rebuilds = _checked(frame, rebuild) if rebuild is not None else {}
    own = workspace_for(frame, "becalm.workspace")
    if source and (own.seeded_from or source) != source:
        raise UsageError("A run has one workspace, and this one has another seed. Clone the second inside it.")
    own.seeded_from = source or own.seeded_from
    own.rebuilds |= {name: step and partial(_rebuild, name, step) for name, step in rebuilds.items()}
    own.folder.rebuilt = {name: step is not None for name, step in own.rebuilds.items()}
    if source or frame.call is None or FileTurns.of(frame.ex).of_call(frame.call) is None:
        await make_call(_WORKSPACE, (), {**source, "address": os.fspath(git or "")})
    return own.path


def _checked(frame: Frame, rebuild: Mapping[str, Any]) -> dict[str, Any]:
    if frame.call is not None:
        raise UsageError(f"Give rebuild in the agent's own code. A resume needs it, and skips {frame.call.spec.name}.")
    if not isinstance(rebuild, Mapping):
        raise BadInput("rebuild gives each folder its step, as in rebuild={'node_modules': install}.")
    checked = {}
    for given, step in rebuild.items():
        name = os.fspath(given).removeprefix("./").rstrip("/")
        plain = name.removeprefix(ANY_DEPTH)
        if not is_inside(plain) or "*" in plain or (plain != name and "/" in plain):
            raise BadInput(f"rebuild names a folder by its path in the workspace, or as '**/NAME'; not as {given!r}.")
        spec = spec_of(step)
        if step is not None and (not callable(step) or (spec is not None and spec.kind != "step")):
            raise BadInput(f"rebuild needs a step for {name}, such as lambda: becalm.command('npm ci'), or None.")
        if step is not None:
            try:
                inspect.signature(step).bind()
            except TypeError:
                raise BadInput(f"The step that rebuilds {name} is called with no arguments. Use a lambda.") from None
        checked[name] = step
    return checked


async def _rebuild(name: str, step: Callable[[], Any], call: Call) -> None:
    """Run the step as an inner call of the one that needs the folder. No replay has to ask for such a call."""
    ex = call.ex

    async def awaiting(folder: str, at: str) -> None:
        await step()

    def blocking(folder: str, at: str) -> Any:
        return made if inspect.iscoroutine(made := step()) else None

    frame = call.inner = Frame(ex, call)
    frame.in_effect, frame.counts[""] = call.frame.in_effect, 1  # The call itself has not begun.
    spec = CallSpec(awaiting if is_async(step) else blocking, "rebuild", "step", Retry(attempts=3), workspace=False)
    token = current.set(frame)
    try:
        await make_call(spec, (name, f"{ex.run.fence}.{ex.history.position}"), {})
    except Exception as error:  # It is none of the agent's doing, so the agent does not get it.
        raise Refused(
            f"{name} could not be rebuilt. {type(error).__name__}: {error}\n"
            f"Mend the cause, and then: becalm retry {shell(ex.run.id)}"
        ) from None
    finally:
        current.reset(token)
        frame.closed, call.inner = True, None


# A deploy may move the seed, and the files that the run began with stand.
_WORKSPACE = CallSpec(
    seeding.seed, "workspace", "step", timeout_s=seeding.TIMEOUT_S, ignore=frozenset({"address"}), keep=True
)
