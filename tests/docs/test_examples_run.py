"""Every example in the manual runs, and prints what its page shows. CONTRIBUTING.md says how to write one."""

import sys
from contextlib import closing, nullcontext

import pytest
from docs.reader import Reader
from docs.settings import NOT_RUN, SETTINGS

from docs import pages, shown

RUN = ("python", "sh", "console", "text")


def left_out(block):
    return block.language == "mermaid" or block.code.startswith(tuple(NOT_RUN.get(block.page, ())))


@pytest.fixture
def reader(page, tmp_path, monkeypatch):
    folder = tmp_path.resolve() / "shop"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("BECALM_ACTOR", "ada")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    with closing(Reader(page, folder)) as reader:
        monkeypatch.setitem(sys.modules, reader.module.__name__, reader.module)
        yield reader


@pytest.mark.parametrize("page", [page for page in pages.PAGES if not all(map(left_out, pages.blocks(page)))])
def test_a_reader_can_follow_the_page_from_top_to_bottom(page, reader, request):
    with SETTINGS[page](reader, request) if page in SETTINGS else nullcontext():
        for block in pages.blocks(page, *RUN):
            if not left_out(block):
                reader.follow(block)

    unchecked = [block for block in reader.unread if block.language not in RUN and not left_out(block)]
    assert unchecked == [], "Have the page's setting take these, or list them in NOT_RUN."


def test_the_settings_name_only_pages_and_blocks_that_exist():
    for page, reasons in NOT_RUN.items():
        for start in reasons:
            assert sum(block.code.startswith(start) for block in pages.blocks(page)) == 1, f"{page}: {start}"
    assert set(SETTINGS) - set(pages.PAGES) == set()


@pytest.mark.parametrize(
    ("printed", "fits"),
    [
        ("Quiet in 1 m 2 s:   2 parked under hold-bbbbbbbbbbbb.\n", True),
        ("1 of 2 parked\nQuiet in 9 ms: 2 parked under hold-bbbbbbbbbbbb.", True),
        ("Quiet in 9 ms: 3 parked under hold-bbbbbbbbbbbb.", False),
        ("Quiet in 9 ms: 2 parked under lunch.", False),
        ("Quiet in 9 ms: 2 parked under hold-bbbbbbbbbbbb.\nWarning: more.", False),
    ],
)
def test_shown_output_may_differ_only_in_ids_times_and_spacing(printed, fits):
    random = shown.match("Quiet in 1.5 s: 2 parked under hold-aaaaaaaaaaaa.", printed)

    assert random == ({"hold-aaaaaaaaaaaa": "hold-bbbbbbbbbbbb"} if fits else None)
