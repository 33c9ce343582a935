"""The code after the migration. It also has a bug: `pricer` can loop for ever."""

import os

import becalm
from becalm.demo.app import database
from becalm.demo.releases.reading import Facts, read
from becalm.demo.releases.shop import add_to_quote, look_up_price


@becalm.effect
def index(path: str, facts: Facts) -> None:
    insert = "INSERT INTO documents (path, line_count, sha256, release) VALUES (?, ?, ?, 2)"
    database().run(insert, os.fsencode(path), facts.lines, facts.sha256)


@becalm.agent(version="2")
async def indexer(paths: list[str], think_s: float) -> int:
    for position, path in enumerate(paths):
        becalm.state().update(position=position, of=len(paths))
        await index(path, await read(path, think_s))
    return len(paths)


@becalm.agent(version="2")
async def pricer(items: list[str]) -> None:
    for position, item in enumerate(items):
        becalm.state().update(position=position)
        while True:
            try:
                await add_to_quote(await look_up_price(item))
                break
            except LookupError:
                continue
