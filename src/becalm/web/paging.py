"""Long lists a page at a time, for the API and the console."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Query

from becalm.model.errors import BadInput

T = TypeVar("T")

Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str | None, Query(description="The `next` of the previous page.")]


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next: str | None
    """Pass it as `cursor` for the following page. None on the last."""


def page_of(found: Sequence[T], limit: int, cursor_of: Callable[[T], object]) -> Page[T]:
    """`found` has one more than `limit` if there is a further page."""
    return Page(list(found[:limit]), str(cursor_of(found[limit - 1])) if len(found) > limit else None)


def sliced(everything: list[T], limit: int, cursor: str | None) -> Page[T]:
    start = number_in(cursor) or 0
    return page_of(everything[start:], limit, lambda _: start + limit)


def number_in(cursor: str | None) -> int | None:
    if cursor is not None and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
        raise BadInput("That is not a cursor of this list. Pass the `next` of the previous page.")
    return None if cursor is None else int(cursor)
