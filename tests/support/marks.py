import pytest

sqlite_only = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
"""For a test of something that does not depend on the store."""

both_transports = pytest.mark.parametrize("transport", ["store", "http"], indirect=True)
"""For a test whose commands also go through a server, even without TRANSPORT=http."""
