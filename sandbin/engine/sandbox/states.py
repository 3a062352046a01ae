"""The states of a sandbox, and the events that move it between them. No I/O.

The usual way is REQUESTED, STARTING, READY, ENDED and GONE. But two processes report on one socket:
the spawner says that it made init, and init says that it is ready or that the guest has exited.
Init's report may come first, and is then held in a state of its own until the spawner's arrives,
since only that one carries the pidfd and the cgroup's counters.
"""

from enum import Enum, auto


class State(Enum):
    REQUESTED = auto()  # nobody has reported yet
    READY_EARLY = auto()
    EXITED_EARLY = auto()
    ABANDONED = auto()  # the spawner is stuck, though it may yet make the sandbox
    STARTING = auto()  # init is setting up, or an interpreter is warming up
    READY = auto()  # it waits for a program, or runs one
    ENDED = auto()  # the guest has exited; init waits to be killed
    GONE = auto()  # no process is left


class Event(Enum):
    SPAWNED = auto()
    READY = auto()
    EXITED = auto()
    GAVE_UP = auto()
    PROCESSES_GONE = auto()


# An event that is not listed for a state changes nothing.
_TRANSITIONS = {
    State.REQUESTED: {
        Event.SPAWNED: State.STARTING,
        Event.READY: State.READY_EARLY,
        Event.EXITED: State.EXITED_EARLY,
        Event.GAVE_UP: State.ABANDONED,
    },
    State.READY_EARLY: {
        Event.SPAWNED: State.READY,
        Event.EXITED: State.EXITED_EARLY,
        Event.GAVE_UP: State.ABANDONED,
    },
    State.EXITED_EARLY: {Event.SPAWNED: State.ENDED, Event.GAVE_UP: State.ABANDONED},
    State.ABANDONED: {Event.SPAWNED: State.ENDED},
    State.STARTING: {Event.READY: State.READY, Event.EXITED: State.ENDED},
    State.READY: {Event.EXITED: State.ENDED},
    State.ENDED: {},
    State.GONE: {},
}

KILLABLE = frozenset({State.STARTING, State.READY, State.ENDED})  # the spawner has reported
OVER = frozenset({State.ABANDONED, State.ENDED, State.GONE})  # it will run nothing more


def next_state(state: State, event: Event) -> State:
    """Returns the state after `event`. A sandbox's processes can go away in any state."""
    if event is Event.PROCESSES_GONE:
        return State.GONE
    return _TRANSITIONS[state].get(event, state)
