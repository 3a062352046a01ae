import random

import pytest

from tests.fuzz import targets


@pytest.mark.parametrize("name", targets.SEEDS)
def test_damaged_seeds_are_refused_or_read_rightly(name):
    chance, target = random.Random(0), getattr(targets, name)
    assert all(map(target, targets.SEEDS[name]))
    outcomes = set()
    for _ in range(5000):
        data = bytearray(chance.choice(targets.SEEDS[name]))
        at = chance.randrange(len(data))
        data[at : at + chance.randint(0, 6)] = chance.choice(targets.WORDS)
        outcomes.add(target(bytes(data)))
    assert outcomes == {True, False}
