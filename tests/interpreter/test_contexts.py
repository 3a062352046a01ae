"""Contexts: what they keep, what survives a failed cell, and forks."""

import asyncio
import shutil
import subprocess
import threading

import pytest

import sandbin
from tests.support.evidence import eventually, named, take_name, unique_name
from tests.support.servers import COMMAND
from tests.workspace.conftest import TOKEN
from tests.workspace.looks import sh


@pytest.fixture
def session(workspace):
    return workspace.open_session(limits={"memory_bytes": "256M"})


def value(place, code, *language):
    result = place.run_code(code, *language)
    assert result.verdict == "ok", result
    return result.text


def test_variables_last_and_contexts_share_only_files(either):
    session = either.open_session()
    assert value(session, "x = 41") is None
    assert value(session, "\ufeffopen('file', 'w').write('a')\r\nx + 1") == "42"
    with session.create_context("Python", cwd="/tmp", env={"A": "b"}) as other:
        assert other.run_code("x").error.name == "NameError"
        code = "import os; os.getcwd(), os.environ['A'], open('/work/file').read()"
        assert value(other, code) == "('/tmp', 'b', 'a')"
        assert [it.id for it in session.contexts()] == ["python", other.id]
    with pytest.raises(sandbin.NotFound, match="no context"):
        other.run_code("1")
    session.context().restart()
    assert value(session, "'x' in dir()") == "False"
    with pytest.raises(sandbin.BadRequest, match="python, javascript, typescript or bash"):
        session.run_code("", "cobol")
    with pytest.raises(sandbin.Conflict, match="cannot enter /absent"):
        session.create_context(cwd="/absent")


def test_output_comes_while_the_cell_runs(either):
    session, seen = either.open_session(), []
    code = """
import os, sys, time
print("out"); print("err", file=sys.stderr); display(1)
while not os.path.exists("go"): time.sleep(0.01)
2"""

    def note(piece):
        seen.append(getattr(piece, "text", piece))
        if sorted("".join(seen)) == sorted("out\nerr\n1"):
            session.write("go", "")

    result = session.run_code(code, timeout=60, on_stdout=note, on_stderr=note, on_result=note)
    assert (result.stdout, result.stderr, seen[-1]) == ("out\n", "err\n", "2")
    assert [(it.text, it.is_value) for it in result.results] == [("1", False), ("2", True)]


FAILURES = {
    "a loop": ("while True: pass", "timeout"),
    "a loop in C": ("sum(range(10**12))", "timeout"),
    "ignored signals": (
        "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, s.valid_signals())\nwhile 1: pass",
        "timeout",
    ),
    "a flood": ("while True: print('x' * 999)", "timeout"),
    "a flood of results": ("while True: display('a' * 10**6)", "timeout"),
    "growth": ("held = []\nwhile True: held.append(b'x' * 9999)", "memory_limit"),
    "one huge request": ("bytearray(1 << 60)", "memory_limit"),
    "a segfault": ("import ctypes; ctypes.string_at(0)", "crashed"),
    "an exit": ("import os; os._exit(3)", "crashed"),
}


@pytest.mark.parametrize("kind", FAILURES)
def test_a_cell_that_fails_hard_leaves_the_variables_as_they_were(session, kind):
    code, verdict = FAILURES[kind]
    value(session, "import random; random.seed(1); kept = [1]")
    for _ in range(2):
        spoiling = f"kept.append(2); new = random.random(); print('before')\n{code}"
        result = session.run_code(spoiling, timeout=1 if verdict == "timeout" else 60)
        assert (result.verdict, result.variables) == (verdict, "restored")
        assert result.stdout.startswith("before\n")
    after = session.run_code("kept, 'new' in dir(), random.random()")
    assert (after.text, after.stdout) == ("([1], False, 0.13436424411240122)", "")


def test_a_timeout_ends_only_what_that_cell_started(session):
    earlier, own = unique_name(), unique_name()
    start = "import subprocess; p = subprocess.Popen(['bash', '-c', {!r} + 'sleep 99; :'])"
    value(session, start.format(take_name(earlier)["bash"]))
    script = start.format(take_name(own)["bash"]) + "; p.wait()"
    assert session.run_code(script, timeout=1).verdict == "timeout"
    eventually(lambda: named(earlier) and not named(own))


