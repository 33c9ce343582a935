"""Which forms of each test `make test` runs, so that CI fits its time. `make test-all` runs every form."""

from collections import defaultdict
from zlib import crc32

from support.processes import TESTS

ONE_IN = 3
ON_BOTH_STORES = {"store", "journal", "fleet", "proof", "release", "test_generated_agents.py"}
"""Folders and files. Elsewhere, each test runs on one store or the other."""


def left_out(items):
    """Keeps a third of each test's forms, and at least one. Its name picks them, so they are the same in every run."""
    tests = defaultdict(list)
    for item in items:
        if hasattr(item, "callspec"):
            tests[item.path, item.originalname, _other_parameters(item)].append(item)
    return {item for forms in tests.values() for item in set(forms) - set(_kept(forms))}


def _kept(forms):
    return forms[crc32(forms[0].nodeid.encode()) % min(len(forms), ONE_IN) :: ONE_IN]


def _other_parameters(item):
    """A form is a store, and an adapter with its wire and calling style. The rest is what the test is about."""
    form = {"rig", "asker"} | ({"url"} if ON_BOTH_STORES.isdisjoint(item.path.relative_to(TESTS).parts) else set())
    return tuple(id(value) for name, value in item.callspec.params.items() if name not in form)
