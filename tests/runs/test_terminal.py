"""Runs that have a terminal in place of pipes."""

import pytest

import sandbin
from tests.support.servers import output_of

SIZE = {"columns": 80, "rows": 24}
PATIENT = {"wallClockMs": 60_000}


def test_all_output_is_in_order_and_a_whole_input_is_a_file(door):
    code = """import os, sys
print(*os.get_terminal_size(), os.environ['TERM'])
print(len(sys.stdin.read()), file=sys.stderr)
print(sorted(os.listdir('/proc/self/fd')), file=open('/dev/tty', 'w'))"""
    result = door.run("python", code, terminal=(90, 20), stdin="x" * 9000)
    lines = ["90 20 xterm-256color", "9000", "['0', '1', '2', '3']", ""]  # 3 is the listing's own
    assert (result.stdout.split("\r\n"), result.stderr) == (lines, "")
    assert door.run("bash", "[ -t 1 ]").exit_code == 1


def test_closing_stdin_ends_every_later_read(server):
    run_id = server.submit("cat > a; cat; echo; cat a", "bash", terminal=SIZE, limits=PATIENT)
    with server.watch(run_id) as watcher:
        watcher.send("stdin", text="half")
        watcher.send("stdin_close")
        assert watcher.rest()[-1]["result"]["stdout"] == "half\r\nhalf"


def test_output_stays_live_past_the_limit_on_chunks(server):
    code = "for n in 1 2 3 4; do echo say $n; read; done"
    run_id = server.submit(code, "bash", terminal=SIZE, limits=PATIENT | {"maxChunks": 1})
    with server.watch(run_id) as watcher:
        for n in "1234":
            watcher.until_output(f"say {n}")
            watcher.send("stdin", text="\n")
        result = watcher.rest()[-1]["result"]
    assert (result["verdict"], result["stdout"]) == ("ok", output_of(watcher.seen))


def test_output_is_still_capped(runner):
    result = runner.run("bash", "yes", terminal=(80, 24), limits=PATIENT | {"outputBytes": 9000})
    assert (result.verdict, len(result.stdout)) == ("output_limit", 9000)


def test_plots_keep_the_languages_own_module_path(runner):
    if runner.run(
        "python", "import importlib.util as u; exit(not u.find_spec('matplotlib'))"
    ).exit_code:
        pytest.skip("matplotlib is not installed for the guests' Python")
    languages = {"own": {"like": "python", "env": {"PYTHONPATH": "/opt/libs"}}}
    code = (
        "import sys, matplotlib.pyplot as p; p.plot([1]); p.show(); print('/opt/libs' in sys.path)"
    )
    with sandbin.Runner(languages=languages, pool_size=0) as own:
        result = own.run("own", code, plots=True, limits=PATIENT)
    assert (result.stdout, [file.path for file in result.files]) == ("True\n", ["plot-001.png"])


def test_a_permalink_keeps_the_terminal_and_what_is_executable(server):
    files = [{"path": "tool", "content": "[ -t 1 ]", "executable": True}]
    result = server.run("./tool", "bash", terminal=SIZE, files=files)
    saved = server.get(f"/r/{result['id']}/data").json
    assert (result["verdict"], saved["terminal"]) == ("ok", SIZE)
    assert saved["files"] == [files[0] | {"encoding": "utf8"}]


@pytest.mark.needs("c")
def test_c_needs_no_flush(runner):
    code = '#include <stdio.h>\n#include <unistd.h>\nint main(void) { printf("half"); _exit(0); }'
    assert runner.run("c", code, terminal=(80, 24)).stdout == "half"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"terminal": True}, "columns and rows"),
        ({"terminal": (0, 24)}, "terminal.columns"),
        ({"terminal": (80, 24), "cases": [{}]}, "terminal cannot go with"),
        ({"plots": True, "cases": [{}]}, "plots cannot go with"),
    ],
)
def test_a_wrong_request_is_refused(runner, options, words):
    with pytest.raises(sandbin.BadRequest, match=words):
        runner.run("python", "", **options)
