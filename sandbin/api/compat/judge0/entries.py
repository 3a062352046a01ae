"""Stores submissions by token, and formats their fields as Judge0 does."""

import asyncio
import copy
import json
import time
from collections import OrderedDict
from collections.abc import Sequence
from datetime import UTC, datetime

from sandbin._units import KIB
from sandbin.api.compat.judge0.multi_file import MULTI_FILE
from sandbin.api.compat.judge0.reader import ECHOED, LIMITS, NO_EFFECT, Judge0Submission
from sandbin.engine.grading.comparison import Rule, difference
from sandbin.engine.languages.catalog import Language
from sandbin.model.events import Event, Result, Started, to_bytes, to_text
from sandbin.model.verdict import signal_number
from sandbin.model.wire import Json, encode, result_from_json
from sandbin.service.backend import RunBackend, RunMetadata, Siblings

STATUSES = dict(
    enumerate(
        [
            "In Queue",
            "Processing",
            "Accepted",
            "Wrong Answer",
            "Time Limit Exceeded",
            "Compilation Error",
            *(
                f"Runtime Error ({kind})"
                for kind in ("SIGSEGV", "SIGXFSZ", "SIGFPE", "SIGABRT", "NZEC", "Other")
            ),
            "Internal Error",
            "Exec Format Error",
        ],
        start=1,
    )
)
DEFAULT_FIELDS = (
    "token",
    "time",
    "memory",
    "stdout",
    "stderr",
    "compile_output",
    "message",
    "status",
)
# Judge0's SDK fails on any field added after version 1.13.1.
ALL_FIELDS = (
    *DEFAULT_FIELDS,
    *LIMITS,
    *NO_EFFECT,
    *ECHOED,
    "cpu_extra_time",
    "redirect_stderr_to_stdout",
    "enable_network",
    "source_code",
    "stdin",
    "expected_output",
    "language",
    "language_id",
    "status_id",
    "exit_code",
    "exit_signal",
    "wall_time",
    "created_at",
    "finished_at",
)
_SIGNAL_STATUSES = {"SIGSEGV": 7, "SIGXFSZ": 8, "SIGFPE": 9, "SIGABRT": 10}
_TITLES = {
    "node": "JavaScript (Node.js {})",
    "cpp": "C++ (GCC {})",
    "c": "C (GCC {})",
    "java": "Java (OpenJDK {})",
    "typescript": "TypeScript ({})",
    "csharp": "C# (Mono {})",
    "php": "PHP ({})",
    "pypy": "Python {} (PyPy)",
    "sql": "SQL (SQLite {})",
    "haskell": "Haskell (GHC {})",
    "ocaml": "OCaml ({})",
    "pascal": "Pascal (FPC {})",
    "fortran": "Fortran (GFortran {})",
    "d": "D (GDC {})",
    "lisp": "Common Lisp (SBCL {})",
    MULTI_FILE: "Multi-file program",
}
_LIFETIME_S = 3600
_ENTRY_BYTES = 4 * KIB


def title_of(language: Language, *, with_version: bool = True) -> str:
    title = _TITLES.get(language.name) or f"{language.name.capitalize()} ({{}})"
    if with_version:
        return title.replace("{}", language.version or "?")
    return title.replace(" ({})", "").replace(" {}", "")


