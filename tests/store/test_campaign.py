import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import postgres
from support.processes import TESTS


@pytest.mark.timeout(900)
def test_pauses_among_every_kind_of_outage_double_nothing_and_stay_quiet():
    postgres.programs()
    small = ["--workers", "3", "--agents", "30", "--rounds", "5", "--pace", "0.1"]
    script = Path(__file__).with_name("campaign.py")
    env = {**os.environ, "PYTHONPATH": str(TESTS)}
    done = subprocess.run([sys.executable, script, *small], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert (report["pauses"], report["broken"]) == (5, [])
    assert report["effects"] >= 30
