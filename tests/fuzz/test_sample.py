"""A seeded sample of what `make fuzz` does for longer."""

from random import Random

import pytest
from fuzz.mutations import Mutator
from fuzz.specimens import Specimens
from fuzz.targets import TARGETS

INPUTS = 500


@pytest.fixture(scope="module")
def specimens(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("BECALM_LEDGER_KEY", raising=False)
        return Specimens(tmp_path_factory.mktemp("specimens"))


@pytest.mark.parametrize("name", TARGETS)
def test_any_input_is_read_faithfully_or_refused_clearly(name, specimens, tmp_path):
    target, random = TARGETS[name](specimens, tmp_path), Random(name)
    seeds = target.seeds()
    assert all(target.accepts(seed) for seed in seeds)
    mutator = Mutator(seeds)
    for _ in range(INPUTS):
        data = random.choice(seeds)
        for _ in range(random.randint(1, 3)):
            data = mutator.mutate(data, random)
        try:
            target.accepts(data)
        except Exception as error:
            error.add_note(f"The input was {data!r}")
            raise
