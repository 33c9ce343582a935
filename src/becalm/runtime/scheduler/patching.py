"""Replacing attributes of other people's code, and putting them back."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_ABSENT = object()


class Patches:
    """Replacements that last for as long as anyone uses them."""

    def __init__(self) -> None:
        self._lock, self._users = threading.RLock(), 0
        self._installed: set[Installer] = set()
        self._undo: list[Callable[[], object]] = []

    @contextmanager
    def in_use(self, *installers: "Installer") -> Iterator[None]:
        """Run each installer that has not run yet. The last user to leave undoes them all."""
        try:
            with self._lock:
                self._users += 1
                for install in installers:
                    if install not in self._installed:
                        install(self)
                        self._installed.add(install)
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._installed.clear()
                    while self._undo:
                        self._undo.pop()()

    def replace(self, owner: object, name: str, value: object) -> None:
        """Set an attribute. If others wrap it in turn it is left to them, so it must be harmless outside a run."""
        original = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)

        def restore() -> None:
            if vars(owner).get(name) is not value:
                return
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

        self.on_restore(restore)

    def on_restore(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)


Installer = Callable[[Patches], Any]

process = Patches()
"""Those that reach the whole process. Each event loop has its own besides."""
