"""Reviews: `reviews`, `edit`, `approve`, `reject` and `answer`."""

from functools import partial
from typing import Annotated, Any

from becalm.cli import output
from becalm.cli.command import Commands
from becalm.cli.options import Cli, Reason, Runs, argument, json_value, option
from becalm.cli.runs import files
from becalm.fleet.reviews import ReviewInfo
from becalm.model.errors import BadInput, Refused, StoreUnavailable
from becalm.model.names import counted, shell, visible

commands = Commands()

MAX_DIFF_LINES = 60
PENDING = "(A worker has yet to make it again for the edit.)"

ReviewId = Annotated[str, argument("REVIEW", "As `reviews` lists it.")]
IfVersion = Annotated[
    str | None, option("--if-version VERSION", "Refuse if someone has edited it since `reviews` showed this.")
]


@commands.add()
def reviews(
    cli: Cli,
    scope: Runs,
    closed: Annotated[bool, option("--closed", "List the closed ones instead, newest first.")] = False,
    limit: Annotated[int | None, option("--limit N", "At most this many.")] = None,
) -> None:
    """List the calls that wait for approval and the questions that wait for an answer, oldest first."""
    found = cli.fleet.reviews(*scope.ids, closed=closed, limit=limit, **scope.where)
    none = "No review has closed." if closed else "Nothing waits for a review."
    cli.emit(found, lambda: list(map(partial(_show, cli), found)) if found else output.note(none))


@commands.add()
def edit(
    cli: Cli,
    review: ReviewId,
    values: Annotated[str, argument("JSON", 'New values for editable arguments: {"cents": 500}')],
    if_version: IfVersion = None,
    reason: Reason = None,
) -> None:
    """Change a call's arguments, without approving it. A worker then checks them and makes the summary again."""
    changes: Any = json_value(values, "the edit")
    done = cli.fleet.edit(review, changes, reason=reason, if_version=if_version)
    cli.emit(done, f"It is now {done.call}, and not yet approved. See it: becalm reviews {shell(done.run)}")


@commands.add()
def approve(
    cli: Cli,
    review: ReviewId,
    edit: Annotated[str | None, option("--edit JSON", 'New values for editable arguments: {"cents": 500}')] = None,
    if_version: IfVersion = None,
    reason: Reason = None,
) -> None:
    """Let a call run once, with exactly these arguments. An edit voids the approvals given before it."""
    changes: Any = None if edit is None else json_value(edit, "--edit")
    if edit is not None and not isinstance(changes, dict):
        raise BadInput("""--edit takes an object of new values, such as '{"cents": 500}'. Nothing was approved.""")
    done = cli.fleet.approve(review, changes, reason=reason, if_version=if_version)
    missing = done.quorum - len(done.approvals)
    rest = f" It needs {counted(missing, 'more approval')}." if missing else ""
    cli.emit(done, f"Approved {done.call} in {done.run}.{rest}")


@commands.add()
def reject(
    cli: Cli,
    review: ReviewId,
    reason: Annotated[str, option("--reason TEXT", "Why. The agent is told.")],
    if_version: IfVersion = None,
) -> None:
    """Refuse a call or decline a question. The agent gets Rejected, with the reason."""
    done = cli.fleet.reject(review, reason=reason, if_version=if_version)
    cli.emit(done, f"Rejected {done.call} in {done.run}.")


@commands.add()
def answer(
    cli: Cli,
    review: ReviewId,
    value: Annotated[str, argument("JSON", """The answer. Text needs its quotes: '"blue"'.""")],
) -> None:
    """Answer a question that an agent asked."""
    done = cli.fleet.answer(review, json_value(value, "the answer"))
    cli.emit(done, f"Answered {done.id} in {done.run}.")


def _show(cli: Cli, review: ReviewInfo) -> None:
    output.heading(review.id)
    approvals = f"{len(review.approvals)} of {review.quorum}  {', '.join(review.approvals)}"
    asked = (
        {"question": output.value(review.question), "answer as": output.value(review.answer_schema)}
        if review.question is not None
        else {"call": review.call, "arguments": _in_full(review.args), "edited from": _in_full(review.edited)}
    )
    output.fields(
        {
            "run": f"{review.run} ({review.agent}), asked {output.ago(review.opened_at)}",
            **asked,
            # On one line, so that an agent's text cannot pass for a field of its own.
            "summary": PENDING if review.summary_pending else review.summary and visible(review.summary),
            "edited by": review.edited_by,
            "problem": review.edit_problem and visible(review.edit_problem),
            "replaced by": review.replaced_by,
            "files": _changes(cli, review) if review.has_files and review.status == "open" else None,
            "state": _in_full(review.state),
            "editable": ", ".join(review.editable),
            "group": review.by,
            "approvals": approvals if review.quorum > 1 else None,
            "expires in": output.span(review.seconds_left),
            **({"next": _next(review)} if review.status == "open" else _outcome(review)),
        }
    )


def _changes(cli: Cli, review: ReviewInfo) -> str:
    try:
        lines = list(files.lines_of(cli.fleet.diff(review.run, review=review.id)))
    except (Refused, StoreUnavailable) as error:  # The other reviews are still listed.
        return f"They cannot be shown. {error}"
    if len(lines) > MAX_DIFF_LINES:
        more = (
            f"{len(lines) - MAX_DIFF_LINES:,} MORE LINES: becalm diff {shell(review.run)} --review {shell(review.id)}"
        )
        lines[MAX_DIFF_LINES:] = [more]
    return "\n".join(lines) or "None differs from those that the run began with."


def _in_full(values: dict[str, object]) -> str:
    return "\n".join(f"{visible(name)} = {output.value(value)}" for name, value in values.items())


def _outcome(review: ReviewInfo) -> dict[str, object]:
    answer = output.value(review.answer) if review.status == "answered" else None
    return {"status": review.status, "by": review.decided_by, "reason": review.reason, "answer": answer}


def _next(review: ReviewInfo) -> str:
    id = shell(review.id)
    consent = f"approve {id} --if-version {review.version}" if review.question is None else f"answer {id} JSON"
    seen = f" --if-version {review.version}" if review.edited else ""
    return f"becalm {consent}\nbecalm reject {id}{seen} --reason TEXT"
