import json
import os
import pty
import re
import select
import signal
import socket
import subprocess

import pytest

import sandbin
from tests.support.servers import COMMAND


def cli(*arguments, stdin="", cwd=None):
    done = subprocess.run(
        [*COMMAND, *arguments], input=stdin, cwd=cwd, capture_output=True, text=True
    )
    frames = re.findall(r'File "(.*)", line', done.stderr)  # a guest's own may show, but not ours
    assert not [name for name in frames if "/sandbin/" in name], done.stderr
    return done


@pytest.fixture(params=["local", "remote"])
def run(request):
    """The start of a `sandbin run` command line, for each place that it can run."""
    return (
        ["run"]
        if request.param == "local"
        else ["run", "-s", request.getfixturevalue("server").url]
    )


def test_output_goes_to_the_matching_stream_and_the_summary_to_stderr(run, tmp_path):
    (file := tmp_path / "My Program.PY").write_text(
        "import sys; print(input()); sys.stderr.write('e')"
    )
    done = cli(*run, file, stdin="é\n")
    assert (done.returncode, done.stdout) == (0, "é\n")
    assert done.stderr.startswith("e\nsandbin: ok (")


def test_code_comes_from_standard_input_and_input_from_a_file(run, tmp_path):
    (file := tmp_path / "input").write_text("abc")
    assert cli(*run, "-l", "bash", "-i", file, stdin="wc -c").stdout == "3\n"
    file.write_text("x" * 3_000_000)
    assert cli(*run, "-l", "bash", "-i", file, stdin="wc -c").stdout == "3000000\n"


def test_limits_take_units_and_anything_but_ok_exits_with_one(run):
    done = cli(
        *run, "-l", "sh", "-e", "echo hi; sleep 9", "--timeout", "0.3s", "--memory", "16M", "--json"
    )
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"], result["stdout"]) == (1, "timeout", "hi\n")
    assert "300 ms" in result["message"]


@pytest.mark.needs("c")
def test_a_compilers_diagnostic_is_shown_once(run):
    done = cli(*run, "-l", "c", "-e", "int main(void) { return nope; }")
    assert (done.returncode, done.stderr.count("error: "), done.stdout) == (1, 2, "")
    assert "sandbin: compile_error: " in done.stderr


def test_a_terminal_is_live_and_ctrl_c_cancels(run):
    terminal, program_side = pty.openpty()
    code = "print(input('name? ').upper()); input()"
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], program_side)
    with subprocess.Popen(
        [*COMMAND, *run, "-l", "py", "-e", code, "--timeout", "1m"], **streams
    ) as process:

        def expect(text):
            seen = b""
            while text not in seen:
                assert select.select([terminal], [], [], 30)[0], seen
                seen += os.read(terminal, 4096)

        expect(b"name? ")
        os.write(terminal, b"ada\n")
        expect(b"ADA")
        process.send_signal(signal.SIGINT)
        expect(b"cancelled")
        assert process.wait(30) == 1
    os.close(terminal)
    os.close(program_side)


def test_a_reader_that_leaves_ends_the_run_quietly(run):
    command = [
        *COMMAND,
        *run,
        "-l",
        "sh",
        "-e",
        "while sleep 0.01; do echo y; done",
        "--timeout",
        "1m",
    ]
    done = subprocess.run(
        ["sh", "-c", '"$@" </dev/null | head -1', "sh", *command], capture_output=True, timeout=30
    )
    assert (done.stdout, done.stderr) == (b"y\n", b"")


def test_a_file_saved_as_utf16_runs(tmp_path):
    (file := tmp_path / "a.py").write_text("print('é')\r\n", encoding="utf-16")
    assert cli("run", file).stdout == "é\n"


def test_reconnecting_replays_a_run(server):
    run_id = server.submit("echo before; cat", "bash")
    for _ in range(2):  # during the run, and after it
        done = cli("run", "-s", server.url, "--reconnect", run_id, "-i", "-", stdin="after\n")
        assert (done.returncode, done.stdout) == (0, "before\nafter\n")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["absent.py"], "cannot read absent.py: No such file"),
        (["latin.py"], "latin.py is not UTF-8 at line 2"),
        (["-e", "1"], "name one with -l: python"),
        (["a.cobol"], "no language has the extension of a.cobol"),
        (["-l", "cobol", "-e", "1"], "language is 'cobol'"),
        (["-l", "sh", "-e", "1", "--memory", "lots"], "--memory is 'lots'; it must be a size"),
        (["-l", "sh", "-e", "1", "-i", "absent"], "cannot read absent"),
        (["-l", "sh", "-i", "-"], "both the code and its input"),
        (["latin.py", "-e", "1"], "not both"),
    ],
)
def test_bad_input_is_one_clear_line(run, tmp_path, arguments, said):
    (tmp_path / "latin.py").write_bytes(b"\nprint('\xe9')")
    done = cli(*run, *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert said in done.stderr


def test_a_server_that_is_not_there_is_named():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*reserved.getsockname())
        done = cli("run", "-s", address, "-l", "sh", "-e", "1")
    assert (done.returncode, done.stderr.startswith(f"sandbin: cannot reach http://{address}")) == (
        1,
        True,
    )


