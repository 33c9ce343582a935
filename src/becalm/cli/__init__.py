"""The becalm command."""

import sys

from becalm.cli import signals


def main() -> None:
    if signals.command_in(sys.argv[1:]) == "worker":
        # Before the slow imports: a supervisor may stop a worker that it has only just started.
        signals.on_stop(signals.leave_at_once)
    from becalm.cli.app import build

    build()(prog_name="becalm")
