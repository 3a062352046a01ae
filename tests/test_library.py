import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import sandbin
from tests.support.evidence import engine_cgroups, eventually, named, take_name, unique_name


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_script_runs_code_and_leaves_nothing_behind():
    before = engine_cgroups()
    code = """
import asyncio, sandbin, sys
print(sandbin.run("python", "print(input() * 2)", stdin="ab").stdout, end="")
async def main():
    print([type(e).__name__ async for e in sandbin.stream("bash", "printf x") if type(e) is not sandbin.Stats])
asyncio.run(main())
asyncio.run(main())
print([name for name in sys.modules if name.startswith(("websockets", "sandbin.http", "sandbin.api"))])
"""
    events = "['Started', 'Chunk', 'Finished']\n"
    assert python(code) == f"abab\n{events}{events}[]\n"
    assert engine_cgroups() == before


def test_importing_loads_no_native_helper():
    assert python("import sandbin, sys; print('sandbin._native' in sys.modules)") == "False\n"


def test_a_forked_child_gets_an_engine_of_its_own():
    code = """
import os, sandbin, sys, warnings
warnings.simplefilter("ignore")
sandbin.run("bash", "true")
if os.fork() == 0:
    sys.exit(sandbin.run("bash", "exit 7").exit_code)
print(os.waitstatus_to_exitcode(os.wait()[1]), sandbin.run("bash", "echo parent").stdout, end="")
"""
    assert python(code) == "7 parent\n"


def test_threads_get_their_own_answers(runner):
    with ThreadPoolExecutor(8) as threads:
        outputs = threads.map(lambda n: runner.run("python", f"print({n})").stdout, range(64))
    assert list(outputs) == [f"{n}\n" for n in range(64)]


async def test_a_conversation_by_stdin(runner):
    code = "import sys; print(input('name? ').upper()); print(repr(sys.stdin.read()))"
    stream, text = runner.stream("python", code, close_stdin=False), ""
    async for event in stream:
        if isinstance(event, sandbin.Chunk) and (text := text + event.text) == "name? ":
            await stream.send("ada\n")
            await stream.send(b"rest")
            stream.close_stdin()
    assert event.result.stdout == "name? ADA\n'rest'\n"


async def test_leaving_a_stream_early_ends_the_run(runner):
    name = unique_name()
    code = take_name(name)["bash"] + "echo up; sleep 600"
    async for event in runner.stream("bash", code, limits={"wall_clock_ms": "10m"}):
        if isinstance(event, sandbin.Chunk):
            assert named(name)
            break
    await asyncio.to_thread(eventually, lambda: not named(name))


async def test_closing_a_runner_ends_its_runs():
    with sandbin.Runner() as runner:
        stream = runner.stream("bash", "sleep 60")
    result = [event async for event in stream][-1].result
    assert (result.verdict, result.reason) == ("killed", "shutdown")
    with pytest.raises(sandbin.SandbinError, match="closed"):
        runner.run("bash", "")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"language": "cobol"}, "language is 'cobol'; use python, bash"),
        ({"code": None}, "code is missing"),
        ({"code": "\ud800"}, "lone surrogate"),
        ({"stdin": 5}, "stdin is 5; it must be a string"),
        ({"limits": {"memory": 1}}, "did you mean memory_bytes"),
        ({"limits": {"pids": 0}}, "limits.pids is 0; it must be at least 1"),
        ({"limits": {"wall_clock_ms": "soon"}}, "it must be a time"),
        ({"start": "warm"}, "start is 'warm'"),
    ],
)
def test_bad_arguments_are_named(runner, arguments, said):
    with pytest.raises(sandbin.BadRequest, match=said):
        runner.run(**{"language": "bash", "code": "", **arguments})


def test_an_unknown_setting_is_named():
    with pytest.raises(sandbin.SettingError, match=r"pool_siz .*did you mean pool_size"):
        sandbin.Runner(pool_siz=1)


def test_runs_see_their_input_end_after_the_host_program_forks():
    code = """
import asyncio, multiprocessing, os, sandbin, time, warnings
warnings.simplefilter("ignore", DeprecationWarning)
async def converse(fork_meanwhile):
    run = sandbin.stream("bash", "echo up; cat", close_stdin=False)
    async for event in run:
        if isinstance(event, sandbin.Chunk):
            pools.extend([multiprocessing.get_context("fork").Pool(1)] if fork_meanwhile else [])
            run.close_stdin()
    return event.result.verdict
for language in ("python", "bash"):
    sandbin.run(language, "")
time.sleep(0.5)  # for sandboxes to be parked
pools = [multiprocessing.get_context("fork").Pool(1)]
print(sandbin.run("python", "import sys; print(sys.stdin.read())", stdin="a").stdout, end="")
print(asyncio.run(converse(False)), asyncio.run(converse(True)))
for pool in pools:
    pool.close()
    pool.join()
"""
    assert python(code) == "a\nok ok\n"
