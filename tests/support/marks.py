import pytest

sqlite_only = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
"""For a test of something that does not depend on the store."""
