import copy
import random
import sys

from sandbin.service.queue import FairQueue


def test_a_position_is_the_number_of_items_that_start_first():
    chance, queue, lanes = random.Random(1), FairQueue(10_000, 10_000, 10_000), {}
    for item in range(1, 600):
        lanes[item] = chance.choice("aaaabbcdefg")
        queue.add(lanes[item], item)
        if chance.random() < 0.2:
            gone = chance.choice(list(lanes))
            queue.remove(lanes.pop(gone), gone)
        while chance.random() < 0.4 and (started := queue.take_next()):
            assert queue.position(started) is None
            del lanes[started]
        order = list(iter(copy.deepcopy(queue, {id(queue._serials): None}).take_next, None))
        assert [queue.position(each) for each in order] == list(range(len(lanes)))


def test_a_held_item_is_passed_and_keeps_its_place():
    queue = FairQueue(10, 10, 10)
    for item in "abc":
        queue.add("lane", item)
    queue.hold("a")
    assert queue.take_next() == "b"
    queue.release("a")
    assert [queue.take_next() for _ in range(3)] == ["a", "c", None]


def _lines_for_one_run(length):
    queue, lines = FairQueue(1, length, length), []
    for item in range(length):
        queue.add("ab"[item % 2], item)

    def trace(frame, event, _):
        lines.append(frame.f_lineno)
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        queue.add("a", "last")
        queue.position("last")
        queue.remove("a", queue.take_next())
        queue.remove("a", "last")
    finally:
        sys.settrace(before)
    return len(lines)


def test_a_long_queue_takes_no_more_steps_than_a_short_one():
    assert _lines_for_one_run(10_000) == _lines_for_one_run(10)
