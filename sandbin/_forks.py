"""Keeps sandbin's descriptors out of the children that its host program forks.

An idle child holding the write end of a guest's stdin would keep the guest from seeing EOF, and one
holding a lock or a scratch folder would keep those alive. Linux has no close-on-fork flag, so we
mark such a file with F_SETSIG, using a signal that is never sent. After a fork, the child closes
every marked file.
"""

import contextlib
import os
import sys
import threading

_MARK = 61

# Hold this lock from creating a descriptor until it is marked.
no_fork = threading.RLock()

if sys.platform == "linux":
    import fcntl

    def _close_marked() -> None:
        no_fork.release()
        with contextlib.suppress(OSError), open(os.devnull, "rb", 0) as nothing:
            for fd in map(int, os.listdir("/proc/self/fd")):
                with contextlib.suppress(OSError):
                    if fcntl.fcntl(fd, fcntl.F_GETSIG) == _MARK:
                        # The number stays taken, since the child's copy of an object may close it.
                        os.dup2(nothing.fileno(), fd, inheritable=False)

    os.register_at_fork(
        before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_close_marked
    )


def close_on_fork(fd: int) -> int:
    """Marks an open file so that no child of `os.fork` keeps it, and returns the descriptor."""
    if sys.platform == "linux":
        fcntl.fcntl(fd, fcntl.F_SETSIG, _MARK)
    return fd
