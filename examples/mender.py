"""A coding agent that mends a failing test, and pushes once a person has seen the diff. It needs no key.

    python examples/mender.py shop.git
    becalm worker examples/mender.py --until-idle
    becalm reviews
    becalm approve REVIEW
    becalm worker examples/mender.py --until-idle
    git --git-dir shop.git log --patch -1 mended

The first line makes the repository and starts the run. Pause or kill the worker whenever you like.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import becalm

MAX_ROUNDS = 5
AUTHOR = ["-c", "user.name=Mender", "-c", "user.email=mender@example.com"]
SHOP = {
    "prices.py": "def total(cents, count, discount=0):\n    return cents + count + discount\n",
    "test_prices.py": (
        "from prices import total\n\n"
        "assert total(250, 2) == 500, 'each item counts'\n"
        "assert total(250, 2, discount=100) == 400, 'a discount is taken off'\n"
    ),
}


@becalm.step
def read(file: Path) -> str:
    return file.read_text()


@becalm.step(workspace=False)
async def suggest(source: str, failure: str) -> tuple[str, str]:
    """A model call would go here. It says what to replace, and with what."""
    return ("cents + count", "cents * count") if "each item counts" in failure else ("+ discount", "- discount")


@becalm.step
def edit(file: Path, old: str, new: str) -> None:
    file.write_text(file.read_text().replace(old, new, 1))
    with file.with_name("CHANGES.txt").open("a") as changes:
        print(f"{file.name}: `{old}` is now `{new}`.", file=changes)


async def find_push(key: str, branch: str) -> str:
    """After a crash, the remote says whether the push arrived."""
    here = (await becalm.command(["git", "rev-parse", "HEAD"], check=True)).stdout.strip()
    there = await becalm.command(["git", "ls-remote", "origin", f"refs/heads/{branch}"], check=True)
    if not there.stdout.startswith(here):
        raise becalm.errors.NotHappened
    return branch


@becalm.effect(review=True, reconcile=find_push)
async def push(branch: str) -> str:
    await becalm.command(["git", "push", "origin", f"HEAD:refs/heads/{branch}"], check=True)
    return branch


@becalm.agent
async def mender(repository: str) -> str:
    folder = await becalm.workspace(git=repository)
    for _ in range(MAX_ROUNDS):
        tests = await becalm.command(["python3", "-B", "-S", "test_prices.py"], timeout="1m")
        if tests.ok:
            await becalm.command(["git", "add", "--all"], check=True)
            await becalm.command(["git", *AUTHOR, "commit", "--message", "Mend the total"], check=True)
            return await push("mended")
        old, new = await suggest(await read(folder / "prices.py"), tests.output)
        await edit(folder / "prices.py", old, new)
    raise RuntimeError(f"The tests still fail after {MAX_ROUNDS} rounds.")


def make_repository(to: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in SHOP.items():
            Path(folder, name).write_text(text)
        for args in (
            ["init", "-q"],
            ["add", "."],
            ["commit", "-qm", "Add prices"],
            ["clone", "-q", "--bare", ".", str(to)],
        ):
            subprocess.run(["git", *AUTHOR, *args], cwd=folder, check=True)


if __name__ == "__main__":
    remote = Path(sys.argv[1] if len(sys.argv) > 1 else "shop.git").resolve()
    if not remote.exists():
        make_repository(remote)
    print("Started", becalm.Fleet().start(mender, str(remote), id=remote.stem).id)