def test_a_cell_that_ends_at_its_timeout_never_loses_the_variables(session):
    count = int(value(session, "import time; count = 0; count"))
    for n in range(60):
        result = session.run_code(f"count += 1; time.sleep({n / 20_000})", timeout=0.003)
        assert result.variables != "lost", result
        count += result.variables == "kept"
    assert value(session, "count") == str(count)


def test_threads_go_on_between_cells_but_are_not_copied(session):
    start = "import threading, time; threading.Thread(target=time.sleep, args=[99]).start()"
    value(session, start)
    result = session.run_code("threading.active_count()")
    assert (result.text, result.stderr) == ("2", "")
    assert value(session.context().fork(), "threading.active_count()") == "1"


@pytest.mark.parametrize(
    ("language", "code", "after"),
    [
        ("python", "x = 2; print(); import time; time.sleep(99)", "print(x)"),
        ("python", "x = 2; print(); import asyncio; await asyncio.sleep(99)", "print(x)"),
        ("python", "x = 2\n!echo; sleep 99", "print(x)"),
        ("bash", "x=2; echo; while :; do sleep 99; done", "echo $x"),
        ("bash", "x=2; echo; while :; do :; done", "echo $x"),
        ("js", "let x = 2; console.log(); for (;;);", "console.log(x)"),
        ("js", "let x = 2; console.log(); await new Promise(() => {})", "console.log(x)"),
    ],
)
@pytest.mark.needs("node")
def test_an_interrupt_keeps_what_the_cell_did(session, language, code, after):
    context = session.context(language)

    def interrupt_until_it_ends():  # bash forgets one that comes as it starts a program
        while not ended.wait(0.1):
            context.interrupt()

    ended, thread = threading.Event(), threading.Thread(target=interrupt_until_it_ends)
    result = context.run_code(code, timeout=60, on_stdout=lambda _: thread.ident or thread.start())
    ended.set()
    thread.join()
    assert (result.verdict, result.variables) == ("interrupted", "kept")
    assert context.run_code(after).stdout == "2\n"


def test_forks_are_independent_and_outlive_their_source(either):
    (root := either.open_session().context()).run_code(
        "import asyncio; path = []; await asyncio.sleep(0)"
    )
    children = [root.fork() for _ in range(3)]
    for n, child in enumerate(children):
        value(child, f"path.append({n}); await asyncio.sleep(0)")
    grandchild = children[0].fork()
    assert value(root, "path") == "[]"
    assert root.run_code("import os; os.abort()").variables == "restored"
    for each in (root, children[0]):
        each.close()
    assert grandchild.run_code("path.append(9); import os; os.abort()").variables == "restored"
    said = [
        each.run_code("print(path)\n!echo shell").stdout for each in (grandchild, *children[1:])
    ]
    assert said == [f"[{n}]\nshell\n" for n in range(3)]


def test_closing_a_busy_context_ends_its_process(session):
    name, context = unique_name(), session.context().fork()
    code = take_name(name)["python"] + "print()\nwhile True: pass"
    result = context.run_code(code, on_stdout=lambda _: context.close())
    assert (result.verdict, result.variables) == ("interrupted", "lost")
    eventually(lambda: not named(name))


def test_an_interpreter_that_died_between_cells_starts_anew_and_says_so(session):
    sh(session, f"kill -9 {value(session, 'import os; x = 1; os.getpid()')}")
    result = session.run_code("'x' in dir()")
    assert result.was_restarted or result.variables == "lost"
    assert value(session, "'x' in dir()") == "False"


@pytest.mark.parametrize(
    "code",
    [
        "os.write(4, b'x' * 999); time.sleep(99)",
        "os.write(4, b'format:a 999999999999\\n')\nwhile True: os.write(4, bytes(1 << 16))",
        "while True: os.write(4, b'format:a 1\\nxdisplay 0\\n' * 999)",
        "os.kill(os.getpgid(0), 9)\nwhile True: pass",
    ],
)
def test_a_cell_that_abuses_its_channel_harms_only_its_context(session, code):
    result = session.run_code(f"import os, time\n{code}", timeout=0.5)
    assert result.verdict in ("timeout", "crashed")
    session.context().restart()
    assert value(session, "1") == "1"


