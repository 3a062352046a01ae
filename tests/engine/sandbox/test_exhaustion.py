"""Hostile guests end with the right verdict and leave nothing, while a neighbour's run stays right."""

import asyncio
from pathlib import Path

import pytest

import sandbin
from tests.engine.starts import STARTS, every_start
from tests.support.evidence import eventually, named, take_name, unique_name

MIB = 1 << 20
LIMITS = {"memory_bytes": 64 * MIB, "wall_clock_ms": 1500, "pids": 24}
FULL = "No space left on device"

# The program, the verdicts that it may earn, and what its error says.
ATTACKS = {
    "forks": (
        "while True:\n try: os.fork()\n except OSError: pass",
        {"timeout", "memory_limit"},
        "",
    ),
    "threads": (
        "while True: threading.Thread(target=time.sleep, args=[99], daemon=True).start()",
        {"error"},
        "can't start new thread",
    ),
    "memory": ("held = []\nwhile True: held.append(b'x' * 2**20)", {"memory_limit"}, ""),
    "memory in memfds": (
        "while True: os.write(os.memfd_create('m'), bytes(2**23))",
        {"memory_limit"},
        "",
    ),
    "memory in System V segments": (
        "c = ctypes.CDLL(None); c.shmat.restype = ctypes.c_void_p\nwhile True:\n"
        " at = c.shmat(c.shmget(0, 2**22, 0o1600), 0, 0); ctypes.memset(at, 1, 2**22); c.shmdt(ctypes.c_void_p(at))",
        {"memory_limit"},
        "",
    ),
    "tmpfs": (
        "for n in range(999): open(f'/tmp/{n}', 'wb', 0).write(bytes(2**20))",
        {"error"},
        FULL,
    ),
    "inodes": ("for n in range(10**6): os.mknod(f'/dev/shm/{n}')", {"error"}, FULL),
    "descriptors": ("while True: os.dup(0)", {"error"}, "Too many open files"),
    "pipe buffers": (
        "while True:\n r, w = os.pipe(); os.write(w, bytes(2**16)); os.close(w)\n"
        " if r > 200 and not os.fork(): os.closerange(3, 256)\n elif r > 200: time.sleep(99)",
        {"memory_limit", "timeout"},  # the user's quota of pipe pages may come first, and block it
        "",
    ),
    "output": ("while True: os.write(2, bytes(2**16))", {"output_limit"}, ""),
    "closed pipes": ("os.closerange(0, 3); time.sleep(99)", {"timeout"}, ""),
    "stopped": ("os.killpg(0, signal.SIGSTOP)", {"timeout"}, ""),
    "ignored signals": (
        "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\nwhile True: pass",
        {"timeout"},
        "",
    ),
    "signals at init": (
        "while True: os.kill(1, signal.SIGCHLD); os.kill(1, signal.SIGRTMIN)",
        {"timeout"},
        "",
    ),
    "a daemon": (
        "if not os.fork():\n os.setsid(); os.fork() and os._exit(0); time.sleep(99)\nos.wait()",
        {"ok"},
        "",
    ),
    "a daemon that keeps forking": (
        "if os.fork(): time.sleep(0.3); os._exit(0)\nwhile True: os.fork() and os._exit(0)",
        {"ok"},
        "",
    ),
    "stdout locked by splice": (
        "a, b = socket.socketpair(); print('x'); signal.alarm(9); os.splice(a.fileno(), 1, 9)",
        {"error"},
        "Invalid argument",
    ),
    "stdout locked by sendfile": (
        "a, b = socket.socketpair(); print('x'); signal.alarm(9); os.sendfile(1, a.fileno(), None, 9)",
        {"error"},
        "Invalid argument",
    ),
    "stdout locked by sendfile with an offset": (
        "a, b = socket.socketpair(); print('x'); signal.alarm(9); os.sendfile(1, a.fileno(), 0, 9)",
        {"error"},
        "Illegal seek",
    ),
    "unread stdin": ("time.sleep(99)", {"timeout"}, ""),
}
COMPILERS_END = {
    "ok": "made no file",
    "error": "exited with code 1",
    "timeout": "timed out",
    "memory_limit": "of memory",
    "output_limit": "of output",
}
IMPORTS = "import ctypes, os, signal, socket, threading, time\n"


