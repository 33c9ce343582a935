"""What a workspace costs on a real tree, beside git in the same run."""

import argparse
import asyncio
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from common import STORES, report, stores, work_until_idle
from journals import size_of

import becalm

EDITS = 200
took: dict[str, list[float]] = {"record": [], "git add": [], "restore": [], "git checkout": []}
arrived: list[float] = []


def git(folder: Path, *args: str) -> str:
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    who = ["-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
    return subprocess.run(["git", *who, *args], cwd=folder, env=env, check=True, capture_output=True, text=True).stdout


def append_a_line(file: Path) -> None:
    with file.open("a") as opened:
        opened.write(f"// {time.time_ns()}\n")


@becalm.step
async def edit(folder: Path, name: str) -> None:
    append_a_line(folder / name)


@becalm.step(workspace=False)
def edit_with_git(repository: Path, name: str) -> None:
    append_a_line(repository / name)
    began = time.perf_counter()
    git(repository, "add", "-A")
    git(repository, "write-tree")
    took["git add"].append(time.perf_counter() - began)


@becalm.step
async def arrive(round: int) -> None:
    arrived.append(time.perf_counter())


@becalm.agent
async def editor(tree: Path, repository: Path, names: list[str]) -> None:
    folder = await becalm.workspace(tree)
    await becalm.receive("edit")
    for name in names:
        began = time.perf_counter()
        await edit(folder, name)
        if not becalm.replaying():
            took["record"].append(time.perf_counter() - began)
        await edit_with_git(repository, name)
    while True:
        await arrive(await becalm.receive("resume"))


def check_out(repository: Path) -> None:
    with tempfile.TemporaryDirectory() as to:
        began = time.perf_counter()
        git(repository, f"--work-tree={to}", "checkout", "--force", "HEAD", "--", ".")
        took["git checkout"].append(time.perf_counter() - began)


def stored_bytes(url: str) -> int:
    if url.startswith("sqlite"):
        return size_of(url)
    with becalm.Fleet(url)._store.read() as tx:
        return int(tx.value("SELECT pg_database_size(current_database())"))


def measure(url: str, kind: str, tree: Path, repository: Path, files: list[Path], rounds: int) -> None:
    for each in took.values():
        each.clear()
    fleet, size = becalm.Fleet(url), sum(file.stat().st_size for file in files)
    names = [str(file.relative_to(tree)) for file in random.Random(1).sample(files, EDITS)]
    fleet.start(editor, tree, repository, names, id="editor")
    report(f"{kind}: seeding", f"{work_until_idle(url, editor):.1f} s")
    before = stored_bytes(url)
    report(f"{kind}: the store then holds", f"{before / size:.0%} of it")
    fleet.send("editor", "edit", None)
    work_until_idle(url, editor)
    grown = (stored_bytes(url) - before) / size
    for round in range(rounds):
        check_out(repository)
        fleet.send("editor", "resume", round)
        began = time.perf_counter()
        asyncio.run(becalm.Worker(editor, url=url).run(until_idle=True))
        took["restore"].append(arrived[-1] - began)
    for ours, theirs, what in (
        ("record", "git add", "a step that changes one file"),
        ("restore", "git checkout", "a cold resume"),
    ):
        mine, gits = statistics.median(took[ours]), statistics.median(took[theirs])
        figure = f"{mine * 1000:.0f} ms, git {gits * 1000:.0f} ms"
        report(f"{kind}: {what}", figure, "at most twice git", mine <= 2 * gits)
    report(f"{kind}: {EDITS} small edits grow the store by", f"{grown:.2%}", "under 1% of the tree", grown < 0.01)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tree", type=Path, required=True, help="A source tree, such as Debian's /usr/share/go-1.19.")
    parser.add_argument("--store", choices=STORES, action="append")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    tree = options.tree.resolve()
    files = sorted(path for path in tree.rglob("*") if path.is_file() and not path.is_symlink())
    report("The tree", f"{len(files):,} files, {sum(file.stat().st_size for file in files) / 1e6:.0f} MB")
    with tempfile.TemporaryDirectory() as folder:
        repository = Path(shutil.copytree(tree, Path(folder, "repository"), symlinks=True))
        for args in (["init"], ["add", "-A", "--force"], ["commit", "-m", "The tree"], ["gc"]):
            git(repository, *args)
        for kind in options.store or STORES:
            with stores(kind) as new_store, new_store() as url:
                measure(url, kind, tree, repository, files, options.rounds)


if __name__ == "__main__":
    main()
