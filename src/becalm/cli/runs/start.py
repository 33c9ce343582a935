"""Giving runs their input: `start`, `send` and `stop-turn`."""

from typing import Annotated, Any

from becalm.cli import output
from becalm.cli.command import Commands, reading_files
from becalm.cli.options import Cli, Reason, RunId, argument, json_value, option
from becalm.fleet.results import utc
from becalm.model.errors import BadInput
from becalm.model.names import brief, counted, parse_labels

commands = Commands()

Input = Annotated[str | None, option("--input JSON", "The arguments: an object by name, or an array. - reads stdin.")]
NewId = Annotated[str | None, option("--id ID", "The run's id. The same id is the same run.")]
Labels = Annotated[list[str] | None, option("--label -l KEY=VALUE", "A label. Repeatable.")]


def given_input(text: str | None) -> dict[str, Any]:
    return {} if text is None else {"input": json_value(text, "--input")}


@commands.add()
def start(
    cli: Cli,
    agent: Annotated[str, argument("AGENT", "The agent's name.")],
    input: Input = None,
    file: Annotated[str | None, option("--from FILE", "One run for each row of a CSV, JSON or JSONL file.")] = None,
    id: NewId = None,
    label: Labels = None,
    dry_run: Annotated[bool, option("--dry-run", "With --from: read the file, and start nothing.")] = False,
    id_column: Annotated[str | None, option("--id-column NAME", "With --from: the column of the runs' ids.")] = None,
    no_id_column: Annotated[bool, option("--no-id-column", "With --from: no column holds ids.")] = False,
    shared_rows: Annotated[
        str | None, option("--shared-rows CHOICE", "With --from: start or skip an earlier file's rows.")
    ] = None,
    at: Annotated[str | None, option("--at TIME", "Wait until this time, such as 2027-03-01T09:00+01:00.")] = None,
    after: Annotated[str | None, option("--after DURATION", "Wait for this long.")] = None,
) -> None:
    """Queue a run for the workers, and print its id.

    With --from, all of the file's runs are queued or none is, and the same file again adds nothing.
    """
    labels = parse_labels(label or [])
    if file is None:
        if dry_run:
            raise BadInput("--dry-run tries a file out, so it needs --from FILE.")
        if id_column is not None or no_id_column or shared_rows is not None:
            raise BadInput("--id-column, --no-id-column and --shared-rows are about a file, so they need --from FILE.")
        run = cli.fleet.start(agent, id=id, labels=labels, at=at, after=after, **given_input(input))
        return cli.emit(run, run.id)
    if input is not None or id is not None:
        raise BadInput("--from takes each run's input and id from the file, so it cannot go with --input or --id.")
    if at is not None or after is not None:
        raise BadInput("--at and --after are for one run, so they cannot go with --from.")
    if id_column is not None and no_id_column:
        raise BadInput("Give either --id-column or --no-id-column, not both.")
    options: dict[str, Any] = {"id_column": None if no_id_column else id_column or "id", "shared_rows": shared_rows}
    with reading_files():
        done = cli.fleet.start_from(agent, file, labels=labels, dry_run=dry_run, **options)
    cli.emit(done, lambda: output.table(None, [[each] for each in done.started]))
    if done.left_out:
        output.note(f"Left out, because {agent} does not take them: {', '.join(map(brief, done.left_out))}.")
    elif done.left_out is None and done.started:
        output.note(
            f"No worker has published the parameters of {agent}. Columns that it does not take will be left out."
        )
    if done.first_started_at is not None:
        output.note(f"This file was first started {utc(done.first_started_at)}.")
    already = f" {len(done.existing):,} had been started already." if done.existing else ""
    return output.note(f"{'Would start' if dry_run else 'Started'} {counted(len(done.started), 'run')}.{already}")


@commands.add(context_settings={"ignore_unknown_options": True})  # So that a message can be a negative number.
def send(
    cli: Cli,
    run: RunId,
    topic: Annotated[str, argument("TOPIC", "What the agent passes to receive().")],
    message: Annotated[str, argument("JSON", "The message. - reads stdin.")],
    id: Annotated[str | None, option("--id ID", "The same id is the same message.")] = None,
    agent: Annotated[str | None, option("--start AGENT", "Start the run too, unless it exists.")] = None,
    input: Input = None,
    label: Labels = None,
) -> None:
    """Leave a message for a run, whether or not it is waiting for one yet."""
    value = json_value(message, "the message")
    if agent is not None:
        labels = parse_labels(label or [])
        sent = cli.fleet.start_or_send(agent, run, topic, value, id=id, labels=labels, **given_input(input))
    elif input is not None or label:
        raise BadInput("--input and --label are for a new run, so they need --start AGENT.")
    else:
        sent = cli.fleet.send(run, topic, value, id=id)
    cli.emit(sent, f"Sent {sent.id} to {sent.run}." if sent.new else f"{sent.run} has the message {sent.id} already.")


@commands.add("stop-turn")
def stop_turn(cli: Cli, run: RunId, reason: Reason = None) -> None:
    """Cut short the run's `stoppable` block. The run goes on after it."""
    done = cli.fleet.stop_turn(run, reason=reason)
    cli.emit(done, f"Asked {run} to stop its turn." if done.runs else f"{run} has ended, so it has no turn to stop.")
