"""The steps of docs/backups.md."""

import subprocess

import apsw
from support import postgres
from support.embedded import work
from support.till import patient, served_once

import becalm


def backed_up(url, folder):
    """Take a backup now. Returns a function that restores it and gives the store's URL."""
    backup = str(folder / "backup")
    if url.startswith("sqlite"):
        source, copy = apsw.Connection(url.removeprefix("sqlite:///")), apsw.Connection(backup)
        with copy.backup("main", source, "main") as copying:
            copying.step()
        source.close()
        copy.close()
        return lambda: backup
    programs = postgres.programs()
    subprocess.run(
        [programs / "pg_dump", "--schema", "becalm", "--format", "custom", "--file", backup, url], check=True
    )

    def restore():
        subprocess.run([programs / "psql", "-qc", "DROP SCHEMA becalm CASCADE", url], check=True)
        subprocess.run([programs / "pg_restore", "--dbname", url, backup], check=True)
        return url

    return restore


def test_a_restored_store_that_is_held_first_repeats_no_effect(fleet, url, world, tmp_path):
    for order in "ab":
        fleet.start(patient, order, id=order)
    work(url, patient)
    fleet.send("a", "go", None)
    restore = backed_up(url, tmp_path)
    work(url, patient)
    url = restore()
    restored = becalm.Fleet(url)
    assert restored.pause(all=True, id="restore", reason="restored").quiet and restored.doctor().ok
    work(url, patient)
    assert (restored.show("a").status, world.lines("charged")) == ("paused", ["a"])
    restored.cancel("a")
    restored.send("b", "go", None)
    restored.resume("restore")
    work(url, patient)
    assert restored.result("b", timeout=0) == "b:7"
    assert served_once(world, "a", "b")
