"""The fork server behind `Cli`. Each of its processes is `python -m becalm` with the job as its arguments."""

import os
import sys
from pkgutil import resolve_name

import pydantic

from becalm import cli
from becalm.cli.app import build
from support.forks import serve

COMMON = ("becalm:Fleet", "becalm:Worker", "becalm.store.engines.postgres", "psutil", "rich.console", "support.world")


def main():
    build()
    pydantic.TypeAdapter(pydantic.PositiveInt)  # The first one loads most of pydantic.
    for name in COMMON:
        resolve_name(name)
    sys.argv[1:] = serve()
    sys.path[0] = os.getcwd()
    cli.main()
