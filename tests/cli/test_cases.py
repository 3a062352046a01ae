"""`sandbin run --cases FOLDER` uses every test, or names it in an error."""

import codecs

import pytest

from tests.cli.test_commands import cli

ECHO = ["run", "-l", "python", "-e", "import sys; print(input()); print(input())", "--cases"]


def folder_of(tmp_path, files):
    for name, content in files.items():
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return tmp_path


def test_subfolders_and_any_letter_case_are_used_in_number_order(tmp_path):
    names = [
        "2.IN",
        "2.Out",
        "10.in",
        "10.ans",
        "secret/A.in",
        "secret/a.OUT",
        "secret/deep/1.in",
        "secret/deep/1.out",
    ]
    beside = ["README.md", "secret/1.desc", ".DS_Store", "__MACOSX/._2.IN", "notes.txt", "10.in~"]
    folder_of(tmp_path, dict.fromkeys(names + beside, b"a\nb\n") | {"secret/deep/1.out": b"wrong"})
    (tmp_path / "secret/circle").symlink_to(tmp_path)
    done = cli(*ECHO, tmp_path)
    assert [line.split()[-1] for line in done.stdout.splitlines()] == [
        "[2.IN]",
        "[10.in]",
        "[secret/A.in]",
        "[secret/deep/1.in]",
    ]
    assert "3 of 4 cases passed" in done.stderr
    assert f"not taken for tests: {tmp_path}/notes.txt\n" in done.stderr


@pytest.mark.parametrize(
    "text",
    [
        b"\xc3\xa9\rb\r",
        b"\xc3\xa9\r\nb\r\n",
        codecs.BOM_UTF8 + b"\xc3\xa9\nb",
        "é\r\nb\r\n".encode("utf-16"),
        codecs.BOM_UTF16_BE + "é\nb\n".encode("utf-16-be"),
    ],
    ids=["CR", "CRLF", "BOM", "UTF-16", "UTF-16 BE"],
)
def test_a_test_works_however_it_was_saved(tmp_path, text):
    plain = "é\nb\n".encode()
    folder_of(tmp_path, {"1.in": plain, "1.out": text, "2.in": text, "2.out": plain})
    assert "2 of 2 cases passed" in cli(*ECHO, tmp_path).stderr


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"2.out": b""}, "2.out"),
        ({"sub/2.in": b""}, "sub/2.in"),
        ({"input2.txt": b"", "output2.txt": b""}, "output2.txt"),
        ({"02": b"", "02.a": b""}, "02.a"),
        ({"edge/stdin": b"", "edge/stdout": b""}, "edge/stdin"),
        ({"edge.txt": b"", "edge.a": b""}, "edge.a"),
        ({"1.ans": b"other"}, "1.ans"),
        ({"1.out": b"caf\xe9"}, "1.out"),
        ({"1.out": "a\nb\n".encode("utf-16-le")}, "1.out"),
    ],
)
def test_a_file_that_cannot_be_used_is_named(tmp_path, files, named):
    done = cli(*ECHO, folder_of(tmp_path, {"1.in": b"a\nb\n", "1.out": b"a\nb\n"} | files))
    assert (done.returncode, done.stdout, f"{tmp_path}/{named}" in done.stderr) == (1, "", True)


@pytest.mark.needs("c")
def test_a_checker_gets_its_header_and_flags(tmp_path):
    files = {
        "tests/1.in": b"a\nb\n",
        "tests/1.out": b"",
        "judge/lib.h": b"#define ACCEPT (ONE - 1)",
        "judge/check.c": b'#include "lib.h"\nint main(void) { return ACCEPT; }',
    }
    command = [*ECHO, "tests", "--checker", "judge/check.c", "--checker-compile-arg=-DONE=1"]
    assert "checker_error" in cli(*command, cwd=folder_of(tmp_path, files)).stderr
    assert (
        "1 of 1 cases passed" in cli(*command, "--checker-with", "judge/lib.h", cwd=tmp_path).stderr
    )


def test_a_cap_on_output_that_was_given_stays(tmp_path):
    folder_of(tmp_path, {"1.in": b"", "1.out": b"a" * 5000})
    assert "1024" in cli(*ECHO, tmp_path, "--limits", "output_bytes=1K").stderr


def test_a_case_that_crashes_shows_why(tmp_path):
    folder_of(tmp_path, {"1.in": b"", "1.out": b""})
    assert "EOFError" in cli(*ECHO, tmp_path).stderr
