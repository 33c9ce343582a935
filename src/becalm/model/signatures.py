"""Reading users' annotations. From Python 3.14 that evaluates them, and they may name what is not defined."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format

    def signature_of(fn: Callable[..., object]) -> inspect.Signature:
        return inspect.signature(fn, annotation_format=Format.FORWARDREF)

    def annotations_of(owner: Any) -> dict[str, Any]:
        return inspect.get_annotations(owner, format=Format.FORWARDREF)

else:
    signature_of, annotations_of = inspect.signature, inspect.get_annotations
