"""`patched`: one answer for each run, whichever code resumes it."""

import asyncio

from becalm.journal.entries import Patched
from becalm.model.names import check_id, shell
from becalm.runtime import journal
from becalm.runtime.replay.validation import POLL_S, Replay
from becalm.runtime.scheduler import portals
from becalm.runtime.scheduler.tasks import until_idle
from becalm.runtime.state.execution import Execution, frame_for


def patched(name: str) -> bool:
    """True unless the run passed this point before the code had this patch. A run's answer never changes."""
    return portals.on_loop("becalm.patched()", lambda: _answer(name))


def _answer(name: str) -> bool:
    frame = frame_for("becalm.patched()")
    ex, nth = frame.ex, frame.count(f"patched {check_id(name, 'patch name')}")
    # Only the first True is recorded: the point has been new ground ever since.
    if any(patch[:2] == (frame.id, name) and patch[2] <= nth for patch in ex.history.patches):
        return True
    if nth <= ex.history.passed_unpatched.get((frame.id, name), -1):
        return False
    if frame.call is None:
        passed_before = bool(Replay.of(ex).unasked) and not Replay.of(ex).finished
    else:
        passed_before = any(
            r.parent == frame.id and r.required and r.id not in frame.asked for r in ex.history.records.values()
        )
    entry: Patched = {"is": "patched", "parent": frame.id, "name": name, "nth": nth}
    journal.note(ex, entry | {"answer": False} if passed_before else entry)
    return not passed_before


def lacking(ex: Execution) -> dict[str, int]:
    """Return the patches that the run has taken and this code has not asked about, with their places in the journal."""
    patches = ex.history.patches.items()
    return {name: at for (parent, name, _), at in patches if not parent and f"patched {name}" not in ex.top.nths}


async def refusal(ex: Execution) -> str | None:
    """Return why code that lacks a patch may not go on, once it has been replayed.

    It may be from before the patch or from after its removal, and only the calls that it makes can tell.
    """
    while ex.top.threads and lacking(ex):  # The code may be on its way to the patch.
        await asyncio.sleep(POLL_S)
        await until_idle(ex.top)
    history, missing = ex.history, lacking(ex)
    last = max((record.position for record in history.records.values()), default=-1) if missing else -1
    for name, position in missing.items():
        if history.park and name in history.park.get("without", ()) and history.park_position > last:
            continue  # The pending calls are those of code that lacked it too.
        if history.park_position > max(last, position) and ex.was_pending:
            on_the_new_path = not Replay.of(ex).no_longer_pending()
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