@pytest.fixture(scope="module")
def runner():
    executed = {"like": "python", "warm": "none", "env": {"PYTHONPATH": ""}}
    compiling = executed | {
        "compile": ["{program}", "{source}"],
        "compile_limits": LIMITS | {"tmpfs_bytes": "32M", "open_files": 256},
    }
    with sandbin.Runner(languages={"executed": executed, "compiling": compiling}) as runner:
        yield runner


async def finish(stream):
    return [event async for event in stream][-1].result


@every_start
@pytest.mark.parametrize("attack", ATTACKS)
async def test_an_attack_harms_only_itself(runner, attack, start):
    code, verdicts, said = ATTACKS[attack]
    name = unique_name()
    language, options = STARTS[start]
    code = IMPORTS + take_name(name)["python"] + code
    neighbour = runner.stream(
        "python",
        "x = b'x' * (100 << 20); print(len(x), input())",
        close_stdin=False,
        limits={"wall_clock_ms": "1m"},
    )
    attacking = asyncio.create_task(
        finish(runner.stream(language, code, stdin=bytes(MIB), limits=LIMITS, **options))
    )
    while not attacking.done():
        passing = await finish(runner.stream("bash", "cat", stdin="still here"))
        assert (passing.verdict, passing.stdout) == ("ok", "still here")
        await asyncio.wait([attacking], timeout=0.2)
    result = attacking.result()
    assert named(name) == []
    if start == "compiler":
        assert result.verdict == "compile_error"
        assert any(COMPILERS_END[verdict] in result.message for verdict in verdicts), result
    else:
        assert result.verdict in verdicts, result
    assert (result.compile or result).duration_ms < LIMITS["wall_clock_ms"] + 2000
    assert said in result.stderr
    assert result.peak_bytes <= 65 * MIB
    await neighbour.send("well\n")
    assert (await finish(neighbour)).stdout == f"{100 << 20} well\n"


@pytest.mark.needs("c")
@pytest.mark.parametrize(
    "source",
    [
        '#include "/dev/urandom"',
        '#include "/dev/zero"',
        "char huge[1u << 30] = {1}; int main(void) { return huge[9]; }",
    ],
)
def test_a_compiler_bomb_is_a_compile_error(runner, source):
    assert runner.run("c", source).verdict == "compile_error"
    assert runner.run("c", "int main(void) { return 4; }").exit_code == 4


def queued_tcp_bytes(pid):
    """In that process's network namespace."""
    rows = [line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]]
    return sum(int(size, 16) for row in rows for size in row[4].split(":"))


async def test_socket_buffers_are_bounded_on_the_host(runner):
    code = """
listener, held = socket.create_server(('127.0.0.1', 0), backlog=2000), []
for _ in range(1000):
    held.append(client := socket.create_connection(listener.getsockname()))
    client.setblocking(False)
    try:
        for _ in range(64): client.send(bytes(2**16))
    except BlockingIOError: pass
time.sleep(0.3); print('full'); input()
"""
    name = unique_name()
    limits = {"memory_bytes": "16M", "wall_clock_ms": "1m", "open_files": 1024}
    code = IMPORTS + take_name(name)["python"] + "input()" + code
    stream = runner.stream("python", code, close_stdin=False, limits=limits)
    (pid,) = await asyncio.to_thread(eventually, lambda: named(name))
    await stream.send("\n")
    async for event in stream:
        if isinstance(event, sandbin.Chunk):
            assert queued_tcp_bytes(pid) < 20 * MIB
            stream.cancel()
    assert event.result.verdict == "memory_limit"
