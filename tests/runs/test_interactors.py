"""A solution and an interactor, and cores of their own for cases."""

import os

import pytest

import sandbin
from tests.support.evidence import named, take_name, unique_name

ASKS = 'cat input; read said; [ "$said" = 2 ]'


def interact(door, code, interactor=ASKS, language="bash", **options):
    options.setdefault("limits", {"wall_clock_ms": 20_000, "cpu_ms": 500})
    own = {"language": language, "code": interactor}
    return door.run(language, code, cases=[{"stdin": "1\n"}], interactor=own, **options)


@pytest.mark.parametrize(
    ("code", "interactor", "verdict"),
    [
        ("read n; echo $((n * 2))", ASKS, "ok"),
        ("read n; echo 3", ASKS, "wrong_answer"),
        ("true", ASKS, "wrong_answer"),
        ("exit 3", ASKS, "error"),
        ("read n; echo 2; sleep 0.2; exit 3", ASKS, "error"),
        ("read n; echo 2; while :; do :; done", ASKS, "timeout"),
        ("read n; echo 3; while :; do :; done", ASKS, "wrong_answer"),
        ("read n; echo 3; read more || exit 3", ASKS, "wrong_answer"),
        ("read n; yes 3", ASKS, "wrong_answer"),
        ("echo 2", "sleep 0.2; seq 100000; read said", "ok"),
        ("cat > /dev/null; echo 2", 'seq 100000; exec >&-; read said; [ "$said" = 2 ]', "ok"),
        ("read n || exit 3", "kill -SEGV $$", "checker_error"),
        ("cat input expected", "read said && exit 0; exit 1", "error"),
    ],
)
def test_the_verdict_is_right_whichever_ends_first(door, code, interactor, verdict):
    assert interact(door, code, interactor).verdict == verdict


def test_a_solution_that_does_not_flush_times_out_and_nothing_is_left(door):
    name = unique_name()
    code = "print('question'); import sys; sys.stdin.readline()"
    result = interact(
        door, code, f"{take_name(name)}; input()", "python", limits={"wall_clock_ms": 700}
    )
    assert (result.verdict, named(name)) == ("timeout", [])


def test_each_side_has_its_own_limits(door):
    takes = "x = b'x' * (100 << 20)"
    own = {"language": "python", "code": takes, "limits": {"memory_bytes": "200M"}}
    options = {"cases": [{}], "interactor": own, "limits": {"memory_bytes": "50M"}}
    assert door.run("python", "pass", **options).verdict == "ok"
    assert door.run("python", takes, **options).verdict == "memory_limit"


def test_a_long_dialogue_meets_no_limit_on_chunks_or_output(door):
    asks = "for n in range(8000):\n    print('x' * 200, flush=True); assert input() == 'x' * 200"
    echoes = "import sys\nfor line in sys.stdin: print(line, end='', flush=True)"
    assert interact(door, echoes, asks, "python", limits={"wall_clock_ms": 40_000}).passed


def test_a_case_gets_a_core_of_its_own_and_cannot_leave_it():
    core = max(os.sched_getaffinity(0))
    code = """import os, time
try: os.sched_setaffinity(0, range(1024))
except PermissionError: pass
print(*os.sched_getaffinity(0), time.time()); time.sleep(0.1); print(time.time())"""
    with sandbin.Runner(case_cores=[core]) as runner:
        said = [case.stdout.split() for case in runner.run("python", code, cases=[{}] * 4).cases]
        other = runner.run("python", code).stdout.split()[:-2]
    assert [words[:-2] for words in said] == [[str(core)]] * 4
    times = [float(word) for words in sorted(said) for word in words[-2:]]
    assert times == sorted(times)
    assert str(core) not in other or len(os.sched_getaffinity(0)) == 1
