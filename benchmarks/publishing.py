"""The comparison's table and chart, for the docs."""

import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs" / "explanation"
STORE_NAMES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}
COLUMNS = {
    "one": ("Steps/s, one run", "{:,.0f}"),
    "many": ("Steps/s, 200 runs", "{:,.0f}"),
    "agents": ("Agents/s", "{:,.0f}"),
    "quiet": ("Quiet, s", "{:.3f}"),
    "resumed": ("Resumed, s", "{:.2f}"),
    "resumed_long": ("Resumed after 1,000 steps, s", "{:.2f}"),
    "repeated": ("Steps repeated by the pause", "{:.0f}"),
    "charges": ("Charges after a kill", "{:.0f}"),
}
WIDTH, LABEL, BAR, ROW = 720, 190, 460, 28
Results = Mapping[tuple[str, str], Mapping[str, float]]


def spread(figures: Sequence[float], form: str) -> str:
    """The median, then the least and the most where they differ."""
    least, middle, most = (form.format(pick(figures)) for pick in (min, statistics.median, max))
    return middle if least == most else f"{middle} ({least} to {most})"


def column(rounds: Sequence[Results], entrant: tuple[str, str], name: str) -> list[float]:
    return [results[entrant][name] for results in rounds]


def table(rounds: Sequence[Results]) -> str:
    rows = [["", "Store", *(title for title, _ in COLUMNS.values())], ["---", "---", *["--:"] * len(COLUMNS)]]
    for (system, store), figures in rounds[0].items():
        cells = [
            spread(column(rounds, (system, store), name), form) if name in figures else ""
            for name, (_, form) in COLUMNS.items()
        ]
        rows.append([system, STORE_NAMES[store], *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def chart(rounds: Sequence[Results]) -> str:
    entrants = [entrant for entrant, figures in rounds[0].items() if "many" in figures]
    bars = sorted(((statistics.median(column(rounds, each, "many")), *each) for each in entrants), reverse=True)
    height = 56 + ROW * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" '
        'font-size="14" fill="#1c2733">',
        f'<rect width="{WIDTH}" height="{height}" rx="8" fill="#fff"/>',
        '<text x="16" y="28" font-weight="bold">Durable steps a second, 200 runs on one worker</text>',
    ]
    for place, (rate, system, store) in enumerate(bars):
        top, length = 44 + ROW * place, BAR * rate / bars[0][0]
        colour = "#0f766e" if system == "becalm" else "#94a3b8"
        parts += [
            f'<text x="{LABEL - 10}" y="{top + 15}" text-anchor="end">{system}, {STORE_NAMES[store]}</text>',
            f'<rect x="{LABEL}" y="{top}" width="{length:.1f}" height="20" rx="2" fill="{colour}"/>',
            f'<text x="{LABEL + length + 8:.1f}" y="{top + 15}">{rate:,.0f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def write(rounds: Sequence[Results]) -> None:
    page = DOCS / "performance.md"
    marked = re.compile(r"(?<=<!-- comparison -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page.write_text(marked.sub(table(rounds) + "\n", page.read_text()))
    (DOCS / "throughput.svg").write_text(chart(rounds))
