"""Stored problems on a server: who may use them, their versions, and what stays hidden."""

import json
import subprocess

import pytest

import sandbin
from tests.problems.packages import DOUBLE, ONLY_SMALL, as_folder, doubling, icpc
from tests.support.servers import COMMAND

TOKEN = "t" * 32
SECRET = 918273645


@pytest.fixture
def own(serve):
    return serve("--anonymous-per-hour", "0", env={"SANDBIN_TOKEN": TOKEN})


@pytest.fixture
def operator(own):
    with sandbin.Client(own.url, token=TOKEN) as client:
        yield client


def test_only_those_who_may_use_a_problem_find_it(own, operator, tmp_path):
    folder = as_folder(tmp_path / "p", doubling(a=1))
    tokens = [operator.workspaces.issue_token(name) for name in ("school", "other")]
    with (
        sandbin.Client(own.url, token=tokens[0]) as school,
        sandbin.Client(own.url, token=tokens[1]) as other,
        sandbin.Client(own.url) as anyone,
    ):

        def finds(client, name):
            try:
                return client.run("python", DOUBLE, problem=name).passed
            except sandbin.BadRequest as error:
                return "there is no problem" not in str(error) and str(error)

        school.problems.add("sum", folder)
        assert [finds(it, "school/sum") for it in (school, other, anyone)] == [True, False, False]
        assert (other.problems.list(), school.workspaces.list()) == ([], [])
        with pytest.raises(sandbin.NotFound):
            other.problems.remove("sum")
        with pytest.raises(sandbin.BadRequest, match="limits cannot be kept here"):
            school.problems.add("greedy", folder, memory_bytes="4000G")
        school.problems.update("sum", public=True)
        assert [finds(anyone, name) for name in ("School/Sum", "sum")] == [True, False]
        for options in ({"limits": {"cpu_ms": 9000}}, {"collect": ["*"]}, {"stdin": "1"}):
            with pytest.raises(sandbin.BadRequest, match="cannot go with problem"):
                anyone.run("python", DOUBLE, problem="school/sum", **options)
        assert school.run("python", DOUBLE, problem="sum", limits={"cpu_ms": 9000}).passed
        operator.problems.add("open", folder, public=True)
        assert [finds(it, "open") for it in (anyone, other)] == [True, True]
        school.problems.update("sum", public=False)
        assert finds(anyone, "school/sum") is False


def test_a_result_names_its_version_and_old_ones_still_judge(own, operator, tmp_path):
    first = operator.problems.add("sum", as_folder(tmp_path / "p", doubling(a=1)), public=True)
    assert operator.run("python", ONLY_SMALL, problem="sum").passed
    second = operator.problems.add("sum", as_folder(tmp_path / "p", doubling(b=20)))
    assert (second.versions, second.public) == ([second.version, first.version], True)
    results = [
        operator.run("python", ONLY_SMALL, problem=it) for it in ("sum", f"sum@{first.version}")
    ]
    assert [(it.problem_version, it.passed) for it in results] == [
        (second.version, False),
        (first.version, True),
    ]
    refusal = own.post(ONLY_SMALL, problem=f"sum@{first.version}")
    assert "only its owner may use an old version" in refusal.json["message"]
    assert operator.problems.add("sum", tmp_path / "p").versions == second.versions
    operator.problems.remove("sum")
    with pytest.raises(sandbin.BadRequest, match="there is no problem"):
        operator.run("python", DOUBLE, problem=f"sum@{first.version}")


def test_a_hidden_test_appears_nowhere(own, operator, tmp_path):
    files = icpc("limits: {time_limit: 5}", secret__a=SECRET)
    files["output_validator/quote.py"] = """import sys
said = open(sys.argv[1]).read() + open(sys.argv[2]).read() + sys.stdin.read()
open(sys.argv[3] + "teammessage.txt", "w").write(said); print(said); print(said, file=sys.stderr)
sys.exit(42 if "found" in said else 43)"""
    operator.problems.add("hidden", as_folder(tmp_path / "p", files), public=True)
    search = (
        f"grep -rsq {SECRET * 2 // 10}[0] /work /tmp /dev/shm /proc/[0-9]*/environ && echo found"
    )
    for code in (f"tee /dev/stderr; {search}; true", "cat >&2; exit 1"):
        run_id = own.submit(code, "bash", problem="hidden", save=True)
        with own.watch(run_id) as watcher:
            messages = watcher.rest()
        assert messages[-1]["result"]["verdict"] in ("wrong_answer", "error")
        seen = json.dumps(messages) + own.get(f"/runs/{run_id}").text + own.log
        seen += (permalink := own.get(f"/r/{run_id}/data").text)
        assert "secret/a" in permalink
        assert str(SECRET) not in seen
        assert str(SECRET * 2) not in seen


