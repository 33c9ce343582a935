"""A real browser."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from support.postgres import missing
from support.processes import PATIENCE_S


@contextmanager
def chromium():
    program = shutil.which("chromium") or missing("Chromium", "apt-get install chromium")
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        # Chromium refuses to start its sandbox as root.
        yield playwright.chromium.launch(executable_path=program, chromium_sandbox=os.geteuid() != 0)
