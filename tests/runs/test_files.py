"""Files, arguments, variables and bytes, in and out."""

import base64
import json
import os

import pytest

import sandbin
from tests.support.evidence import eventually

EVERY_BYTE = bytes(range(256))
WORDS = ["", "two words", "-x", "$(id)", "é\n"]
PRINT_ARGS = {
    "python": "import json, sys; print(json.dumps(sys.argv[1:]))",
    "node": "console.log(JSON.stringify(process.argv.slice(2)))",
    "bash": """python3 -c 'import json, sys; print(json.dumps(sys.argv[1:]))' "$@" """,
}


def test_files_arrive_with_folders_bytes_and_modes(door):
    files = [
        {"path": "./lib//tools.py", "content": "answer = 42"},
        {"path": "data/é b.bin", "content": EVERY_BYTE},
        {"path": "go.sh", "content": "#!/bin/sh\necho ran", "executable": True},
        {
            "path": "main.py",
            "content": "import os, lib.tools as t; print(t.answer, sum(open('data/é b.bin', 'rb').read())); os.system('./go.sh')",
        },
    ]
    assert door.run("python", files=files).stdout == "42 32640\nran\n"


def test_a_thousand_files_come_on_top_of_the_scratch_limit(door):
    files = {f"{n}/a/b": "x" for n in range(1000)}
    result = door.run(
        "bash", "cat */a/b | wc -c; echo y > y", files=files, limits={"tmpfs_bytes": 4096}
    )
    assert (result.verdict, result.stdout) == ("ok", "1000\n")


@pytest.mark.needs("node")
@pytest.mark.parametrize("language", PRINT_ARGS)
@pytest.mark.parametrize("options", [{}, {"start": "fresh"}, {"env": {"A": "b"}}], ids=str)
def test_arguments_arrive_as_they_are_however_it_starts(runner, language, options):
    assert (
        json.loads(runner.run(language, PRINT_ARGS[language], args=WORDS, **options).stdout)
        == WORDS
    )


def test_arguments_and_files_keep_the_warm_start(runner):
    eventually(lambda: runner.run("python", "", args=["a"], files={"b": ""}).start == "forked")


@pytest.mark.needs("node")
def test_what_an_interpreter_reads_as_it_starts_takes_effect(door):
    code = "import os, mine; print(sorted(n for n in os.environ if 'SAND' in n), hash('a'))"
    options = {"env": {"PYTHONPATH": "lib", "PYTHONHASHSEED": "0"}, "files": {"lib/mine.py": ""}}
    first, second = (door.run("python", code, **options) for _ in range(2))
    assert (first.stdout[:3], first.stdout, first.start) == ("[] ", second.stdout, "cold")
    assert (
        door.run(
            "python",
            "import os; print([n for n in os.environ if 'SAND' in n or 'PATH' in n])",
            env={"A": ""},
        ).stdout
        == "['PATH']\n"
    )
    code = (
        "console.log(typeof require, process.env.A, process.env.SANDBIN_UNPARKED, process.execArgv)"
    )
    module = door.run("node", code, files={"package.json": '{"type": "module"}'})
    assert module.stdout == "undefined undefined undefined []\n"
    assert door.run("node", code, env={"A": "b"}).stdout == "function b undefined []\n"


def test_a_runs_own_module_comes_before_a_preloaded_one():
    with sandbin.Runner(languages={"python": {"preload": ["fractions"]}}) as runner:
        assert (
            runner.run("python", "import fractions", files={"fractions.py": "print('mine')"}).stdout
            == "mine\n"
        )


@pytest.mark.needs("c")
def test_every_source_and_flag_is_compiled_and_is_part_of_the_caches_key(door):
    def run(value, flag):
        files = {
            "src/-f.c": f"int f(void) {{ return {value}; }}",
            "-f.c": "",
            "f.h": "int f(void);",
        }
        return door.run(
            "c",
            '#include "f.h"\nint main(void) { return f() + X; }',
            files=files,
            compile_args=[flag],
        )

    assert [run(*inputs).exit_code for inputs in ((1, "-DX=10"), (2, "-DX=10"), (2, "-DX=20"))] == [
        11,
        12,
        22,
    ]
    assert run(2, "-DX=20").compile.cached
    assert "-bogus" in run(1, "-bogus").stderr


@pytest.mark.parametrize("size", [0, 1, 2, 100_000])
def test_bytes_go_in_and_come_out_whole(door, size):
    data = (EVERY_BYTE[::-1] * 400)[:size]
    result = door.run("bash", "tee /dev/stderr", stdin=data, output_encoding="base64")
    assert (result.stdout_bytes, result.stderr_bytes) == (data, data)
    assert result.stdout == base64.b64encode(data).decode()


