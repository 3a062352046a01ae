"""`sandbin`, with each run replaced by a short sleep that prints the run's code.

A small machine cannot start enough sandboxes to keep Redis or a coordinator busy. With this in
place of the engine, all that they see is still real.
"""

import asyncio
import sys
from unittest import mock

from sandbin._command import COMMAND
from sandbin.cli.main import main
from sandbin.engine.execution.monitor import Outcome
from sandbin.engine.run import Run
from sandbin.model.events import Chunk, Started
from sandbin.model.verdict import Judgement

_RUN_MS = 4
OWN_COMMAND = [sys.executable, "-m", "bench.support.without_sandboxes"]


async def _echo(run: Run) -> Outcome:
    run._emit(Started())
    await asyncio.sleep(_RUN_MS / 1000)
    run._emit(Chunk("stdout", run.request.code, _RUN_MS))
    judgement = Judgement("ok", None, "Exited with code 0.")
    return Outcome(judgement, stdout=run.request.code, duration_ms=_RUN_MS)


if __name__ == "__main__":
    COMMAND[:] = OWN_COMMAND  # for engine processes
    with mock.patch.object(Run, "_build_and_execute", _echo):
        raise SystemExit(main())
