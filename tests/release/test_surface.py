"""Everything that users' programs can depend on. A line may be added to surface.txt, and never changed or removed."""

import os
from pathlib import Path

from release.surface import commands, http, python, words

PINNED = Path(__file__).with_name("surface.txt")


def test_the_public_surface_is_the_pinned_one(tmp_path_factory):
    folder = tmp_path_factory.mktemp
    found = {*python.lines(), *commands.lines(folder("commands")), *http.lines(folder("http")), *words.lines()}
    pinned = set(PINNED.read_text().splitlines())
    if os.environ.get("PIN_SURFACE"):
        pinned |= found
        PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned)))

    gone, new = "\n".join(sorted(pinned - found)), "\n".join(sorted(found - pinned))
    assert not gone, f"Users' programs depend on these:\n{gone}"
    assert not new, f"If these are meant to be public for good, run with PIN_SURFACE=1:\n{new}"
