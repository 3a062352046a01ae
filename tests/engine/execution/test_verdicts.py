"""Every limit and every verdict, each reached in a real sandbox."""

import asyncio
import os
import signal

import pytest

import sandbin
from sandbin.engine.execution.monitor import Execution
from tests.support.evidence import eventually, named, status, take_name, unique_name

MIB = 1 << 20
SPIN = "while True: pass"


async def finish(stream):
    return [event async for event in stream][-1].result


async def start_named(runner, code, **options):
    """Returns the stream, and the host's pids of the guest and its init."""
    name = unique_name()
    stream = runner.stream("python", take_name(name)["python"] + code, **options)
    (guest,) = await asyncio.to_thread(eventually, lambda: named(name))
    return stream, guest, int(status(guest)["PPid"])


def test_exit_code_zero_is_ok(runner):
    result = runner.run("python", "print(1)")
    assert (result.verdict, result.exit_code, result.signal, result.reason) == ("ok", 0, None, None)
    assert (result.stdout, result.stderr, result.truncated) == ("1\n", "", False)
    assert result.limited_by == "cgroup"
    assert min(result.duration_ms, result.cpu_ms, result.peak_bytes) > 0


@pytest.mark.parametrize("code", [1, 3, 137, 255])
def test_another_exit_code_is_an_error_and_no_signal(runner, code):
    result = runner.run("bash", f"exit {code}")
    assert (result.verdict, result.exit_code, result.signal) == ("error", code, None)


@pytest.mark.parametrize("name", ["SIGSEGV", "SIGKILL", "SIGTERM", "SIGABRT"])
def test_a_signal_of_its_own_is_an_error(runner, name):
    result = runner.run("python", f"import os, signal; os.kill(os.getpid(), signal.{name})")
    assert (result.verdict, result.exit_code, result.signal) == ("error", None, name)


@pytest.mark.parametrize("code", [SPIN, "import time; time.sleep(60)"])
def test_wall_clock_ends_a_run(runner, code):
    result = runner.run("python", code, limits={"wall_clock_ms": 200})
    assert (result.verdict, result.reason, result.signal) == ("timeout", "wall_clock", "SIGKILL")
    assert result.duration_ms >= 200
    assert "stdin" not in result.message


@pytest.mark.parametrize(
    "code", ["input()", SPIN, "import time\nwhile 1: print(); time.sleep(.02)"]
)
async def test_a_timeout_blames_open_stdin_only_if_the_program_was_idle(runner, code):
    stream = runner.stream("python", code, close_stdin=False, limits={"wallClockMs": 1500})
    result = await finish(stream)
    assert (result.verdict, "stdin still open" in result.message) == ("timeout", code == "input()")


def test_cpu_time_counts_the_whole_tree(runner):
    code = "import os, time\nif os.fork(): time.sleep(60)\n" + SPIN
    result = runner.run("python", code, limits={"cpu_ms": 150, "wall_clock_ms": "30s"})
    assert (result.verdict, result.reason) == ("timeout", "cpu_time")
    assert result.cpu_ms >= 150


def test_sleeping_uses_no_cpu_time(runner):
    assert runner.run("bash", "sleep 0.6", limits={"cpu_ms": 500}).verdict == "ok"


def test_cpu_percent_throttles(runner):
    result = runner.run("python", SPIN, limits={"cpu_percent": 10, "wall_clock_ms": 1000})
    assert (result.verdict, result.reason) == ("timeout", "wall_clock")
    assert result.cpu_ms < result.duration_ms * 0.3


def test_memory_past_the_limit_is_killed(runner):
    result = runner.run("python", "print('before'); x = b'x' * (200 << 20); print('after')")
    assert (result.verdict, result.stdout) == ("memory_limit", "before\n")
    assert result.oom_kills >= 1
    assert 120 * MIB < result.peak_bytes <= 129 * MIB


def test_a_raised_memory_limit_is_really_there(runner):
    runner.run("python", "")
    result = runner.run("python", "x = b'x' * (200 << 20)", limits={"memory_bytes": "256M"})
    assert result.verdict == "ok"
    assert result.peak_bytes > 200 * MIB


