"""Runs a solution and an interactor in two sandboxes, joined by two pipes.

Neither may be blamed for what the other's end does to it. So the supervisor keeps the pipes' ends
open: nobody gets SIGPIPE, and the interactor sees EOF only once the solution's end is known.
"""

import asyncio
import contextlib
import io
import os
import select
from collections.abc import Callable
from typing import NamedTuple

from sandbin._native import Attachments
from sandbin._units import KIB, MIB
from sandbin.engine.execution.monitor import Execution, Outcome
from sandbin.engine.execution.stdin import Stdin
from sandbin.engine.grading.large_files import make_pipe
from sandbin.engine.program import Program
from sandbin.engine.request import RunRequest
from sandbin.model.verdict import ENDED_BY_INTERACTOR

_EXITING_S = 1  # for an interactor that has closed its output to be reported as ended
_MAX_DISCARDED_BYTES = 64 * MIB


class Side(NamedTuple):
    program: Program
    request: RunRequest
    attachments: Attachments


def _has_no_writer(pipe: io.FileIO) -> bool:
    (events := select.poll()).register(pipe, select.POLLHUP)
    return bool(events.poll(0))


async def _discard(pipe: io.FileIO) -> None:
    """Reads what is written to a side that has ended, so that the writer can end too."""
    loop, readable, left = asyncio.get_running_loop(), asyncio.Event(), _MAX_DISCARDED_BYTES
    # Opened again, since a guest has shared the flags of the first.
    fd = os.open(f"/proc/self/fd/{pipe.fileno()}", os.O_RDONLY | os.O_NONBLOCK)
    loop.add_reader(fd, readable.set)
    try:
        while left > 0:
            await readable.wait()
            readable.clear()
            with contextlib.suppress(BlockingIOError):
                left -= max(len(os.read(fd, 64 * KIB)) or left, 4 * KIB)
    finally:
        loop.remove_reader(fd)
        os.close(fd)


class _Running:
    def __init__(
        self, side: Side, stdin: io.FileIO, stdout: io.FileIO, partner: asyncio.Barrier
    ) -> None:
        self.on_start: Callable[[], object] = lambda: None
        self._execution: Execution | None = None
        attachments = side.attachments._replace(stdin=stdin.fileno(), stdout=stdout.fileno())
        callbacks = lambda _: self.on_start(), self._on_execution
        self.task = asyncio.create_task(
            side.program.execute(side.request, Stdin(closed=True), *callbacks, attachments, partner)
        )

    def _on_execution(self, execution: Execution) -> None:
        self._execution = execution

    async def stop(self) -> Outcome:
        if self._execution:
            self._execution.stop("cancelled")
        return await self.task


async def interact(
    solution: Side, interactor: Side, accepts: Callable[[Outcome], bool]
) -> tuple[Outcome, Outcome | None]:
    """Returns the solution's outcome, and the interactor's unless the solution failed first."""
    memory_bytes = solution.request.limits.memory_bytes + interactor.request.limits.memory_bytes
    async with (
        solution.program.launcher.reserve(memory_bytes),
        contextlib.AsyncExitStack() as stack,
    ):
        questions, asking = map(stack.enter_context, make_pipe())
        answers, answering = map(stack.enter_context, make_pipe())
        both = asyncio.Barrier(2)
        solving = _Running(solution, questions, answering, both)
        judging = _Running(interactor, answers, asking, both)
        judging.on_start = asking.close  # an interactor may close its output to end the input
        tasks: list[asyncio.Task[object]] = [solving.task, judging.task]
        stack.push_async_callback(asyncio.wait, tasks)
        stack.callback(lambda: [task.cancel() for task in tasks])

        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if not judging.task.done() and solving.task.result().judgement.verdict != "ok":
            # The solution may have crashed on the EOF of an interactor that was just exiting.
            await asyncio.wait([judging.task], timeout=_EXITING_S * _has_no_writer(questions))
            if not judging.task.done():
                return solving.task.result(), None
        if not judging.task.done():
            answering.close()
            tasks.append(asyncio.create_task(_discard(questions)))
        if accepts(judged := await judging.task):
            tasks.append(asyncio.create_task(_discard(answers)))
            return await solving.task, judged
        return (await solving.stop())._replace(judgement=ENDED_BY_INTERACTOR), judged
