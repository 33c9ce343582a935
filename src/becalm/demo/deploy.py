"""The deploy window: pause a busy fleet, migrate its database, and resume on new code."""

import math
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import apsw

from becalm.demo import app
from becalm.demo.releases import first
from becalm.demo.stage import Stage
from becalm.model.duration import human
from becalm.model.errors import BadInput, TimedOut

AGENTS = 200
MAX_FILES = 2000
WORK_S = 2.0
"""About how long each agent's reading takes in all, so that the pause lands in the middle of it."""
SKIPPED = {"__pycache__", "site-packages", "dist-packages", ".git"}


def files_in(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise BadInput(f"{folder} is not a folder. Give a folder of files to index, or none: becalm demo")
    if not (paths := list(islice(_walk(folder.absolute()), MAX_FILES))):
        raise BadInput(f"{folder} holds no files to index. Give another folder, or none: becalm demo")
    return paths


def _walk(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - SKIPPED)
        yield from filter(os.path.isfile, (os.path.join(parent, name) for name in sorted(names)))


def story(stage: Stage, folder: Path, paths: list[str]) -> None:
    fleet, agents = stage.fleet, min(AGENTS, len(paths))
    stage.heading("A deploy window")
    how_many = f"the first {MAX_FILES:,}" if len(paths) == MAX_FILES else f"{len(paths):,}"
    stage.say(f"{agents} agents on 2 workers index {how_many} files of {folder} into an application's database.")
    stage.start_workers(2, "first")
    think_s = WORK_S / math.ceil(len(paths) / agents)
    for number in range(agents):
        fleet.start(first.indexer, paths[number::agents], think_s, id=f"index-{number}", labels={"team": "search"})
    stage.wait_for(lambda: stage.app.count("reads") > len(paths) // 2, "the indexing to be half done")

    stage.typed('pause -l team=search --id deploy --reason "migrate the index"')
    pause = fleet.pause(labels="team=search", id="deploy", reason="migrate the index")
    if not pause.quiet:
        raise TimedOut("The demo's fleet did not fall quiet.")
    indexed = stage.app.count("files")
    stage.say(f"Quiet in {human(pause.seconds)}: {pause.parked} of {pause.covered} parked, {indexed:,} files indexed.")
    stage.app.run(app.MIGRATION)
    try:
        stage.app.run(f"EXPLAIN {first.INSERT}", b"", 0, "")
    except apsw.SQLError as error:
        stage.say(f"Migrated. The old code would now fail: {error}.")
    stage.stop_workers()
    stage.start_workers(2, "second", "shop")

    stage.typed("resume deploy")
    resume = fleet.resume("deploy")
    stage.say(f"New workers with new code validated {resume.resumed} checkpoints in {human(resume.seconds)}.")
    stage.wait_for_agent("indexer")
    old, new = (stage.app.count("documents WHERE release = ?", release) for release in (1, 2))
    stage.say(f"The old code indexed {old:,} files and the new code {new:,}.")
    expected = [(os.fsencode(path),) for path in paths]
    stage.tally("files read", expected, stage.app.run("SELECT path FROM reads"))
    stage.tally("files indexed", expected, stage.app.run("SELECT path FROM documents"))
