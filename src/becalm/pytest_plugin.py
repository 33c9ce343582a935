"""The pytest plugin. pytest loads it for every project that has becalm installed, so it imports nothing early."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from becalm.testing import Harness


@pytest.fixture
def becalm_harness() -> "Iterator[Harness]":
    """A becalm.testing.Harness on a store of its own."""
    from becalm.testing import Harness

    with Harness() as harness:
        yield harness
