"""Every command, and where it is defined. `becalm --help` prints this and loads nothing else."""

SECTIONS = {
    "Try it": [("demo", "demo", "Watch a real fleet come through a deploy, a kill and more.")],
    "Run agents": [
        ("worker", "workers.work", "Work on runs until stopped."),
        ("run", "workers.work", "Start one run and work on it here, until it ends or parks."),
        ("start", "runs.start", "Queue runs for the workers."),
        ("schedule", "schedules", "Start runs by a cron expression, or at an interval."),
        ("send", "runs.start", "Leave a message for a run."),
        ("stop-turn", "runs.start", "Cut short a run's turn. The run goes on."),
    ],
    "Look": [
        ("status", "overview", "Runs by status, holds, workers, and what needs a person."),
        ("ls", "runs.look", "List runs, newest first."),
        ("show", "runs.look", "Why a run is not moving, what it will do next, and what to type."),
        ("holds", "holds.pause", "List holds, with how long each took."),
        ("history", "overview", "List who did what, newest first."),
        ("artifact", "runs.look", "Print a draft or a file that a run saved."),
        ("files", "runs.files", "List, print or copy the files of a run's workspace."),
        ("diff", "runs.files", "Show how a run's files have changed."),
    ],
    "Pause and resume": [
        ("pause", "holds.pause", "Place a hold, and wait until its scope is quiet."),
        ("resume", "holds.pause", "Lift a hold, and wait until each checkpoint is validated."),
        ("interrupt", "holds.pause", "Cancel the steps that keep a hold from quiet."),
        ("window", "holds.window", "Pause, run a command once the scope is quiet, and resume."),
    ],
    "Decide": [
        ("reviews", "reviews", "List what waits for approval or for an answer."),
        ("edit", "reviews", "Change a call's arguments, without approving it."),
        ("approve", "reviews", "Let a call run once, with exactly these arguments."),
        ("reject", "reviews", "Refuse a call or decline a question."),
        ("answer", "reviews", "Answer a question that an agent asked."),
        ("resolve", "runs.repair", "Say whether an effect in doubt happened."),
        ("retry", "runs.repair", "Let failed runs go on from their error."),
        ("cancel", "runs.repair", "End runs and their children."),
        ("accept", "runs.repair", "Let a recorded outcome stand, although its arguments changed."),
        ("rewind", "runs.repair", "Set aside the steps that new code does not make."),
    ],
    "Check and replay": [
        ("check", "runs.postmortem", "Find the unfinished runs that new code cannot continue."),
        ("replay", "runs.postmortem", "Replay a run up to the call that it was about to make."),
        ("export", "runs.postmortem", "Write a run's checkpoint as a bundle that replays with no store."),
    ],
    "Costs and incidents": [
        ("budget", "budgets", "Cap what runs may spend. Reaching a cap pauses them."),
        ("spend", "budgets", "Where the money went: by agent, call, run and hour."),
        ("limit", "limits", "Slow calls to a rate, or to so many at once."),
        ("priority", "limits", "Say which runs go first, and which take turns."),
        ("breaker", "holds.breakers", "Hold an upstream when its calls fail across the fleet."),
        ("notify", "notifications", "Page people, or call a webhook, when a run needs somebody."),
    ],
    "Set up and maintain": [
        ("init", "maintenance", "Create the store, or upgrade it."),
        ("doctor", "maintenance", "Check the store, its durability, and the workers."),
        ("workers", "workers.listing", "List the workers, or forget one that is dead."),
        ("prune", "maintenance", "Delete finished runs and their journals."),
        ("erase", "maintenance", "Delete runs, with every trace of their values."),
        ("key", "keys", "Encrypt what runs hold, and change the key."),
        ("backup", "backups", "Write a consistent copy of the store, while workers go on."),
        ("restore", "backups", "Put a backup in the store's place, with the whole fleet held."),
        ("recovery", "backups", "After a restore: the runs that may have gone further, and what to do."),
        ("move", "moving", "Take a paused fleet to another store, and retire this one."),
        ("serve", "serve", "Serve the console, the HTTP API and Prometheus metrics."),
        ("token", "serve", "Issue, list and revoke tokens for the console and the API."),
        ("ledger", "ledger", "Keep a signed, public log of who did what."),
    ],
}
"""Under each heading: the command, its module in this package, and what it is for."""

MODULES = {command: module for section in SECTIONS.values() for command, module, _ in section}

_PAGE = """Usage: becalm [--url URL] [--json] COMMAND [ARGS]...

Pause a fleet of AI agents and resume it, with nothing done twice and nothing lost.

{sections}

Options:
  --url URL   Store or server. By default BECALM_URL, else .becalm/fleet.db.
  --json      Print JSON.
  --version   Print the version.
  -h, --help  Print this. For a command's own: becalm COMMAND --help

Exit status: 0 done, 1 error, 2 usage, 3 timed out, 4 refused or not verified."""


def help_page() -> str:
    sections = (
        "\n".join([f"{heading}:", *(f"  {command:<10}  {purpose}" for command, _, purpose in section)])
        for heading, section in SECTIONS.items()
    )
    return _PAGE.format(sections="\n\n".join(sections))
