"""Giving a workspace its first files, from a folder or a git revision."""

import asyncio
import os
import re
import subprocess
from pathlib import Path

from becalm.model.errors import BadInput, UsageError
from becalm.model.names import visible
from becalm.runtime.state.execution import frame_for
from becalm.runtime.workspace.workspace import Workspace
from becalm.workspaces.files import LEFT_OUT, Files
from becalm.workspaces.folder import remove
from becalm.workspaces.scanning import Scan

TIMEOUT_S = 3600.0
_CREDENTIALS = re.compile(r"(?<=://)[^/]*@")
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
"""As a git hook has them. They would turn the checkout on that repository."""


def source(folder: object, git: object, revision: object) -> dict[str, str]:
    """Return the arguments as they are recorded. Raises BadInput."""
    given = {name: value for name, value in {"folder": folder, "git": git}.items() if value is not None}
    if len(given) > 1 or (revision is not None and git is None):
        raise BadInput("A workspace starts from a folder or from git=, and only git= takes a revision.")
    recorded = {}
    for name, value in given.items():
        if not isinstance(value, str | os.PathLike) or not (text := os.fsdecode(value)).strip() or "\0" in text:
            raise BadInput(f"A workspace starts from a path or a URL, not from {value!r}.")
        recorded[name] = _CREDENTIALS.sub("", text) if text.startswith("http") else text
    if revision is None:
        return recorded
    if not isinstance(revision, str) or not re.fullmatch(r"[^-\s\0][^\s\0]*", revision):
        raise BadInput(f"revision is a branch, a tag or a commit, not {revision!r}.")
    return {**recorded, "revision": revision}


async def seed(folder: str = "", git: str = "", revision: str = "", address: str = "") -> None:
    """The function of the `workspace` step. `address` is `git` with any credentials, which are never stored."""
    ex = frame_for("becalm.workspace").ex
    own = Workspace.of(ex)
    if not (folder or git) or ex.history.files.seed:
        return
    if own.folder.files:
        raise UsageError("The workspace has files already. Seed it before any command, and before any other use.")
    clone = own.beside / "seed"
    try:
        if git:
            await own.in_thread(lambda: remove(clone))
            await _clone(git, address, revision, clone)
        own.seed = await own.in_thread(lambda: _store(own, clone if git else Path(folder).expanduser().resolve()))
    finally:
        if git and not ex.over:
            await own.in_thread(lambda: remove(clone))


def _store(own: Workspace, root: Path) -> str:
    try:
        with Scan(root, own.folder.rebuilt, own=False) as scan:
            found = scan.statuses()
            _check(own, root, {path: status[0] for path, status in found.items()})
            files: Files = {path: scan.file(path, found[path], own.add) for path in sorted(found)}
    except OSError as error:
        path = visible(str(root / (error.filename or "")))
        raise BadInput(f"Cannot seed the workspace from {path}: {error.strerror}. Check the path.") from None
    return own.contents.save(files)


def _check(own: Workspace, root: Path, modes: dict[str, int]) -> None:
    for what, path in (("the store", Path(own.ex.session.where)), ("the workspace itself", own.path)):
        if path.is_absolute() and path.resolve().is_relative_to(root):
            inside = path.resolve().relative_to(root)
            if not any(modes.get(str(each)) == LEFT_OUT for each in inside.parents):
                raise BadInput(
                    f"{root} holds {what}, at {inside}. Seed from a folder that does not, or from git={str(root)!r}."
                )
    if ".git" in modes and not (root / ".git").is_dir():
        raise BadInput(f"{root} is a git worktree, whose copy would change the real repository. Use git={str(root)!r}.")


async def _clone(url: str, address: str, revision: str, to: Path) -> None:
    await _git("clone", "--quiet", *(["--no-checkout"] if revision else []), "--", address, str(to))
    if address != url:
        await _git("-C", str(to), "remote", "set-url", "origin", "--", url)
    if revision:
        await _git("-C", str(to), "checkout", "--quiet", revision, "--")


async def _git(*args: str) -> None:
    """It has the worker's environment, and so its credentials."""
    env = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY}
    env["GIT_TERMINAL_PROMPT"] = "0"
    try:
        process = await asyncio.create_subprocess_exec(
            "git", *args, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
    except FileNotFoundError:
        raise UsageError("Seeding from git needs the git program. Install it: apt-get install git") from None
    _, said = await process.communicate()
    if process.returncode:
        text = _CREDENTIALS.sub("", said.decode(errors="replace").strip())
        raise BadInput(f"Cannot seed the workspace. Check the address and the revision. git said: {text[-2000:]}")
