"""Ordinary programs work as they do outside, and other sandboxes' faults do not happen."""

import asyncio
import shutil
import sys
import venv

import pytest

import sandbin
from sandbin._settings import EngineSettings
from sandbin.engine.languages.catalog import read_entries
from tests.support.servers import FEW_LANGUAGES

MIB = 1 << 20
needs = pytest.mark.needs
ENTRIES = read_entries(EngineSettings())

PYTHON = {
    "threads": (
        "from concurrent.futures import ThreadPoolExecutor as P\n"
        "print(sum(P(16).map(abs, range(100))))",
        "4950",
    ),
    "subprocesses and pipes": (
        'import subprocess as s; print(s.check_output(\'echo b a | tr " " "\\n" | sort\', '
        "shell=True, text=True).split())",
        "['a', 'b']",
    ),
    "signals": (
        "import signal; signal.signal(signal.SIGALRM, lambda *_: print('rang'))\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.05); signal.pause()",
        "rang",
    ),
    **{
        f"multiprocessing by {method}": (
            "import multiprocessing as m\ndef f(n): return n * n\nif __name__ == '__main__':\n"
            f"    with m.get_context('{method}').Pool(2) as p: print(p.map(f, range(4)))",
            "[0, 1, 4, 9]",
        )
        for method in ("fork", "spawn", "forkserver")
    },
    "asyncio on loopback": (
        """
import asyncio
async def main():
    server = await asyncio.start_server(lambda r, w: (w.write(b'hi'), w.close()), '127.0.0.1', 0)
    reader, writer = await asyncio.open_connection('localhost', server.sockets[0].getsockname()[1])
    print(await reader.read())
    writer.close()
    print(await (await asyncio.create_subprocess_exec('true')).wait())
asyncio.run(main())""",
        "b'hi'\n0",
    ),
    "temporary files": (
        "import tempfile; f = tempfile.NamedTemporaryFile(); f.write(b'x'); f.flush()\n"
        "print(open(f.name).read(), f.name[:5])",
        "x /tmp/",
    ),
    "the working folder": (
        "import os; os.mkdir('d'); open('d/m.py', 'w').write('v = 7'); import d.m; print(d.m.v)",
        "7",
    ),
    "/dev/stdin and /dev/stdout": (
        "open('/dev/stdout', 'w').write(open('/dev/stdin').read())",
        "input",
    ),
    "/dev/urandom": ("print(len(set(open('/dev/urandom', 'rb').read(9999))))", "256"),
    "the user": (
        "import getpass, os, pwd; print(getpass.getuser(), pwd.getpwuid(os.getuid()).pw_dir)",
        "sandbox /work",
    ),
    "time zones": (
        "import datetime as d, zoneinfo as z, time\n"
        "print(d.datetime(2020, 7, 1, tzinfo=z.ZoneInfo('Europe/Paris')).utcoffset(), time.tzname[0])",
        "2:00:00 UTC",
    ),
    "UTF-8": ("open('é', 'w').write('世界 🎉'); print(open('é').read())", "世界 🎉"),
    "deep recursion through C": (
        "import functools, sys; sys.setrecursionlimit(10**6)\n"
        "f = functools.cache(lambda n: n and 1 + f(n - 1)); g = lambda n: n and 1 + g(n - 1)\n"
        "print(f(50000 if sys.version_info < (3, 12) else 100) > 0, g(200000))",
        "True 200000",
    ),
    "sqlite": (
        "import sqlite3; print(sqlite3.connect('db').execute('select 6 * 7').fetchone())",
        "(42,)",
    ),
}

C_PROGRAM = r"""
#include <math.h>
#include <pthread.h>
#include <stdio.h>
static int depth(int n) { volatile char pad[64]; pad[0] = 1; return n ? depth(n - 1) + pad[0] : 0; }
static void *work(void *x) { *(double *)x = cbrt(*(double *)x); return 0; }
int main(void) {
    double x; pthread_t thread;
    if (scanf("%lf", &x) != 1) return 1;
    pthread_create(&thread, 0, work, &x); pthread_join(thread, 0);
    printf("%.0f %d\n", x, depth(300000));
}
"""

GO_PROGRAM = """
package main
import ("encoding/json"; "fmt"; "net/http"; "os/exec"; "time")
func main() {
    var n int; fmt.Scan(&n)
    done := make(chan []byte)
    go func() { text, _ := json.Marshal([]int{n}); done <- text }()
    out, _ := exec.Command("echo", "hi").Output()
    zone, _ := time.LoadLocation("Asia/Tokyo")
    fmt.Printf("%s %s %s %s", <-done, http.StatusText(200), zone, out)
}
"""

