"""Each kind of package gives the verdicts and scores that its format defines."""

import pytest

import sandbin
from tests.problems.packages import (
    DOUBLE,
    HALVING,
    ICPC_GUESSING,
    ONLY_SMALL,
    as_zip,
    doubling,
    icpc,
    polygon,
)

TIMED = "limits: {time_limit: 5}\n"


def scores(result):
    return result.score, {group.name: group.score for group in result.groups}


def test_a_plain_folder_shows_only_its_samples(add):
    judge = add(doubling(".out", t10=30, t2=20, sample__a=1), memory_bytes="64M")
    result = judge(ONLY_SMALL + "; import sys; print('seen', n, file=sys.stderr)")
    assert [(it.name, it.passed, it.stdout, it.stderr) for it in result.cases] == [
        ("sample/a", True, "2\n", "seen 1\n"),
        ("t2", False, "", ""),
        ("t10", False, "", ""),
    ]
    assert (result.problem, result.problem_version) == (judge.problem.name, judge.problem.version)
    assert (judge(DOUBLE).passed, result.score) == (True, None)
    assert judge("b'x' * (90 << 20)", limits={"cpu_ms": 20_000}).verdict == "memory_limit"
    assert judge("0", stop_on_failure=True).cases[1].verdict == "skipped"


@pytest.mark.parametrize(
    "saved",
    [
        b"a\r\n\xc3\xa9\r\n",
        b"\xef\xbb\xbfa\n\xc3\xa9\n",
        "a\r\né\r\n".encode("utf-16"),
        b"a\r\xc3\xa9\r",
    ],
)
def test_text_is_the_same_however_it_was_saved(add, saved):
    files = {"A.IN": saved, "a.Out": b"610ac3a90a"}
    code = "import sys; print(sys.stdin.buffer.read().hex())"
    assert add(files)(code).passed
    assert add(files | {"a.Out": saved.hex()}, binary=True)(code).passed


def test_a_zip_of_a_folder_is_the_same_version(add, problems, tmp_path):
    files = icpc(TIMED)
    zipped = {f"top/{name}": text for name, text in files.items()} | {"__MACOSX/._top": "x"}
    version = problems.add("Zipped", as_zip(tmp_path / "a.zip", zipped)).version
    assert (add(files).problem.version, problems.get("ZIPPED").version) == (version, version)


def test_a_plain_folder_may_have_a_tolerance_or_a_checker(add):
    assert add(doubling(a=1), tolerance=0.1)("print(2.1)").passed
    checker = "import sys; sys.exit(open(sys.argv[2]).read().strip() != 'any')"
    judge = add(doubling(a=1) | {"checker.py": checker})
    assert (judge("print('any')").passed, judge(DOUBLE).passed) == (True, False)


@pytest.mark.parametrize(
    ("flags", "output", "passes"),
    [
        ("", "yes   1.5", True),
        ("", "YES 1.50", False),
        ("case_sensitive", "yes 1.5", False),
        ("space_change_sensitive", "YES  1.5", False),
        ("space_change_sensitive", "yes 1.5", True),
        ("float_tolerance 0.01", "YES 1.51", True),
        ("float_absolute_tolerance 0.01", "YES 1.514", False),
        ("float_relative_tolerance 0.01", "YES 151.4e-2", True),
    ],
)
def test_the_default_validators_flags(add, flags, output, passes):
    files = icpc(f"validator_flags: {flags}", "legacy") | {"data/secret/a.ans": "YES 1.5\n"}
    assert add(files | {".timelimit": "1\n"})(f"print({output!r})").passed == passes


def test_an_icpc_problem_stops_at_its_first_failure_and_keeps_its_limits(add):
    settings = (
        "name: {en: Twice}\nlanguages: [python3]\nlimits: {time_limit: 1, code: 1, output: 1}"
    )
    judge = add(icpc(settings, sample__a=1, secret__a=20, secret__b=2))
    assert [it.verdict for it in judge(ONLY_SMALL).cases] == ["ok", "ok", "skipped"]
    assert (judge("while 1: pass").verdict, judge.problem.title) == ("timeout", "Twice")
    assert judge("print('x' * (2 << 20))").verdict == "output_limit"
    for code, language, said in (
        ("#" * 1025, "python", "allows 1 KiB"),
        ("", "bash", "takes python"),
    ):
        with pytest.raises(sandbin.BadRequest, match=said):
            judge(code, language)


def test_a_validator_gets_its_arguments_and_gives_scores(add):
    validator = """import sys
_, given, answer, feedback, word = sys.argv
output = input()
open(feedback + "judgemessage.txt", "w").write(f"{word} {open(given).read()}")
if output == "half":
    open(feedback + "score_multiplier.txt", "w").write("0.5")
sys.exit({"half": 42, open(answer).read().strip(): 42, "crash": 0}.get(output, 43))"""
    files = icpc(
        f"type: scoring\nconstants: {{word: hi}}\n{TIMED}", sample__a=1, secret__a=77, secret__b=78
    )
    for top in ("sample", "secret"):
        files[f"data/{top}/test_group.yaml"] = "output_validator_args: ['{{word}}']"
    judge = add(files | {"output_validator/check.py": validator})
    assert [judge(code).score for code in (DOUBLE, "print('half')", "print(0)")] == [100, 50, 0]
    assert [it.message for it in judge("print(0)").cases][:2] == [
        "hi 1",
        "The checker rejected the output.",
    ]
    assert judge("print('crash')").verdict == "checker_error"


