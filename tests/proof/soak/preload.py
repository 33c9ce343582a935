"""Imported by the process that forks the workers, so that none of them has to load these for itself."""

import gc
from importlib import import_module

import pydantic

for name in (
    "proof.soak.worker",
    "becalm.worker.worker",
    "becalm.model.annotations",
    "becalm.store.engines.postgres",
    "cryptography.hazmat.primitives.asymmetric.ed25519",
    "requests",
    "standardwebhooks",
):
    import_module(name)

pydantic.TypeAdapter(dict[str, str]).json_schema()  # Its first use looks through every installed package.
gc.freeze()
