"""The mender, on real workers. With EVERY_BOUNDARY=1 it is disturbed at each boundary in turn, and not at a sample."""

import os
import runpy
import shutil
from itertools import count
from pathlib import Path

import pytest
from support.files import listing
from support.processes import Cli

import becalm

EXAMPLE = Path(__file__).parents[2] / "examples/mender.py"
EVERY = 1 if os.environ.get("EVERY_BOUNDARY") else 24


def mend(folder, boundary):
    """Returns the files at the end, each use of `git push`, and the number of boundaries that were passed."""
    (folder / "bin").mkdir(parents=True)
    (git := folder / "bin/git").write_text(
        f'#!/bin/sh\n[ "$1" = push ] && echo pushed >> {folder}/pushes\nexec {shutil.which("git")} "$@"\n'
    )
    git.chmod(0o755)
    (folder / "agents.py").write_text(f"{EXAMPLE.read_text()}\nimport support.boundaries\n")
    runpy.run_path(str(EXAMPLE))["make_repository"](folder / "shop.git")
    fleet = becalm.Fleet(folder / "fleet.db")
    fleet.start("mender", str(folder / "shop.git"), id="r")
    with Cli(str(folder / "fleet.db"), folder) as cli:
        cli.env |= {"WORLD": str(folder), "BOUNDARY": boundary, "PATH": f"{folder}/bin:/usr/bin:{os.environ['PATH']}"}
        for worker in count():
            if (run := fleet.show("r")).status == "done":
                break
            assert run.status in ("queued", "running", "paused", "review") and worker < 6, run
            for review in fleet.reviews():
                assert [each.path for each in fleet.diff("r", review=review.id).files] == ["CHANGES.txt", "prices.py"]
                fleet.approve(review.id)
            if run.status == "paused":
                fleet.resume("h", wait=False)
            cli.env["BECALM_WORKSPACES"] = str(folder / f"worker-{worker}")
            cli.work(status=None)
    fleet.copy_files("r", folder / "files")
    passed = len((folder / "boundaries").read_text())
    return listing(folder / "files", without=[".git"]), (folder / "pushes").read_text().split(), passed


@pytest.mark.timeout(1800 if EVERY == 1 else 180)
@pytest.mark.parametrize(("how", "first"), [("kill", 1), ("pause", EVERY // 2 + 1)])
def test_it_ends_with_the_same_files_and_one_push_wherever_it_is_disturbed(tmp_path, how, first):
    files, pushes, boundaries = mend(tmp_path / "undisturbed", "none 0")
    assert (files["CHANGES.txt"][1].count(b"\n"), pushes) == (2, ["pushed"])
    assert b"cents * count - discount" in files["prices.py"][1]
    print(f"{boundaries} boundaries")
    for number in range(first, boundaries + 1, EVERY):
        assert mend(tmp_path / str(number), f"{how} {number}")[:2] == (files, pushes), f"{how} at {number}"
