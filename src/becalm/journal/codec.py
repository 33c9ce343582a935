"""Values as readable, tagged JSON: each keeps its exact type, or is refused with its path named."""

from becalm.journal.classes import Context, classes_near
from becalm.journal.decode import Decoder
from becalm.journal.display import display, render
from becalm.journal.encode import Encoded, Encoder, Obstacle, TooDeep
from becalm.journal.exceptions import read_error, write_error
from becalm.journal.masking import without_credentials
from becalm.journal.trees import MAX_BYTES, MAX_DEPTH, Tree, canonical, check_size, dumps, loads
from becalm.model.errors import Refused, Unstorable

__all__ = [
    "MAX_BYTES",
    "MAX_DEPTH",
    "Context",
    "Encoded",
    "Tree",
    "canonical",
    "check_size",
    "classes_near",
    "decode",
    "decode_error",
    "display",
    "dumps",
    "encode",
    "encode_error",
    "loads",
    "render",
]


def encode(value: object, where: str, context: Context | None = None, *, portable: bool = True) -> Tree:
    """Return a tree that shares nothing mutable with `value`, or raise Unstorable.

    `where` completes the sentence "Cannot record …". Unless `portable` is false, a class that neither
    another process could find nor `context` already holds is refused.
    """
    cls = type(value)
    if value is None or (cls is str and len(value) <= MAX_BYTES):  # type: ignore[arg-type]
        return value
    try:
        return Encoder(context or Context(), portable, write_error).tree(value, 0)
    except Obstacle as obstacle:
        raise Unstorable(f"Cannot record {where}: {obstacle.explain()}") from None
    except RecursionError:
        raise Unstorable(f"Cannot record {where}: {TooDeep().explain()}") from None
    except Exception as error:
        raise Unstorable(f"Cannot record {where}: reading it raised {error!r}. Use plain data.") from error


def decode(tree: Tree, context: Context | None = None) -> object:
    """Return a fresh value, or raise Refused. Imports only libraries that the codec knows, and what code names.

    Each call hands out the context's secrets from the first, and leaves the list as it is.
    """
    if type(tree) is not dict and type(tree) is not list:
        return tree
    try:
        value: object = Decoder(context or Context(), read_error).value(tree)
    except Refused:
        raise
    except Exception as error:
        raise Refused(f"Cannot load a recorded value: {error!r}. It does not fit the present code.") from error
    return value


def encode_error(error: BaseException, context: Context | None = None) -> Tree:
    """Return a bounded tree for any error. An attribute that cannot be stored becomes None."""
    context = (context or Context()).without_secrets()
    context.mask = context.mask or without_credentials
    return write_error(error, context, 0)


def decode_error(tree: Tree, context: Context | None = None) -> BaseException:
    """Rebuild an error without calling its constructor, under a stand-in class if need be."""
    return read_error(tree, context or Context())