@pytest.mark.needs("c")
def test_only_the_owner_sees_why_a_checker_does_not_compile(own, operator, tmp_path):
    folder = as_folder(tmp_path / "p", doubling(a=1) | {"checker.c": "its_own_words;;("})
    operator.problems.add("broken", folder, public=True)
    result = operator.run("bash", "", problem="broken", save=True)
    assert (result.verdict, "its_own_words" in result.stderr) == ("checker_error", True)
    permalink = own.get(f"/r/{result.id}/data").text
    assert ("checker_error" in permalink, "its_own_words" in permalink) == (True, False)
    assert own.run("", "bash", problem="broken")["stderr"] == ""
    refusal = own.post("", "c", problem="broken", compileArgs=["-O3"])
    assert "compileArgs cannot go with problem" in refusal.json["message"]


def test_a_large_test_passes_in_pieces_and_is_erased(own, operator, tmp_path):
    text = "".join(f"{n}\n" for n in range(1_500_000))
    operator.problems.add("big", as_folder(tmp_path / "p", {"a.in": text, "a.out": text}))
    assert [operator.run("bash", it, problem="big").passed for it in ("cat", "tac")] == [
        True,
        False,
    ]
    assert list(tmp_path.rglob("problems-v1/*"))
    operator.problems.remove("big")
    assert not list(tmp_path.rglob("problems-v1/*"))


@pytest.mark.parametrize("where", ["here", "remote"])
def test_the_commands(where, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if where == "remote":
        monkeypatch.setenv("SANDBIN_SERVER", request.getfixturevalue("own").url)
        monkeypatch.setenv("SANDBIN_TOKEN", TOKEN)

    def call(*words):
        done = subprocess.run([*COMMAND, *words], capture_output=True, text=True, input="")
        return done.returncode, " ".join((done.stdout + done.stderr).split())

    files = icpc("type: scoring", secret__a=1, secret__b=20)
    files |= {"submissions/accepted/a.py": DOUBLE, "submissions/accepted/b.py": ONLY_SMALL}
    as_folder(tmp_path / "p", files)
    assert "2 tests, 1 s, 1 GiB" in call("problem", "add", "sum", "p")[1]
    status, said = call("problem", "verify", "./p")
    assert (status, "50 UNEXPECTED" in said, "1 of 2 as expected" in said) == (1, True, True)
    assert [it["name"] for it in json.loads(call("problem", "list", "--json")[1])] == ["sum"]
    status, said = call("run", "p/submissions/accepted/b.py", "--problem", "sum")
    assert (status, "[secret/b]" in said, "group secret: FAILED, 50 of 100" in said) == (
        1,
        True,
        True,
    )
    (tmp_path / "runs").write_text(json.dumps({"code": DOUBLE}))
    assert call("batch", "runs", "-l", "python", "--problem", "sum", "-o", "results")[0] == 0
    assert json.loads((tmp_path / "results").read_text())["score"] == 100
    assert call("problem", "rm", "sum")[0] == 0
    assert "there is no problem 'sum'" in call("problem", "show", "sum")[1]


def test_problems_are_checked_backed_up_and_restored(tmp_path):
    text = "7\n" * 200_000
    with sandbin.Problems(tmp_path / "old") as problems:
        stored = problems.add("big", as_folder(tmp_path / "p", {"a.in": text, "a.out": text}))
    for words in (
        ("backup", "copy", "--data-dir", "old"),
        ("restore", "copy", "--data-dir", "new"),
        ("check", "--data-dir", "new"),
    ):
        subprocess.run([*COMMAND, *words], cwd=tmp_path, check=True)
    with sandbin.Runner(data_dir=tmp_path / "new") as runner:
        result = runner.run("bash", "cat", problem="big")
    assert (result.passed, result.problem_version) == (True, stored.version)