def test_the_current_formats_groups(add):
    numbers = {"secret__a__1": 1, "secret__a__2": 2, "secret__b__1": 3, "secret__b__2": 30}
    files = icpc(f"type: scoring\n{TIMED}", **numbers, secret__c__1=40, secret__d__1=4)
    files["data/secret/a/test_group.yaml"] = "max_score: 10"
    files["data/secret/b/test_group.yaml"] = "max_score: 40\nscore_aggregation: sum"
    files["data/secret/c/test_group.yaml"] = "max_score: 20\nscore_aggregation: min"
    files["data/secret/d/test_group.yaml"] = "max_score: 30\nrequire_pass: secret/c"
    judge = add(files)
    assert scores(judge(ONLY_SMALL)) == (
        30,
        {"secret": 30, "secret/a": 10, "secret/b": 20, "secret/c": 0, "secret/d": 0},
    )
    assert (judge(DOUBLE).score, judge(DOUBLE).max_score) == (100, 100)


def test_the_legacy_formats_groups(add):
    numbers = {"secret__a__1": 30, "secret__a__2": 2, "secret__b__1": 3, "secret__b__2": 4}
    files = icpc("type: scoring", "legacy", sample__a=1, **numbers)
    files["data/testdata.yaml"] = "on_reject: continue\ngrader_flags: ignore_sample"
    files["data/secret/a/testdata.yaml"] = "on_reject: break\naccept_score: 60\ngrader_flags: min"
    files["data/secret/b/testdata.yaml"] = "accept_score: 20"
    result = add(files, time_limit_ms="1s")(ONLY_SMALL)
    assert (result.score, result.max_score, result.cases[2].verdict) == (40, 100, "skipped")


def test_included_files_drivers_and_a_cases_own_files(add):
    files = icpc(TIMED) | {
        "data/secret/a.files/factor": "2",
        "data/secret/a.yaml": "args: [factor]",
    }
    files["include/python3/__main__.py"] = (
        "import solution, sys; print(solution.times(int(input()), int(open(sys.argv[1]).read())))"
    )
    files["include/default/twice.sh"] = "read n; echo $((n * 2))"
    judge = add(files)
    assert judge("def times(a, b): return a * b").passed
    assert judge(". twice.sh", "bash", files={"twice.sh": "echo its own"}).passed


def test_an_interactive_package(add):
    files = icpc(f"type: interactive\n{TIMED}", secret__a=77, secret__b=1)
    judge = add(files | {"output_validator/guess.py": ICPC_GUESSING})
    assert [judge(code).verdict for code in (HALVING, "print(5)")] == ["ok", "wrong_answer"]


def test_solutions_set_the_time_limit_and_are_verified(add, problems):
    busy = "import time\nwhile time.process_time() < 0.12: pass\n"
    files = icpc("limits: {time_resolution: 0.1, time_multipliers: {ac_to_time_limit: 10}}")
    files |= {
        "submissions/accepted/slow.py": busy + DOUBLE,
        "submissions/accepted/two/main.py": "import other",
        "submissions/accepted/two/other.py": DOUBLE,
        "submissions/accepted/rare.a68": "BEGIN SKIP END",
        "submissions/run_time_error/loops.py": "while 1: pass",
        "submissions/wrong_answer/zero.py": "print(0)",
        "submissions/odd/crash.py": "1 / 0",
        "submissions/submissions.yaml": "odd/*.{py,c}: {secret/a: {required: [RTE]}}",
    }
    problem, heard = add(files).problem, []
    assert problem.time_limit_ms >= 1000
    checks = problems.verify(problem.name, on_check=heard.append)
    assert [(it.solution, it.actual, it.as_expected) for it in heard] == [
        ("accepted/rare.a68", "skipped", None),
        ("accepted/slow.py", "ok", True),
        ("accepted/two", "ok", True),
        ("odd/crash.py", "error", True),
        ("run_time_error/loops.py", "timeout", False),
        ("wrong_answer/zero.py", "wrong_answer", True),
    ]
    assert (checks, checks[1].cpu_ms >= 100) == (heard, True)


# It answers as testlib's quitp, quitf(_ok) and quitf(_wa) do.
POINTS_HEADER = """#include <stdio.h>
static int number(const char *path) { int n = -1; fscanf(fopen(path, "r"), "%d", &n); return n; }"""
POINTS_CHECKER = """#include "numbers.h"
int main(int, char **paths) {
    int got = number(paths[2]), wanted = number(paths[3]);
    if (got == wanted + 1) return fputs("points 25 near", stderr), 7;
    return fputs(got == wanted ? "ok" : "wrong answer", stderr), got != wanted;
}"""


