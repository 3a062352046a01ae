import json
import os
import pty
import signal
import subprocess

import pytest

from sandbin.cli.support import batch_files
from tests.support.evidence import eventually
from tests.support.servers import COMMAND


def line(code, **fields):
    return json.dumps({"language": "bash", "code": code, **fields}, ensure_ascii=False)


def rows(text):
    return [json.loads(row) for row in text.splitlines()]


@pytest.fixture
def cli(tmp_path):
    def run(*arguments, **options):
        done = subprocess.run(
            [*COMMAND, *arguments],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            **{"input": "", **options},
        )
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture(params=["local", "remote"])
def where(request):
    return [] if request.param == "local" else ["-s", request.getfixturevalue("server").url]


def test_results_come_in_order_and_a_bad_line_stops_nothing(cli, where, tmp_path):
    lines = [
        line("sleep 0.3; echo a", id="first"),
        "",
        "{nope",
        line("", language="cobol", id=7),
        "[]",
        '{"code": "exit 2"}',
        line("cat", cases=[{"stdin": "1", "expected": "2"}]),
    ]
    (tmp_path / "in.jsonl").write_bytes(
        "\n".join(lines).encode() + b"\n\xff\n" + line("echo z").encode()
    )
    done = cli("batch", "in.jsonl", "-l", "sh", *where)
    assert [(row["line"], row.get("id"), row["verdict"]) for row in rows(done.stdout)] == [
        (1, "first", "ok"),
        (3, None, "bad_request"),
        (4, 7, "bad_request"),
        (5, None, "bad_request"),
        (6, None, "error"),
        (7, None, "wrong_answer"),
        (8, None, "bad_request"),
        (9, None, "ok"),
    ]
    assert "line 4: language is 'cobol'" in done.stderr
    assert (done.returncode, "4 bad_request, 2 ok, 1 error, 1 wrong_answer" in done.stderr) == (
        1,
        True,
    )


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_files_as_people_save_them(cli, tmp_path, encoding, newline):
    (tmp_path / "in.jsonl").write_text(
        line("echo é\u2028") + newline + line("echo 2"), encoding, newline=""
    )
    done = cli("batch", "in.jsonl")
    assert (
        done.returncode,
        [json.loads(row)["stdout"] for row in done.stdout.split("\n")[:-1]],
    ) == (0, ["é\u2028\n", "2\n"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_it_resumes_after_an_interrupt_and_runs_nothing_twice(cli, tmp_path, number):
    (tmp_path / "in.jsonl").write_text(
        "".join(line(f"sleep 0.05; echo {n}") + "\n" for n in range(40))
    )
    output, command = tmp_path / "out.jsonl", ["batch", "in.jsonl", "-o", "out.jsonl"]
    with subprocess.Popen(
        ["env", "--default-signal", *COMMAND, *command, "-j", "1"], cwd=tmp_path
    ) as process:
        eventually(lambda: output.exists() and output.read_text().count("\n") >= 3)
        process.send_signal(number)
    before = output.read_text()
    assert before.count("\n") < 40
    assert "--resume" in cli(*command).stderr
    output.write_text(before + '{"version":1,"line":')
    assert "40 ok" in cli(*command, "--resume").stderr
    assert output.read_text().startswith(before)
    assert [row["stdout"] for row in rows(output.read_text())] == [f"{n}\n" for n in range(40)]


def test_it_resumes_only_its_own_results_for_the_same_input(cli, tmp_path):
    (source := tmp_path / "in.jsonl").write_text(line("echo 1"))
    assert cli("batch", "in.jsonl", "-o", "out").returncode == 0
    source.write_text(line("echo 2"))
    assert "line 1 is not the one" in cli("batch", "in.jsonl", "-o", "out", "--resume").stderr
    assert "not a batch's result" in cli("batch", "in.jsonl", "-o", "in.jsonl", "--resume").stderr
    assert source.read_text() == line("echo 2")


def test_it_answers_a_pipe_line_by_line_and_shows_progress_on_a_terminal():
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "batch", "-"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=terminal,
        text=True,
    ) as process:
        for n in range(2):
            print(line(f"echo {n}"), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["stdout"] == f"{n}\n"
    assert b"] 2 runs" in os.read(screen, 65536)
    os.close(screen), os.close(terminal)


def test_a_used_quota_stops_it_with_the_way_to_go_on(cli, serve, tmp_path):
    (tmp_path / "in.jsonl").write_text((line("") + "\n") * 5)
    done = cli(
        "batch", "in.jsonl", "-o", "out", "-j", "1", "-s", serve("--anonymous-per-hour", "2").url
    )
    assert (
        len(rows((tmp_path / "out").read_text())),
        "(rate_limited); add --resume" in done.stderr,
    ) == (2, True)


def test_a_line_that_is_too_long_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setattr(batch_files, "MAX_LINE_CHARACTERS", 10)
    (tmp_path / "in").write_text("a\n" + "x" * 50 + "\nb")
    assert [found[:2] for found in batch_files.read_lines(tmp_path / "in")] == [
        (1, b"a"),
        (2, None),
        (3, b"b"),
    ]


def test_run_takes_files_arguments_and_variables_and_brings_files_back(cli, where, tmp_path):
    (tmp_path / "app" / "lib").mkdir(parents=True)
    (tmp_path / "app" / "lib" / "x").write_text("file ")
    (tmp_path / "app" / "go.sh").write_text('mkdir out; echo "$(cat lib/x)$A $HOME2 $1" > out/y')
    flags = ["--with", "app", "--env", "A=b=c", "--env", "HOME2", "--collect", "out/*"]
    assert (
        cli(
            "run", "app/go.sh", *flags, *where, "--", "--json", env=os.environ | {"HOME2": "ours"}
        ).returncode
        == 0
    )
    assert (tmp_path / "collected" / "out" / "y").read_text() == "file b=c ours --json\n"
    binary = subprocess.run(
        [*COMMAND, "run", "-l", "sh", "-e", "cat", "--binary", *where],
        input=b"\xff\0",
        capture_output=True,
    )
    assert binary.stdout == b"\xff\0"


def test_run_takes_a_folder_of_cases_and_a_checker(cli, where, tmp_path):
    (folder := tmp_path / "tests").mkdir()
    for name, text in {"10.in": "5", "10.ans": "11", "2.in": "\ufeff1", "2.out": "2\r\n"}.items():
        (folder / name).write_text(text)
    (tmp_path / "a.py").write_text("print(int(input()) * 2)")
    done = cli("run", "a.py", "--cases", "tests", *where)
    assert (done.returncode, [row[:14] for row in done.stdout.splitlines()]) == (
        1,
        ["case 0: passed", "case 1: FAILED"],
    )
    (tmp_path / "check.sh").write_text("exit $(($(cat output) % 2))")
    assert (
        "2 of 2 cases passed"
        in cli("run", "a.py", "--cases", "tests", "--checker", "check.sh", *where).stderr
    )


def test_it_works_in_an_ascii_locale_and_writes_only_json(cli, tmp_path):
    lines = [
        line('touch "$1"', args=["é"], collect=["é"], language=None),
        line("", id=float("nan")),
    ]
    (tmp_path / "in").write_text("\n".join(lines))
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    done = cli("batch", "in", "-l", "sh", env=ascii_only)
    assert (rows(done.stdout)[0]["files"][0]["path"], "NaN" in done.stdout) == ("é", False)
