import http.cookiejar
import os
import re
import subprocess
import sys
import urllib.request

import pytest
from support.processes import TESTS, Cli, eventually

import becalm
from becalm.demo.stage import Stage


@pytest.fixture
def plain(tmp_path, world):
    with Cli(f"sqlite:///{tmp_path}/users-own.db", tmp_path) as cli:
        yield cli


def awkward_files(folder, count):
    folder.mkdir()
    for number in range(count - 2):
        (folder / f"{number}.txt").write_text("line\n" * number)
    (folder / "'; DROP TABLE files; \x1b[31m\n").write_bytes(b"\0\xff")
    (folder / os.fsdecode(b"caf\xe9" if sys.platform == "linux" else "café".encode())).touch()
    os.mkfifo(folder / "pipe")
    (folder / "dangling").symlink_to("nowhere")
    return folder


def test_demo_counts_every_file_once_and_leaves_the_users_store_alone(plain, tmp_path):
    outcome = plain.json("demo", awkward_files(tmp_path / "files", 450))

    assert (outcome["duplicated"], outcome["lost"], outcome["left_out"]) == (0, 0, [])
    assert outcome["counted"]["files indexed"] == 450
    assert outcome["counted"]["charges after the kill"] == 1
    assert not (tmp_path / "users-own.db").exists()


def test_demo_serve_leaves_a_live_fleet_and_stops_it_on_a_signal(plain, tmp_path):
    demo = plain.spawn("demo", awkward_files(tmp_path / "files", 3), "--serve")
    try:
        url = eventually(lambda: re.search(r"BECALM_URL=(\S+)\n", demo.log.read_text()), "the console", 150)[1]
        link = re.search(r"http://127\S+", demo.log.read_text())[0]
        cookies = urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar())
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies)
        fleet = becalm.Fleet(url)

        assert browser.open(link).status == 200
        eventually(lambda: len(fleet.reviews()) == 3 and fleet.ls(agent="writer", status="running"))
        (worker,) = fleet.workers()
    finally:
        demo.terminate()

    assert demo.wait() == 0
    with pytest.raises(ProcessLookupError):
        os.kill(worker.pid, 0)


def test_demo_runs_from_a_wheel_with_no_extras(tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    build = "import os, sys, hatchling.build as b; os.chdir(sys.argv[1]); print(b.build_wheel(sys.argv[2]))"
    wheel = tmp_path / run(sys.executable, "-c", build, TESTS.parent, tmp_path).strip()
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    pip = [sys.executable, "-m", "pip", "--python", "env/bin/python"]
    run(*pip, "install", "--quiet", "--constraint", TESTS.parent / "constraints.txt", wheel)

    said = run("env/bin/becalm", "demo", awkward_files(tmp_path / "files", 3))

    assert "In all: 0 duplicated, 0 lost" in said
    assert "left the page out" in said


@pytest.mark.parametrize("folder", ["missing", "empty"])
def test_demo_refuses_a_folder_with_nothing_to_index(plain, tmp_path, folder):
    (tmp_path / "empty").mkdir()

    assert "becalm demo" in plain("demo", folder, status=1).stderr


def test_tally_shows_both_a_repeat_and_a_loss(tmp_path):
    stage = Stage(tmp_path, lambda style, text: None)

    stage.tally("rows", ["a", "b", "c"], ["a", "a", "a", "b"])

    assert (stage.outcome.duplicated, stage.outcome.lost) == (2, 1)
