"""Through Judge0's own SDK, and by hand for what that cannot send."""

import base64
import io
import json
import queue
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import judge0
import pytest
from judge0 import Status

from tests.support.evidence import eventually

BASH = {"language_id": 46, "source_code": "true"}


@pytest.fixture(params=["", "/judge0"], ids=["root", "prefix"])
def client(request, full_server):
    return judge0.Client(full_server.url + request.param)


def submit(server, query="wait=true", headers=None, **fields):
    return server.call("POST", f"/submissions?{query}", BASH | fields, headers)


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return base64.b64encode(buffer.getvalue()).decode()


def test_the_sdk_learns_about_the_server(client):
    assert client.get_language(71).name.startswith("Python (3.")
    assert {46, 71} <= {language.id for language in client.languages}
    assert [status["id"] for status in client.get_statuses()] == list(range(1, 15))
    assert (client.config.max_memory_limit, client.config.enable_callbacks) == (524_288, False)


def test_the_sdk_runs_a_batch_of_test_cases(client):
    cases = [(str(n), str(n * 2 + (n == 3))) for n in range(20)]
    done = judge0.run(
        client=client,
        language=judge0.PYTHON,
        source_code="print(int(input()) * 2)",
        test_cases=cases,
    )
    assert [one.status for one in done] == [
        Status.WRONG_ANSWER if n == 3 else Status.ACCEPTED for n in range(20)
    ]
    assert (
        done[4].stdout,
        done[4].exit_code,
        done[4].memory > 0,
        done[4].finished_at >= done[4].created_at,
    ) == ("8\n", 0, True, True)


@pytest.mark.needs("c")
def test_the_sdk_sends_files_options_and_arguments(client):
    files = judge0.Filesystem(
        content=[
            judge0.File(name="lib/f.c", content="int f(void) { return X; }"),
            judge0.File(name="unused.c", content="nope"),
        ]
    )
    code = '#include <stdio.h>\nint f(void);\nint main(int n, char **v) { fprintf(stderr, "%s%d", v[1], f()); }'
    done = judge0.run(
        client=client,
        language=judge0.C,
        source_code=code,
        additional_files=files,
        redirect_stderr_to_stdout=True,
        compiler_options="-DX=7 lib/f.c",
        command_line_arguments="'a $b' c",
        memory_limit=64000,
    )
    assert (done.status, done.stdout, done.stderr, done.memory_limit) == (
        Status.ACCEPTED,
        "a $b7",
        None,
        64000,
    )


@pytest.mark.needs("c")
@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"source_code": "echo 'a  '; echo", "expected_output": "a"}, 3),
        ({"expected_output": "a"}, 4),
        ({"source_code": "yes | head -c 9999", "expected_output": "y\n" * 4000}, 4),
        ({"source_code": "while :; do :; done", "cpu_time_limit": "0.1"}, 5),
        ({"source_code": "sleep 9", "wall_time_limit": 0.2}, 5),
        ({"language_id": "50"}, 6),
        ({"source_code": "kill -SEGV $$"}, 7),
        ({"source_code": "yes", "max_file_size": 1}, 8),
        ({"source_code": "head -c 900 /dev/zero | tee /dev/stderr", "max_file_size": 1}, 3),
        ({"source_code": "head -c 1100 /dev/zero", "max_file_size": 1}, 8),
        ({"source_code": "kill -FPE $$"}, 9),
        ({"source_code": "kill -ABRT $$"}, 10),
        ({"source_code": "exit 3"}, 11),
        ({"source_code": "kill -TERM $$"}, 12),
    ],
)
def test_statuses(full_server, fields, status):
    reply = submit(full_server, **fields)
    assert (reply.status, reply.json["status"]["id"]) == (201, status)
    assert set(reply.json) == {
        "token",
        "time",
        "memory",
        "stdout",
        "stderr",
        "compile_output",
        "message",
        "status",
    }


