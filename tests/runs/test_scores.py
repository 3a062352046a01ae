"""Groups, scores and partial scores of inline cases."""

import random

import pytest

import sandbin
from sandbin.engine.grading.comparison import Rule, difference, stream_difference

ONLY_SMALL = "n = int(input()); print(n * 2 * (n < 10))"


def case(number, group=None, **more):
    return {"stdin": str(number), "expected": str(number * 2), "group": group, **more}


def test_groups_sum_or_take_the_least_and_may_stop_or_wait(door):
    cases = [case(1, "sum"), case(20, "sum"), case(2, "sum", name="third")]
    cases += [case(30, "least"), case(3, "least"), case(4, "after"), case(5, score=7)]
    groups = [
        {"name": "sum", "score": 30},
        {"name": "least", "score": 40, "aggregate": "min", "stop_on_failure": True},
        {"name": "after", "score": 23, "requires": ["least"]},
    ]
    result = door.run("python", ONLY_SMALL, cases=cases, groups=groups)
    assert (result.verdict, result.score, result.max_score) == ("wrong_answer", 27, 100)
    assert [(it.name, it.score, it.max_score, it.passed) for it in result.groups] == [
        ("sum", 20, 30, False),
        ("least", 0, 40, False),
        ("after", 0, 23, False),
    ]
    assert [n for n, it in enumerate(result.cases) if it.verdict == "skipped"] == [4, 5]
    assert (result.cases[2].name, result.cases[2].group, result.cases[2].score) == (
        "third",
        "sum",
        10,
    )


def test_a_case_has_only_its_own_files(door):
    cases = [{"files": {"a": "1", "b": "2"}, "expected": "12"}, {"expected": "0"}]
    assert door.run("bash", "cat a b; true", files={"a": "0"}, cases=cases).passed


@pytest.mark.parametrize(
    ("protocol", "checker", "verdict", "score"),
    [
        ("testlib", "echo points 2.5 >&2; exit 7", "ok", 2.5),
        ("testlib", "echo points 0 >&2; exit 7", "wrong_answer", 0),
        ("testlib", "echo 'partially correct (30)' >&2; exit 30", "ok", 3),
        ("testlib", "echo points 11 >&2; exit 7", "checker_error", 0),
        ("testlib", "echo points nan >&2; exit 7", "checker_error", 0),
        ("icpc", "read said; echo $said > $3/score.txt; exit 42", "ok", 4),
        ("icpc", "exit 43", "wrong_answer", 0),
        ("icpc", "exit 0", "checker_error", 0),
    ],
)
def test_a_checkers_partial_score(door, protocol, checker, verdict, score):
    options = {"checker": {"language": "bash", "code": checker}, "protocol": protocol}
    result = door.run("bash", "echo 4", cases=[{"score": 10}], **options)
    assert (result.verdict, result.score) == (verdict, score)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"groups": [{"name": "b"}]}, "no case is in it"),
        ({"groups": [{"name": "a"}, {"name": "a"}]}, "twice"),
        ({"groups": [{"name": "a", "requires": ["a"]}]}, "must all come before"),
        ({"groups": [{"name": "a", "score": -1}]}, "score"),
        ({"protocol": "icpc"}, "no checker or interactor"),
        ({"problem": "a"}, "cannot go with problem"),
    ],
)
def test_bad_groups(door, options, said):
    with pytest.raises(sandbin.BadRequest, match=said):
        door.run("bash", "", cases=[{"group": "a"}], **options)


def test_a_comparison_is_the_same_however_its_streams_are_cut():
    chance = random.Random(1)
    plain = {
        "exact": lambda text: text,
        "tokens": bytes.split,
        "trimmed": lambda text: [line.rstrip() for line in text.rstrip().split(b"\n")],
    }

    def cut(text):
        ends = sorted(chance.choices(range(len(text) + 1), k=3))
        return [text[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]

    for _ in range(20_000):
        texts = [bytes(chance.choices(b"a \n\n", k=chance.randrange(7))) for _ in range(2)]
        rule = Rule(how := chance.choice([*plain]))
        agrees = plain[how](texts[0]) == plain[how](texts[1])
        assert (stream_difference(*map(cut, texts), rule) is None) == agrees, (texts, how)
        assert (difference(*texts, rule) is None) == agrees


@pytest.mark.parametrize("size", [131_071, 131_072, 131_073, 400_000])
def test_very_long_lines_and_tokens(size):
    line = b"a" * size
    assert difference(line + b" " * 200_000 + b"\nb", line + b"\nb", Rule("trimmed")) is None
    assert difference(b" " + line.upper() + b" b", line + b"\nb", Rule("tokens", True)) is None
    for how in ("trimmed", "exact", "tokens", "spaced"):
        for other in (line[:-1] + b"b", line + b"a", line + b" " * 200_000 + b"a"):
            assert difference(other + b"\nb", line + b"\nb", Rule(how))


def test_with_no_scores_a_partly_right_output_is_wrong(door):
    checker = {"language": "bash", "code": "echo 'partially correct (50)' >&2; exit 50"}
    assert door.run("bash", "", cases=[{}], checker=checker).verdict == "wrong_answer"