def _stamp(at_s: float) -> str:
    return (
        datetime.fromtimestamp(at_s, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    )


def _ending(result: Result) -> tuple[int, str | None]:
    match result.verdict:
        case "ok":
            return 3, " ".join(result.warnings) or None
        case "timeout":
            return 5, "Time limit exceeded" + (
                " (wall clock)" if result.reason == "wall_clock" else ""
            )
        case "compile_error":
            return 6, None
        case "output_limit":
            return 8, result.message
        case "memory_limit":
            return 12, result.message
        case "error" if result.signal:
            return _SIGNAL_STATUSES.get(
                result.signal, 12
            ), f"Caught fatal signal {signal_number(result.signal)}"
        case "error":
            return 11, f"Exited with error status {result.exit_code}"
    return 13, result.message


def outcome_of(result: Result, expected: bytes | None, file_bytes: int) -> Json:
    """Converts a result to Judge0's fields. This can be slow for a large output."""
    status, message = _ending(result)
    stdout, stderr, compiled = result.stdout_bytes, result.stderr_bytes, result.compile
    if result.duration_ms and max(len(stdout), len(stderr)) > file_bytes:
        status, message = 8, "The output passed max_file_size."
    if status == 3 and expected is not None and difference(stdout, expected, Rule("trimmed")):
        status = 4
    detail = compiled.diagnostics if compiled else ""
    if status == 6 and compiled and not compiled.exit_code:
        detail += result.message
    fields: Json = {
        "status_id": status,
        "message": message and message.encode(),
        "compile_output": detail.encode() or None,
    }
    if result.duration_ms:
        fields |= {
            "stdout": stdout or None,
            "stderr": stderr or None,
            "time": f"{result.cpu_ms / 1000:.3f}",
            "wall_time": f"{result.duration_ms / 1000:.3f}",
            "memory": result.peak_bytes // KIB,
            "exit_code": result.exit_code or 0,
            "exit_signal": signal_number(result.signal) if result.signal else None,
        }
    return fields


class Judge0Record:
    def __init__(self, token: str, submission: Judge0Submission) -> None:
        request = submission.request
        limits = {
            field: (getattr(request.limits, name) or 0) / unit
            for field, (name, unit) in LIMITS.items()
        }
        source = request.code.encode(errors="surrogateescape")
        self.token = token
        self._fields: Json = {
            **{k: str(v) if "time" in k else int(v) for k, v in limits.items()},
            "enable_network": False,
            **submission.echoed,
            "created_at": _stamp(time.time()),
            "token": token,
            "status_id": 1,
            "source_code": None if request.language.name == MULTI_FILE else source,
            "stdin": request.stdin or None,
            "expected_output": submission.expected,
            "language_id": submission.language_id,
            "language": {"id": submission.language_id, "name": title_of(request.language)},
            "redirect_stderr_to_stdout": request.merge_stderr,
            "cpu_extra_time": "0.0",
            "file_bytes": request.limits.file_size_bytes,
        }

    @property
    def status_id(self) -> int:
        return int(self._fields["status_id"])

    def size(self) -> int:
        return _ENTRY_BYTES + sum(
            len(v) for v in self._fields.values() if isinstance(v, str | bytes)
        )

    def on_event(self, event: Event) -> None:
        if isinstance(event, Started):
            self._fields["status_id"] = 2

    def finish(self, outcome: Json, at_s: float) -> None:
        self._fields |= outcome | {"finished_at": _stamp(at_s)}

    def pack(self) -> bytes:
        fields = self._fields
        binary = {name: to_text(v, "base64") for name, v in fields.items() if isinstance(v, bytes)}
        return encode([{name: fields[name] for name in fields.keys() - binary}, binary])

    @classmethod
    def unpack(cls, stored: RunMetadata) -> "Judge0Record":
        """Rebuilds a record from what a cluster stored. Like `outcome_of`, it can be slow."""
        record, (plain, binary) = cls.__new__(cls), json.loads(stored.attachment)
        fields = plain | {name: to_bytes(text, "base64") for name, text in binary.items()}
        record.token, record._fields = fields["token"], fields
        if stored.result_json:
            result = result_from_json(json.loads(stored.result_json))
            outcome = outcome_of(result, fields["expected_output"], fields["file_bytes"])
            record.finish(outcome, stored.finished_at_ms / 1000)
        elif stored.has_started:
            record.on_event(Started())
        return record

    @classmethod
    def of_lost_run(cls, result: Result) -> "Judge0Record":
        """Returns what can be said of a submission whose record died with its process."""
        record = cls.__new__(cls)
        record.token, record._fields = result.id, {"token": result.id}
        record.finish(outcome_of(result, None, 0), time.time())
        return record

    def with_only(self, names: Sequence[str]) -> "Judge0Record":
        record = copy.copy(self)
        record._fields = {name: self._fields.get(name) for name in (*names, "status_id")}
        return record

    def to_json(self, names: Sequence[str], *, base64: bool) -> Json:
        """Returns the named fields as JSON.

        Raises UnicodeDecodeError if `base64` is false and a field is not valid UTF-8.
        """
        status = {"id": self.status_id, "description": STATUSES[self.status_id]}
        chosen = {name: status if name == "status" else self._fields.get(name) for name in names}
        for name, value in chosen.items():
            if isinstance(value, bytes):
                chosen[name] = to_text(value, "base64") if base64 else value.decode()
        return chosen


class Judge0Records:
    """Keeps records in memory, and evicts the oldest finished ones first.

    The queue already limits the number of unfinished ones.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._live: dict[str, Judge0Record] = {}
        self._finished: OrderedDict[str, tuple[float, Judge0Record]] = OrderedDict()
        self._bytes = 0

    def add(self, record: Judge0Record) -> None:
        self._live[record.token] = record

    def retire(self, record: Judge0Record) -> None:
        now, size = time.monotonic(), record.size()
        while self._finished:
            token, (expires, _) = next(iter(self._finished.items()))
            if expires > now and self._bytes + size <= self._max_bytes:
                break
            self._drop(token)
        self._finished[record.token] = now + _LIFETIME_S, record
        self._bytes += size
        self._live.pop(record.token, None)

    def _drop(self, token: str) -> None:
        self._bytes -= self._finished.pop(token)[1].size()

    async def delete(self, token: str) -> None:
        if token in self._finished:
            self._drop(token)

    async def find(self, token: str) -> Judge0Record | None:
        expires, record = self._finished.get(token, (0, None))
        return record if expires > time.monotonic() else self._live.get(token)

    async def find_fields(self, token: str, names: Sequence[str]) -> Judge0Record | None:
        """Like `find`, for one token among several. The record may have only the named fields."""
        return await self.find(token)


class SiblingJudge0Records(Judge0Records):
    """Keeps each record in the engine process that ran it."""

    def __init__(self, max_bytes: int, siblings: Siblings) -> None:
        super().__init__(max_bytes)
        self._siblings = siblings
        siblings.answer("find submission", self.find_fields)

    def retire(self, record: Judge0Record) -> None:
        super().retire(record)
        self._siblings.stay_for(_LIFETIME_S)

    async def find(self, token: str) -> Judge0Record | None:
        self._siblings.check_here(token)
        if lost := self._siblings.lost_result(token):
            return Judge0Record.of_lost_run(lost)
        return await super().find(token)

    async def find_fields(self, token: str, names: Sequence[str]) -> Judge0Record | None:
        if not self._siblings.is_elsewhere(token):
            return (record := await self.find(token)) and record.with_only(names)
        found: Judge0Record | None = await self._siblings.ask_owner("find submission", token, names)
        return found


class SharedJudge0Records(Judge0Records):
    """Stores each record as its run's attachment, so that any front end can read it."""

    def __init__(self, service: RunBackend) -> None:
        self._service = service

    def add(self, record: Judge0Record) -> None:
        """Does nothing: the record was stored when its run was submitted."""

    def retire(self, record: Judge0Record) -> None:
        """Does nothing: the run's stored result shows that it has finished."""

    async def delete(self, token: str) -> None:
        await self._service.delete_attachment(token)

    async def find(self, token: str) -> Judge0Record | None:
        stored = await self._service.metadata(token)
        return await asyncio.to_thread(Judge0Record.unpack, stored) if stored else None
