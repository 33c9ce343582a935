"""A growing transcript costs its own size, and comes back exactly."""

import random

import pytest

from becalm.journal.codec import dumps, encode, loads
from becalm.journal.parts import Parts
from becalm.model.errors import Refused

TURNS = 250


def text(rng, size):
    return rng.randbytes(size // 2).hex()


def message(rng, size):
    return {"role": "assistant", "content": text(rng, size)}


def model(rng, size):
    return {"$": "model", "class": "Message", "$module": "chat", "fields": message(rng, size)}


REPLIES = {
    "strings": lambda rng: [text(rng, 2000)],
    "dicts": lambda rng: [message(rng, 2000)],
    "models": lambda rng: [model(rng, 1000), model(rng, 1000)],
    "short messages": lambda rng: [message(rng, 150) for _ in range(11)],
    "tiny messages": lambda rng: [message(rng, 16) for _ in range(41)],
    "one string": lambda rng: text(rng, 2000),
}


@pytest.mark.parametrize("reply_to", REPLIES.values(), ids=REPLIES)
def test_two_growing_transcripts_cost_about_their_own_size_across_a_reload(reply_to):
    rng, parts, written, stored = random.Random(1), Parts(), [], 0
    transcripts = [reply_to(rng), reply_to(rng)]
    for turn in range(TURNS):
        if turn == TURNS // 2:
            parts = Parts()
            parts.add(loads(dumps(written)))
        reply = reply_to(rng)
        entry = {"args": {"request": {"messages": transcripts[turn % 2]}}, "result": reply}
        packed, new = parts.pack(entry)
        written += new
        stored += len(dumps(packed))
        transcripts[turn % 2] = transcripts[turn % 2] + reply
    assert stored + len(dumps(written)) < 2.3 * len(dumps(transcripts))
    reloaded = Parts()
    reloaded.add(loads(dumps(written)))
    assert reloaded.unpack(loads(dumps(packed))) == entry


def test_values_that_are_equal_but_not_the_same_stay_apart():
    parts = Parts()
    for item in (1, 1.0, True, {"a": 1, "b": 2}, {"b": 2, "a": 1}, {"$part": 0}, {"$join": [0]}, "\ud800" * 5000):
        for length in (0, 1, 4, 17, 256, 300):
            tree = {"value": encode([item] * length, "it")}
            assert dumps(parts.unpack(parts.pack(tree)[0])) == dumps(tree)


def test_the_top_keeps_its_keys_and_short_strings():
    packed, new = Parts().pack({"name": "search", "digest": "a" * 64, "result": "b" * 1000})
    assert packed == {"name": "search", "digest": "a" * 64, "result": {"$part": 0}}
    assert new == ["b" * 1000]


def test_a_reference_to_a_missing_part_is_refused():
    parts = Parts()
    parts.add(["a"])
    with pytest.raises(Refused):
        parts.unpack({"result": {"$part": 1}})


def test_parts_that_multiply_each_other_are_refused_at_the_size_limit():
    parts = Parts()
    parts.add(["x" * 256, *({"$join": [number] * 4} for number in range(40))])
    with pytest.raises(Refused, match="more than any value"):
        parts.unpack({"$part": 40})