WITH_GO = {"SANDBIN_LANGUAGES": FEW_LANGUAGES.replace("go.enabled=no,", "")}


@pytest.mark.parametrize("start", [None, "fresh"])
@pytest.mark.parametrize("what", PYTHON)
def test_python_works_as_outside(runner, what, start):
    code, expected = PYTHON[what]
    result = runner.run("python", code, stdin="input", start=start)
    assert (result.verdict, result.stderr, result.stdout.strip()) == ("ok", "", expected)


def test_bash_works_as_outside(runner):
    code = """
trap 'echo trapped' USR1; kill -USR1 $$
yes | head -1; cat <(echo substituted) - <<< here; sleep 0.01 & wait $!
echo "$0 $(whoami) $(TZ=Asia/Tokyo date -d @0 +%H) $(awk 'BEGIN { print 6 * 7 }')"; x=é; echo ${#x}
"""
    result = runner.run("bash", code)
    assert result.stdout == "trapped\ny\nsubstituted\nhere\nmain.sh sandbox 09 42\n1\n"
    assert (result.verdict, result.stderr) == ("ok", "")


@needs("node")
def test_node_works_as_outside(runner):
    code = """
const { Worker, isMainThread, parentPort } = require('worker_threads');
const children = require('child_process');
if (!isMainThread) parentPort.postMessage('worker');
else if (process.send) process.send('child');
else new Worker(__filename).on('message', (first) =>
  children.fork(__filename).on('message', (second) =>
    console.log(first, second, require('fs').readFileSync(0, 'utf8'), require('os').userInfo().username)));
"""
    result = runner.run("node", code, stdin="é")
    assert (result.verdict, result.stderr, result.stdout) == ("ok", "", "worker child é sandbox\n")


@needs("c")
def test_c_has_libm_threads_and_a_deep_stack(runner):
    result = runner.run("c", C_PROGRAM, stdin="27")
    assert (result.verdict, result.stdout) == ("ok", "3 300000\n")


@needs("go")
@pytest.mark.timeout(900)
def test_the_first_go_compile_on_a_new_host_succeeds_and_blocks_nobody(serve, tmp_path, cache_home):
    server = serve("--max-concurrency", "1", "--cache-dir", tmp_path / "new", env=WITH_GO)
    go = server.submit(GO_PROGRAM, "go", stdin="7\n")
    assert server.run("print(1)")["stdout"] == "1\n"
    result = server.result_of(go)
    assert (result["verdict"], result["stdout"]) == ("ok", "[7] OK Asia/Tokyo hi\n")

    rejected = server.run("package main\nfunc main() { nope() }", "golang")
    assert rejected["verdict"] == "compile_error"
    assert "main.go:2:15: undefined: nope" in rejected["stderr"]
    assert server.run(ENTRIES["go"].hello, "go")["start"] == "parked"

    again = serve("--cache-dir", tmp_path / "new", env=WITH_GO)
    assert again.run(ENTRIES["go"].hello + "// new", "go")["stdout"] == "hello\n"
    assert "building" in server.log
    assert "building" not in again.log
    for built in (tmp_path / "new" / "prepared-v2").iterdir():
        if not (shared := cache_home / "sandbin" / "prepared-v2" / built.name).exists():
            shutil.copytree(built, shared)  # which saves a second build


@pytest.mark.parametrize(
    "language", [pytest.param(name, marks=needs(name)) for name in ("python", "bash", "node", "c")]
)
@pytest.mark.parametrize("variant", ["bom", "crlf", "cr", "no final newline"])
def test_files_as_people_save_them_just_work(runner, language, variant):
    code = ENTRIES[language].hello.strip() + "\n\n"
    endings = {"crlf": code.replace("\n", "\r\n"), "cr": code.replace("\n", "\r")}
    saved = {"bom": "\ufeff" + code, **endings}.get(variant, code.strip())
    result = runner.run(f" {language.upper()}", saved)
    assert (result.verdict, result.stdout) == ("ok", "hello\n")


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import sys; sys.stderr.write('e' * 2**20); sys.stdout.write('o' * 2**20)"),
        pytest.param(
            "node",
            "process.stderr.write('e'.repeat(2**20)); process.stdout.write('o'.repeat(2**20));"
            "process.exit(0)",
            marks=needs("node"),
        ),
    ],
)
def test_a_megabyte_on_stderr_and_then_on_stdout_is_whole(runner, language, code):
    result = runner.run(language, code, limits={"output_bytes": 2 * MIB})
    assert (result.verdict, result.stderr, result.stdout) == ("ok", "e" * MIB, "o" * MIB)


