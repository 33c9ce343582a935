"""What a journal says about the run's workspace."""

from itertools import takewhile

from becalm.journal.entries import Files


class FileChanges:
    """The lists of changes that stand. Applied in order, they give the run's files."""

    def __init__(self) -> None:
        self.by_call: dict[str, Files] = {}
        """In the journal's order. What `continue_as_new` carried over is under ""."""
        self.ever = False
        """Whether the run has had a workspace, even if a rewind went back to before it."""

    def add(self, call: str, files: Files) -> None:
        self.drop(call)
        self.by_call[call], self.ever = files, True

    def drop(self, call: str) -> None:
        self.by_call.pop(call, None)

    def lists(self, *, before: str | None = None) -> list[str]:
        """Return their digests, without what was changed inside the call `before`.

        A call's own changes include those of the calls inside it, so theirs count only until it has an outcome.
        """
        return [
            files["changes"]
            for files in self.by_call.values()
            if "inside" not in files or not any(outer == before or outer in self.by_call for outer in files["inside"])
        ]

    def left_by(self, call: str) -> dict[str, str]:
        """Return, by call and in order, the digest of this one's own changes, or else those that stand inside it."""
        if call in self.by_call:
            return {call: self.by_call[call]["changes"]}
        return {
            id: files["changes"]
            for id, files in self.by_call.items()
            if call in (inside := files.get("inside", [])) and self.by_call.keys().isdisjoint(inside)
        }

    def until(self, call: str) -> "FileChanges":
        """Return them as they stood before this call's outcome."""
        earlier = FileChanges()
        earlier.by_call = dict(takewhile(lambda item: item[0] != call, self.by_call.items()))
        return earlier

    def has_some_inside(self, call: str) -> bool:
        return any(call in files.get("inside", ()) for files in self.by_call.values())

    @property
    def seed(self) -> list[str]:
        """The list that gives the files that the workspace began with, if it had any."""
        return [files["seed"] for files in self.by_call.values() if "seed" in files][:1]
