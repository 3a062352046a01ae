"""Warm interpreters follow demand, and answer as plain ones do."""

import os
import time

import pytest

import sandbin
from sandbin.engine import variants
from sandbin.engine.languages import imports
from sandbin.engine.sandbox import pool
from tests.engine.languages.test_same_answers import NODES, PYTHONS, inside, outside, runner_with
from tests.support.evidence import eventually, templates_of

THREADS = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
# A fork's original environment is its template's, which names what that imported.
PRELOADED = """
for line in open('/proc/self/environ').read().split('\\0'):
    if line.startswith('SANDBIN_TEMPLATE='): print(line[17:], end='')"""
STATE = """
import atexit, os, signal, sys, warnings
atexit.register(print, 'last')
print(sorted(sys.modules), sorted(os.environ.items()), list(globals()), sys.path[1:], sys.argv)
print(warnings.filters, len(sys.meta_path), len(sys.path_hooks), os.listdir('/proc/self/fd'))
print([signal.getsignal(n) for n in range(1, 32)], os.listdir('/proc/self/task') == [str(os.getpid())])
print(input(), sys.stdin.seekable(), sys.getrecursionlimit(), os.listdir('.'))
"""


def preloaded(runner, start, **options):
    result = runner.run("python", start + PRELOADED, **options)
    assert result.verdict == "ok", result
    return result.stdout.split()


def warm_up(runner, start, **options):
    return eventually(lambda: preloaded(runner, start, **options), 60)


@pytest.fixture(autouse=True)
def variants_make_way(monkeypatch):
    monkeypatch.setattr(variants, "_REPLACEABLE_S", 0)


@pytest.fixture(scope="module")
def python():
    with runner_with("python", "python3") as runner:
        yield runner


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("import re, json as j\nfrom typing import (A,\n B)\nimport copy", "re json typing copy"),
        ("\ufeff#!/bin/python\r\n'''Doc.'''\r\n\r\nimport re; import json # why", "re json"),
        ("import re\nx = 1\nimport json", "re"),
        ("import re, unknown, json", "re"),
        ("if 0:\n import re", ""),
        ("'''\nimport re\n'''.strip()\nimport json", ""),
        ("from . import re", ""),
        ("import re.nothing", ""),
        ("import re \\\n, json", ""),
        ("#" * 4087 + "\nimport re2", ""),
    ],
)
def test_only_imports_that_come_before_anything_else_count(code, found):
    assert list(imports.leading_imports(code, imports.STANDARD)) == found.split()


@pytest.mark.parametrize("module", sorted(imports.STANDARD | imports.PACKAGES))
def test_a_template_with_a_module_leaves_the_state_that_importing_it_does(python, module):
    start = f"import {module}"
    eventually(lambda: module in preloaded(python, start), 60)
    expected = outside(python, "python", start + STATE, THREADS)
    assert inside(python, "python", start + STATE) == expected


REAL_PROGRAMS = {
    "unittest": """import json, re, unittest
class T(unittest.TestCase):
    def test(self): self.assertEqual(json.dumps([1]), re.sub('a', '', 'a'))
unittest.main()""",
    "clocks and threads": """import logging, threading, os
logging.basicConfig(format='%(message)s %(process)d')
record = logging.makeLogRecord({})
print(record.relativeCreated < 900, getattr(threading.current_thread(), 'native_id', 0) in (0, os.getpid()))""",
    "asyncio": """import asyncio, subprocess, tempfile
async def f(): print(await asyncio.sleep(0, 1), subprocess.call(['true']), tempfile.gettempdir())
asyncio.new_event_loop().run_until_complete(f()); 1 / 0""",
}


@pytest.mark.parametrize("name", [PYTHONS[0], PYTHONS[-1]])
def test_real_programs_answer_alike_on_every_python(name):
    with runner_with("python", name) as runner:
        for code in REAL_PROGRAMS.values():
            warm_up(runner, code.partition("\n")[0])
            time.sleep(1)  # which no clock may show
            assert inside(runner, "python", code) == outside(runner, "python", code, THREADS)


def test_pytest_and_pandas_answer_alike(python):
    tests = """import pytest
open('test_it.py', 'w').write('def test_a(capsys): assert capsys\\ndef test_b(): assert 1 == 2')
raise SystemExit(pytest.main(['-q', '-k', 'SELECTED']))"""
    table = (
        "import pandas as pd\nprint(pd.DataFrame({'a': [1, 1], 'b': [2, 3]}).groupby('a').sum())"
    )
    for code in (tests.replace("SELECTED", "test_a"), tests.replace("SELECTED", "test"), table):
        warm_up(python, code.partition("\n")[0])
        assert inside(python, "python", code) == outside(python, "python", code, THREADS)


def test_a_program_sees_no_module_that_it_did_not_import(python):
    warm_up(python, "import decimal, fractions")
    code = "import decimal\nimport sys; print('fractions' in sys.modules)"
    assert {python.run("python", code).stdout for _ in range(5)} == {"False\n"}


@pytest.mark.parametrize("name", ["json.py", "re.py", "enum/__init__.py", "org/__init__.py"])
def test_a_runs_own_file_wins_over_a_module_or_anything_that_it_imports(python, name):
    """`copy` tries to import `org`, which only Jython has."""
    warm_up(python, start := "import json, copy")
    files = {name: "import os; print('mine', flush=True); os._exit(0)"}
    got = python.run("python", start, files=files)
    assert got.stdout == python.run("python", start, files=files, start="fresh").stdout
    assert name.startswith("org") or got.stdout == "mine\n"


