"""Testing agents: on a temporary store, with fakes, and with a pause and a crash at every boundary."""

from becalm.testing.adapters import AdapterCase, check_adapter
from becalm.testing.findings import Finding, Report, Unsafe
from becalm.testing.harness import Harness

__all__ = ["AdapterCase", "Finding", "Harness", "Report", "Unsafe", "check_adapter"]
