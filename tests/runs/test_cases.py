import os
import time

import pytest

import sandbin
from sandbin.engine.grading.comparison import Rule, difference
from tests.engine.languages.test_same_answers import holders_of, settle
from tests.support.evidence import descendants, eventually

DOUBLE = "print(int(input()) * 2)"


def doubling(*pairs):
    return [{"stdin": str(given), "expected": str(expected)} for given, expected in pairs]


def verdicts(result):
    return [(case.verdict, case.passed) for case in result.cases]


def test_each_case_has_its_result_and_the_first_failure_speaks_for_all(door):
    result = door.run("python", DOUBLE, cases=[*doubling((1, 2), (2, 5), ("x", 0)), {"stdin": "4"}])
    assert verdicts(result) == [("ok", True), ("ok", False), ("error", False), ("ok", True)]
    assert [(case.index, case.stdout) for case in result.cases] == [
        (0, "2\n"),
        (1, "4\n"),
        (2, ""),
        (3, "8\n"),
    ]
    assert (result.verdict, result.passed) == ("wrong_answer", False)
    assert (
        result.message
        == "2 of 4 cases passed. Case 1: The output differs from the expected at line 1."
    )
    assert result.cpu_ms == pytest.approx(sum(case.cpu_ms for case in result.cases))
    passing = door.run("python", DOUBLE, cases=doubling((1, 2), (3, 6)))
    assert (passing.verdict, passing.passed, passing.exit_code) == ("ok", True, 0)


@pytest.mark.needs("c")
def test_it_compiles_once_and_each_case_has_its_own_sandbox_arguments_and_limits(door):
    code = '#include <stdio.h>\nint main(int n, char **v) { if (!fopen("mark", "wx")) return 9; while (n > 2); puts(v[1]); }'
    cases = [
        {"expected": "a"},
        {"args": ["b"], "expected": "b"},
        {"args": ["c", "spin"], "limits": {"cpu_ms": 50}},
    ]
    result = door.run("c", code, args=["a"], cases=cases)
    assert verdicts(result) == [("ok", True), ("ok", True), ("timeout", False)]
    assert (result.verdict, result.reason, result.compile.exit_code) == ("timeout", "cpu_time", 0)
    broken = door.run("c", "nope", cases=cases)
    assert (broken.verdict, broken.passed, verdicts(broken)) == (
        "compile_error",
        False,
        [("skipped", False)] * 3,
    )


def test_stopping_at_the_first_failure_does_not_depend_on_which_ends_first(door):
    cases = [
        {"stdin": "sleep 0.4"},
        {"stdin": "sleep 0.2; exit 3"},
        {"stdin": "exit 4"},
        {"stdin": "sleep 60"},
    ]
    result = door.run(
        "bash",
        "source /dev/stdin",
        cases=cases * 3,
        stop_on_failure=True,
        limits={"wall_clock_ms": "1m"},
    )
    assert verdicts(result) == [("ok", True), ("error", False), *[("skipped", False)] * 10]
    assert result.exit_code == 3


@pytest.mark.parametrize(
    ("how", "output", "expected", "agrees"),
    [
        ("exact", "a\n", "a\n", True),
        ("exact", "a\n", "a", False),
        ("exact", "a\r\n", "a\n", False),
        ("trimmed", "a \t\r\nb\n\n", "a\nb", True),
        ("trimmed", " a", "a", False),
        ("trimmed", "a\n\nb", "a\nb", False),
        ("trimmed", "", "\n", True),
        ("trimmed", "a", "a\nb", False),
        ("trimmed", "a\nb", "a", False),
        ("tokens", " a\n\nb ", "a b", True),
        ("tokens", "ab", "a b", False),
        ("tokens", "1.0", "1", False),
        ("floats", "x 0.3333333", "x .33333333", True),
        ("floats", "1000000.9", "1e6", True),
        ("floats", "0.100001", "0.1", True),
        ("floats", "0.1001", "0.1", False),
        ("floats", "nan", "1", False),
        ("floats", "1e999", "1", False),
        ("floats", "1", "1e999", False),
        ("floats", "1_0", "10", False),
        ("floats", "nan", "nan", True),
        ("floats", "1 2", "1", False),
    ],
)
def test_comparisons(how, output, expected, agrees):
    assert (difference(output.encode(), expected.encode(), Rule.of(how, 1e-6)) is None) == agrees


