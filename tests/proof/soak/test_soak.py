import json
import os
import subprocess
import sys

import pytest
from support import postgres
from support.processes import TESTS


@pytest.mark.skipif(sys.platform != "linux", reason="The soak reads /proc.")
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_every_kind_of_fault_among_real_processes_breaks_no_promise(store):
    if store == "postgres":
        postgres.programs()
    command = [sys.executable, "-m", "proof.soak", "--store", store, "--faults", "20", "--agents", "20", "--json"]
    env = {**os.environ, "PYTHONPATH": str(TESTS)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as soak:
        try:
            report = json.loads(soak.stdout.readline())
        except BaseException:
            soak.terminate()  # Not killed, so that it unmounts its disk and stops its server.
            raise
    assert report["wrong"] == {}, f"With seed {report['seed']}. What was observed is in {report['kept']}."
    assert soak.returncode == 0
    assert all(tally["injected"] for tally in report["faults"].values())
    assert all(report["work"][what] for what in ("effects", "effects killed in flight", "quiet pauses"))
