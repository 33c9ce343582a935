"""A workspace is in another folder at each resume, so what is recorded has a fixed name in that folder's place."""

from hashlib import sha256
from pathlib import Path

from becalm.journal.trees import Tree, dumps, loads


def placeholder(run_id: str) -> str:
    """Differs between runs, so that no other text is taken for it."""
    return f"/workspace-{sha256(dumps(run_id)).hexdigest()[:8]}"


class Paths:
    """Swaps the two names wherever they stand in a tree, as in a path, a prompt or an error's message."""

    def __init__(self, run_id: str, folder: Path) -> None:
        self._prefix = f"{folder}/"
        self._local, self._recorded = dumps(str(folder))[1:-1], placeholder(run_id).encode()

    def is_in_workspace(self, path: str) -> bool:
        return f"{path}/".startswith(self._prefix)

    def recorded(self, tree: Tree) -> Tree:
        return _swapped(tree, self._local, self._recorded)

    def local(self, tree: Tree) -> Tree:
        return _swapped(tree, self._recorded, self._local)


def _swapped(tree: Tree, old: bytes, new: bytes) -> Tree:
    data = dumps(tree)
    return loads(data.replace(old, new)) if old in data else tree
