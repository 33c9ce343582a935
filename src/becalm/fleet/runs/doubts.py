"""Saying whether an effect in doubt happened."""

from dataclasses import dataclass

from becalm.fleet.actions import Operator
from becalm.fleet.runs import cancelling, timeline
from becalm.fleet.runs.decisions import decided_history
from becalm.fleet.runs.starting import NOTHING
from becalm.fleet.selection import MAX_LIMIT
from becalm.journal import entries
from becalm.journal.history import History
from becalm.journal.record import Record
from becalm.journal.trees import Tree
from becalm.model.conversion import check_against
from becalm.model.errors import BadInput, Conflict, Refused
from becalm.model.names import check_id, shell
from becalm.runtime.state.agents import encode_value
from becalm.store import events
from becalm.store.connection import Tx
from becalm.store.runs import inbox, runs
from becalm.store.runs.runs import RunRow
from becalm.store.scopes import Sql
from becalm.store.workers import workers


@dataclass(frozen=True)
class Resolved:
    run: str
    call: str
    name: str
    happened: bool
    dry_run: bool = False


def resolve(
    op: Operator,
    run: str,
    *,
    happened: bool,
    result: object = NOTHING,
    call: str | None = None,
    if_version: str | None = None,
    reason: str | None = None,
    dry_run: bool = False,
) -> Resolved:
    """Say whether an effect in doubt happened. If it did, the agent gets `result`; if not, it runs again.

    `call` picks one of several. `if_version` is the pending call's `version`, as `show` gave it. It is needed once an
    earlier doubt could be the one meant.
    """
    if type(happened) is not bool:
        raise BadInput(f"Say whether it happened with True or False, not {happened!r}.")
    if result is not NOTHING and not happened:
        raise BadInput("An effect that did not happen has no result. Leave out --result.")
    given = {} if result is NOTHING else {"result": encode_value(result, "the result")}
    with op.changing(dry_run) as tx:
        row = runs.get(tx, check_id(run, "run id"))
        history = decided_history(tx, row)
        record, rewordings = _in_doubt(row, history, call)
        versions = {timeline.doubt_version(history, record, each) for each in (None, *rewordings)}
        if if_version is None and versions.isdisjoint(op.doubts_shown):
            corrects_a_result = happened and record.known is not None and not rewordings
            _check_no_earlier_doubt(tx, row, record, call, rewordings, corrects_a_result)
        elif if_version is not None and if_version not in versions:
            raise Conflict(
                f"The doubt about {record.name} in {row.id} is not the one that you saw, so nothing was recorded. "
                f"Look at it again: becalm show {shell(row.id)}"
            )
        if given and not rewordings:
            _check_result(history, record, given["result"])
        # An effect may well have happened, and a call that waits behind it be another action all the same.
        apart = call if not happened and call in rewordings else None
        if not happened and not apart and record.outcome is None:
            _check_could_have_failed(tx, row, record)
        meant = apart or record.ref
        entry: entries.Resolved = {
            "is": "resolved",
            "ref": record.ref,
            "happened": happened,
            "reworded": bool(rewordings),
            "by": op.actor.name,
        }
        if apart:
            entry["apart"] = apart
        if given:
            entry["result"] = given["result"]
        if not dry_run:
            inbox.add_decisions(tx, [(row.n, entry)])
            about = {"call": meant, "name": record.name, "happened": happened, **given}
            events.add(tx, op.actor, "resolve", run=row.id, reason=reason, **about)
            history.apply(entry)
            if row.cancel == "now" and not history.unsure():
                cancelling.end_parked(op.actor, tx, [row])
            else:
                runs.requeue(tx, [row.n])
        return Resolved(row.id, meant, record.name, happened, dry_run)