def test_fields_base64_polling_and_deletion(full_server):
    token = submit(full_server, "base64_encoded=true", source_code="Y2F0\n", stdin="/w==").json[
        "token"
    ]
    path = f"/submissions/{token}"
    eventually(lambda: full_server.get(f"{path}?fields=status_id").json == {"status_id": 3})
    assert "base64_encoded=true" in full_server.get(path).json["error"]
    assert full_server.get(f"{path}?base64_encoded=true&fields=stdout,source_code").json == {
        "stdout": "/w==",
        "source_code": "Y2F0",
    }
    assert full_server.get(f"{path}?fields=stdout,nope").json == {"error": "invalid fields: [nope]"}
    assert full_server.get(f"/submissions/batch?tokens=x,{token}&fields=token").json == {
        "submissions": [None, {"token": token}]
    }
    assert [full_server.call("DELETE", path).status for _ in range(2)] == [200, 404]


def test_a_form_and_a_batch_with_a_bad_item(full_server):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert (
        full_server.call(
            "POST", "/submissions?wait=true", b"language_id=46&source_code=echo+%C3%A9", form
        ).json["stdout"]
        == "é\n"
    )
    reply = full_server.call(
        "POST", "/submissions/batch", {"submissions": [BASH, {"language_id": 46}]}
    )
    assert (reply.status, list(reply.json[0]), reply.json[1]) == (
        201,
        ["token"],
        {"source_code": ["can't be blank"]},
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"language_id": 70},
        {"enable_network": True},
        {"number_of_runs": 21},
        {"memory_limit": 1e9},
        {"cpu_time_limit": "nan"},
        {"wall_time_limit": -1},
        {"compiler_options": "-O2"},
        {"command_line_arguments": "'"},
        {"callback_url": "http://127.0.0.1/"},
        {"expected_output": []},
        {"cpu_extra_time": "junk"},
        {"additional_files": "AAAA"},
        {"additional_files": zipped({"../a": ""})},
        {"additional_files": zipped({"bomb": bytes(11 << 20)})},
        {"additional_files": zipped({"a": "x"}, zipfile.ZIP_BZIP2)},
        {"additional_files": zipped({"a": "", "a/b": ""})},
    ],
    ids=lambda fields: str(fields)[:50],
)
def test_what_cannot_be_honoured_is_refused_by_name(full_server, fields):
    reply = submit(full_server, **fields)
    assert (reply.status, list(reply.json)) == (422, list(fields))


def test_a_batch_fits_the_queue_and_the_quota_whole_or_not_at_all(serve):
    server = serve(
        "--anonymous-per-hour",
        "4",
        "--max-concurrency",
        "1",
        "--max-queue-length",
        "4",
        env={"SANDBIN_TOKEN": "t"},
    )

    def batch(count, headers=None):
        return server.call(
            "POST", "/submissions/batch", {"submissions": [BASH] * count}, headers
        ).status

    operator = {"X-Auth-Token": "t"}
    assert [
        batch(5),
        batch(6, operator),
        batch(21),
        server.get("/metrics/data").json["accepted"],
    ] == [429, 503, 400, 0]
    assert batch(5, operator) == 201


def test_a_callback_goes_to_a_listed_host_and_follows_no_redirect(serve):
    calls = queue.SimpleQueue()

    class Receiver(BaseHTTPRequestHandler):
        def do_PUT(self):
            calls.put((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(307)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, args=[0.01]).start()
        try:
            host = f"127.0.0.1:{receiver.server_port}"
            server = serve("--callback-hosts", host)
            assert (
                submit(server, callback_url=f"http://{host}@127.0.0.1:{server.port}/").status == 422
            )
            token = submit(
                server, "", source_code="echo a", callback_url=f"http://{host}/done?x=é"
            ).json["token"]
            path, body = calls.get(timeout=30)
            server.stop()
        finally:
            receiver.shutdown()
    assert (path, body["token"], body["stdout"], calls.empty()) == (
        "/done?x=%C3%A9",
        token,
        "YQo=",
        True,
    )