def test_the_comparison_is_the_runs_to_choose(door):
    def passes(**options):
        return door.run(
            "bash",
            "echo 1.004 ' 2'",
            cases=[{"expected": "1.004 2"}, {"expected": "1 2"}],
            **options,
        )

    assert [
        [case.passed for case in passes(**options).cases]
        for options in ({}, {"compare": "tokens"}, {"tolerance": 0.01})
    ] == [[False, False], [True, False], [True, True]]
    binary = [{"stdin": b"\xff", "expected": b"\xff"}, {"stdin": b"\xfe", "expected": b"\xff"}]
    assert [
        case.passed
        for case in door.run("bash", "cat", cases=binary, output_encoding="base64").cases
    ] == [True, False]


def test_a_checker_judges_in_its_own_sandbox(door):
    checker = """
import os, sys
given, output, expected = (open(name).read() for name in sys.argv[1:])
assert not os.path.exists('mark')
if expected == 'crash': os.abort()
if int(output) ** 2 != int(given): sys.exit('not a root')"""
    cases = [{"stdin": "4"}, {"stdin": "9"}, {"stdin": "4", "expected": "crash"}]
    result = door.run(
        "bash", "touch mark; echo -2", cases=cases, checker={"language": "py", "code": checker}
    )
    assert verdicts(result) == [("ok", True), ("ok", False), ("checker_error", False)]
    assert result.cases[1].message == "not a root"


@pytest.mark.needs("c")
def test_a_checker_that_does_not_compile_is_not_the_programs_fault(door):
    result = door.run("bash", "", cases=[{}], checker={"language": "c", "code": "nope"})
    assert (result.verdict, "main.c:1" in result.stderr) == ("checker_error", True)


@pytest.mark.needs("root")
@pytest.mark.one_machine
@pytest.mark.one_process
def test_expected_output_is_nowhere_in_a_guests_reach(serve):
    server = serve("--languages", "node.enabled=no")
    cases = [{"stdin": "the-given-input", "expected": "the-hidden-answer"}]
    run_id = server.submit(
        "held = input(); import time; time.sleep(60)", cases=cases, limits={"wallClockMs": 60_000}
    )
    settle(server)
    (guest,) = eventually(lambda: holders_of(b"the-given-input", descendants(server.process.pid)))
    assert holders_of(b"the-hidden-answer", descendants(server.process.pid)) == set()
    assert os.listdir(f"/proc/{guest}/root/work") == ["main.py"]
    server.call("DELETE", f"/runs/{run_id}")


def test_cases_start_warm(server):
    def starts():
        return [case["start"] for case in server.run("", cases=[{}] * 2)["cases"]]

    eventually(lambda: starts() == ["forked"] * 2)


def test_a_run_with_cases_has_no_permalink_unless_it_asks_and_then_none_of_their_input(server):
    cases = [{"stdin": "private-in", "expected": "private-out"}]
    assert server.get(f"/r/{server.run('', cases=cases)['id']}/data").status == 404
    saved = server.get(f"/r/{server.run('', cases=cases, save=True)['id']}/data")
    assert (saved.status, "private" in saved.text) == (200, False)


def test_the_stream_has_one_event_for_each_case_in_order(server):
    cases = [{"stdin": seconds} for seconds in ("0.3", "0", "0.1")]
    with sandbin.Client(server.url) as client:
        run = client.stream("bash", "sleep $(cat); echo up", cases=cases)
        for events in (list(run), list(client.attach(run.id))):
            assert [type(event).__name__ for event in events] == [
                "Started",
                *["CaseFinished"] * 3,
                "Finished",
            ]
            assert tuple(event.case for event in events[1:-1]) == events[-1].result.cases


def queue_of(server):
    queue = server.get("/metrics/data").json["queue"]
    return queue["running"], queue["waiting"], queue["keys"]


