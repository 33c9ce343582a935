"""The commands of the compose file and the CI job, run as plain processes. No container is built here."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.processes import eventually

from becalm.store.keyring import VARIABLE, new_key

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "examples/deploy"


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_the_services_work_a_run_and_the_job_migrates_in_a_window_with_only_a_token(cli, fleet, tmp_path):
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    copied = [line.split()[1:] for line in re.findall(r"^COPY .*", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)]
    assert [name for *names, _ in copied for name in names if not (ROOT / name).exists()] == []
    shutil.copy(ROOT / copied[-1][0], tmp_path / copied[-1][1])

    cli.env[VARIABLE] = new_key()
    cli(*services["init"]["command"])
    for _ in range(services["worker"]["deploy"]["replicas"]):
        cli.spawn(*services["worker"]["command"])
    on_loopback = {"0.0.0.0": "127.0.0.1", "8765": "0"}
    console = cli.spawn(*(on_loopback.get(word, word) for word in services["console"]["command"]), "--json")
    address = json.loads(eventually(lambda: (text := console.log.read_text()).endswith("}\n") and text))["url"]
    eventually(lambda: len(fleet.workers()) == 2 and fleet.encryption().keys)
    cli("start", "shopper", "--id", "r", "--input", '{"customer": "cus_1", "items": ["lamp"]}')
    eventually(lambda: fleet.ls("r")[0].status == "done")

    (tmp_path / "migrate.sh").write_text('#!/bin/sh\n[ $GITHUB_SHA = mended ] && echo "migrated under $BECALM_HOLD"\n')
    (tmp_path / "migrate.sh").chmod(0o755)
    step = yaml.safe_load((DEPLOY / "migrate.yml").read_text())["jobs"]["migrate"]["steps"][-1]
    given = {"BECALM_URL": address, "BECALM_TOKEN": fleet.create_token("ci", role="operator").token}
    assert step["env"].keys() == given.keys()
    for number, (commit, status) in enumerate([("broken", 1), ("mended", 0), ("mended", 0)]):
        env = given | {
            "PATH": f"{Path(sys.executable).parent}:/bin",
            "GITHUB_RUN_ID": str(number),
            "GITHUB_SHA": commit,
        }
        done = subprocess.run(["sh", "-ec", step["run"]], env=env, cwd=tmp_path, text=True, capture_output=True)
        assert (done.returncode, sum(hold.active for hold in fleet.holds())) == (status, status), done.stderr
    assert ("migrated under migrate" in done.stdout, {hold.actor for hold in fleet.holds()}) == (True, {"ci"})
