"""Changes to an input. Changed bytes seldom leave JSON readable, so JSON is also changed a value at a time."""

import json
from contextlib import suppress
from random import Random

PIECES = [
    *(bytes([byte]) for byte in b'\0\t\n\r ,;|"\\[]{}():=!$.-+0919e\xff'),
    *(b"\n\n", b"NaN", b"1e999", b"9" * 5000, b"[" * 3000, b"\\ud800", b"\xed\xa0\x80"),
    *(text.encode() for text in ("\ufeff", "\u2028", "\xa0", "\N{ARABIC-INDIC DIGIT ONE}", "İ")),
]
ODD_VALUES = [None, True, -1, 0, 10**12, 2**64, 0.5, "", "1e999999999", "\ud800", [], [[]], ["1e999999999"], {}]


class Mutator:
    def __init__(self, seeds: list[bytes]):
        self.seeds = seeds
        self.values = [holder[key] for seed in seeds for holder, key in _places(_boxed(seed))]

    def mutate(self, data: bytes, random: Random) -> bytes:
        with suppress(RecursionError):
            if random.random() < 0.5 and (box := _boxed(data)):
                return self._change_a_value(box, random)
        return self._change_bytes(data, random)

    def _change_bytes(self, data, random):
        at, other = random.randint(0, len(data)), random.choice(self.seeds)
        start = random.randrange(len(other))
        flipped = bytes(byte ^ 1 << random.randrange(8) for byte in data[at : at + 1])
        new, dropped = random.choice(
            [
                (flipped, 1),
                (b"", random.choice([1, 2, 32, len(data)])),
                (random.choice(PIECES), random.randrange(2)),
                (other[start : start + random.choice([1, 4, 32])], random.randrange(2)),
            ]
        )
        return data[:at] + new + data[at + dropped :]

    def _change_a_value(self, box, random):
        places = list(_places(box))
        (holder, key), (other, other_key) = random.choice(places), random.choice(places)
        choices = [random.choice(ODD_VALUES), random.choice(self.values or ODD_VALUES), other[other_key]]
        new = json.loads(json.dumps(random.choice(choices)))  # A copy, or a value could come to hold itself.
        how = random.choice(["replace", "replace", "replace", "add", "drop"]) if holder is not box else "replace"
        if how == "drop":
            del holder[key]
        elif how == "replace":
            holder[key] = new
        elif isinstance(holder, list):
            holder.insert(key, new)
        else:
            holder[str(other_key)] = new
        return json.dumps(box[0]).encode()


def _boxed(data):
    """The JSON value in a list, so that it too can be replaced. Empty if the data is not JSON."""
    try:
        return [json.loads(data)]
    except ValueError:
        return []


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])
