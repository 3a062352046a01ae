"""Typed bindings for the C helper. `csrc/include/wire.h` describes its processes and messages."""

import errno
import importlib
import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from sandbin._errors import HostError
from sandbin._forks import close_on_fork, no_fork

try:
    _helper = importlib.import_module("sandbin._native._helper")
except ImportError as missing:
    raise HostError(
        f"sandbin runs code only on Linux, with its native helper built ({missing})",
        "pip install --force-reinstall .  # in sandbin's source folder, with a C compiler",
    ) from None
_ffi, _lib = _helper.ffi, _helper.lib

_FOLDER = Path(__file__).parent
SPAWNER_PROGRAM = _FOLDER / "spawner"
GUEST_LIBRARIES = (_FOLDER / "live_output.so", _FOLDER / "python_guest.so", _FOLDER / "init")

_IOV_MAX = 1024
_STRINGS_OFFSET: int = _ffi.offsetof("struct sb_spawn", "strings")
_REPORT_BYTES: int = _ffi.sizeof("struct sb_report")
_COMMAND_BYTES: int = _ffi.sizeof("struct sb_command")


class Launch(IntEnum):
    ON_START = _lib.SB_LAUNCH_ON_START
    PARKED = _lib.SB_LAUNCH_PARKED
    FORKED = _lib.SB_LAUNCH_FORKED
    TEMPLATE = _lib.SB_LAUNCH_TEMPLATE
    SESSION = _lib.SB_LAUNCH_SESSION


class Purpose(IntEnum):
    RUN = _lib.SB_FOR_RUN
    WORKSPACE = _lib.SB_FOR_WORKSPACE
    IMAGE = _lib.SB_FOR_IMAGE
    UNPACKING = _lib.SB_FOR_UNPACKING


class Overlays(NamedTuple):
    """What a sandbox mounts beyond a run's folders. `sb_overlays` describes the fields."""

    purpose: Purpose = Purpose.RUN
    checkout: str = ""
    has_home: bool = False
    work_aliases: int = 0
    stacks: tuple[str, ...] = ()
    draft: str = ""
    layer_uid: int = 0
    owner: tuple[int, int] = (0, 0)
    disk: int | None = None  # a mount, which its owner closes


NO_OVERLAYS = Overlays()


class AttachedFile(NamedTuple):
    """A file that init copies into the working folder, so that it never passes through here."""

    name: str
    fd: int
    size: int


class Attachments(NamedTuple):
    """What a guest starts with beside its bundle. The caller keeps each descriptor."""

    files: Sequence[AttachedFile] = ()
    stdin: int | None = None  # in place of the sandbox's own stream
    stdout: int | None = None
    core: int | None = None  # the only one to run on

    @property
    def need_a_cold_start(self) -> bool:
        return self[1:] != (None, None, None)


NO_ATTACHMENTS = Attachments()


class ReportKind(IntEnum):
    SPAWNED = _lib.SB_SPAWNED
    READY = _lib.SB_READY
    DIED_WARMING = _lib.SB_DIED_WARMING
    EXITED = _lib.SB_EXITED
    HAS_THREADS = _lib.SB_HAS_THREADS
    SETUP_FAILED = _lib.SB_SETUP_FAILED
    SPAWN_FAILED = _lib.SB_SPAWN_FAILED


_REPORT_KINDS = {kind.value: kind for kind in ReportKind}


class CgroupFile(NamedTuple):
    hierarchy: int
    name: str
    value: str = ""


class Rlimits(NamedTuple):
    """Resource limits for a guest. 0 leaves a limit as it is."""

    file_size_bytes: int
    open_files: int
    data_bytes: int = 0
    processes: int = 0
    cpu_seconds: int = 0


class Streams(IntEnum):
    """What a session's process is connected to."""

    PIPES = _lib.SB_PIPES
    TERMINAL = _lib.SB_TERMINAL
    DUPLEX = _lib.SB_DUPLEX
    BOTH_ENDS = _lib.SB_BOTH_ENDS


class CommandLine(NamedTuple):
    """The command line sent with a start command.

    A warm guest is already running, and takes these as extra arguments and variables.
    """

    argv: Sequence[str]
    environment: Mapping[str, str] = {}
    stack_bytes: int = 0
    merge_stderr: bool = False


class Report(NamedTuple):
    kind: ReportKind
    fds: Sequence[int]
    step: str = ""
    error: int = 0
    wait_status: int = 0
    was_stopped: bool = False
    duration_ns: int = 0
    cpu_us: int = 0
    peak_bytes: int = 0


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(_ffi.errno, os.strerror(_ffi.errno))
    return result


def _c_strings(words: Sequence[str]) -> list[object]:
    return [_ffi.new("char[]", os.fsencode(word)) for word in words]


def _guest_strings(words: Sequence[str]) -> bytes:
    """Encodes NUL-terminated strings in UTF-8, the guest's encoding, whatever the host's is."""
    return "\0".join([*words, ""]).encode(errors="surrogateescape")


