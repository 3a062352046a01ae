"""Every layer is up, as the host sees it, for each way that a guest starts."""

import contextlib
import errno
import os
from pathlib import Path

import pytest

import sandbin
from tests.engine.starts import STARTS, every_start, serve_every_start, waiting_guest
from tests.support.evidence import descendants, descriptors, named, status, take_name, unique_name


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve_every_start(tmp_path_factory.mktemp("layers")) as server:
        yield server


@every_start
def test_the_guest_has_its_own_namespaces(server, start):
    with waiting_guest(server, start) as first, waiting_guest(server, start) as second:
        for kind in ("user", "pid", "mnt", "net", "ipc", "uts", "cgroup"):
            spaces = {os.readlink(f"/proc/{pid}/ns/{kind}") for pid in (first, second, "self")}
            assert len(spaces) == 3


@every_start
def test_the_guest_has_no_privilege_and_only_its_three_streams(server, start):
    with waiting_guest(server, start) as pid:
        fields = status(pid)
        assert [name for name in fields if name.startswith("Cap") and int(fields[name], 16)] == []
        assert (fields["NoNewPrivs"], fields["Seccomp"]) == ("1", "2")
        assert "0" not in fields["Uid"].split() + fields["Gid"].split()
        assert fields["NSpid"].split()[-1] == "2"
        assert set(os.listdir(f"/proc/{pid}/fd")) == {"0", "1", "2"}
        assert status(fields["PPid"])["Seccomp"] == "2"


@every_start
def test_only_the_scratch_folders_are_writable(server, start):
    with waiting_guest(server, start) as pid:
        mounts = [line.split() for line in Path(f"/proc/{pid}/mounts").read_text().splitlines()]
        writable = {mount[1] for mount in mounts if mount[3].startswith("rw")}
        assert writable == {"/work", "/tmp", "/var/tmp", "/dev/shm", "/dev/pts", "/proc"}
        assert not {"home", "run"} & set(os.listdir(f"/proc/{pid}/root"))
        assert "sysfs" not in {mount[2] for mount in mounts}


@every_start
def test_the_guest_is_in_its_own_cgroup_with_its_rlimits(server, start):
    with waiting_guest(server, start) as pid:
        groups = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
        for line in groups:
            if {"", "memory", "pids", "cpu"} & set(line.split(":")[1].split(",")):
                assert "/run-" in line
        limits = Path(f"/proc/{pid}/limits").read_text().split()
        assert limits[limits.index("open") + 2 :][:2] == ["256", "256"]


@pytest.mark.needs("root")
def test_overlapping_runs_have_different_host_uids_across_servers(server, tmp_path):
    with serve_every_start(tmp_path) as other, contextlib.ExitStack() as stack:
        pids = [
            stack.enter_context(waiting_guest(one, start))
            for one in (server, other)
            for start in STARTS
        ]
        assert len({status(pid)["Uid"] for pid in pids}) == len(pids)


def sockets_of(pid):
    return {target for target in descriptors(pid) if target.startswith("socket:")}


def test_no_process_below_the_server_has_its_environment_or_descriptors(serve):
    server = serve(env={"CANARY": (canary := unique_name())})
    with waiting_guest(server, "forked"):
        before, below, checked = sockets_of(server.process.pid), set(), 0
        for pid in descendants(server.process.pid):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                assert canary.encode() not in Path(f"/proc/{pid}/environ").read_bytes()
                below |= sockets_of(pid)
                checked += 1
        # Before and after, since the server briefly holds the end that it is sending to a sandbox.
        assert not before & below & sockets_of(server.process.pid)
        assert checked > 5


def test_a_daemon_dies_with_its_sandbox_before_the_result(runner):
    name = unique_name()
    code = f"""
import os, time
ready, tell = os.pipe()
if os.fork() == 0:
    os.setsid()
    {take_name(name)["python"]}
    os.write(tell, b'.')
    time.sleep(60)
os.read(ready, 1)
"""
    assert runner.run("python", code).verdict == "ok"
    assert named(name) == []


def test_a_run_finds_nothing_of_the_one_before():
    with sandbin.Runner(pool_size=1) as runner:
        leave = "import os; [open(d + '/left', 'w') for d in ('/tmp', '/work', '/dev/shm', '/var/tmp')]; os.x = 1"
        look = "import os; print([os.listdir(d) for d in ('/tmp', '.', '/dev/shm', '/var/tmp')], hasattr(os, 'x'))"
        for _ in range(3):
            assert runner.run("python", leave).verdict == "ok"
            assert runner.run("python", look).stdout == "[[], ['main.py'], [], []] False\n"


@pytest.mark.parametrize("start", [None, "fresh"])
def test_the_guest_cannot_disturb_its_init(runner, start):
    code = """
import os, resource, signal
for number in signal.valid_signals():
    os.kill(1, number)
for attempt in (
    lambda: resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0)),
    lambda: os.setpriority(os.PRIO_PROCESS, 1, 19),
    lambda: os.sched_setscheduler(1, os.SCHED_IDLE, os.sched_param(0)),
    lambda: open('/proc/1/mem'),
    lambda: os.listdir('/proc/1/fd'),
):
    try: attempt(); print('allowed')
    except OSError: pass
raise SystemExit(5)
"""
    result = runner.run("python", code, start=start)
    assert (result.verdict, result.exit_code, result.stdout) == ("error", 5, "")


@pytest.mark.parametrize(
    ("call", "refusal"),
    [
        ("libc.unshare(0x10000000)", errno.EPERM),
        ("libc.ptrace(0, 0, 0, 0)", errno.EPERM),
        ("libc.syscall(425, 0, 0)", errno.ENOSYS),  # io_uring_setup
        ("libc.syscall(435, 0, 0)", errno.ENOSYS),  # clone3
        (
            "libc.clone(libc.getpid, ctypes.byref(ctypes.create_string_buffer(99), 64), 0x10000000, 0)",
            errno.EPERM,
        ),
        ("libc.socket(socket.AF_PACKET, socket.SOCK_DGRAM, 0)", errno.EAFNOSUPPORT),
        (
            "libc.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, 12)",
            errno.EPROTONOSUPPORT,
        ),  # netfilter
        ("libc.process_vm_readv(0, 0, 0, 0, 0, 0)", errno.EPERM),
        ("libc.personality(0x0400000)", errno.EPERM),  # READ_IMPLIES_EXEC
        ("libc.socket(socket.AF_INET, socket.SOCK_RAW, 0)", errno.EPROTONOSUPPORT),
        ("libc.socket(socket.AF_INET, socket.SOCK_STREAM, 262)", errno.EPROTONOSUPPORT),  # MPTCP
        ("libc.ioctl(0, termios.TIOCSTI, b'x')", errno.ENOTTY),
        ("libc.ioctl(0, termios.TIOCSETD, b'\\0' * 4)", errno.ENOTTY),
    ],
)
def test_the_filter_refuses_with_an_errno(runner, call, refusal):
    code = (
        "import ctypes, socket, termios; libc = ctypes.CDLL(None, use_errno=True)\n"
        f"print({call}, ctypes.get_errno())"
    )
    assert runner.run("python", code).stdout == f"-1 {refusal}\n"