def test_a_child_killed_for_memory_ends_the_run(runner):
    code = "import os, time\nif os.fork(): time.sleep(60)\nx = b'x' * (64 << 20)"
    result = runner.run("python", code, limits={"memory_bytes": "32M", "wall_clock_ms": "30s"})
    assert result.verdict == "memory_limit"
    assert result.duration_ms < 30_000


def test_temporary_files_count_as_memory(runner):
    result = runner.run("bash", "head -c 15M /dev/zero > /tmp/x", limits={"memory_bytes": "8M"})
    assert result.verdict == "memory_limit"


@pytest.mark.needs("node")
def test_an_interpreter_that_cannot_start_in_its_memory_is_memory_limit(runner):
    runner.run("node", "")
    result = runner.run("node", "console.log(1)", limits={"memory_bytes": "4M"})
    assert (result.verdict, result.start, result.stdout) == ("memory_limit", "cold", "")


def test_pids_counts_the_guests_own_processes_exactly(runner):
    code = """
import os, time
made = 1
try:
    for _ in range(40):
        if os.fork() == 0:
            time.sleep(60)
        made += 1
except BlockingIOError:
    print(made)
"""
    result = runner.run("python", code, limits={"pids": 10})
    assert (result.verdict, result.stdout, result.pids_max_hits) == ("ok", "10\n", 1)


def test_output_of_exactly_the_limit_is_fine(runner):
    code = "import os; os.write(1, b'a' * 600); os.write(2, b'b' * 400)"
    result = runner.run("python", code, limits={"output_bytes": 1000})
    assert (result.verdict, result.truncated) == ("ok", False)
    result = runner.run("python", code, limits={"output_bytes": 999})
    assert (result.verdict, result.truncated) == ("output_limit", True)
    assert len(result.stdout) + len(result.stderr) == 999


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "while True: print('y' * 99)"),
        ("bash", "yes"),
        pytest.param(
            "node", "for (;;) console.log('y'.repeat(99))", marks=pytest.mark.needs("node")
        ),
    ],
)
def test_endless_output_is_cut_at_the_limit(runner, language, code):
    result = runner.run(language, code)
    assert (result.verdict, len(result.stdout)) == ("output_limit", MIB)


DRIP = "import time\nfor n in range(60): print(n); time.sleep(0.01)"


async def test_too_many_chunks_end_a_streamed_run(runner):
    events = [event async for event in runner.stream("python", DRIP, limits={"max_chunks": 5})]
    chunks = [event.text for event in events if isinstance(event, sandbin.Chunk)]
    result = events[-1].result
    assert (result.verdict, result.truncated, len(chunks)) == ("chunk_limit", True, 5)
    assert "".join(chunks) == result.stdout


async def test_nothing_is_read_once_the_outcome_is_known(runner, monkeypatch):
    """A sandbox outlasts its outcome while files are collected, and may still hold a writer."""
    run = Execution.run

    async def linger(execution, *arguments, **options):
        pipe = os.open(f"/proc/self/fd/{execution._sandbox.outputs['stdout']}", os.O_WRONLY)
        outcome = await run(execution, *arguments, **options)
        os.write(pipe, b"late")
        await asyncio.sleep(0.05)
        os.close(pipe)
        return outcome

    monkeypatch.setattr(Execution, "run", linger)
    events = [event async for event in runner.stream("bash", "echo early; sleep 0.05")]
    chunks = [event.text for event in events if isinstance(event, sandbin.Chunk)]
    assert "".join(chunks) == events[-1].result.stdout == "early\n"


def test_a_run_that_is_waited_for_merges_its_chunks(runner):
    result = runner.run("python", DRIP, limits={"max_chunks": 5})
    assert (result.verdict, result.stdout) == ("ok", "".join(f"{n}\n" for n in range(60)))


def test_file_size_is_limited(runner):
    limits = {"file_size_bytes": 1000}
    assert runner.run("bash", "exec head -c 1000 /dev/zero > x", limits=limits).verdict == "ok"
    result = runner.run("bash", "exec head -c 1001 /dev/zero > x", limits=limits)
    assert (result.verdict, result.reason, result.signal) == ("error", "file_size", "SIGXFSZ")


