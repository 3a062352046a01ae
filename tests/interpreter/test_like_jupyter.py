"""The same cells, in order, here and in a real ipykernel of the same Python."""

import base64
import contextlib
import json
import re
import struct
import subprocess
from pathlib import Path

import pytest

import sandbin
from tests.support.evidence import unique_name
from tests.support.servers import FEW_LANGUAGES
from tests.workspace.internet import Internet

CELLS = re.split(r"\n#\n", (Path(__file__).parent / "cells.txt").read_text().strip())
_ADDRESS = re.compile("( object)? at 0x[0-9a-f]+")
_IN_JUPYTER = """
import json, sys
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel()
answers = []
for code in json.load(sys.stdin):
    answers.append(messages := [])
    client.execute_interactive(code, allow_stdin=False, stop_on_error=False, timeout=120,
        output_hook=lambda it: messages.append([it["msg_type"], it["content"]]))
client.stop_channels()
manager.shutdown_kernel(now=True)
json.dump(answers, open("answers.json", "w"))
"""


def _comparable(formats):
    shown = {}
    for kind, content in formats.items():
        if kind == "image/png":  # its size may differ by a margin's rounding
            content = [round(n, -2) for n in struct.unpack(">II", base64.b64decode(content)[16:24])]
        elif kind == "application/json" and isinstance(content, str):
            content = json.loads(content)
        shown[kind] = _ADDRESS.sub("", content) if isinstance(content, str) else content
    return shown


def _as_ours(messages):
    seen = {"stdout": "", "stderr": "", "results": [], "error": None}
    for kind, content in messages:
        if kind == "stream":
            seen[content["name"]] += content["text"].replace("\r\n", "\n")  # `!` has a terminal
        elif kind in ("display_data", "execute_result"):
            seen["results"].append((kind == "execute_result", _comparable(content["data"])))
        elif kind == "error":
            seen["error"] = content["ename"], content["evalue"].split(" (")[0]
    return seen


@pytest.mark.needs("python")
def test_cells_give_what_ipykernel_gives(workspace, tmp_path):
    python = "/usr/bin/python3"
    if subprocess.run([python, "-c", "import ipykernel, pandas, matplotlib"]).returncode:
        pytest.skip("the system's Python lacks ipykernel, pandas or matplotlib")
    env = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), "PYDEVD_DISABLE_FILE_VALIDATION": "1"}
    stdin = json.dumps(CELLS).encode()
    subprocess.run([python, "-c", _IN_JUPYTER], input=stdin, cwd=tmp_path, env=env, check=True)
    theirs = map(_as_ours, json.loads((tmp_path / "answers.json").read_text()))
    differing = {}
    with workspace.open_session() as session:
        for code, wanted in zip(CELLS, theirs, strict=True):
            result = session.run_code(code)
            ours = {
                "stdout": result.stdout,
                "stderr": result.stderr,
                "results": [(it.is_value, _comparable(it.formats)) for it in result.results],
                "error": result.error and (result.error.name, result.error.message.split(" (")[0]),
            }
            if ours != wanted:
                differing[code] = ours, wanted
    assert len(CELLS) >= 60
    assert not differing, "\n".join(f"{code}\n{a}\n{b}" for code, (a, b) in differing.items())


def test_a_traceback_shows_the_cells_lines_and_nothing_of_sandbins(workspace):
    session = workspace.open_session()
    session.run_code("def f():\n    raise KeyError('a')")
    lines = session.run_code("import asyncio\nawait asyncio.sleep(0); f()").error.traceback
    assert [line for line in lines.splitlines() if line.strip(" ^~")] == [
        "Traceback (most recent call last):",
        '  File "<cell 2>", line 2, in <module>',
        "    await asyncio.sleep(0); f()",
        '  File "<cell 1>", line 2, in f',
        "    raise KeyError('a')",
        "KeyError: 'a'",
    ]


def test_magics_whose_output_varies(workspace):
    run = workspace.open_session().run_code
    timed = run("%%time\nx = 2\nx * 3")
    assert timed.text == "6" and re.fullmatch(r"CPU times: .*s\nWall time: .*s\n", timed.stdout)
    assert "of 2 runs, 3 loops each" in run("%timeit -n 3 -r2 x + 1").stdout
    assert "there is no magic %absent" in run("%absent").error.message
    assert run("input()").error.name == "EOFError"


@pytest.mark.needs("pip3")
@pytest.mark.parametrize("line", ["!pip install tiny", "pip install -q tiny"])
def test_pip_install(line, tmp_path):
    with (
        contextlib.closing(Internet(tmp_path)) as internet,
        sandbin.Workspaces(tmp_path / "data", languages=FEW_LANGUAGES, **internet.settings) as own,
        own.create(unique_name(), policy="pypi").open_session() as session,
    ):
        assert session.run_code("import tiny").error.name == "ModuleNotFoundError"
        assert session.run_code(f"{line}\nimport tiny; tiny.WORD").text == "'from pypi'"
