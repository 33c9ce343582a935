"""The error for an integration whose library is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Goes around an adapter's imports."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This integration needs {error.name}. Install it: pip install 'becalm[{extra}]'", name=error.name
        ) from None
