"""Makes results for runs that no worker will finish: cancelled while queued, or worker lost."""

import json
import time
from typing import Any, NamedTuple

from sandbin.cluster import counters
from sandbin.cluster.link import RedisLink
from sandbin.cluster.offers import placeholder_language
from sandbin.cluster.requests import unpack
from sandbin.model.events import CaseFinished, CaseResult, Chunk, Reason, Result
from sandbin.model.verdict import INTERRUPTED, SKIPPED
from sandbin.model.wire import encode, event_from_json, result_to_json

_WHY: dict[bytes, tuple[Reason, str]] = {
    b"cancelled": ("cancelled", INTERRUPTED["cancelled"].message),
    b"worker_lost": ("worker_lost", "The run's worker stopped answering."),
    b"unserved": ("worker_lost", "No worker with the run's language was there for a minute."),
}


class StoredRun(NamedTuple):
    """All that Redis has of a run."""

    id: bytes
    request: bytes | None
    created_at_ms: int
    joined_frames: bytes
    result_json: bytes | None
    why: bytes | None
    save: bytes | None

    @property
    def frames(self) -> list[bytes]:
        return list(filter(None, self.joined_frames.split(b"\n")))


def forgotten(run_id: str) -> Result:
    message = "Redis no longer has the run; its persistence may be off."
    return Result(id=run_id, verdict="killed", reason="worker_lost", message=message)


async def conclude(link: RedisLink, run_id: str) -> None:
    """Stores a `killed` result, with the output and cases that Redis has received so far.

    If several nodes do this at once, only one result is kept.
    """
    if not (found := await link.call("doomed", run_id)):
        return
    record = StoredRun(*found)
    request = unpack(record.request or b"", placeholder_language).request
    events = [event_from_json(json.loads(frame)) for frame in record.frames]
    common: dict[str, Any] = {"id": run_id, "output_encoding": request.output_encoding}
    common["files"] = () if request.collect else None
    heard = [event.case for event in events if isinstance(event, CaseFinished)]
    skipped = [
        CaseResult(**common, verdict="skipped", message=SKIPPED.message, index=n, passed=False)
        for n in range(len(heard), request.case_count)
    ]
    for stream in ("stdout", "stderr"):
        common[stream] = "".join(e.text for e in events if type(e) is Chunk and e.stream == stream)
    if request.case_count:
        common |= {"cases": (*heard, *skipped), "passed": False}
    reason, message = _WHY[record.why or b""]
    age_ms = max(0, round(time.time() * 1000) - record.created_at_ms)
    common |= {"saved": bool(record.save), "queued_ms": 0 if events else age_ms}
    result = Result(**common, verdict="killed", reason=reason, message=message)
    frames = b"\n".join(encode({"type": "case", "case": result_to_json(case)}) for case in skipped)
    counted = counters.of_one_run(request.language.name, result, age_ms)
    await link.call("conclude", run_id, frames, encode(result_to_json(result)), counted)
