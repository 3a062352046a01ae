"""What a run says about itself, from waiting to its result."""

import base64
from dataclasses import dataclass
from typing import Literal

Verdict = Literal[
    "ok",
    "error",
    "timeout",
    "memory_limit",
    "output_limit",
    "chunk_limit",
    "killed",
    "compile_error",
    "setup_failed",
    "spawn_failed",
    "wrong_answer",
    "checker_error",
    "skipped",
    "commit_failed",
]
Reason = Literal[
    "wall_clock",
    "cpu_time",
    "file_size",
    "cancelled",
    "shutdown",
    "worker_lost",
    "host_memory",
    "backstop",
    "total_time",
]
Start = Literal["cold", "parked", "forked"]
StreamName = Literal["stdout", "stderr"]
Encoding = Literal["utf8", "base64"]
# Exact as base64 is, but never a byte behind: what is not UTF-8 becomes a lone surrogate.
OutputEncoding = Literal["utf8", "base64", "escaped"]


def to_bytes(text: str, encoding: OutputEncoding) -> bytes:
    return base64.b64decode(text) if encoding == "base64" else text.encode(errors="surrogateescape")


def to_text(data: bytes, encoding: OutputEncoding) -> str:
    errors = "surrogateescape" if encoding == "escaped" else "replace"
    return (base64.b64encode(data) if encoding == "base64" else data).decode(errors=errors)


@dataclass(frozen=True, kw_only=True, slots=True)
class Compilation:
    stdout: str
    stderr: str
    exit_code: int | None
    duration_ms: float
    cached: bool

    @property
    def diagnostics(self) -> str:
        """All that the compiler said. Some report errors on stdout."""
        return self.stdout + self.stderr


@dataclass(frozen=True, slots=True)
class File:
    path: str
    content: bytes


@dataclass(frozen=True, kw_only=True, slots=True)
class Result:
    id: str
    verdict: Verdict
    message: str
    reason: Reason | None = None
    exit_code: int | None = None
    signal: str | None = None
    stdout: str = ""
    stderr: str = ""
    truncated: bool = False
    duration_ms: float = 0
    queued_ms: float = 0
    cpu_ms: float = 0
    peak_bytes: int = 0
    oom_kills: int = 0
    pids_max_hits: int = 0
    start: Start = "cold"
    compile: Compilation | None = None
    limited_by: Literal["cgroup", "rlimit"] = "cgroup"
    saved: bool = False
    output_encoding: OutputEncoding = "utf8"
    files: tuple[File, ...] | None = None
    files_truncated: bool = False
    cases: "tuple[CaseResult, ...] | None" = None
    passed: bool | None = None
    warnings: tuple[str, ...] = ()
    """What sandbin ignored in the request, or could not check."""

    @property
    def stdout_bytes(self) -> bytes:
        return to_bytes(self.stdout, self.output_encoding)

    @property
    def stderr_bytes(self) -> bytes:
        return to_bytes(self.stderr, self.output_encoding)


@dataclass(frozen=True, kw_only=True, slots=True)
class CaseResult(Result):
    index: int


@dataclass(frozen=True, slots=True)
class Denial:
    host: str
    port: int
    reason: str


@dataclass(frozen=True, kw_only=True, slots=True)
class CommandResult(Result):
    commit: int | None  # None in a session, and if nothing could be committed
    denied: tuple[Denial, ...]
    skipped: tuple[str, ...]  # what a commit cannot hold


@dataclass(frozen=True, slots=True)
class Queued:
    position: int


@dataclass(frozen=True, slots=True)
class Started:
    pass


@dataclass(frozen=True, slots=True)
class Stats:
    t_ms: int
    mem_bytes: int
    cpu_ms: float


@dataclass(frozen=True, slots=True)
class Chunk:
    stream: StreamName
    text: str
    t_ms: int


@dataclass(frozen=True, slots=True)
class CaseFinished:
    case: CaseResult


@dataclass(frozen=True, slots=True)
class Finished:
    result: Result


Event = Queued | Started | Stats | Chunk | CaseFinished | Finished