async def test_unread_stdin_does_not_hide_the_exit_code(runner):
    async def run():
        stream = runner.stream("python", "raise SystemExit(3)", stdin="x" * (512 << 10))
        return [event async for event in stream][-1].result

    results = await asyncio.gather(*(run() for _ in range(30)))
    assert [(result.verdict, result.exit_code) for result in results] == [("error", 3)] * 30


def test_large_stdin_arrives_whole_while_output_flows(runner):
    text = "".join(f"{n} é\n" for n in range(400_000))
    result = runner.run("bash", "cat", stdin=text, limits={"output_bytes": "8M"})
    assert result.stdout == text


UNFLUSHED = [
    ("python", "import sys; print('line'); print('ask: ', end=''); sys.stdin.readline()"),
    ("bash", "echo line | cat; printf 'ask: '; read"),
    ("bash", "(printf 'line\\nask: '; read) | tr a a"),
    pytest.param(
        "node",
        "console.log('line'); process.stdout.write('ask: '); process.stdin.resume()",
        marks=needs("node"),
    ),
    pytest.param(
        "c",
        '#include <stdio.h>\nint main(void) { puts("line"); printf("ask: "); getchar(); }',
        marks=needs("c"),
    ),
]


@pytest.mark.parametrize(("language", "code"), UNFLUSHED)
async def test_what_was_printed_before_a_timeout_arrives_live_and_is_kept(runner, language, code):
    stream = runner.stream(language, code, close_stdin=False, limits={"wall_clock_ms": 700})
    events = [event async for event in stream]
    assert (events[-1].result.verdict, events[-1].result.stdout) == ("timeout", "line\nask: ")
    assert isinstance(events[-2], sandbin.Stats)  # the output came long before the end


@pytest.mark.parametrize(("language", "code"), [UNFLUSHED[0], UNFLUSHED[-1]])
async def test_a_buffered_run_loses_what_it_had_not_flushed(runner, language, code):
    assert runner.run(language, code, buffered=True).stdout == "line\nask: "
    limits = {"wall_clock_ms": 200}
    stream = runner.stream(language, code, close_stdin=False, limits=limits, buffered=True)
    assert [event async for event in stream][-1].result.stdout == ""


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "for n in range(50000): print(n)"),
        ("bash", "for ((n = 0; n < 50000; n++)); do echo $n; done"),
        pytest.param("node", "for (let n = 0; n < 50000; n++) console.log(n)", marks=needs("node")),
    ],
)
async def test_fifty_thousand_lines_all_arrive_at_one_chunk_a_millisecond(runner, language, code):
    events = [
        event
        async for event in runner.stream(
            language, code, limits={"wall_clock_ms": "1m", "max_chunks": 60_000}
        )
    ]
    chunks = [event for event in events if isinstance(event, sandbin.Chunk)]
    assert events[-1].result.verdict == "ok"
    assert "".join(chunk.text for chunk in chunks) == "".join(f"{n}\n" for n in range(50_000))
    assert len({chunk.t_ms for chunk in chunks}) == len(chunks)


def test_a_venv_outside_usr_is_bound_by_its_own_folder(tmp_path):
    venv.create(folder := tmp_path / "env", symlinks=True)
    (next(folder.glob("lib/*/site-packages")) / "mine.py").write_text("value = 42")
    (tmp_path / "beside").write_text("secret")
    code = f"import mine, os, sys; print(mine.value, os.listdir({str(tmp_path)!r}), sys.version)"
    with sandbin.Runner(python=str(folder / "bin/python")) as runner:
        assert runner.run("python", code).stdout == f"42 ['env'] {sys.version}\n"


def test_a_new_language_is_a_data_entry():
    awk = {"program": "awk", "source": "main.awk", "run": ["{program}", "-f", "main.awk"]}
    with sandbin.Runner(languages={"awk": awk | {"limits": {"wall_clock_ms": 300}}}) as runner:
        assert runner.run("AWK", "{ print $2 }", stdin="a b\n").stdout == "b\n"
        assert "300 ms" in runner.run("awk", "BEGIN { for (;;); }").message


def test_heavy_buffered_output_is_whole_and_still_capped(runner):
    code = "for n in range(400_000): print(n)"
    whole = "".join(f"{n}\n" for n in range(400_000))
    patient = {"wall_clock_ms": "1m"}
    assert (
        runner.run("python", code, buffered=True, limits=patient | {"output_bytes": "4M"}).stdout
        == whole
    )
    capped = runner.run("python", code, buffered=True, limits=patient)
    assert (capped.verdict, capped.stdout) == ("output_limit", whole[:MIB])
