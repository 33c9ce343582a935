"""Stores the large, repeated parts of a run's values once.

In a packed tree, `{"$part": 7}` stands for part 7, and `{"$join": [3, 7, "tail"]}` for the parts and
literal pieces of one long list or string. Those are cut into aligned blocks of 4, 16, 64… units, so a value
that grows at its end shares every full block with its earlier versions.
"""

import hashlib
import marshal
from typing import Any

from becalm.journal.trees import MAX_BYTES, Tree, dumps
from becalm.model.errors import Refused

MIN_PART_BYTES = 192
_FANOUT = 4
_STRING_BLOCK_CHARS = 256
_LONG_STRING_CHARS = 4096


class Parts:
    """The numbered parts of one run. Trees given to it and taken from it are shared: do not change them."""

    def __init__(self) -> None:
        self._parts: list[Tree] = []
        self._numbers: dict[bytes, int] = {}
        self._indexed = 0
        self._latest: list[Tree] = []
        self._blocks: dict[bytes, int] = {}
        self._expanded: dict[int, Tree] = {}

    def add(self, new_parts: list[Tree]) -> None:
        """Register parts that an earlier `pack` returned, in the same order. Those of its own it has already."""
        if new_parts is not self._latest:
            self._parts.extend(new_parts)

    def pack(self, tree: Tree) -> tuple[Tree, list[Tree]]:
        """Return the tree with references in place of its large nodes, and the parts that are new.

        A dict at the top keeps its keys. The new parts must be stored no later than the tree.
        """
        known = len(self._parts)
        for number in range(self._indexed, known):
            self._numbers[_digest(dumps(self._parts[number]))] = number
        if type(tree) is dict:
            packed = {key: self._pack(item) for key, item in tree.items()}
        else:
            packed = self._pack(tree)
        self._indexed = len(self._parts)
        self._latest = self._parts[known:]
        return packed, self._latest

    def unpack(self, tree: Tree) -> Tree:
        """Return the tree that was packed."""
        if not self._parts:
            return tree
        try:
            return self._unpack(tree)
        except (IndexError, TypeError, RecursionError) as error:
            raise Refused("A recorded value refers to a part that the journal does not hold.") from error

    def _pack(self, node: Any) -> Tree:
        packed: Tree
        if type(node) is dict:
            packed = {key: self._pack(item) for key, item in node.items()}
        elif type(node) is list:
            packed = self._join(node, 1)
        elif type(node) is not str or len(node) < MIN_PART_BYTES:
            return node
        elif len(node) > _LONG_STRING_CHARS:
            packed = self._join(node, _STRING_BLOCK_CHARS)
        else:
            packed = node
        data = dumps(packed)
        return packed if len(data) < MIN_PART_BYTES else {"$part": self._number(packed, data)}

    def _join(self, sequence: Any, unit: int) -> Tree:
        """Pack a list or a string as its largest full blocks, followed by what is left."""
        span = unit
        while span * _FANOUT < len(sequence):
            span *= _FANOUT
        pieces: list[Any] = []
        start = 0
        while start < len(sequence):
            while span > unit and start + span > len(sequence):
                span //= _FANOUT
            piece = self._block(sequence[start : start + span], unit)
            if pieces and type(piece) is not int and type(pieces[-1]) is not int:
                pieces[-1] = pieces[-1] + piece
            else:
                pieces.append(piece)
            start += span
        if any(type(piece) is int for piece in pieces):
            return {"$join": pieces}
        return pieces[0] if pieces else sequence

    def _block(self, block: Any, unit: int) -> Any:
        """Return the number of the part that holds this block, or a literal piece."""
        if type(block) is list and len(block) == 1:
            return [self._pack(block[0])]
        if len(block) < unit:
            return block
        data = _fingerprint(block)
        if len(data) < MIN_PART_BYTES:
            return block
        digest = _digest(data)
        if digest not in self._blocks:
            packed = block if len(block) == unit else self._join(block, unit)
            self._blocks[digest] = self._number(packed, dumps(packed))
        return self._blocks[digest]

    def _number(self, part: Tree, data: bytes) -> int:
        number = self._numbers.setdefault(_digest(data), len(self._parts))
        if number == len(self._parts):
            self._parts.append(part)
        return number

    def _unpack(self, node: Tree) -> Tree:
        if type(node) is list:
            return [self._unpack(item) for item in node]
        if type(node) is not dict:
            return node
        if "$part" in node:
            return self._expand(node["$part"])
        if "$join" not in node:
            return {key: self._unpack(item) for key, item in node.items()}
        pieces = [self._expand(each) if type(each) is int else self._unpack(each) for each in node["$join"]]
        if sum(map(len, pieces)) > MAX_BYTES:
            raise Refused("A recorded value is made of parts that add up to more than any value may take.")
        if type(pieces[0]) is str:
            return "".join(pieces)
        items = []
        for piece in pieces:
            items.extend(piece)
        return items

    def _expand(self, number: int) -> Tree:
        if number not in self._expanded:
            self._expanded[number] = self._unpack(self._parts[number])
        return self._expanded[number]


def _fingerprint(block: Tree) -> bytes:
    """Return bytes that tell blocks apart as JSON does, several times faster. They are never stored."""
    try:
        # Later versions write shared objects as references, so equal blocks could differ.
        return marshal.dumps(block, 2)
    except ValueError:
        return dumps(block)


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
