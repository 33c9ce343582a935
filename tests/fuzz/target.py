"""What every parser is held to."""

from abc import ABC, abstractmethod
from pathlib import Path

from fuzz.specimens import Specimens

from becalm.errors import BadInput


class Target(ABC):
    """Any input is refused with `refusal`, or gives a result that passes `check`. Anything else is a fault."""

    refusal = BadInput

    def __init__(self, specimens: Specimens, scratch: Path):
        self.specimens, self.scratch = specimens, scratch

    @abstractmethod
    def seeds(self) -> list[bytes]:
        """Good inputs to start from."""

    @abstractmethod
    def parse(self, data: bytes): ...

    @abstractmethod
    def check(self, parsed, data: bytes) -> None: ...

    def accepts(self, data: bytes) -> bool:
        try:
            parsed = self.parse(data)
        except self.refusal:
            return False
        self.check(parsed, data)
        return True

    def file(self, name: str, data: bytes) -> Path:
        path = self.scratch / name
        path.unlink(missing_ok=True)  # Some file systems flush a file that is written over, which is slow.
        path.write_bytes(data)
        return path


def as_typed(data: bytes) -> str:
    """The text that Python makes of these bytes on a command line."""
    return data.decode(errors="surrogateescape")
