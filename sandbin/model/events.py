"""The events and the result of a run."""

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
    "heap",
    "cancelled",
    "shutdown",
    "worker_lost",
    "host_memory",
    "backstop",
    "total_time",
]
Start = Literal["cold", "parked", "forked"]
Comparison = Literal["trimmed", "exact", "tokens", "floats"]
Protocol = Literal["testlib", "icpc"]  # how a checker is called, and how it answers
StreamName = Literal["stdout", "stderr"]
Encoding = Literal["utf8", "base64"]
# "escaped" turns each byte that is not UTF-8 into a lone surrogate. It is lossless like base64,
# but never holds bytes back to fill a group of three.
OutputEncoding = Literal["utf8", "base64", "escaped"]


def to_bytes(text: str, encoding: OutputEncoding) -> bytes:
    return base64.b64decode(text) if encoding == "base64" else text.encode(errors="surrogateescape")


def to_text(data: bytes, encoding: OutputEncoding) -> str:
    errors = "surrogateescape" if encoding == "escaped" else "replace"
    return (base64.b64encode(data) if encoding == "base64" else data).decode(errors=errors)


@dataclass(frozen=True, kw_only=True, slots=True)
class Compilation:
    """What the compiler did, for a run in a compiled language."""

    stdout: str
    """The compiler's standard output."""
    stderr: str
    """The compiler's standard error."""
    exit_code: int | None
    """The compiler's exit code, or None if it did not exit normally."""
    duration_ms: float
    """How long compiling took."""
    cached: bool
    """Whether the program came from the compile cache."""

    @property
    def diagnostics(self) -> str:
        """The compiler's stdout and stderr together. Some compilers report errors on stdout."""
        return self.stdout + self.stderr


@dataclass(frozen=True, slots=True)
class File:
    """A file that a run returned because it matched `collect`."""

    path: str
    """Its path, relative to the working folder."""
    content: bytes
    """Its bytes."""


@dataclass(frozen=True, kw_only=True, slots=True)
class GroupResult:
    """How a group of test cases went."""

    name: str
    """The group's name."""
    passed: bool
    """Whether every case in it passed."""
    score: float | None
    """The points that it got, or None if the problem gives no points."""
    max_score: float | None
    """The most points that it could have got, or None if there is no bound."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Result:
    """How a run ended, with its output and the resources that it used."""

    id: str
    """The run's id."""
    verdict: Verdict
    """How it ended. `ok` means exit code 0 or, with `cases`, that all of them passed."""
    message: str
    """How it ended, as a sentence for people."""
    reason: Reason | None = None
    """More detail for some verdicts, such as which clock caused a `timeout`."""
    exit_code: int | None = None
    """The exit code, or None if a signal ended the program or it never ran."""
    signal: str | None = None
    """The name of the signal that ended the program, such as "SIGSEGV", or None."""
    stdout: str = ""
    """Its standard output, in `output_encoding`. Output from before a kill is kept."""
    stderr: str = ""
    """Its standard error, in `output_encoding`. After `compile_error`, the compiler's output."""
    truncated: bool = False
    """Whether some of the output was cut off."""
    duration_ms: float = 0
    """How long the program ran, without queueing and compiling."""
    queued_ms: float = 0
    """How long the run waited before it started."""
    cpu_ms: float = 0
    """The CPU time of all its processes."""
    peak_bytes: int = 0
    """The most memory that it used at once."""
    oom_kills: int = 0
    """How many of its processes the kernel killed for lack of memory."""
    pids_max_hits: int = 0
    """How often the `pids` limit refused a new process or thread."""
    start: Start = "cold"
    """How the sandbox started: built for this run (`cold`), prepared ahead of time (`parked`), or
    forked from a running interpreter (`forked`).
    """
    compile: Compilation | None = None
    """What the compiler did, or None if the language is not compiled."""
    limited_by: Literal["cgroup", "rlimit"] = "cgroup"
    """What enforced the limits: `cgroup`, or the weaker `rlimit` on a host without cgroups."""
    saved: bool = False
    """Whether the server wrote a permalink."""
    output_encoding: OutputEncoding = "utf8"
    """How `stdout` and `stderr` are encoded. In `utf8`, invalid bytes become U+FFFD."""
    files: tuple[File, ...] | None = None
    """The files that matched `collect`, or None if it was not given."""
    files_truncated: bool = False
    """Whether a file that matched `collect` may have been left out."""
    cases: "tuple[CaseResult, ...] | None" = None
    """The result of each test case, in order, or None if there were no `cases`."""
    passed: bool | None = None
    """Whether every test case passed (in a `CaseResult`, this one). None without `cases`."""
    warnings: tuple[str, ...] = ()
    """What sandbin ignored in the request, or could not check."""
    score: float | None = None
    """The points that it got. None unless the cases have groups or scores."""
    max_score: float | None = None
    """The most points that it could have got, or None if there is no bound."""
    groups: tuple[GroupResult, ...] | None = None
    """The result of each group of cases, or None if there are no groups."""
    problem: str | None = None
    """The stored problem that judged it, if one did."""
    problem_version: str | None = None
    """Which version of that problem judged it."""

    @property
    def stdout_bytes(self) -> bytes:
        """`stdout` as bytes. They are exact unless `output_encoding` is `utf8`."""
        return to_bytes(self.stdout, self.output_encoding)

    @property
    def stderr_bytes(self) -> bytes:
        """`stderr` as bytes. They are exact unless `output_encoding` is `utf8`."""
        return to_bytes(self.stderr, self.output_encoding)