@pytest.mark.parametrize("padding", [0, 3 * MIB])
def test_tmpfs_is_one_size_for_all_folders_beside_the_program(runner, padding):
    code = """
for folder in '/work', '/tmp', '/dev/shm':
    try:
        with open(folder + '/x', 'wb') as file:
            file.write(bytes(1 << 20))
        print('ok')
    except OSError as error:
        print(error.strerror)
#"""
    result = runner.run("python", code + "x" * padding, limits={"tmpfs_bytes": "2M"})
    assert result.stdout == "ok\nok\nNo space left on device\n"


def test_open_files_is_limited(runner):
    code = """
import os
try:
    while True: last = os.open('/dev/null', os.O_RDONLY)
except OSError: print(last)
"""
    assert runner.run("python", code, limits={"open_files": 20}).stdout == "19\n"
    assert runner.run("python", code, limits={"open_files": 1000}).stdout == "999\n"


async def test_a_cancelled_run_is_killed_and_keeps_its_output(runner):
    stream = runner.stream("python", "print('hello'); input()", close_stdin=False)
    async for event in stream:
        if isinstance(event, sandbin.Chunk) and "\n" in event.text:
            stream.cancel()
    result = event.result
    assert (result.verdict, result.reason, result.stdout) == ("killed", "cancelled", "hello\n")


async def test_the_backstop_ends_a_sandbox_whose_init_is_stuck(runner):
    stream, guest, init = await start_named(runner, SPIN, limits={"wall_clock_ms": 1500})
    os.kill(init, signal.SIGSTOP)
    result = await finish(stream)
    assert (result.verdict, result.reason) == ("killed", "backstop")
    eventually(lambda: not os.path.exists(f"/proc/{guest}"))


async def test_a_sandbox_killed_from_outside_is_not_the_guests_error(runner):
    stream, _, init = await start_named(runner, "input()", close_stdin=False)
    os.kill(init, signal.SIGKILL)
    result = await finish(stream)
    assert (result.verdict, result.reason) == ("killed", "worker_lost")


@pytest.mark.needs("c")
def test_a_compile_error_has_the_diagnostic(runner):
    result = runner.run("c", "int main(void) { return nope; }")
    assert (result.verdict, result.exit_code, result.compile.exit_code) == (
        "compile_error",
        None,
        1,
    )
    assert "main.c:1:" in result.stderr
    assert result.stderr == result.compile.stderr


def test_a_protection_that_cannot_be_set_up_refuses_the_run(runner):
    result = runner.run("python", "print('ran')", limits={"open_files": 1 << 30})
    assert (result.verdict, result.stdout) == ("setup_failed", "")
    assert "set rlimits" in result.stderr
    assert "doctor" in result.message


@pytest.mark.parametrize("warm", ["none", "park", "fork"])
def test_a_program_that_cannot_be_launched_is_spawn_failed(warm):
    broken = {"like": "bash", "run": ["/usr/bin/not-there"], "warm": warm}
    with sandbin.Runner(languages={"broken": broken}) as runner:
        result = runner.run("broken", "")
    assert result.verdict == "spawn_failed"
    assert "/usr/bin/not-there: No such file or directory" in result.stderr


@pytest.mark.needs("node")
def test_an_interpreter_that_cannot_start_with_its_pids_is_an_error(runner):
    result = runner.run("node", "console.log(1)", limits={"pids": 3})
    assert (result.verdict, result.stdout) == ("error", "")
    assert "limit of 3 processes and threads" in result.message


def test_output_in_a_packet_mode_pipe_is_whole(runner):
    code = "import fcntl, os; fcntl.fcntl(1, fcntl.F_SETFL, os.O_DIRECT)\n"
    code += "for n in b'0123456789': os.write(1, bytes([n]))"
    assert runner.run("python", code).stdout == "0123456789"


def test_an_interpreter_that_ends_while_it_warms_up_is_not_the_programs_error():
    with sandbin.Runner(languages={"bash": {"warm": "park"}}) as runner:
        result = runner.run("bash", "true")
    assert result.verdict == "spawn_failed"
    assert "main.sh: No such file" in result.stderr