def _bundle_parts(files: Iterable[tuple[str, bytes, int]]) -> list[bytes]:
    parts = []
    for name, content, mode in files:
        encoded = name.encode(errors="surrogateescape")
        parts += [_ffi.buffer(_ffi.new("struct sb_file *", (len(content), mode, encoded))), content]
    return parts


def make_memory_file(name: bytes) -> int:
    """Creates a memory file, like `os.memfd_create`, which some builds of Python lack."""
    return _checked(_lib.sb_make_memory_file(name))


def _make_bundle(parts: Sequence[bytes]) -> int:
    """Returns a file in memory that holds the parts."""
    bundle = make_memory_file(b"files")
    try:
        for first in range(0, len(parts), _IOV_MAX):
            os.writev(bundle, parts[first : first + _IOV_MAX])
    except OSError:
        os.close(bundle)
        raise
    return bundle


def launch_spawner(
    mounts: Sequence[tuple[str, str, str]],
    files: Iterable[tuple[str, bytes, int]],
    requests: int,
    hierarchies: Sequence[int],
    rootless: bool,
) -> int:
    """Starts a spawner whose root has these mounts and files, and returns its pidfd."""
    words = _c_strings([str(SPAWNER_PROGRAM), *(word for entry in mounts for word in entry)])
    bundle = _make_bundle(_bundle_parts((path[1:], data, mode) for path, data, mode in files))
    try:
        return _checked(
            _lib.sb_launch_spawner(
                [*words, _ffi.NULL], requests, bundle, hierarchies, len(hierarchies), rootless
            )
        )
    finally:
        os.close(bundle)


def seal_file(fd: int) -> None:
    """Makes a memory file permanently read-only, through every descriptor."""
    _checked(_lib.sb_seal_file(fd))


def kill_process(pidfd: int) -> None:
    """Sends SIGKILL. A process that is already gone is no error."""
    if _lib.sb_kill(pidfd) < 0 and _ffi.errno != errno.ESRCH:
        _checked(-1)


def reap_process(pidfd: int) -> None:
    """Reaps a process that has ended, if it is a child of this one."""
    _lib.sb_reap(pidfd, False)


def remove_cgroups(hierarchies: Sequence[int], names: Sequence[str]) -> list[str]:
    """Removes the named cgroups, and returns the names of those that are still busy."""
    busy = _ffi.new("char[]", len(names))
    _lib.sb_remove_cgroups(hierarchies, len(hierarchies), _c_strings(names), len(names), busy)
    return [name for name, flag in zip(names, _ffi.buffer(busy)[:], strict=True) if flag]


class SpawnRequest:
    """A request to a spawner. It is encoded once, and can be sent for any number of sandboxes."""

    def __init__(
        self,
        launch: Launch,
        argv: Sequence[str],
        environment: Mapping[str, str],
        *,
        stack_bytes: int,
        scratch_bytes: int = 0,
        scratch_inodes: int = 0,
        scratch_binds: Sequence[str] = (),
        overlays: Overlays = NO_OVERLAYS,
        tracing: bool = False,
        has_fixed_cores: bool = False,
        takes_stdin_file: bool = False,
        has_terminal: bool = False,
        hierarchy_count: int = 0,
        settings: Sequence[CgroupFile] = (),
        counters: Sequence[CgroupFile] = (),
    ) -> None:
        words = [*argv, *(f"{name}={value}" for name, value in environment.items()), *scratch_binds]
        words += overlays.stacks
        strings = _guest_strings(words)
        if len(strings) > _lib.SB_STRINGS_BYTES or len(words) > _lib.SB_MAX_STRINGS:
            raise OSError(errno.E2BIG, os.strerror(errno.E2BIG))
        self._size = _STRINGS_OFFSET + len(strings)
        self._message = _ffi.new(
            "struct sb_spawn *",
            {
                "launch": launch,
                "scratch_bytes": scratch_bytes,
                "scratch_inodes": scratch_inodes,
                "stack_bytes": stack_bytes,
                "overlays": {
                    "purpose": overlays.purpose,
                    "has_disk": overlays.disk is not None,
                    "has_home": overlays.has_home,
                    "work_aliases": overlays.work_aliases,
                    "layer_uid": overlays.layer_uid,
                    "owner_uid": overlays.owner[0],
                    "owner_gid": overlays.owner[1],
                    "checkout": overlays.checkout.encode(),
                    "draft": overlays.draft.encode(),
                },
                "tracing": tracing,
                "has_fixed_cores": has_fixed_cores,
                "takes_stdin_file": takes_stdin_file,
                "has_terminal": has_terminal,
                "hierarchy_count": hierarchy_count,
                "setting_count": len(settings),
                "counter_count": len(counters),
                "settings": [(n, name.encode(), value.encode()) for n, name, value in settings],
                "counters": [(n, name.encode(), b"") for n, name, _ in counters],
                "argument_count": len(argv),
                "variable_count": len(environment),
                "scratch_bind_count": len(scratch_binds),
                "stack_count": len(overlays.stacks),
                "strings": strings,
            },
        )

    def send(self, spawner: int, fds: Sequence[int], cgroup: str = "", host_uid: int = 0) -> None:
        self._message.cgroup_name = cgroup.encode()
        self._message.host_uid = host_uid
        _checked(_lib.sb_send(spawner, self._message, self._size, fds, len(fds)))


