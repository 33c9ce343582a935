"""The becalm command."""

import re
import sys
from collections.abc import Sequence
from itertools import takewhile

from becalm.cli import signals


def main() -> None:
    if signals.command_in(sys.argv[1:]) == "worker":
        # Before the slow imports: a supervisor may stop a worker that it has only just started.
        signals.on_stop(signals.leave_at_once)
    if _has_stray_password(sys.argv[1:]):
        sys.stderr.write("Error: A store's URL is not an argument. Give it with BECALM_URL or --url.\n")
        sys.exit(2)
    from becalm.cli.app import build

    build()(prog_name="becalm")


def _has_stray_password(args: Sequence[str]) -> bool:
    """A usage error would quote it. What follows `--` belongs to another program."""
    own = list(takewhile("--".__ne__, args))
    words = (word for before, word in zip(["", *own], own, strict=False) if before != "--url")
    return any(re.match(r"postgres[\w+]*://([^:]*:.*@|.*password=)", word) for word in words)