def test_bytes_can_be_typed_and_the_chunks_still_add_up(server):
    with sandbin.Client(server.url) as client:
        run = client.stream("bash", "cat", close_stdin=False, output_encoding="base64")
        for byte in b"\xff\xfe\0\x80\x81":
            run.send(bytes([byte]))
        run.close_stdin()
        text = "".join(event.text for event in run if isinstance(event, sandbin.Chunk))
    assert base64.b64decode(text, validate=True) == b"\xff\xfe\0\x80\x81"


def test_globs_collect_regular_files_even_after_a_failure(door):
    code = "mkdir -p out/deep; printf '\\377' > out/deep/a.png; echo t > b.txt; echo > c.log; echo u > out/d; chmod 0 out/d out .; exit 1"
    result = door.run("bash", code, collect=["**/*.png", "*.txt", "./out/?", "absent"])
    assert {file.path: file.content for file in result.files} == {
        "b.txt": b"t\n",
        "out/d": b"u\n",
        "out/deep/a.png": b"\xff",
    }
    assert (result.verdict, result.files_truncated, door.run("bash", "").files) == (
        "error",
        False,
        None,
    )


def test_repeated_wildcards_cost_no_more_than_one(door):
    globs = ["**/" * 83 + f"z{n}" for n in range(64)]
    result = door.run("bash", "mkdir d; cd d; touch z7 $(seq 200)", collect=globs)
    assert ([file.path for file in result.files], result.files_truncated) == (["d/z7"], False)


def test_no_link_fifo_or_socket_is_followed(door, tmp_path):
    (secret := tmp_path / "secret").write_text("canary")
    secret.chmod(0o644)
    code = f"ln -s {secret} file; ln -s {tmp_path} folder; ln -s . loop; mkfifo fifo; rm main.sh"
    assert door.run("bash", code, collect=["**", "folder/secret", "file"]).files == ()
    assert os.stat(secret).st_mode & 0o777 == 0o644


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("truncate -s 15M big; echo > small", 1),
        ("touch $(seq 300)", 256),
        ("mkdir -p $(printf 'd/%.0s' $(seq 200)) && touch a", 1),
        ("touch $'\\377' a", 1),
    ],
)
def test_what_is_collected_is_bounded_and_says_so(door, code, count):
    result = door.run("bash", f"rm main.sh; {code}", collect=["**"])
    assert (len(result.files), result.files_truncated) == (count, True)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        *(
            ({"files": {path: ""}}, "below the working folder")
            for path in ("../a", "/etc/a", "a/../../b", "", ".", "a/", "a\0")
        ),
        ({"files": {"x" * 256: ""}}, "up to 255 bytes"),
        ({"files": {"a": "", "./a": ""}}, "has that file already"),
        ({"files": {"main.sh": ""}}, "has that file already"),
        ({"files": {"a": "", "a/b/c": ""}}, "both a file and a folder"),
        ({"files": {"main.sh/b": ""}}, "both a file and a folder"),
        ({"files": {str(n): "" for n in range(1001)}}, "up to 1000"),
        ({"files": {f"{n}/a/b/c": "" for n in range(700)}}, "more than 2000 folders"),
        (
            {"files": [{"path": "a", "content": "!", "encoding": "base64"}]},
            r"files\[0\].content is not base64",
        ),
        ({"files": [{"path": "a", "contents": ""}]}, "did you mean content"),
        ({"args": "a b"}, "must be a list"),
        ({"args": [1]}, r"args\[0\] is 1"),
        ({"args": ["a\0"]}, "NUL"),
        ({"args": ["x" * 40_000]}, "up to 32768"),
        ({"env": {"A=B": ""}}, "holds ="),
        ({"env": {"SANDBIN_TEMPLATE": ""}}, "SANDBIN_"),
        ({"env": {"A": 1}}, "must be a string"),
        ({"compile_args": ["-O0"]}, "not compiled"),
        ({"collect": ["../*"]}, "below the working folder"),
        ({"output_encoding": "hex"}, "one of utf8, base64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(door, options, said):
    with pytest.raises(sandbin.BadRequest, match=said):
        door.run("bash", "true", **options)


def test_a_misspelt_argument_is_a_type_error(door):
    with pytest.raises(TypeError, match="did you mean collect"):
        door.run("bash", "", colect=["*"])


def test_a_permalink_has_files_and_arguments_but_never_env(server):
    fields = {"files": [{"path": "a", "content": "/w", "encoding": "base64"}], "args": ["b"]}
    run_id = server.run("", env={"KEY": "private"}, stdin="/w==", stdinEncoding="base64", **fields)[
        "id"
    ]
    saved = server.get(f"/r/{run_id}/data")
    assert "private" not in saved.text
    assert (saved.json["files"][0]["content"], saved.json["args"], saved.json["stdin"]) == (
        "/w==",
        ["b"],
        "/w==",
    )


def test_a_named_file_is_collected_from_among_very_many(runner):
    code = "for name in [*range(10_100), 'z']: open(str(name), 'w')"
    result = runner.run("python", code, collect=["z"], limits={"tmpfs_bytes": "256M"})
    assert (result.verdict, [file.path for file in result.files]) == ("ok", ["z"])
