import ast
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import typer.main

import becalm
from becalm.cli.app import build

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [code for language, code in found if language in languages]


def follow(folder, program, script):
    """Save the page's program and type its commands, as a reader would."""
    (folder / "shop.py").write_text(program)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}
    with (folder / "said").open("w") as said:
        shell = subprocess.Popen(["bash", "-ec", script], cwd=folder, env=env, stdout=said, start_new_session=True)
    try:
        assert shell.wait() == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return becalm.Fleet(folder / ".becalm/fleet.db"), (folder / "said").read_text()


def test_the_readme_example_charges_each_item_once(tmp_path):
    page = ROOT / "README.md"
    finish = "becalm worker shop.py --until-idle\n"

    fleet, said = follow(tmp_path, blocks(page, "python")[0], blocks(page, "sh")[0] + finish)

    assert fleet.show("order-17").status == "done"
    assert re.findall(r"^charged (\w+)", said, re.MULTILINE) == ["lamp", "desk", "chair", "rug"]


def test_the_tutorial_ends_as_it_says(tmp_path):
    page = ROOT / "docs/tutorial.md"

    fleet, _ = follow(tmp_path, blocks(page, "python")[0], "".join(blocks(page, "sh")))

    assert [run.status for run in fleet.ls()] == ["done"] * 3
    assert (tmp_path / "charges.txt").read_text().split()[::2] == ["lamp", "mug", "pen", "rug", "desk"]


@each_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())

    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    listed = (ROOT / "README.md").read_text()

    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in listed] == []


@each_page
def test_python_examples_use_only_names_that_exist(page):
    owners = {"becalm": becalm, "fleet": becalm.Fleet}
    used = {
        (node.value.id, node.attr)
        for code in blocks(page, "python")
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in owners
    }
    packages = {("becalm", "testing"), ("becalm", "integrations")}

    assert [(owner, name) for owner, name in used - packages if not hasattr(owners[owner], name)] == []


@pytest.fixture(scope="module")
def root_command():
    return typer.main.get_command(build())


@each_page
def test_command_examples_use_only_commands_and_flags_that_exist(page, root_command):
    lines = "".join(blocks(page, "sh", "console", "bash")).replace("\\\n", " ")
    unknown = []
    for line in re.findall(r"^(?:\$ )?becalm ([a-z][^|&>\n]*)", lines, re.MULTILINE):
        words, command = shlex.split(re.sub(r'"\$\(.*', "", line).split(" -- ")[0], comments=True), root_command
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        flags = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)} | {"--help"}
        if command is root_command or {word.split("=")[0] for word in words if word.startswith("--")} - flags:
            unknown.append(line)

    assert unknown == []