@dataclass(frozen=True, kw_only=True, slots=True)
class CaseResult(Result):
    """The result of one test case. A wrong output has the verdict `ok`, with `passed` False."""

    index: int
    """The case's position in `cases`, from 0."""
    name: str | None = None
    """The case's name, if it has one."""
    group: str | None = None
    """The name of its group, if it is in one."""


@dataclass(frozen=True, slots=True)
class Denial:
    """A network request that the sandbox's proxy refused, or sent without its credential."""

    host: str
    """The host that the program asked for."""
    port: int
    """The port that the program asked for."""
    reason: str
    """One of `policy`, `address`, `certificate`, `host` (the request named another host) and
    `credential` (the request went on without one).
    """


@dataclass(frozen=True, kw_only=True, slots=True)
class CommandResult(Result):
    """The result of a command in a workspace."""

    commit: int | None = None
    """The commit that has its changes. None in a session, or if nothing could be committed."""
    denied: tuple[Denial, ...] = ()
    """The network requests that were refused."""
    skipped: tuple[str, ...] = ()
    """Paths that a commit cannot hold, such as FIFOs and sockets."""


@dataclass(frozen=True, slots=True)
class Queued:
    """Event: the run is waiting on a server. It is sent again when the run moves up."""

    position: int
    """How many runs are waiting ahead of it."""


@dataclass(frozen=True, slots=True)
class Started:
    """Event: the program has started."""


@dataclass(frozen=True, slots=True)
class Stats:
    """Event: a sample of the run's resource use, taken every 50 ms."""

    t_ms: int
    """The time since the program started."""
    mem_bytes: int
    """The memory in use."""
    cpu_ms: float
    """The CPU time used so far."""


@dataclass(frozen=True, slots=True)
class Chunk:
    """Event: the program wrote output. A line may arrive in several chunks."""

    stream: StreamName
    """Which stream it wrote to: `stdout` or `stderr`."""
    text: str
    """The output, in the run's `output_encoding`."""
    t_ms: int
    """The time since the program started."""


@dataclass(frozen=True, slots=True)
class CaseFinished:
    """Event: a test case has been judged. Cases are reported in order."""

    case: CaseResult
    """The case's result."""


@dataclass(frozen=True, slots=True)
class Finished:
    """Event: the run has ended. This is always the last event."""

    result: Result
    """The run's result."""


Event = Queued | Started | Stats | Chunk | CaseFinished | Finished
"""Any event that a run's stream yields."""
