"""Stripe's objects: their data and their account, and never the key that fetched them."""

import importlib
import re
from typing import Any

from becalm.journal.added import Added, Fields
from becalm.journal.classes import loaded

stripe: Any = importlib.import_module("stripe")

_OWN_MODULE = re.compile(r"stripe(\.(?!__)\w+)+")
_NOT_FILTERS = ("api_key", "headers")


def tag_of(cls: type) -> str | None:
    return "stripe.object" if issubclass(cls, stripe.StripeObject) else None


def _dump(value: Any) -> Fields:
    cls = type(value)
    kept = {"class": cls.__qualname__, "module": cls.__module__, "value": value.to_dict()}
    if hasattr(cls, "auto_paging_iter"):  # Without its filters, a list's next page would be of another list.
        kept["filters"] = {name: item for name, item in value._retrieve_params.items() if name not in _NOT_FILTERS}
    return {**kept, "account": value.stripe_account, "version": value.stripe_version}


def _load(kept: Fields) -> object:
    module = kept["module"]
    if _OWN_MODULE.fullmatch(module):  # The SDK loads each resource's module only when it is first used.
        importlib.import_module(module)
    cls: Any = loaded(module, kept["class"])
    if cls is None or not issubclass(cls, stripe.StripeObject):
        raise LookupError(f"stripe has no class {kept['class']}")
    mode = "V2" if module.startswith("stripe.v2.") else "V1"
    value = cls.construct_from(kept["value"], None, kept["version"], kept["account"], api_mode=mode)
    value._retrieve_params = kept.get("filters", {})
    return value


TYPES = {"stripe.object": Added("stripe.object", _dump, _load)}
