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

    assert sorted(pinned - found) == [], "Users' programs depend on these."
    assert sorted(found - pinned) == [], "If these are meant to be public for good, run with PIN_SURFACE=1."
