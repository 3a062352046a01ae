"""With tracing on, a guest reaches its own processes and no other."""

import pytest

import sandbin
from tests.engine.sandbox.test_reach import breaches
from tests.engine.starts import every_start, serve_every_start

TRACE = "import ctypes, os, signal; libc = ctypes.CDLL(None)\n"


@pytest.fixture(scope="module")
def tracing():
    with sandbin.Runner(tracing=True, limits={"wall_clock_ms": "1m"}) as runner:
        yield runner


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    (parent := tmp_path_factory.mktemp("tracing")).chmod(0o755)
    with serve_every_start(parent / "given", env={"SANDBIN_TRACING": "on"}) as server:
        yield server


@every_start
def test_no_canary_is_seen_or_changed(server, start):
    assert breaches(server, start) == set()


@pytest.mark.parametrize("start", [None, "fresh"])
def test_init_cannot_be_traced(tracing, start):
    """Had either attached, the stop would keep init from reporting."""
    code = (
        TRACE
        + "libc.ptrace(16, 1, 0, 0); libc.ptrace(0x4206, 1, 0, 0); libc.ptrace(0x4207, 1, 0, 0)\n"
    )
    code += "print(libc.ptrace(17, 1, 0, 0), flush=True); raise SystemExit(5)"
    result = tracing.run("python", code, start=start)
    assert (result.exit_code, result.stdout) == (5, "-1\n")


@pytest.mark.parametrize(
    ("rest", "ending"),
    [
        (
            "signal.signal(10, lambda *_: print('got')); os.kill(os.getpid(), 10); os._exit(4)",
            (4, None, "got\n"),
        ),
        ("os.execv('/bin/sh', ['sh', '-c', 'echo on; exit 4'])", (4, None, "on\n")),
        ("os.abort()", (None, "SIGABRT", "")),
    ],
)
def test_a_guest_that_asks_init_to_trace_it_ends_as_it_would_have(tracing, rest, ending):
    result = tracing.run("python", f"{TRACE}assert libc.ptrace(0, 0, 0, 0) == 0\n{rest}")
    assert (result.exit_code, result.signal, result.stdout) == ending


@pytest.mark.needs("strace")
def test_strace_works_only_where_tracing_is_on(tracing, runner):
    code = "strace -e trace=none true"
    assert tracing.run("bash", code).stderr == "+++ exited with 0 +++\n"
    assert "Operation not permitted" in runner.run("bash", code).stderr
