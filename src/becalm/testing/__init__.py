"""Testing agents: on a temporary store, with fakes, and with a pause and a crash at every boundary."""

from becalm.testing.findings import Finding, Report, Unsafe
from becalm.testing.harness import Harness

__all__ = ["Finding", "Harness", "Report", "Unsafe"]
