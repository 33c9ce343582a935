"""The manual's pages, and the fenced blocks in them."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "CONTRIBUTING.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    code: str

    @property
    def file(self):
        """A block that begins with a comment such as `# shop.py` is that file."""
        named = re.match(r"# ([\w.-]+\.(?:py|sh))\n", self.code)
        return named[1] if named else None

    def commands(self):
        """Each command, with the output that is shown for it."""
        code = self.code.replace("\\\n", "")
        if self.language == "sh":
            return [(line, "") for line in code.splitlines() if line and not line.startswith("#")]
        assert code.startswith("$ "), f"{self.page}:{self.line} must begin with a command."
        return [tuple(part.split("\n", 1)) for part in re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]]


def read(page):
    return (ROOT / page).read_text()


def prose(page):
    return FENCED.sub("", read(page))


def blocks(page, *languages):
    text = read(page)
    return [
        Block(page, text.count("\n", 0, found.start()) + 1, found[2], textwrap.dedent(found[3]))
        for found in FENCED.finditer(text)
        if not languages or found[2] in languages
    ]
