import functools
import itertools

from sandbin.engine.sandbox.states import Event, State, next_state


def after(events):
    return functools.reduce(next_state, events, State.REQUESTED)


def test_the_spawners_report_may_come_at_any_point_among_inits():
    for from_init, state in (
        ([], State.STARTING),
        ([Event.READY], State.READY),
        ([Event.EXITED], State.ENDED),
        ([Event.READY, Event.EXITED], State.ENDED),
    ):
        for place in range(len(from_init) + 1):
            assert after([*from_init[:place], Event.SPAWNED, *from_init[place:]]) is state


def test_an_abandoned_sandbox_never_becomes_ready():
    for events in itertools.permutations(Event, 3):
        assert after([Event.GAVE_UP, *events]) is not State.READY