def test_forks_of_one_template_share_no_random_numbers(python):
    warm_up(python, start := "import random, secrets, tempfile, uuid, numpy")
    code = f"{start}\nprint(random.random(), secrets.token_hex(), tempfile.mktemp(), uuid.uuid4(), numpy.random.rand())"
    words = [word for _ in range(10) for word in python.run("python", code).stdout.split()]
    assert len(set(words)) == 50


def test_only_listed_packages_are_imported_with_privilege(tmp_path):
    tmp_path.chmod(0o755)
    for name in ("listed", "unlisted"):
        (tmp_path / f"{name}.py").write_text("")
    (tmp_path / "noisy.py").write_text("print('imported')")
    settings = {
        "binds": [str(tmp_path)],
        "env": {"PYTHONPATH": f"{{support}}:{tmp_path}"},
        "preload_on_demand": ["listed", "noisy", "absent"],
    }
    with sandbin.Runner(languages={"python": settings}) as runner:
        for _ in range(10):
            assert preloaded(runner, "import unlisted") == []
            assert preloaded(runner, "import noisy") == ["imported"]
            assert "ModuleNotFoundError" in runner.run("python", "import absent").stderr
        assert warm_up(runner, "import listed") == ["listed"]


@pytest.mark.parametrize(
    "options",
    [
        {"env": {"SEED": "é=1", "EMPTY": ""}, "args": ["", "a"]},
        {"limits": {"cpu_percent": 200, "stack_bytes": "16M", "memory_bytes": "1G"}},
        {"files": {"data.txt": "", "helper.py": ""}},
    ],
)
def test_a_run_with_its_own_settings_starts_warm_and_sees_the_same(python, options):
    code = "import os, resource, sys; print(sorted(os.environ.items()), sys.argv, resource.getrlimit(3), os.popen('echo $SEED').read())"
    eventually(lambda: python.run("python", code, **options).start == "forked")
    expected = python.run(
        "python", code, **options | {"env": {**options.get("env", {}), "TERM": "x"}}
    )
    got = python.run("python", code, **options)
    assert (expected.start, got.stdout) == ("cold", expected.stdout.replace("('TERM', 'x'), ", ""))


@pytest.mark.parametrize(
    ("variable", "code", "said"),
    [
        ({"PYTHONHASHSEED": "0"}, "import sys; print(sys.flags.hash_randomization)", "0\n"),
        ({"TZ": "EST5"}, "import time; print(time.timezone)", "18000\n"),
        ({"LC_ALL": "C"}, "import locale; print(locale.setlocale(locale.LC_CTYPE))", "C\n"),
        ({"HOME": "/tmp"}, "import site; print(site.USER_BASE)", "/tmp/.local\n"),
        ({"NPY_DISABLE_CPU_FEATURES": "?"}, "import numpy" + PRELOADED, ""),
    ],
)
def test_a_variable_that_is_read_at_the_start_takes_effect(python, variable, code, said):
    warm_up(python, "import numpy")
    assert {python.run("python", code, env=variable).stdout for _ in range(4)} == {said}


@pytest.mark.needs("node")
@pytest.mark.parametrize("name", NODES)
def test_node_starts_warm_with_variables_that_it_does_not_read_itself(name):
    code = "console.log(process.env.A, process.argv.slice(2), process.title)"
    with runner_with("node", name) as runner:
        options = {"env": {"A": "é=1"}, "args": ["", "b"]}
        eventually(lambda: runner.run("node", code, **options).start == "parked")
        assert runner.run("node", code, **options).stdout.startswith("é=1 [ '', 'b' ]")
        assert "own" in runner.run("node", code, env={"NODE_OPTIONS": "--title=own"}).stdout


def test_a_peers_own_file_name_starts_warm(serve):
    server = serve()
    body = {
        "language": "python",
        "version": "*",
        "files": [{"name": "mine.py", "content": "print(__file__)"}],
    }

    def starts_warm():
        before = server.get("/metrics/recent").json["pool"]["byStart"].get("forked", 0)
        assert (
            server.call("POST", "/api/v2/execute", body).json["run"]["stdout"] == "/work/mine.py\n"
        )
        return server.get("/metrics/recent").json["pool"]["byStart"].get("forked", 0) > before

    eventually(starts_warm)


def test_a_low_memory_limit_is_not_escaped_through_a_template(python):
    warm_up(python, "import pandas")
    result = python.run("python", "import pandas", limits={"memory_bytes": "16M"})
    assert result.verdict == "memory_limit"


def test_templates_leave_when_demand_ends(monkeypatch):
    monkeypatch.setattr(pool, "_IDLE_S", 2)
    monkeypatch.setattr(pool, "_REVIEW_S", 0.2)
    with sandbin.Runner() as runner:
        runner.run("python", "")
        usual = templates_of(os.getpid())
        warm_up(runner, "import json")
        added = templates_of(os.getpid()) - usual
        assert added
        eventually(lambda: not added & templates_of(os.getpid()))
        assert preloaded(runner, "import json") == []


def test_a_template_that_does_not_fit_the_pool_is_not_started():
    with sandbin.Runner(pool_memory_bytes="24M") as runner:
        for _ in range(5):
            assert preloaded(runner, "import pandas") == []
        assert warm_up(runner, "import json") == ["json"]
