"""The code before the migration."""

import os

import becalm
from becalm.demo.app import database
from becalm.demo.releases.reading import Facts, read

INSERT = "INSERT INTO files (path, lines, sha256) VALUES (?, ?, ?)"


@becalm.effect
def index(path: str, facts: Facts) -> None:
    database().run(INSERT, os.fsencode(path), facts.lines, facts.sha256)


@becalm.agent(version="1")
async def indexer(paths: list[str], think_s: float) -> int:
    for position, path in enumerate(paths):
        becalm.state().update(position=position, of=len(paths))
        await index(path, await read(path, think_s))
    return len(paths)
