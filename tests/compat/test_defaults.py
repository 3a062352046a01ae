"""What each peer does by itself: how it compiles, and what it accepts or ignores."""

import base64
import os

import pytest

# At -O2, g++ lets the first function run on into whatever follows it.
FORGOT_RETURN = '#include <cstdio>\nint f(int n) { for (int i = 0; i < n; i++) std::printf("%d", i); }\nint main() { f(3); }'
OPTIMISED = {
    "c": '#include <stdio.h>\nint main(void) {\n#ifdef __OPTIMIZE__\nputs("yes");\n#endif\n}',
    "rust": 'fn main() { let async = !cfg!(debug_assertions); if async { println!("yes") } }',  # edition 2015
}
JUDGE0_IDS = {"c": 50, "cpp": 54, "rust": 73}


def judge0(server, **fields):
    return server.call(
        "POST",
        "/submissions?wait=true&fields=*",
        {"language_id": 46, "source_code": "cat"} | fields,
    )


def piston(server, language, code, **fields):
    body = {"language": language, "version": "*", "files": [{"content": code}]} | fields
    return server.call("POST", "/api/v2/execute", body).json


def fusion(server, language, code, **fields):
    return server.call(
        "POST", "/run_code", {"language": language, "code": code, "compile_timeout": 60} | fields
    ).json


@pytest.mark.needs("c", "cpp", "rust")
@pytest.mark.parametrize(
    ("language", "code", "stdout"),
    [("cpp", FORGOT_RETURN, "012"), *((*pair, "") for pair in OPTIMISED.items())],
    ids=["cpp", *OPTIMISED],
)
def test_no_peer_optimises(full_server, language, code, stdout):
    judged = judge0(full_server, language_id=JUDGE0_IDS[language], source_code=code).json
    assert (judged["status_id"], judged["stdout"] or "") == (3, stdout)
    ran = piston(full_server, language, code)["run"]
    assert (ran["code"], ran["stdout"]) == (0, stdout)
    ran = fusion(full_server, language, code)["run_result"]
    assert (ran["return_code"], ran["stdout"]) == (0, stdout)


@pytest.mark.needs("c", "rust")
def test_sandbin_itself_and_judge0s_options_do_optimise(full_server):
    assert full_server.run(OPTIMISED["c"], "c", save=False)["stdout"] == "yes\n"
    assert (
        judge0(
            full_server, language_id=50, source_code=OPTIMISED["c"], compiler_options="-O2"
        ).json["stdout"]
        == "yes\n"
    )
    code = OPTIMISED["rust"].replace("async", "fast")
    assert (
        judge0(
            full_server, language_id=73, source_code=code, compiler_options="-O --edition 2021"
        ).json["stdout"]
        == "yes\n"
    )


@pytest.mark.needs("cpp")
def test_sandbox_fusion_links_openssl(full_server):
    if not os.path.exists("/usr/include/openssl/md5.h"):
        pytest.skip("OpenSSL's headers (libssl-dev) are not installed")
    code = '#include <cstdio>\n#include <openssl/md5.h>\nint main() { std::printf("%x", *MD5((const unsigned char *)"", 0, 0)); }'
    assert fusion(full_server, "cpp", code)["run_result"]["stdout"] == "d4"


def test_sandbox_fusion_runs_pytest(full_server):
    answers = [
        fusion(full_server, "pytest", f"def test_it(): assert {value}", run_timeout=60)
        for value in (1, 0)
    ]
    if "not installed" in answers[0]["message"]:
        pytest.skip("pytest is not installed for the guests' Python")
    assert [(answer["status"], answer["run_result"]["return_code"]) for answer in answers] == [
        ("Success", 0),
        ("Failed", 1),
    ]
    assert "1 passed" in answers[0]["run_result"]["stdout"]


def test_sandbox_fusion_takes_absolute_paths_in_a_runs_own_folders_alone(full_server, tmp_path):
    (secret := tmp_path / "secret").write_text("host's")
    code = f"cp /tmp/in/a /var/tmp/b; echo -n c > /dev/shm/c; cp d e; ln -s {secret} /tmp/link; ln -s {tmp_path} /tmp/folder"
    fetched = {"/tmp/in/a": "YQ==", "/var/tmp/b": "YQ==", "../dev/shm/c": "Yw==", "/work/e": "ZA=="}
    absent = [
        "/tmp/link",
        "/tmp/folder/secret",
        str(secret),
        "/etc/passwd",
        "/proc/1/environ",
        "/tmp/../etc/passwd",
    ]
    answer = fusion(
        full_server,
        "bash",
        code,
        files={"/tmp/in/a": "YQ==", "/work/d": "ZA=="},
        fetch_files=[*fetched, *absent],
    )
    assert (answer["status"], answer["files"]) == ("Success", fetched)


