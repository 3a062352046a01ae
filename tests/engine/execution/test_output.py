import itertools
import random

import pytest

from sandbin.engine.execution.output import Output
from sandbin.model.events import Chunk


def test_the_first_chunk_goes_at_once_and_the_next_waits_its_turn():
    output = Output(100, 100, merge_excess=False)
    output.feed("stdout", b"a")
    assert output.take("stdout", 0) == Chunk("stdout", "a", 0)
    output.feed("stdout", b"b")
    output.feed("stdout", b"c")
    output.feed("stderr", b"e")
    assert output.take("stdout", 0.9) is None
    assert output.take("stderr", 0.9) == Chunk("stderr", "e", 0)
    assert output.take("stdout", 1) == Chunk("stdout", "bc", 1)


@pytest.mark.parametrize(("cap", "text"), [(4, "a\ufffd"), (2, "a")])
def test_an_unfinished_character_is_invalid_unless_the_cap_cut_it(cap, text):
    output = Output(cap, 100, merge_excess=False)
    output.feed("stdout", "a世".encode()[:3])
    output.finish(0)
    assert output.text("stdout") == text


@pytest.mark.parametrize("seed", range(20))
def test_chunks_add_up_to_the_whole_however_the_bytes_were_split(seed):
    chance = random.Random(seed)
    data = b"".join(
        chance.choices([b"a", "é".encode(), "🎉".encode(), b"\xff", b"\xe4\xb8"], k=300)
    )
    output = Output(len(data), max_chunks := chance.choice([3, 1000]), merge_excess=True)
    cuts = [0, *sorted(chance.sample(range(len(data)), 200)), len(data)]
    chunks, now_ms = [], 0
    for start, end in itertools.pairwise(cuts):
        output.feed("stdout", data[start:end])
        now_ms += chance.random()
        chunks += filter(None, [output.take("stdout", now_ms)])
    chunks += output.finish(now_ms)
    assert "".join(c.text for c in chunks) == output.text("stdout") == data.decode(errors="replace")
    assert all(before.t_ms < after.t_ms for before, after in itertools.pairwise(chunks))
    assert len(chunks) <= max_chunks + 1
    assert output.exceeded is None
