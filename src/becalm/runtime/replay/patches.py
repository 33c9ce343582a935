"""`patched`: one answer for each run, whichever code resumes it."""

from typing import TYPE_CHECKING

from becalm.journal.entries import Entry
from becalm.model.names import check_id, shell
from becalm.runtime.state.execution import frame_for

if TYPE_CHECKING:
    from becalm.runtime.execution import Execution


def patched(name: str) -> bool:
    """True unless the run passed this point before the code had this patch. A run's answer never changes."""
    frame = frame_for("becalm.patched()")
    ex, counter = frame.ex, f"patched {check_id(name, 'patch name')}"
    nth = frame.nths.get(counter, 0)
    frame.nths[counter] = nth + 1
    # Only the first True is recorded: the point has been new ground ever since.
    if any(patch[:2] == (frame.id, name) and patch[2] <= nth for patch in ex.history.patches):
        return True
    if nth <= ex.history.passed_unpatched.get((frame.id, name), -1):
        return False
    if frame.call is None:
        passed_before = bool(ex.replay.unasked) and not ex.replay.finished
    else:
        passed_before = any(
            r.parent == frame.id and r.required and r.id not in frame.asked for r in ex.history.records.values()
        )
    entry: Entry = {"is": "patched", "parent": frame.id, "name": name, "nth": nth}
    ex.log.note(entry | {"answer": False} if passed_before else entry)
    return not passed_before


def lacking(ex: "Execution") -> dict[str, int]:
    """The patches that the run has taken and this code has not asked about, with their places in the journal."""
    patches = ex.history.patches.items()
    return {name: at for (parent, name, _), at in patches if not parent and f"patched {name}" not in ex.top.nths}


def refusal(ex: "Execution", gone: list[Entry]) -> str | None:
    """Why code that lacks a patch may not go on. `gone` are the checkpoint's pending calls that it does not make.

    It may be from before the patch or from after its removal, and only the calls that it makes can tell.
    """
    history, missing = ex.history, lacking(ex)
    last = max((record.position for record in history.records.values()), default=-1) if missing else -1
    for name, position in missing.items():
        if name in (history.park or {}).get("without", ()) and history.park_position > last:
            continue  # The pending calls are those of code that lacked it too.
        if history.park_position > max(last, position) and ex.parked_before:
            on_the_new_path = not gone
        else:
            on_the_new_path = any(r.required and r.position > position for r in history.records.values())
        if not on_the_new_path:
            return (
                f"Run {ex.run.id} was not resumed: it has taken the patch {name}, which this code lacks, "
                "and might be led down the old path.\n"
                f"Nothing ran. It goes on with code that calls becalm.patched({name!r}), "
                f"or with this code after: becalm rewind {shell(ex.run.id)}"
            )
    return None
