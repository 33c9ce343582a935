"""A real browser."""

import os
import shutil
import subprocess
import tarfile
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from support.postgres import missing
from support.processes import PATIENCE_S, TESTS

AXE_VERSION = "4.14.1"


@contextmanager
def chromium():
    found = shutil.which("chromium-headless-shell") or shutil.which("chromium")  # The first takes far less CPU.
    program = found or missing("Chromium", "apt-get install chromium-headless-shell")
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        # Chromium refuses to start its sandbox as root.
        yield playwright.chromium.launch(executable_path=program, chromium_sandbox=os.geteuid() != 0)


def axe_source():
    """The accessibility checker, from its makers' package. It is fetched once, into build/."""
    folder = TESTS.parent / "build"
    package = folder / f"axe-core-{AXE_VERSION}.tgz"
    if not package.exists():
        folder.mkdir(exist_ok=True)
        npm = shutil.which("npm") or missing("npm", "apt-get install npm")
        subprocess.run(
            [npm, "pack", "--silent", f"axe-core@{AXE_VERSION}"], cwd=folder, check=True, capture_output=True
        )
    with tarfile.open(package) as archive:
        return archive.extractfile("package/axe.min.js").read().decode()