@pytest.mark.needs("cpp")
def test_a_polygon_package(add, problems):
    tests = [
        (1, 'sample="true" group="0"'),
        (2, 'points="10" group="1"'),
        (20, 'points="30" group="1"'),
    ]
    tests += [
        (3, 'points="20" group="2"'),
        (30, 'points="20" group="2"'),
        (4, 'points="20" group="3"'),
    ]
    groups = """<group name="1" points-policy="complete-group"/><group name="2" points-policy="each-test"/>
        <group name="3"><dependencies><dependency group="1"/></dependencies></group>"""
    assets = """<checker type="testlib"><source path="files/check.cpp" type="cpp.g++17"/></checker>
        <solutions><solution tag="main"><source path="solutions/a.py" type="python.3"/></solution>
        <solution tag="wrong-answer"><source path="solutions/b.py" type="python.3"/></solution></solutions>"""
    judging, resources = (
        'treat-points-from-checker-as-percent="true"',
        '<file path="files/numbers.h"/>',
    )
    files = polygon(tests, groups, assets, judging, resources)
    files |= {"files/check.cpp": POINTS_CHECKER, "files/numbers.h": POINTS_HEADER}
    judge = add(files | {"solutions/a.py": DOUBLE, "solutions/b.py": ONLY_SMALL})
    problem = judge.problem
    assert (problem.title, problem.time_limit_ms, problem.memory_bytes) == (
        "Twice",
        1500,
        256 << 20,
    )
    assert scores(judge(ONLY_SMALL)) == (20, {"0": 0, "1": 0, "2": 20, "3": 0})
    assert scores(judge("print(int(input()) * 2 + 1)")) == (25, {"0": 0, "1": 10, "2": 10, "3": 5})
    assert [it.as_expected for it in problems.verify(problem.name)] == [True, True]


def test_a_polygon_interactor_hands_its_output_to_the_checker(add):
    assets = """<checker><source path="files/check.py"/></checker>
        <interactor><source path="files/ask.py"/></interactor>"""
    files = polygon([(5, "")], assets=assets)
    files["files/ask.py"] = """import sys
print(open(sys.argv[1]).read().strip(), flush=True); open(sys.argv[2], "w").write(input())"""
    files["files/check.py"] = "import sys; sys.exit(int(open(sys.argv[2]).read()) != 10)"
    judge = add(files)
    assert [judge(code).verdict for code in (DOUBLE, "print(input())")] == ["ok", "wrong_answer"]


def test_large_tests_are_files_and_streams(add, data_dir):
    text = "".join(f"{n}\n" for n in range(1_500_000))
    judge = add({"big.in": text, "big.out": text}, time_limit_ms=10_000)
    assert judge("cat", "bash").passed
    assert judge("sed 's/$/  /' /dev/stdin", "bash").passed
    for code in ("sed 1499999s/9/8/", "head -c -9", "cat; echo more"):
        assert judge(code, "bash").verdict == "wrong_answer"
    assert judge("yes", "bash").verdict == "output_limit"
    judge("chmod 666 /dev/stdin; echo x > /dev/stdin; echo x >&0; truncate -s 0 /dev/stdin", "bash")
    assert [path.read_text() for path in (data_dir / "problems-v1").iterdir()] == [text]
    checker = "import sys; sys.exit(len({open(path).read() for path in sys.argv[1:]}) != 1)"
    checked = add({"big.in": text, "big.out": text, "checker.py": checker}, time_limit_ms=10_000)
    assert [checked(code, "bash").passed for code in ("cat", "tac")] == [True, False]


def test_a_whole_group_gets_the_least_share_even_of_a_test_with_no_points(add):
    tests = [(1, 'group="1"'), (2, 'points="40" group="1"')]
    groups = '<group name="1" points-policy="complete-group"/>'
    grader = '<file path="grader.py" for-types="python.*"><assets><asset name="solution"/></assets></file>'
    files = polygon(tests, groups, '<checker><source path="check.sh"/></checker>', "", grader)
    files["check.sh"] = "cmp -s $2 $3 && exit; echo 'partially correct (50)' >&2; exit 50"
    files["grader.py"] = "import solution; print(solution.f(int(input())))"
    judge = add(files)
    assert [judge(f"def f(n): return {it}").score for it in ("2 * n", "4", "2")] == [40, 20, 20]


def test_a_sample_that_is_ignored_sets_no_verdict(add):
    files = icpc("type: scoring", "legacy", sample__a=30, **{"secret" + "__a" * 28: 1})
    files["data/testdata.yaml"] = "on_reject: continue\ngrader_flags: ignore_sample"
    result = add(files | {"submissions/rejected/a.pl": "\n" * 10**6}, time_limit_ms=1000)(
        ONLY_SMALL
    )
    assert (result.verdict, result.score, result.cases[0].passed) == ("ok", 1, False)
