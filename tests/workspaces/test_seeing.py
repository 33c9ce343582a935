"""What operators and reviewers see of a run's files."""

import html
import os
import re
import subprocess

import pytest
from support import web
from support.embedded import work
from support.files import add_to
from support.in_process import command

import becalm
from becalm.workspaces import diffs

pytestmark = pytest.mark.parametrize("url", ["sqlite"], indirect=True)

HOSTILE = "<img src=x>\x1b[2J\n=== fake"
LINES = "".join(f"line {number}\n" for number in range(40))


@becalm.step
def edit(folder):
    (folder / "src/app.py").write_text(LINES.replace("line 5\n", "").replace("line 30", "thirty").rstrip())
    (folder / "gone.txt").unlink()
    (folder / "run.sh").chmod(0o755)
    (folder / "link").symlink_to("/etc/passwd")
    (folder / "logo.png").write_bytes(b"\x89PNG\0")
    (folder / HOSTILE).write_text(f"{HOSTILE}\n")
    (folder / os.fsdecode(b"caf\xe9")).write_bytes(b"\xe9\n")
    add_to(folder / ".git/HEAD", "moved")
    os.utime(folder / "same.txt")


@becalm.step
def edit_again(folder):
    add_to(folder / "same.txt", "more\n")


@becalm.effect(review=True)
def push():
    pass


@becalm.agent
async def agent(seed: str):
    folder = await becalm.workspace(seed)
    await edit(folder)
    await push()
    await edit_again(folder)


@pytest.fixture
def review(fleet, url, tmp_path):
    for path in ("src/app.py", "gone.txt", "run.sh", "same.txt", ".git/HEAD"):
        add_to(tmp_path / "seed" / path, LINES if "app" in path else "x\n")
    fleet.start(agent, str(tmp_path / "seed"), id="r")
    work(url, agent)
    return fleet.reviews()[0].id


def test_a_diff_has_every_change_and_its_lines_are_a_patch_that_applies(fleet, review, tmp_path):
    found = {each.path: each for each in fleet.diff("r", review=review).files}
    assert {path: (each.change, each.note) for path, each in found.items()} == {
        HOSTILE: ("added", None),
        "caf\udce9": ("added", None),
        "gone.txt": ("removed", None),
        "link": ("added", "a link to /etc/passwd"),
        "logo.png": ("added", "NOT SHOWN, as it is binary: 5 bytes"),
        "run.sh": ("changed", "was a file with mode 644, is a file with mode 755"),
        "src/app.py": ("changed", None),
    }
    patch = "\n".join(["--- a/src/app.py", "+++ b/src/app.py", *found["src/app.py"].lines, ""])
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=tmp_path / "seed", check=True)
    assert (tmp_path / "seed/src/app.py").read_bytes() == fleet.file("r", "src/app.py")


def test_a_review_keeps_the_diff_that_it_was_asked_about_and_a_call_has_its_own(fleet, url, review):
    asked = fleet.diff("r")
    fleet.approve(review)
    work(url, agent)
    assert fleet.diff("r", review=review) == asked == fleet.diff("r", call=2) != fleet.diff("r")
    assert [(each.path, each.lines[-1]) for each in fleet.diff("r", call=4).files] == [("same.txt", "+more")]


def test_what_a_diff_cannot_show_is_said(fleet, review, monkeypatch):
    monkeypatch.setattr(diffs, "MAX_FILE_BYTES", 100)
    (large,) = [each for each in fleet.diff("r").files if each.path == "src/app.py"]
    assert (large.note, large.lines) == ("NOT SHOWN, as it is too much for one diff: 310 to 301 bytes", [])


def test_the_commands_show_names_and_contents_only_as_text(url, review):
    for words in (["diff", "r"], ["reviews"], ["files", "r", "--recursive"]):
        printed = command(url, *words).output
        assert (r"<img src=x>\x1b[2J\n=== fake" in printed, "\x1b" in printed) == (True, False)
        assert not re.search(r"^\s*=== fake", printed, re.MULTILINE)
    assert "-line 30\n+thirty\n" in command(url, "diff", "r").output
    assert command(url, "files", "r", r"caf\udce9", "--cat").stdout_bytes == b"\xe9\n"
    assert command(url, "files", "r", "src").output.split()[3:] == ["644", "301", "src/app.py"]
    assert "becalm diff r" in command(url, "show", "r").output


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["files", "r", "../fleet.db", "--cat"], "has no file ../fleet.db"),
        (["files", "r", "link", "--cat"], "no plain file (link)"),
        (["files", "r", "--to", "."], "not an empty folder"),
        (["diff", "r", "--call", "99"], "no call number 99"),
        (["diff", "r", "--review", "review-x"], "no review review-x"),
        (["files", "bare"], "has no workspace"),
    ],
)
def test_mistakes_are_named(fleet, url, review, words, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fleet.start(agent, "", id="bare")
    done = command(url, *words)
    assert (done.exit_code > 0, said in done.stderr) == (True, True), done.output


def test_the_console_leads_from_a_run_to_every_file_and_a_review_shows_the_diff(fleet, review):
    def links(page):
        return {html.unescape(link) for link in re.findall(r'href="(/(?:files|diff|api)[^"]*)"', page.text)}

    with web.serving(fleet) as site:
        client, seen = site.client("viewer"), {}
        unseen = links(client.get("/runs/r"))
        while unseen:
            page = seen[link] = client.get(link := unseen.pop())
            assert page.status_code == 200, link
            if "/api/" not in link:
                assert "<img src=x" not in page.text
                unseen |= links(page) - seen.keys()
        shown = client.get(f"/reviews/{review}").text
    downloads = {page.content for link, page in seen.items() if "/file?" in link}
    assert {b"\xe9\n", b"x\nmoved", f"{HOSTILE}\n".encode()} <= downloads
    assert ('<span class="added">+thirty</span>' in shown, "<img src=x" in shown) == (True, False)