class ReportReader:
    """Reads reports from native processes. It reuses its buffers, so use one per thread."""

    def __init__(self) -> None:
        self._report = _ffi.new("struct sb_report *")
        self._received = _ffi.new("struct sb_descriptors *")

    def read(self, channel: int) -> Report | None:
        """Returns the next report, or None once the other end is closed.

        Raises BlockingIOError if no report is waiting.
        """
        report, received = self._report, self._received
        with no_fork:
            if not _checked(_lib.sb_receive(channel, report, _REPORT_BYTES, received, False)):
                return None
            fds = [close_on_fork(fd) for fd in _ffi.unpack(received.fds, received.count)]
        kind = _REPORT_KINDS[report.kind]
        if kind is ReportKind.EXITED:
            return Report(
                kind,
                fds,
                wait_status=report.wait_status,
                was_stopped=bool(report.was_stopped),
                duration_ns=report.duration_ns,
                cpu_us=report.cpu_us,
                peak_bytes=report.peak_bytes,
            )
        if fds:
            return Report(kind, fds)
        return Report(kind, (), _ffi.string(report.step).decode(errors="replace"), report.error)


def send_start(
    control: int,
    rlimits: Rlimits,
    files: Sequence[tuple[str, bytes, int]],
    line: CommandLine | None,
    *,
    wall_clock_ms: int,
    stdin_is_file: bool,
    attachments: Attachments = NO_ATTACHMENTS,
) -> None:
    command = _ffi.new("struct sb_command *", (_lib.SB_START, rlimits, wall_clock_ms))
    command.stdin_is_file = stdin_is_file
    parts = []
    if line:
        words = [*line.argv, *(f"{name}={value}" for name, value in line.environment.items())]
        parts.append(strings := _guest_strings(words))
        command.argument_count, command.variable_count = len(line.argv), len(line.environment)
        command.strings_bytes, command.stack_bytes = len(strings), line.stack_bytes
        command.merge_stderr = line.merge_stderr
    parts += _bundle_parts(files)
    fds = []
    if attachments is not NO_ATTACHMENTS:
        attached, stdin, stdout, core = attachments
        command.has_stdin, command.has_stdout = stdin is not None, stdout is not None
        command.core = 0 if core is None else core + 1
        fds = [fd for fd in (stdin, stdout) if fd is not None] + [file.fd for file in attached]
        for name, _, size in attached:
            header = size, stat.S_IFIFO | 0o644, name.encode()
            parts.append(_ffi.buffer(_ffi.new("struct sb_file *", header)))
    bundle = _make_bundle(parts)
    try:
        _checked(_lib.sb_send(control, command, _COMMAND_BYTES, (bundle, *fds), 1 + len(fds)))
    finally:
        os.close(bundle)


def send_stop(control: int) -> None:
    command = _ffi.new("struct sb_command *", (_lib.SB_STOP,))
    _checked(_lib.sb_send(control, command, _COMMAND_BYTES, _ffi.NULL, 0))


def send_signal(control: int, number: int) -> None:
    command = _ffi.new("struct sb_command *", {"kind": _lib.SB_SIGNAL, "signal": number})
    _checked(_lib.sb_send(control, command, _COMMAND_BYTES, _ffi.NULL, 0))


def send_deadline(control: int, after_ms: int) -> None:
    command = _ffi.new("struct sb_command *", {"kind": _lib.SB_DEADLINE, "wall_clock_ms": after_ms})
    _checked(_lib.sb_send(control, command, _COMMAND_BYTES, _ffi.NULL, 0))


def ask_for_socket(control: int, channel: int) -> None:
    command = _ffi.new("struct sb_command *", (_lib.SB_SOCKET,))
    _checked(_lib.sb_send(control, command, _COMMAND_BYTES, (channel,), 1))


def ask_for_process(control: int, channel: int, *, streams: Streams) -> None:
    command = _ffi.new("struct sb_command *", {"kind": _lib.SB_PROCESS, "streams": streams})
    _checked(_lib.sb_send(control, command, _COMMAND_BYTES, (channel,), 1))


def resize_scratch(settings: int, size_bytes: int, inodes: int) -> None:
    _checked(_lib.sb_resize_scratch(settings, size_bytes, inodes))


def mount_disk(file: int) -> int:
    """Mounts the ext4 file system in `file`, and returns the mount. It blocks."""
    return _checked(_lib.sb_mount_disk(file))


def sync_disk(fd: int) -> None:
    """Raises OSError if a write to the file system that `fd` is on was lost. It blocks."""
    _checked(_lib.sb_sync_disk(fd))


def return_large_blocks() -> None:
    _lib.sb_return_large_blocks()
