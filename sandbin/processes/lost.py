"""The result of a run whose engine process died."""

from typing import Any

from sandbin.model.events import CaseResult, Result
from sandbin.model.verdict import SKIPPED


def lost_run(run_id: str, cases: int = 0) -> Result:
    skipped = tuple(
        CaseResult(id=run_id, verdict="skipped", message=SKIPPED.message, index=n, passed=False)
        for n in range(cases)
    )
    graded: dict[str, Any] = {"cases": skipped, "passed": False} if cases else {}
    message = "The engine process that had the run died."
    return Result(id=run_id, verdict="killed", reason="worker_lost", message=message, **graded)
