"""Judge0's language 89: a zip file with the scripts `compile` and `run`."""

import base64
import io
import zipfile

import pytest


def submit(server, files, **fields):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in (files or {}).items():
            archive.writestr(name, content)
    zipped = files and base64.b64encode(buffer.getvalue()).decode()
    body = {"language_id": 89, "additional_files": zipped, **fields}
    return server.call("POST", "/submissions?wait=true&fields=*", body)


@pytest.mark.needs("c")
def test_the_run_gets_the_folder_as_the_compile_left_it(full_server):
    files = {
        "compile": "gcc -o main src/a.c && rm -r src && ln -s main link && echo built",
        "run": './link; echo " $1" $(ls -A)',
        "src/a.c": '#include <stdio.h>\nint main() { int n; scanf("%d", &n); printf("%d", 2 * n); }',
    }
    done = submit(full_server, files, stdin="21", command_line_arguments="x").json
    assert (done["stdout"], done["compile_output"]) == ("42 x compile link main run\n", "built\n")
    assert (done["status_id"], done["source_code"]) == (3, None)
    assert done["language"] == {"id": 89, "name": "Multi-file program"}


def test_scripts_may_end_in_sh_and_only_run_is_needed(full_server):
    files = {"compile.sh": "echo 1 > n", "compile": "exit 1", "run.sh": "cat n", "run": "exit 1"}
    assert submit(full_server, files).json["stdout"] == "1\n"
    alone = submit(full_server, {"run": "python3 a.py\r\n", "a.py": "print(2); exit(3)"}).json
    assert (alone["stdout"], alone["exit_code"], alone["compile_output"]) == ("2\n", 3, None)


def test_a_failed_compile_and_an_endless_run_have_their_statuses(full_server):
    failed = submit(full_server, {"compile": "echo no >&2; exit 2", "run": "echo ran"}).json
    assert (failed["status_id"], failed["compile_output"], failed["stdout"]) == (6, "no\n", None)
    assert submit(full_server, {"run": "sleep 9"}, wall_time_limit=0.3).json["status_id"] == 5


@pytest.mark.parametrize(
    ("files", "fields", "field", "said"),
    [
        (None, {}, "additional_files", "can't be blank"),
        ({"app/run": "true"}, {}, "additional_files", "run or run.sh"),
        ({"run": "true", "main": ""}, {}, "additional_files", "main"),
        ({"run": "true"}, {"source_code": "true"}, "source_code", "must be blank"),
        ({"run": "true"}, {"compiler_options": "-O2"}, "compiler_options", "only allowed"),
    ],
)
def test_a_wrong_submission_is_refused(full_server, files, fields, field, said):
    reply = submit(full_server, files, **fields)
    assert (reply.status, said in reply.json[field][0]) == (422, True)
