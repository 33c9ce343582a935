"""Values that agents and models wrote, as HTML in which nothing can hide or run."""

import json
import re
from collections.abc import Iterable
from typing import Any

from markupsafe import Markup, escape

from becalm.model.names import visible

FOLD_CHARACTERS, FOLD_LINES, FOLD_ITEMS = 600, 10, 12
_NOT_PLAIN = re.compile(r"[^\t\n -~]")
_NODE_COST = 20
_CUT = '<span class="cut">The rest is too long for this page. Open the exact value.</span>'


def marked(text: str) -> Markup:
    """The text, with each invisible or direction-changing character replaced by a label that text cannot imitate."""
    return Markup(_NOT_PLAIN.sub(_mark, str(escape(text))))


def _mark(found: re.Match[str]) -> str:
    return found[0] if visible(found[0]) == found[0] else f'<mark class="unseen">U+{ord(found[0]):04X}</mark>'


def as_html(value: object, room: int = 20_000) -> Markup:
    """`room` is roughly how many characters to show, folded ones included. A cut is always announced."""
    return Markup(_Writer(room).value(value))


def one_line(value: object, limit: int = 120) -> str:
    text = ""
    for piece in json.JSONEncoder(ensure_ascii=False).iterencode(value):
        text += piece[: limit + 1]
        if len(text) > limit:
            return text[: limit - 1] + "…"
    return text


def arguments_line(args: dict[str, Any], limit: int = 120) -> str:
    text = ", ".join(f"{name}={one_line(value, 60)}" for name, value in args.items())
    return text if len(text) <= limit else text[: limit - 1] + "…"


class _Writer:
    def __init__(self, room: int) -> None:
        self._room = room

    def value(self, value: object) -> str:
        self._room -= _NODE_COST
        if isinstance(value, str) and value:
            return self._text(value)
        if isinstance(value, dict) and value:
            return self._fields(value.items())
        if isinstance(value, list) and value:
            return self._transcript(value) if all(map(_is_message, value)) else self._items(value)
        return f'<span class="literal">{escape(json.dumps(value))}</span>'

    def _text(self, text: str) -> str:
        shown = text[: max(self._room, FOLD_CHARACTERS)]
        self._room -= len(shown)
        head = "\n".join(shown[:FOLD_CHARACTERS].split("\n")[:FOLD_LINES])
        if len(head) == len(text):
            return f'<span class="text">{marked(head)}</span>'
        if len(head) == FOLD_CHARACTERS and (space := head.rfind(" ", -40)) > 0:
            head = head[: space + 1]
        html = f'<span class="text">{marked(head)}</span>'
        rest = f'<span class="text">{marked(shown[len(head) :])}</span>{_CUT if len(shown) < len(text) else ""}'
        return html + _fold(f"{len(text) - len(head):,} more characters", rest)

    def _fields(self, pairs: Iterable[tuple[str, object]]) -> str:
        rows = []
        for name, item in pairs:
            if self._room <= 0:
                rows.append(f"<div><dt>…</dt><dd>{_CUT}</dd></div>")
                break
            nested = ' class="nested"' if isinstance(item, dict | list) and item else ""
            rows.append(f"<div{nested}><dt>{self._text(name)}</dt><dd>{self.value(item)}</dd></div>")
        return f'<dl class="fields">{"".join(rows)}</dl>'

    def _items(self, items: list[object]) -> str:
        rows = self._rows(f"<li>{self.value(item)}</li>" for item in items)
        html = f'<ol class="items">{"".join(rows[:FOLD_ITEMS])}</ol>'
        if len(rows) <= FOLD_ITEMS:
            return html
        rest = f'<ol class="items" start="{FOLD_ITEMS + 1}">{"".join(rows[FOLD_ITEMS:])}</ol>'
        return html + _fold(f"{len(items) - FOLD_ITEMS:,} more items", rest)

    def _transcript(self, messages: list[dict[str, Any]]) -> str:
        # From the end, so that the room goes to the latest turns.
        rows = self._rows(self._message(message) for message in reversed(messages))[::-1]
        html = f'<ol class="transcript">{"".join(rows[-FOLD_ITEMS:])}</ol>'
        if len(rows) <= FOLD_ITEMS:
            return html
        earlier = f'<ol class="transcript">{"".join(rows[:-FOLD_ITEMS])}</ol>'
        return _fold(f"{len(messages) - FOLD_ITEMS:,} earlier messages", earlier) + html

    def _message(self, message: dict[str, Any]) -> str:
        role = message["role"]
        side = role if role in ("user", "assistant", "system", "tool") else "other"
        content = self.value(message["content"]) if "content" in message else ""
        others = [(name, item) for name, item in message.items() if name not in ("role", "content")]
        body = content + (self._fields(others) if others else "")
        return f'<li class="from-{side}"><b class="role">{self._text(role)}</b><div>{body}</div></li>'

    def _rows(self, rows: Iterable[str]) -> list[str]:
        kept: list[str] = []
        full = False
        for row in rows:
            if full:
                return [*kept, f"<li>{_CUT}</li>"]
            kept.append(row)
            full = self._room <= 0
        return kept


def _is_message(item: object) -> bool:
    return (
        isinstance(item, dict) and isinstance(item.get("role"), str) and bool({"content", "tool_calls"} & item.keys())
    )


def _fold(label: str, html: str) -> str:
    return f'<details class="fold"><summary>{label}</summary>{html}</details>'
