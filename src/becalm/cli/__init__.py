"""The becalm command."""

import os
import re
import sys
from collections.abc import Sequence
from itertools import takewhile

from becalm.cli import index, signals


def main() -> None:
    args = sys.argv[1:]
    if args in (["--help"], ["-h"]):
        print(index.help_page())
        return
    words = _own_words(args)
    command = next((word for word in words if not word.startswith("-")), None)
    if command == "worker":
        # Before the slow imports: a supervisor may stop a worker that it has only just started.
        signals.on_stop(lambda _: os._exit(0))
    if any(re.match(r"postgres[\w+]*://([^:]*:.*@|.*password=)", word) for word in words):
        # A usage error would quote the password.
        sys.stderr.write("Error: A store's URL is not an argument. Give it with BECALM_URL or --url.\n")
        sys.exit(2)
    from becalm.cli.app import build

    build(command)(prog_name="becalm")


def _own_words(args: Sequence[str]) -> list[str]:
    """Without the value of --url, and without what follows `--`, which belongs to another program."""
    own = list(takewhile("--".__ne__, args))
    return [word for before, word in zip(["", *own], own, strict=False) if before != "--url"]