def test_a_guest_can_pass_the_supervisor_no_descriptor(session):
    """Closing a socket that lingers would hold the supervisor's loop."""
    code = "import os, socket; socket.send_fds(socket.socket(fileno=os.dup({})), [b'.'], [0])"
    assert session.run_code(code.format(3)).error.name == "BrokenPipeError"
    assert "non-socket" in session.run_code(code.format(4)).error.message


def test_an_interrupt_in_the_middle_of_a_result_keeps_the_variables(session):
    for attempt in range(3):
        code = f"x = {attempt}\nwhile True: display('a' * 10**6)"
        result = session.run_code(code, on_result=lambda _: session.context().interrupt())
        assert result.verdict in ("interrupted", "crashed") and result.variables != "lost"
        assert value(session, "1") == "1"


def test_closing_a_busy_fork_leaves_the_files_that_it_shares(session):
    value(session, "import tempfile; d = tempfile.TemporaryDirectory(); f = open('f', 'w')")
    value(session, "f.write('once')")
    fork, name = session.context().fork(), unique_name()
    code = f"{take_name(name)}\nprint()\nwhile True: pass"
    fork.run_code(code, on_stdout=lambda _: fork.close())
    eventually(lambda: not named(name))
    after = "import os, time; time.sleep(0.3); f.close(); os.path.isdir(d.name), open('f').read()"
    assert value(session, after) == "(True, 'once')"


def test_history_survives_variables_of_its_names(session):
    value(session, "In = 1; Out = {}")
    assert value(session, "2") == "2"
    assert value(session, "In, Out") == "(1, {})"


def test_shell_lines_keep_json_and_take_formats(session):
    text = '{"a":{"b":{"c":1}}}'
    assert session.run_code(f"!echo '{text}'").stdout == f"{text}\n"
    assert session.run_code("x = 1\n!echo {x:.2f} $x {{x}}").stdout == "1.00 1 {x}\n"


def test_bash_keeps_its_variables_past_loops_of_functions_and_strict_mode(session):
    value(session, "kept=1; set -euo pipefail; f() { sleep 1; }", "bash")
    assert session.run_code("while :; do f; done", "bash", timeout=0.3).variables == "kept"
    assert session.run_code("echo $nope$kept", "bash").stdout == "1\n"


def test_output_past_the_limit_is_dropped_but_the_value_still_comes(session):
    result = session.run_code("for _ in range(9): print('x' * (1 << 20))\n5")
    assert (result.truncated, result.text) == (True, "5")
    assert 7 << 20 < len(result.stdout) <= 8 << 20
    assert session.run_code("display('x' * (17 << 20)); 6").text == "6"


def test_processes_that_a_cell_forks_work(session):
    code = """
import multiprocessing, os
def square(n): return n * n
with multiprocessing.get_context("fork").Pool(2) as pool: squares = pool.map(square, range(4))
if pid := os.fork(): os.waitpid(pid, 0)
squares"""
    assert [value(session, code), value(session, "1")] == ["[0, 1, 4, 9]", "1"]


def test_a_file_named_like_a_standard_module_breaks_nothing(session):
    for name in ("traceback", "socket", "own"):
        session.write(f"{name}.py", "WORD = 'own'")
    assert session.run_code("import own; 1 / 0").error.name == "ZeroDivisionError"
    assert value(session.context().fork(), "own.WORD") == "'own'"


@pytest.mark.needs("node")
def test_javascript(session):
    assert value(session, "const a = 1; let b = await Promise.resolve(2n); b", "js") == "2n"
    assert value(session, "const a = {n: [1]}; a", "js") == "{ n: [ 1 ] }"
    assert value(session, "require('path').basename(process.cwd()) + 'é'", "js") == "'worké'"
    result = session.run_code("console.log(1); console.error(2);\nnull.x", "javascript")
    assert (result.stdout, result.stderr, result.error.name) == ("1\n", "2\n", "TypeError")
    assert "cell-4:2" in result.error.traceback and "inspector" not in result.error.traceback
    assert session.run_code("let (", "js").error.name == "SyntaxError"
    late = session.run_code("while (true);", "js", timeout=0.2)
    assert (late.verdict, value(session, "b", "js")) == ("timeout", "2n")
    with pytest.raises(sandbin.BadRequest, match="only a Python context"):
        session.context("js").fork()


