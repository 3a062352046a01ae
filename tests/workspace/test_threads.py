import asyncio
import gc
import threading

import pytest

import sandbin
from sandbin.workspace.threads import Threads
from tests.support.evidence import eventually


async def test_sixteen_work_at_once_and_one_that_was_cancelled_while_waiting_never_starts():
    threads, together, done = Threads(), threading.Barrier(17, timeout=30), []
    busy = [asyncio.create_task(threads(together.wait)) for _ in range(16)]
    cancelled, last = (asyncio.create_task(threads(done.append, name)) for name in "ab")
    await asyncio.sleep(0)
    cancelled.cancel()
    together.wait()
    await asyncio.gather(*busy, last)
    threads.close()
    await threads(done.append, "after the end")
    assert done == ["b", "after the end"]


async def test_a_failure_reaches_the_caller_and_forgotten_threads_end():
    threads = Threads()
    thread = await threads(threading.current_thread)
    with pytest.raises(sandbin.StoreError, match="No such file"):
        await threads(open, "/no/such/file")
    del threads
    await asyncio.sleep(0)

    def has_ended():
        gc.collect()  # the failure's traceback is in a cycle, which the thread may still hold
        return not thread.is_alive()

    eventually(has_ended)
