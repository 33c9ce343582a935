"""The comparison's table and chart, for the docs."""

import re
from collections.abc import Mapping
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs" / "explanation"
STORE_NAMES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}
COLUMNS = {
    "one": ("Steps/s, one run", "{:,.0f}"),
    "many": ("Steps/s, 200 runs", "{:,.0f}"),
    "quiet": ("Quiet", "{:.2f} s"),
    "resumed": ("Resumed", "{:.2f} s"),
    "repeated": ("Steps repeated by the pause", "{:.0f}"),
    "charges": ("Charges after a kill", "{:.0f}"),
}
WIDTH, LABEL, BAR, ROW = 720, 190, 460, 28
Results = Mapping[tuple[str, str], Mapping[str, float]]


def table(results: Results) -> str:
    rows = [["", "Store", *(title for title, _ in COLUMNS.values())], ["---", "---", *["--:"] * len(COLUMNS)]]
    for (system, store), figures in results.items():
        cells = [form.format(figures[name]) if name in figures else "" for name, (_, form) in COLUMNS.items()]
        rows.append([system, STORE_NAMES[store], *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def chart(results: Results) -> str:
    bars = sorted(((figures["many"], *key) for key, figures in results.items() if "many" in figures), reverse=True)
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


def write(results: Results) -> None:
    page = DOCS / "performance.md"
    marked = re.compile(r"(?<=<!-- comparison -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page.write_text(marked.sub(table(results) + "\n", page.read_text()))
    (DOCS / "throughput.svg").write_text(chart(results))
