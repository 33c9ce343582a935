"""The folder of one execution, and the work on it, which goes on in a thread of its own."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from becalm.journal import entries
from becalm.model.errors import Refused, StoreUnavailable
from becalm.model.names import shell, visible
from becalm.runtime.state.execution import Abandoned, Call, Execution, Part, outside
from becalm.runtime.state.paths import Paths, placeholder
from becalm.runtime.state.waits import SOON_S, Wait, WaitPolicy
from becalm.runtime.workspace.storing import Storing
from becalm.workspaces.contents import Contents, Damaged, digest_of
from becalm.workspaces.files import LEFT_OUT, Files
from becalm.workspaces.folder import Folder

T = TypeVar("T")

RETRY_S = 30.0
RESTORE = WaitPolicy(
    name="files",
    stops="all_timers",
    is_pause=True,
    stay_s=SOON_S,
    status="waiting",
    woken_by="time",
    rank=3,
    queued_if_stopped=True,
)

Rebuild = Callable[[Call], Awaitable[None]]
"""Makes a folder that is left out, for a call that is about to need it."""


class Workspace(Part):
    """Making one gives the run a workspace. Nothing is on disk until the first restore."""

    def __init__(self, ex: Execution) -> None:
        ex.reach_outside()
        super().__init__(ex)
        if ex.rehearsal is None:
            storing = Storing(ex)
            self.contents = Contents(storing.fetch, storing.keep)
            self.folder, self._parked_with = ex.folders.take(ex.run.n)
        else:
            self.contents, self._parked_with = Contents(ex.rehearsal.fetch), []
            self.folder = Folder(ex.rehearsal.folder or Path(placeholder(ex.run.id)))
        self.path, self.beside = self.folder.path, self.folder.path.with_name("beside")
        """`beside` is for what a call needs and the run does not keep, such as a command's home."""
        ex.paths = Paths(ex.run.id, self.path)
        self.rebuilds: dict[str, Rebuild | None] = {}
        self.folder.rebuilt = {}
        self.seeded_from: object = None
        self.seed: str | None = None
        """The list of the files that it has just been seeded with, until the outcome that names it."""
        self.as_scanned = False
        """Whether the folder surely holds what it did at its last scan or restore."""
        self.half_built = False
        """Whether something was cut off that may have been writing to a folder which is left out."""
        self._is_whole = True
        self._thread = ThreadPoolExecutor(1, "becalm-files")

    async def in_thread(self, work: Callable[[], T]) -> T:
        return await outside().run(lambda: asyncio.wrap_future(self._thread.submit(work)))

    async def recorded(self, *, before: str | None = None) -> Files:
        """Return the files as the journal has them."""
        lists = self.ex.history.files.lists(before=before)
        return await self.in_thread(lambda: self.contents.files(lists))

    async def scan(self) -> Files:
        """Return the files as they are. Their content is stored by the next `save` or restore."""

        def work() -> Files:
            files = self.folder.scan(self.add)
            if not (self.ex.folders.is_intact and self.beside.exists()):  # Or that would be recorded as its work.
                self._is_whole = False
                raise Refused(
                    f"something removed its folder, {self.path.parent}. What it had recorded stands.\n"
                    f"To go on from there: becalm retry {shell(self.ex.run.id)}"
                )
            return files

        return await self.in_thread(work)

    def add(self, chunk: bytes) -> str:
        if self.ex.over:
            raise Abandoned
        return self.contents.add(chunk)

    async def restore(self, files: Files, *, verify_all: bool = False, in_place: bool = False) -> Wait | None:
        """Make the folder hold these files, or return what to wait for. Raises Damaged."""
        afresh, self.as_scanned, self._is_whole = self.half_built, False, False

        def work() -> None:
            if self.ex.rehearsal is None:
                self.ex.folders.make()
                self.beside.mkdir(0o700, parents=True, exist_ok=True)
            self.contents.flush()
            self.folder.restore(files, self.contents, verify_all=verify_all, afresh=afresh, in_place=in_place)

        try:
            await self.in_thread(work)
        except (OSError, StoreUnavailable) as error:
            if self.ex.rehearsal is not None:
                raise
            cause = f"{error.strerror} in {self.ex.folders.root.parent}." if isinstance(error, OSError) else error
            return Wait(RESTORE, f"Its files cannot be put in place yet. {cause}", self.ex.session.now() + RETRY_S)
        self.as_scanned = self._is_whole = True
        self.half_built = False
        return None

    def missing(self, files: Files) -> dict[str, Rebuild]:
        """Return the steps, by name, that make the folders which these files leave out and the disk lacks."""
        names = {file.target for path, file in files.items() if file.mode == LEFT_OUT and path not in self.folder.files}
        return {name: rebuild for name, rebuild in self.rebuilds.items() if name in names and rebuild is not None}

    async def validate(self) -> str | None:
        """Check every stored file and put it in place. Returns why the run is refused, if it is."""
        ex, run = self.ex, self.ex.run.id
        try:
            files = await self.recorded()
            await self.in_thread(lambda: list(map(self.contents.load, ex.history.files.seed)))
            for path, file in files.items():
                if file.mode == LEFT_OUT and file.target and file.target not in self.rebuilds:
                    return (
                        f"Run {run} was not resumed: its checkpoint leaves out {visible(path)}, and the code no longer "
                        f"says how to rebuild it.\nNothing ran. Name {file.target!r} in becalm.workspace(rebuild=...)."
                    )
            self.half_built = ex.history.files.lists() != self._parked_with  # As after a rewind.
            if ex.rehearsal is not None and ex.rehearsal.folder is None:
                await self.in_thread(lambda: self.contents.verify(files))
            elif (wait := await self.restore(files, verify_all=True)) is not None:
                ex.postpone(wait)
        except Damaged as error:
            return (
                f"Run {run} was not resumed: {error}.\n"
                f"Nothing ran. Restore it from a backup and then: becalm retry {shell(run)}"
            )
        return None

    def carried_over(self) -> tuple[entries.Files, bytes, set[str]]:
        """Return what `continue_as_new` starts with: all the files as one list, its bytes, and all that it needs."""
        changes, contents = self.ex.history.files, self.contents
        files = contents.files(changes.lists())
        data = contents.encode(files)
        entry: entries.Files = {"changes": digest_of(data)}
        needed = {entry["changes"], *contents.packs(files.values())}
        for seed in changes.seed:
            entry["seed"] = seed
            needed |= contents.needed_by(seed)
        return entry, data, needed

    def close(self, *, parked: bool) -> None:
        """Give the folder up, once the work in its thread has ended."""
        ex = self.ex
        if ex.rehearsal is None and parked and self._is_whole and not self.half_built:
            outside().run(self._thread.submit, ex.folders.keep, ex.run.n, self.folder, ex.history.files.lists())
        elif ex.rehearsal is None:
            outside().run(self._thread.submit, ex.folders.discard, self.folder)
        self._thread.shutdown(wait=False)
