"""How a worker gives up a run that it cannot work, and goes on with its others."""

import logging
from dataclasses import replace

from becalm.journal.chain import BrokenChain, NewerRelease
from becalm.model.errors import NoKey
from becalm.model.names import shell, visible
from becalm.runtime import checkpoint
from becalm.store.group_commit.appends import Claim
from becalm.store.group_commit.batch import Write
from becalm.store.keyring import fault_for_log
from becalm.store.runs import claims
from becalm.store.runs.claims import Release

log = logging.getLogger("becalm")


def last_write(claim: Claim, code: str, error: Exception) -> Write:
    """Return the write that gives the run up, and adds no entry. `code` is the digest of this worker's code."""
    run = claim.run
    if isinstance(error, NewerRelease):
        log.warning("Run %s waits for a newer worker. %s", visible(run.id), visible(str(error)), extra={"run": run.id})
        release, kind = Release("queued", str(error), ready_now=True, unsure=bool(run.unsure)), error.kind
        return Write.doing(claim, lambda tx: claims.leave_to_newer_workers(tx, run.n, kind), release=release)
    if isinstance(error, NoKey):
        release = Release("queued", "It waits for a worker that has the store's key.", ready_now=True, unsure=True)
        return Write(claim, release=replace(release, refused_by=run.refused_by))
    if isinstance(error, BrokenChain):
        because = (
            f"Run {run.id} was not resumed: {error}, so its checkpoint was changed or damaged.\n"
            f"Nothing ran. Restore its rows from a backup and then: becalm retry {shell(run.id)}"
        )
        return Write(claim, release=checkpoint.refusal("", None, because))
    return Write(claim, release=_faulted(claim, code, error))


def _faulted(claim: Claim, code: str, error: Exception) -> Release:
    """Leave the run for other code or for a person, since the same code would only meet the same fault."""
    run = claim.run
    log.error("becalm itself failed in run %s.", visible(run.id), exc_info=fault_for_log(error), extra={"run": run.id})
    because = (
        f"Run {run.id} was stopped by a fault in becalm itself ({type(error).__name__}), which its worker logged.\n"
        f"What it had recorded stands. To try it again: becalm retry {shell(run.id)}"
    )
    refused_by = f"{run.refused_by} {code}".strip()
    data = {"damaged": False, "fault": True}
    return Release("refused", because, ready_now=True, unsure=True, refused_by=refused_by, event="refused", data=data)
