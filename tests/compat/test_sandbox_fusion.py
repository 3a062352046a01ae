"""Through SandboxFusion's own client."""

import base64
import warnings

import pytest

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import sandbox_fusion

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def run(full_server):
    def run(code, language="python", **fields):
        request = sandbox_fusion.RunCodeRequest(code=code, language=language, **fields)
        return sandbox_fusion.run_code(request, full_server.url, max_attempts=1)

    return run


def test_files_go_in_and_are_fetched(run):
    files = {"main.py": base64.b64encode(b"x = b'\\xff'").decode(), "skipped": None}
    code = "import main, os; os.mkdir('d'); open('d/[a]', 'wb').write(main.x); print(input())"
    answer = run(code, files=files, fetch_files=["./d/[a]", "absent", "d"], stdin="hi")
    assert (answer.status, answer.message, answer.compile_result) == ("Success", "", None)
    assert (answer.run_result.stdout, answer.run_result.return_code) == ("hi\n", 0)
    assert answer.files == {"./d/[a]": "/w=="}


@pytest.mark.parametrize(
    ("code", "status", "return_code"),
    [
        ("assert False", "Finished", 1),
        ("import os; os.abort()", "Finished", -6),
        ("while True: pass", "TimeLimitExceeded", None),
    ],
)
def test_failures(run, code, status, return_code):
    answer = run(code, run_timeout=0.5)
    assert (answer.status, answer.run_result.status, answer.run_result.return_code) == (
        "Failed",
        status,
        return_code,
    )


@pytest.mark.needs("cpp", "java", "node")
def test_compiled_languages(run):
    broken = run("nope", "cpp")
    assert (broken.status, broken.compile_result.return_code, broken.run_result) == (
        "Failed",
        1,
        None,
    )
    endless = run('#include "/proc/self/fd/1"', "cpp", compile_timeout=0.3)
    assert endless.compile_result.status == "TimeLimitExceeded"
    asserting = run(
        "public class Main { public static void main(String[] a) { assert false; } }",
        "java",
        compile_timeout=60,
    )
    assert (
        asserting.compile_result.return_code,
        "AssertionError" in asserting.run_result.stderr,
    ) == (0, True)
    assert run("console.log(1)", "nodejs").run_result.stdout == "1\n"


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"language": "cuda"}, "language is 'cuda'"),
        ({"run_timeout": 600}, "run_timeout is 600"),
        ({"memory_limit_MB": 4096}, "memory_limit_MB is 4096"),
        ({"fetch_files": [1]}, "fetch_files"),
        ({"files": {"../a": ""}}, "files"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(full_server, fields, said):
    reply = full_server.call("POST", "/run_code", {"language": "python", "code": "", **fields})
    assert (reply.status, said in reply.json["detail"][0]["msg"]) == (422, True)
