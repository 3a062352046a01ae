"""A damaged or hostile package gets an error that names its file, and nothing is stored."""

import os
import random
import sqlite3
import stat
import struct
import zipfile

import pytest

import sandbin
from tests.problems.packages import as_folder, as_zip, doubling, icpc, polygon

GOOD = icpc("limits: {time_limit: 1}") | {
    "data/secret/0.in": "1" * 200_000,
    "data/secret/0.ans": "",
}
SCORED = icpc("type: scoring", "legacy")


def special(name, kind):
    entry = zipfile.ZipInfo(name)
    entry.external_attr = kind << 16
    return entry


@pytest.fixture
def refusal(problems, data_dir):
    def refusal(path):
        with pytest.raises(sandbin.BadRequest) as refused:
            problems.add("bad", path)
        database = sqlite3.connect(data_dir / "workspaces.sqlite3")
        for table in ("problems", "workspaces", "contents", "pins"):
            assert database.execute(f"SELECT * FROM {table}").fetchall() == []
        database.close()
        assert not [path for path in data_dir.glob("blobs/**/*") if path.is_file()]
        return str(refused.value)

    return refusal


BAD = [
    (GOOD | {"../../outside": "x"}, "'../../outside', which leads out"),
    (GOOD | {"/etc/x": "x"}, "'/etc/x', which leads out"),
    (GOOD | {"data\\..\\..\\x": "x"}, "leads out"),
    (
        GOOD | {special("data/secret/b.in", stat.S_IFLNK): "/etc/passwd"},
        "'data/secret/b.in' is a link",
    ),
    (GOOD | {special("up", stat.S_IFLNK): "../x"}, "'up' is a link"),
    (GOOD | {special("loop", stat.S_IFLNK): "loop"}, "'loop' is a link"),
    (GOOD | {special("pipe", stat.S_IFIFO): ""}, "'pipe' is neither"),
    (GOOD | {"./problem.yaml": ""}, "'problem.yaml' twice"),
    (GOOD | {"data/secret/z.in": ""}, "'data/secret/z.in' has no answer"),
    (GOOD | {"data/secret/z.ans": ""}, "'data/secret/z.ans' has no input"),
    (GOOD | {"problem.yaml": "name: !!bool x"}, "problem.yaml is not"),
    (GOOD | {"data/secret/a.yaml": 'args: ["\\ud800"]'}, "a.yaml has"),
    (
        GOOD
        | {"submissions/submissions.yaml": "a{1,2}{1,2}{1,2}{1,2}{1,2}{1,2}{1,2}{1,2}:\n  b: {}"},
        "256 patterns",
    ),
    (GOOD | {"problem.yaml": "a: ["}, "problem.yaml is not YAML"),
    (GOOD | {"problem.yaml": "name: &a [1]\nsource: [*a, *a]"}, "has an alias"),
    (GOOD | {"problem.yaml": "[" * 5000}, "nested too deeply"),
    (GOOD | {"problem.yaml": "name: !!python/name:os.system"}, "problem.yaml is not YAML"),
    (GOOD | {"problem.yaml": "limits: {memory: much}"}, "limits: memory is 'much'"),
    (GOOD | {"problem.yaml": "limits: {memory: 1}"}, "memoryBytes"),
    (GOOD | {"problem.yaml": "problem_format_version: 2031-01"}, "problem_format_version is"),
    (GOOD | {"problem.yaml": "validator_flags: nearly"}, "no flag 'nearly'"),
    (GOOD | {"problem.yaml": "validation: custom"}, "the package has none"),
    (GOOD | {"problem.yaml": ""}, "give a time limit"),
    (GOOD | {"problem.yaml": "", "submissions/accepted/a.py": "0"}, "accepted/a.py did not pass"),
    (GOOD | {"output_validator/build": "", "output_validator/a.py": ""}, "build' is a script"),
    (GOOD | {"output_validator/a.a68": ""}, "a.a68' is in no language"),
    (GOOD | {"static_validator/a.py": ""}, "static_validator"),
    (icpc("type: multi-pass"), "type is 'multi-pass', which sandbin does not support"),
    (icpc("colour: red"), "the key 'colour'"),
    (icpc(sample__a=1), "no tests in data/secret"),
    (SCORED | {"data/testdata.yaml": "grading: custom"}, "data/testdata.yaml: grading is 'custom'"),
    (icpc("type: scoring\ngrading: {objective: min}", "legacy"), "objective is 'min'"),
    (doubling(a=1) | {"b.in": ""}, "beside b.in"),
    ({"README.md": ""}, "no NAME.in files"),
    (polygon([(1, "")], judging='input-file="in.txt"'), "input-file is 'in.txt'"),
    (polygon([(1, 'points="many"')]), "points is 'many'"),
    ({"problem.xml": polygon([(1, "")])["problem.xml"]}, "lacks 'tests/01'; download the full"),
    ({"problem.xml": '<!DOCTYPE a [<!ENTITY b "c">]><problem/>'}, "DOCTYPE"),
    ({"problem.xml": "<problem"}, "problem.xml is not XML"),
]


@pytest.mark.parametrize(("files", "said"), BAD, ids=[said for _, said in BAD])
def test_a_bad_package(refusal, tmp_path, files, said):
    assert said in refusal(as_zip(tmp_path / "a.zip", files))


def test_a_zip_that_expands_without_end(refusal, tmp_path):
    path = as_zip(tmp_path / "a.zip", GOOD | {"data/secret/a.in": bytes(20 << 20)})
    data = path.read_bytes()
    for size, said in ((3 << 30, "unpacks to 3221225472 bytes"), (1000, "is damaged")):
        path.write_bytes(data.replace(struct.pack("<I", 20 << 20), struct.pack("<I", size)))
        assert f"'data/secret/a.in' {said}" in refusal(path)
    assert "deflate" in refusal(as_zip(path, GOOD, zipfile.ZIP_BZIP2))
    path.write_bytes(data)
    too_large = pytest.raises(sandbin.BadRequest, match=r"a\.in', the package unpacks to more")
    with sandbin.Problems(tmp_path / "data", problem_bytes="1M") as problems, too_large:
        problems.add("bad", path)


def test_a_folder_with_a_link_or_a_pipe(refusal, tmp_path):
    folder = as_folder(tmp_path, GOOD)
    (folder / "data/secret/b.in").symlink_to("/etc/passwd")
    assert "'data/secret/b.in' is a link" in refusal(folder)
    os.mkfifo(folder / "a")
    assert "is neither a file nor a link" in refusal(folder)
    assert "cannot read" in refusal(tmp_path / "absent")


def test_a_link_inside_the_package_is_followed(problems, tmp_path):
    folder = as_folder(tmp_path, GOOD)
    for suffix in (".in", ".ans"):
        (folder / f"data/secret/b{suffix}").symlink_to(f"../secret/a{suffix}")
    assert problems.add("linked", folder).cases == 3
    problems.remove("linked")


def test_any_damage_to_a_zip_is_refused_or_harmless(problems, tmp_path):
    data, chance = as_zip(path := tmp_path / "a.zip", GOOD).read_bytes(), random.Random(1)
    refused = 0
    for _ in range(150):
        damaged = bytearray(data[: chance.choice([len(data)] * 9 + [chance.randrange(len(data))])])
        for _ in range(4 * bool(damaged)):
            damaged[chance.randrange(len(damaged))] = chance.choice([0, 255, chance.randrange(256)])
        path.write_bytes(damaged)
        try:
            problems.add("damaged", path)
            problems.remove("damaged")
        except sandbin.BadRequest:
            refused += 1
    assert refused > 100