def test_a_key_is_created_used_and_looked_up(server):
    key = cli("keys", "create", "-s", server.url).stdout.strip()
    assert cli("run", "-s", server.url, "-k", key, "-l", "sh", "-e", "true").returncode == 0
    assert (
        "1 of 200 runs used, 199 remaining" in cli("keys", "status", key, "-s", server.url).stdout
    )
    assert "unknown key" in cli("keys", "status", "../healthz", "-s", server.url).stderr


def test_languages_are_listed_with_why_one_is_missing(server):
    lines = cli("languages", "--languages", "c.enabled=false").stdout.splitlines()
    assert lines[0].split()[0] == "python"
    assert ["c", "missing", "it is turned off in the settings"] in [
        line.split(None, 2) for line in lines
    ]
    assert cli("languages", "-s", server.url).stdout.split()[:2] == lines[0].split()[:2]


def test_version_and_help():
    assert cli("--version").stdout == f"sandbin {sandbin.__version__}\n"
    for command in ("serve", "run", "languages", "keys", "doctor"):
        assert cli(command, "--help").stdout.startswith(f"usage: sandbin {command}")


def test_doctor_passes_this_host_and_fails_a_broken_language(tmp_path):
    healthy = cli("doctor", "--languages", "go.enabled=no", cwd=tmp_path)
    assert (healthy.returncode, healthy.stdout.splitlines()[-1]) == (0, "This host is ready.")
    broken = cli("doctor", "--languages", "go.enabled=no,bash.hello=exit", cwd=tmp_path)
    assert broken.returncode == 1
    assert "FAIL  bash" in broken.stdout
    assert "apt-get install bash" in broken.stdout


def test_a_local_setting_is_refused_for_a_remote_run(server):
    done = cli("run", "-s", server.url, "-l", "py", "-e", "1", "--python", "/usr/bin/python3")
    assert (done.returncode, "--python is for local runs" in done.stderr) == (1, True)


def test_bench_measures_this_host_and_a_server(server):
    local = json.loads(cli("bench", "--duration", "200", "--json").stdout)
    assert local["cold"]["cold"] == local["cold"]["runs"] > 0
    assert local["warm"]["cold"] < local["warm"]["runs"]
    assert local["throughput"]["runsPerSecond"] > 0
    table = cli("bench", "-s", server.url, "-l", "bash", "--duration", "200").stdout
    assert [line.split()[0] for line in table.splitlines()[2:]] == ["throughput", "warm"]


def test_bench_stops_at_a_refusal(serve):
    done = cli("bench", "-s", serve().url, "--connections", "1")
    assert (done.returncode, "quota of 20 runs" in done.stderr) == (1, True)


def test_a_file_for_input_reaches_the_program_as_a_file(run, tmp_path):
    (file := tmp_path / "input").write_text("x" * 2_000_000)
    command = [*COMMAND, *run, "-l", "bash", "-e", "stat -Lc %s /dev/stdin"]
    with file.open() as redirected:
        for more, stdin in ((["-i", file], subprocess.DEVNULL), ([], redirected)):
            assert (
                subprocess.run([*command, *more], stdin=stdin, capture_output=True).stdout
                == b"2000000\n"
            )


def test_a_file_too_large_for_a_request_is_streamed(server, tmp_path):
    (file := tmp_path / "input").write_text("x" * 9_000_000)
    assert (
        cli("run", "-s", server.url, "-l", "bash", "-i", file, stdin="wc -c").stdout == "9000000\n"
    )


def test_a_batch_shows_each_ignored_field_once(run, tmp_path):
    lines = [
        json.dumps({"id": n, "language": "bash", "code": "", "expected": "1"}) for n in range(3)
    ]
    done = cli("batch", "-", *run[1:], stdin="\n".join(lines))
    assert [line for line in done.stderr.splitlines() if "ignored" in line] == [
        "sandbin: line 1: warning: The field 'expected' was ignored; it belongs in an item of cases."
    ]