@pytest.mark.one_machine
def test_a_submission_is_one_entry_and_takes_turns_case_by_case(serve):
    server = serve("--max-concurrency", "2", "--max-queue-length", "1", "--max-per-key", "2")
    run_id = server.submit("sleep 0.3", "bash", cases=[{}] * 200)
    eventually(lambda: queue_of(server) == (2, 0, 1))
    for headers in ({}, {"X-Sandbin-Key": "other"}):
        assert server.run("echo in", "bash", headers=headers)["stdout"] == "in\n"
    result = server.call("DELETE", f"/runs/{run_id}").json["result"]
    done = [case["verdict"] for case in result["cases"]].count("ok")
    assert (result["verdict"], len(result["cases"]), 0 < done < 100) == ("killed", 200, True)
    eventually(lambda: queue_of(server) == (0, 0, 0))


def test_cancelling_at_any_moment_frees_every_slot(serve):
    server = serve("--max-concurrency", "3", "--anonymous-per-hour", "0")
    for n in range(30):
        ids = [
            server.submit(
                "exit $(cat)",
                "bash",
                cases=[{"stdin": str(k // 7)} for k in range(12)],
                stopOnFailure=n % 2 == 0,
            )
            for _ in range(3)
        ]
        time.sleep(n / 500)
        assert all(
            len(server.call("DELETE", f"/runs/{one}").json["result"]["cases"]) == 12 for one in ids
        )
    eventually(lambda: queue_of(server) == (0, 0, 0))


def test_the_operator_bounds_cases_and_their_time(serve):
    server = serve("--max-cases", "20", "--max-cases-ms", "500", "--max-concurrency", "1")
    assert "up to 20" in server.post("", cases=[{}] * 21).json["message"]
    result = server.run("sleep 0.2", "bash", cases=[{}] * 20)
    assert (result["verdict"], result["reason"], result["cases"][3]["verdict"]) == (
        "timeout",
        "total_time",
        "skipped",
    )


def test_all_cases_output_is_judged_whole_and_kept_within_a_bound(door):
    result = door.run("python", "print('x' * 500_000)", cases=[{"expected": "x" * 500_000}] * 12)
    assert (result.passed, result.cases[0].truncated) == (True, True)
    assert sum(len(case.stdout) for case in result.cases) <= 1 << 20


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"cases": []}, "cases is empty"),
        ({"cases": [{"expect": "1"}]}, "did you mean expected"),
        ({"cases": [{"expected": 1}]}, r"cases\[0\].expected is 1"),
        ({"cases": [{"limits": {"pids": 0}}]}, r"cases\[0\].limits.pids"),
        ({"cases": [{}], "stdin": "a"}, "give each case its own"),
        ({"cases": [{}], "compare": "fuzzy"}, "one of trimmed"),
        ({"cases": [{}], "tolerance": -1}, "0 or more"),
        ({"cases": [{}], "tolerance": 1, "compare": "exact"}, "cannot go with"),
        ({"cases": [{}], "checker": {"language": "cobol", "code": ""}}, "checker.language"),
        (
            {"cases": [{}], "checker": {"language": "sh", "code": "", "files": {"output": ""}}},
            "already",
        ),
        ({"tolerance": 0}, "cases is not"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(door, options, said):
    with pytest.raises(sandbin.BadRequest, match=said):
        door.run("bash", "", **options)


def test_it_is_the_bytes_that_are_judged(door):
    assert not door.run("bash", r"printf '\377'", cases=[{"expected": "\ufffd"}]).passed
    checker = {"language": "py", "code": r"assert open('output', 'rb').read() == b'\xff'"}
    assert door.run("bash", r"printf '\377'", cases=[{}], checker=checker).passed


def test_what_a_checker_says_reaches_the_caller_and_no_permalink(server):
    checker = {"language": "sh", "code": "cat expected; exit 1"}
    result = server.run("", cases=[{"expected": "private"}], checker=checker, save=True)
    saved = server.get(f"/r/{result['id']}/data")
    assert (result["cases"][0]["message"], saved.status, "private" in saved.text) == (
        "private",
        200,
        False,
    )


def test_each_case_collects_its_own_files_within_its_share(door):
    cases = [{"stdin": "abc"}, {"stdin": "abc", "limits": {"collect_bytes": 4}}]
    result = door.run("bash", "cat > out", cases=cases, collect=["out"])
    assert [(case.files, case.files_truncated) for case in result.cases] == [
        ((sandbin.File("out", b"abc"),), False),
        ((), True),
    ]


BROKEN_CHECKERS = {
    "python": [
        "if",
        " x = 1",
        "import absent",
        "from os import absent",
        "print(misspelt)",
        "import helper",
        "import sys; sys.agrv",
    ],
    "bash": ["if then", "echo '", "dif $2 $3 || exit 1", "if dif $2 $3; then exit 1; fi"],
    "node": [
        "let let",
        "require('absent')",
        "import 'absent'",
        "import { absent } from 'fs'",
        "misspelt",
    ],
    "ruby": ["def", "require 'absent'", "misspelt", "misspelt(1)", "File.reed('a')"],
    "perl": ["use Absent;", "if ("],
}
REJECTING_CHECKERS = {
    "python": [
        "exit(1)",
        "assert 0, open('output').read()",
        "eval(open('output').read())",
        "import ast; ast.parse(open('output').read(), 'output')",
        "int(open('output').read())",
    ],
    "bash": ["cat output >&2; exit 1", "(( $(cat output) == 1 )) || exit 1"],
    "node": [
        "JSON.parse(require('fs').readFileSync('output'))",
        "BigInt('x')",
        "eval('abc')",
        "throw new Error(require('fs').readFileSync('output'))",
    ],
    "ruby": ["Integer(File.read('output'))", "File.read('output')[/42/].size"],
    "perl": ["exit 1"],
}
LIKE_A_BROKEN_CHECKER = """x x
  File "/work/main.py", line 1
SyntaxError: no
main.sh: line 1: syntax error
ReferenceError: no"""


@pytest.mark.parametrize(
    "language", [pytest.param(name, marks=pytest.mark.needs(name)) for name in BROKEN_CHECKERS]
)
def test_a_checker_that_cannot_load_is_not_the_programs_fault(runner, language):
    def verdict(code):
        checker = {"language": language, "code": code, "files": {"helper.py": "def"}}
        return runner.run(
            "bash", "cat", cases=[{"stdin": LIKE_A_BROKEN_CHECKER}], checker=checker
        ).verdict

    for codes, right in ((BROKEN_CHECKERS, "checker_error"), (REJECTING_CHECKERS, "wrong_answer")):
        assert {code: verdict(code) for code in codes[language]} == dict.fromkeys(
            codes[language], right
        )


def test_the_cap_on_output_rises_to_fit_what_is_expected(door):
    case = {"expected": "y\n" * (1 << 20)}
    assert door.run("bash", "yes 'y ' | head -n 1048576", cases=[case]).passed
    assert door.run("bash", "yes", cases=[case]).verdict == "output_limit"
    for where in (
        {"limits": {"output_bytes": "1M"}, "cases": [case]},
        {"cases": [case | {"limits": {"output_bytes": "1M"}}]},
    ):
        with pytest.raises(
            sandbin.BadRequest, match=r"cases\[0\].expected has 2097152 bytes.*outputBytes"
        ):
            door.run("bash", "", **where)


def test_an_expected_output_past_the_ceiling_is_refused(serve):
    reply = serve("--ceilings", "output_bytes=1M").post("", cases=[{"expected": "y" * (2 << 20)}])
    assert (reply.status, "this server allows" in reply.json["message"]) == (400, True)


def test_large_files_do_not_use_up_a_checkers_memory(runner):
    checker = {"language": "bash", "code": "cmp output expected", "limits": {"memory_bytes": "16M"}}
    text = "y" * (12 << 20)
    assert runner.run(
        "bash", "cat", cases=[{"stdin": text, "expected": text}], checker=checker
    ).passed


def test_a_compilers_diagnostic_on_stdout_reaches_stderr():
    own = {
        "like": "bash",
        "compile": ["{program}", "-c", "echo line 1: wrong; echo failed >&2; exit 1"],
    }
    with sandbin.Runner(languages={"own": own}) as runner:
        assert runner.run("own", "").stderr == "line 1: wrong\nfailed\n"
        checked = runner.run("bash", "", cases=[{}], checker={"language": "own", "code": ""})
        assert (checked.verdict, checked.stderr) == ("checker_error", "line 1: wrong\nfailed\n")
