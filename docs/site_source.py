"""Lays out the source of the manual's site in build/docs, for `make docs`.

The pages keep their places, so that a link works in a checkout and on the site alike, and the README is the index.
Each Python file that a page links to becomes a page too.
"""

import os
import re
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCE = ROOT / "build/docs/source"
MERMAID = ROOT / "build/mermaid/package/dist/mermaid.min.js"


def write(path: Path, text: str) -> None:
    target = SOURCE / path.relative_to(ROOT)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(text)


def add_listing(file: Path) -> None:
    title = f"---\nsearch:\n  exclude: true\n---\n\n# `{file.relative_to(ROOT)}`"
    write(file.with_suffix(".py.md"), f"{title}\n\n````python\n{file.read_text()}````\n")


def add_page(page: Path) -> None:
    def link_to_listing(link: re.Match[str]) -> str:
        add_listing((page.parent / link[1]).resolve())
        return f"]({link[1]}.md)"

    text = re.sub(r"\]\(([\w./]+\.py)\)", link_to_listing, page.read_text())
    # GitHub needs a bar in a table's code escaped, and Python-Markdown would show the backslash.
    text = re.sub(r"`[^`\n]+`", lambda code: code[0].replace("\\|", "|"), text)
    if "```mermaid" in text:
        text += f'\n<script src="{os.path.relpath(ROOT / MERMAID.name, page.parent)}"></script>\n'
    write(page, text)


if __name__ == "__main__":
    shutil.rmtree(SOURCE.parent, ignore_errors=True)
    shutil.copytree(ROOT / "docs", SOURCE / "docs", ignore=shutil.ignore_patterns("*.py", "*.toml"))
    shutil.copy(ROOT / "docs/zensical.toml", SOURCE.parent)
    shutil.copy(MERMAID, SOURCE)
    for each in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")):
        add_page(each)
