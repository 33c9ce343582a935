"""What the manual mentions exists: pages, headings, files, commands, flags, Python names and make targets."""

import re
from pathlib import Path

import pytest

from docs import pages
from docs.reference import facts, spans

each_page = pytest.mark.parametrize("page", pages.PAGES)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", pages.prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def mentions(page):
    """Each line of code, whether it is in a block or in a sentence."""
    in_blocks = "".join(block.code for block in pages.blocks(page)).replace("\\\n", " ").splitlines()
    return [*in_blocks, *(" ".join(span.split()) for span in spans(pages.prose(page)))]


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", pages.prose(page)):
        target = Path(page).parent / path if path else page

        assert (pages.ROOT / target).exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page for page in pages.PAGES[1:] if f"({page})" not in pages.read("README.md")] == []


def test_the_sites_navigation_lists_every_page():
    listed = re.findall(r'"([\w/-]+\.md)"', pages.read("docs/zensical.toml"))

    assert sorted(listed) == sorted([*pages.PAGES, "CHANGELOG.md"])


@each_page
def test_files_that_are_only_mentioned_exist(page):
    paths = [span for span in spans(pages.prose(page)) if re.fullmatch(r"(\w+/)+(\w+\.py)|tests/[\w/]*", span)]

    assert [path for path in paths if not any((pages.ROOT / top / path).exists() for top in ("", "src/becalm"))] == []


@each_page
def test_commands_that_are_only_mentioned_exist_with_their_flags(page):
    commands = {name for (name,) in facts(r"\$ becalm ([a-z -]+) --json")}
    flags = facts(r"\$ becalm ([a-z -]+?) (--[a-z-]+).*")
    for line in mentions(page):
        # The other forms are systemd's and Kubernetes'.
        if found := re.search(r"(?:^|^\$ |/bin/|\[)becalm,? ([a-z][a-z-]*)(?: ([a-z]+))?(.*)", line):
            first, second, rest = found.groups(default="")
            name = f"{first} {second}" if f"{first} {second}" in commands else first
            given = re.findall(r"--[a-z-]+", re.split(r" --[ ,]| \| ", rest)[0])

            assert name in commands, line
            assert {(name, flag) for flag in given} <= flags, line


@each_page
def test_python_names_that_are_only_mentioned_exist(page):
    names = {name for (name,) in facts(r"(becalm[\w.]+)")} | {"becalm.testing", "becalm.integrations"}
    names |= {name.rpartition(".")[0] for name in names}
    names |= {name for (name,) in facts(r"(?:temporal|span attribute) (.*)")}
    for span in spans(pages.prose(page)):
        if found := re.match(r"(?:await |@)?(becalm\.|(?=Fleet\.|errors\.))([\w.]+)", span):
            assert f"becalm.{found[2]}" in names, span


@each_page
def test_make_targets_exist(page):
    rules = re.findall(r"^([a-z%-]+):", pages.read("Makefile"), re.MULTILINE)
    for line in mentions(page):
        if found := re.match(r"(?:\$ )?make ([a-z][\w.-]*)", line):
            assert any(re.fullmatch(rule.replace("%", ".+"), found[1]) for rule in rules), line