@pytest.mark.needs("node-newest")
def test_typescript_and_imports(tmp_path):
    languages = {"node": {"program": shutil.which("node-newest")}}
    with sandbin.Workspaces(tmp_path, languages=languages) as workspaces:
        session = workspaces.create("typed").open_session()
        session.write("own.mjs", "export default 20; export const more = 22")
        code = "import own, {\n  more as m,\n} from './own.mjs'\nconst sum: number = own + m; sum"
        assert value(session, code, "ts") == "42"
        assert value(session, "`\nimport a from 'b'`.length", "js") == "18"


def test_bash(session):
    value(session, "cd /tmp; declare -A a=([é]=1); f() { echo ${a[é]} $PWD; }; cat; set -e", "bash")
    result = session.run_code("f; echo err >&2; (exit 3)", "bash")
    assert (result.stdout, result.stderr, result.error.message) == ("1 /tmp\n", "err\n", "3")
    assert "syntax error" in session.run_code("if", "bash").stderr
    assert session.run_code("sleep 99", "bash", timeout=0.5).verdict == "timeout"
    assert session.run_code("f", "bash").stdout == "1 /tmp\n"
    gone = session.run_code("sleep 99 & exit", "bash", timeout=60)
    assert (gone.verdict, gone.variables) == ("crashed", "lost")
    assert session.run_code("pwd", "bash").stdout == "/work\n"


def test_async_cells_run_in_order_and_a_cancelled_one_is_undone(guarded):
    async def main():
        async with sandbin.AsyncClient(guarded.url, token=TOKEN) as client:
            workspace = await client.workspaces.create(unique_name())
            async with await workspace.open_session() as session:
                await session.run_code("n = 0")
                results = await asyncio.gather(*(session.run_code("n += 1; n") for _ in range(9)))
                assert sorted(result.text for result in results) == [*"123456789"]
                began = asyncio.Event()
                code = "n = 0; print()\nwhile True: pass"
                task = asyncio.create_task(session.run_code(code, on_stdout=lambda _: began.set()))
                await began.wait()
                task.cancel()
                await asyncio.wait([task])
                assert (await session.run_code("n")).text == "9"

    asyncio.run(main())


def test_the_routes(guarded):
    def post(path, **body):
        return guarded.call(
            "POST", f"/workspaces{path}", body, {"Authorization": f"Bearer {TOKEN}"}
        )

    post("", name=(name := unique_name()))
    cells = f"/{name}/session/contexts/python/cells"
    assert post(cells, code="1").status == 404
    post(f"/{name}/session")
    result = post(cells, code="import time; time.sleep(0.2); 6 * 7", wait=True).json["result"]
    assert result["results"] == [{"formats": {"text/plain": "42"}, "isValue": True}]
    assert [post(cells, **bad).status for bad in ({}, {"code": "\0"}, {"code": 1})] == [400] * 3
    post(f"/{name}/session/commit")


def test_the_prompt(door, tmp_path):
    typed = """x = 41
def f():
    return x + 1

f()
!echo made > file
1 / 0
type('P', (), {'_repr_png_': lambda _: b'picture', '__repr__': lambda _: 'P'})()
exit()
'never'"""

    def repl(*words, text):
        options = {"env": door[0], "cwd": tmp_path, "capture_output": True, "text": True}
        return subprocess.run([*COMMAND, "repl", *words], input=text, **options)

    done = repl(name := unique_name(), text=typed)
    assert (done.returncode, done.stdout) == (1, "42\nP\n") and "ZeroDivisionError" in done.stderr
    assert door[1].get(name).read("file") == b"made\n"
    assert (tmp_path / "figure-1.png").read_bytes() == b"picture"
    assert repl("-l", "bash", text="for n in 1 2; do\necho $n; done").stdout == "1\n2\n"
    assert not [each for each in door[1].list() if each.name.startswith("repl-")]