def _in_doubt(run: RunRow, history: History, call: str | None) -> tuple[Record, list[str]]:
    """The effect that is meant, and the ids of the waiting calls that may repeat it in other words."""
    if run.worker is not None:
        raise Conflict(f"Run {run.id} is running, so nothing is in doubt yet. See: becalm show {shell(run.id)}")
    doubts: dict[Record, list[str]] = {record: [] for record in history.unsure()}
    for each in timeline.still_pending(history):
        if each["waits"] != "doubt" or (record := history.find(each["ref"])) is None:
            continue
        if history.records.get(each["call"]) is not record:
            if record.may_have_happened and record.same_effect is None and each["call"] not in record.apart:
                doubts.setdefault(record, []).append(each["call"])
        elif run.status == "in_doubt" and record.known is not None:  # The result that was given did not fit.
            doubts.setdefault(record, [])
    meant = [record for record, rewordings in doubts.items() if call in _names(record, rewordings)]
    if len(meant) == 1:
        return meant[0], doubts[meant[0]]
    if not doubts:
        raise Conflict(f"Run {run.id} has no effect in doubt. See: becalm show {shell(run.id)}")
    choices = "".join(f"\n  --call {record.ref}  {history.describe(record, 60)}" for record in doubts)
    raise BadInput(f"Say which effect of {run.id} you mean:{choices}")


def _check_result(history: History, record: Record, result: Tree) -> None:
    """Only JSON is checked here. A result with types of its own is left to the worker, as are the type's validators."""
    for each in timeline.still_pending(history):
        if each.get("ref") == record.ref and "schema" in each and _is_json(result):
            check_against(each["schema"], result, "the result")


def _is_json(tree: Tree) -> bool:
    if isinstance(tree, dict):
        return tree.get("$") == "number" or ("$" not in tree and all(map(_is_json, tree.values())))
    return not isinstance(tree, list) or all(map(_is_json, tree))


def _names(record: Record, rewordings: list[str]) -> tuple[str | None, ...]:
    """The values of --call that lead to this effect."""
    return None, record.ref, record.name, str(record.number), *rewordings


def _check_no_earlier_doubt(
    tx: Tx, run: RunRow, record: Record, call: str | None, rewordings: list[str], corrects_a_result: bool
) -> None:
    """A verdict with no version may be a repeat, or be late, so it must not fit any doubt but this one."""
    of_this_run = Sql("run = ? AND at >= ? AND kind IN ('resolve', 'in_doubt')", (run.id, run.created_at))
    past = events.latest(tx, of_this_run, MAX_LIMIT)
    resolved = [event.data for event in past if event.kind == "resolve"]
    doubted = [event.data for event in past if event.kind == "in_doubt"]
    if corrects_a_result and resolved and resolved[0]["call"] == record.ref and resolved[0]["happened"]:
        return
    if past and not rewordings and _has_stood_since(record, past[-1].at):  # Everyone who looked saw this doubt too.
        unclear = any(each["call"] == record.ref for each in resolved)
    elif call in (record.ref, *rewordings) or (call == str(record.number) and run.base_seq == 0):
        meant = call if call in rewordings else record.ref
        tried_again = len(doubted) > 1 and (record.intents > 1 or run.base_seq > 0)
        unclear = tried_again or any(each["call"] == meant for each in resolved)
    elif call == record.name:
        alike = [each for each in doubted if call in each.get("names", ())]
        unclear = len(alike) > 1 or any(each["name"] == call for each in resolved)
    else:
        unclear = len(doubted) > 1 or bool(resolved)
    if unclear:
        raise Conflict(
            f"Run {run.id} has been in doubt before, and your verdict may be about that, so nothing was recorded. "
            f"Look upstream again for {record.name}, then use the command with --if-version that this prints: "
            f"becalm show {shell(run.id)}"
        )


def _has_stood_since(record: Record, at: float) -> bool:
    """Whether the effect's only attempt had begun by then."""
    intent = record.intent
    return intent is not None and record.intents == 1 and "restored" not in intent and intent["at"] <= at


def _check_could_have_failed(tx: Tx, run: RunRow, record: Record) -> None:
    way_on = f"becalm resolve {shell(run.id)} --happened --result JSON"
    if inbox.returned(tx, run.n, record.key) or (record.failure and record.failure.get("happened")):
        raise Refused(f"{record.name} returned, so it did happen. See becalm show {shell(run.id)}, then: {way_on}")
    for worker in workers.stale_claimants(tx, run.n) if record.unsure else ():
        raise Refused(
            f"{record.name} may still be in flight on {worker}, which lost its lease but is not known to be dead. "
            f"Once you are sure that it has stopped: becalm workers forget {shell(worker)}"
        )
