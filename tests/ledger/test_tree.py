from hashlib import sha256

import pytest

from becalm.ledger import tree


def plain_root(leaves):
    if len(leaves) == 1:
        return leaves[0]
    half = max(1 << n for n in range(20) if 1 << n < len(leaves))
    return sha256(b"\1" + plain_root(leaves[:half]) + plain_root(leaves[half:])).digest()


@pytest.mark.parametrize("size", [1, 2, 5, 8, 13, 33])
def test_a_proof_holds_only_for_what_it_was_made_for(size):
    leaves = [tree.leaf_hash(b"%d" % n) for n in range(size)]
    hashes, root, other = tree.Tree(size, lambda *_: b"".join(leaves)), plain_root(leaves), bytes(32)
    assert hashes.root() == root
    for at, leaf in enumerate(leaves):
        path = hashes.inclusion(at)
        assert [n for n in range(-1, size + 2) if tree.includes(root, size, n, leaf, path)] == [at]
        assert not tree.includes(root, size, at, other, path)
        assert not tree.includes(root, size, at, leaf, [*path, other])
        old, proof = plain_root(leaves[: at + 1]), hashes.consistency(at + 1)
        assert tree.extends(root, size, old, at + 1, proof)
        assert not tree.extends(root, size, other, at + 1, proof)
        assert not tree.extends(other, size, old, at + 1, proof)
        assert not tree.extends(root, size, old, at + 1, [*proof, other])