def test_sandbox_fusion_and_piston_ignore_what_they_do_not_know(full_server):
    assert full_server.get("/v1/ping").json == "pong"
    assert (
        fusion(full_server, "bash", "true", gpu=True, run_timeout="5", memory_limit_MB=-5)["status"]
        == "Success"
    )
    files = [{"content": "echo $1", "encoding": "utf-8", "size": 7}]
    assert (
        piston(full_server, "bash", "", files=files, args=[5], network=True, run_timeout=0)["run"][
            "stdout"
        ]
        == "5\n"
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"priority": 1, "token": "mine", "status": {}},
        {
            "enable_per_process_and_thread_time_limit": True,
            "enable_per_process_and_thread_memory_limit": "1",
        },
        {"number_of_runs": 3},
        {
            "memory_limit": 2048,
            "stack_limit": 0,
            "cpu_time_limit": 0,
            "cpu_extra_time": 0,
            "max_file_size": 0,
        },
        {"stack_limit": 64, "wall_time_limit": "", "callback_url": "", "enable_network": "false"},
        {"redirect_stderr_to_stdout": 0, "compiler_options": "", "language_id": "46"},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_judge0_accepts_what_judge0_does(full_server, fields):
    reply = judge0(full_server, stdin=42, expected_output=42, **fields)
    assert (reply.status, reply.json["status_id"], reply.json["stdout"]) == (201, 3, "42")


@pytest.mark.needs("c", "node")
def test_judge0s_hosted_ids_and_other_routes(full_server):
    names = {one["id"]: one["name"].split()[0] for one in full_server.get("/judge0/languages").json}
    assert [names[number] for number in (92, 100, 109, 93, 97, 104)] == ["Python"] * 3 + [
        "JavaScript"
    ] * 2 + ["C"]
    assert (full_server.get("/version").text, full_server.call("POST", "/authenticate").status) == (
        "1.13.1",
        200,
    )
    latin1 = base64.b64encode(b"echo ok # caf\xe9").decode()
    body = {"language_id": 46, "source_code": latin1}
    token = full_server.call("POST", "/submissions?wait=true&base64_encoded=true", body).json[
        "token"
    ]
    twice = full_server.get(f"/submissions/batch?tokens={token},{token}&fields=stdout").json
    assert twice == {"submissions": [{"stdout": "ok\n"}] * 2}


def test_judge0_makes_room_for_an_expected_output_or_refuses_it(full_server):
    fields = {"source_code": "yes | head -c 2M", "expected_output": "y\n" * (1 << 20)}
    assert judge0(full_server, **fields).json["status_id"] == 3
    assert list(judge0(full_server, **fields, max_file_size=1024).json) == ["expected_output"]


def test_a_preflight_from_an_allowed_origin_may_ask_for_any_header(serve):
    server = serve("--allowed-origins", "https://ide.example")
    asking = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "x-rapidapi-key,x-rapidapi-host",
    }
    allowed, other = (
        server.call(
            "OPTIONS", "/submissions", headers=asking | {"Origin": f"https://{name}.example"}
        )
        for name in ("ide", "other")
    )
    assert allowed.headers["Access-Control-Allow-Headers"].endswith(
        "x-rapidapi-key, x-rapidapi-host"
    )
    assert other.status == 403


@pytest.mark.needs("cpp")
def test_judge0s_older_ids_compile_older_cpp(full_server):
    code = "#include <vector>\nusing namespace std; int size; int main() { return size; }"
    statuses = [
        judge0(full_server, language_id=n, source_code=code).json["status_id"] for n in (54, 105)
    ]
    assert statuses == [3, 6]


@pytest.mark.needs("java")
def test_each_peer_runs_its_own_choice_of_class(full_server):
    code = "".join(
        f'class {name} {{ public static void main(String[] a) {{ System.out.print("{name}"); }} }}'
        for name in ("First", "Main")
    )
    assert judge0(full_server, language_id=62, source_code=code).json["stdout"] == "Main"
    assert fusion(full_server, "java", code)["run_result"]["stdout"] == "Main"
    assert piston(full_server, "java", code)["run"]["stdout"] == "First"


@pytest.mark.needs("c")
@pytest.mark.parametrize("names", [("", ""), ("main", "lib")])
def test_piston_compiles_files_with_no_extension(full_server, names):
    codes = "int g(void); int main(void) { return g(); }", "int g(void) { return 7; }"
    files = [{"name": name, "content": code} for name, code in zip(names, codes, strict=True)]
    assert piston(full_server, "c", "", files=files)["run"]["code"] == 7
