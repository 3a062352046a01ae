"""Nothing that is typed hangs the shell, fills its memory, or leaves its scope."""

import asyncio
import re
import subprocess
import sys

import pytest

import sandbin
from sandbin.shell import errors as refusals
from sandbin.shell.screen import OUTPUT_BYTES
from tests.shell.conftest import say
from tests.support.mangling import faults


@pytest.mark.parametrize(
    "pattern",
    ["(a+)+[bc]", "(a|aa)*[bc]", "(.*)*(.*)*(.*)*[bc]", "(a?){40}a{40}[bc]", "^(\\w+ ?)*[bc]$"],
)
async def test_a_pattern_that_would_backtrack_for_ever_gets_its_answer(shell, pattern):
    await say(shell, f"echo {'a' * 50_000} > f; touch {'a' * 250}")
    assert (await shell.exec(f"grep -E '{pattern}' f"))[1:] == (1, "", "")
    assert (await shell.exec(f"rg -o '{pattern}' f"))[1:] == (1, "", "")
    assert await say(shell, f"sed -E 's/{pattern}/x/' f | wc -c") == "50001\n"
    assert await say(shell, f"find . -name '{'*a' * 100}b'") == ""


@pytest.mark.parametrize(
    "text",
    [
        "sed -E 's/a.*[bc]|a/x/g' f",
        "grep -oE 'a.*[bc]|a' f",
        "rg -o 'a.*[bc]|a' f",
        "find" + " f" * 5000 + " -exec wc -w {} \\;",
        "cat" + " f" * 5000 + " | tr -s a b",
        "cat f" + " f" * 50_000 + " | wc -w",
        "cat f | head -n 1;" * 10_000,
        "printf '%9999s%9999s' {1..99999} | grep -c ' ' | sed " + "-e s/x/y/ " * 90,
    ],
    ids=range(8),
)
async def test_slow_work_stops_at_the_deadline(shell, monkeypatch, text):
    await say(shell, f"echo {'a' * 90_000} > f")
    monkeypatch.setattr(refusals.TimeBudget.__init__, "__defaults__", (0.02,))
    result = await shell.exec(text)
    assert result.exit_code == 124 and "Instead" in result.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("echo " + "x" * (5 << 20), "in parts"),
        ("echo " + "x " * 200_000, "words"),
        ("echo {1..9}{1..9}{1..9}{1..9}{1..9}{1..9}", "too many"),
        ("echo {1..999999999}", "too many"),
        ("echo " + "$" * 4_000_000, "too many quotes"),
        ("printf '%9999s' {1..999} | xargs", "too long"),
        ("touch {1..8000}/f; echo */" + "a/" * 2400, "too many"),
        ("find " + "./" * 100_000, "too long"),
        ("printf '%9999s\\n' {1..9999} | grep -B 9999 x", "64 MiB"),
        ("ls" + " | cat" * 40, "32 commands"),
        ("grep -E '((a{999}){999}){999}' f", "too large"),
        ("grep -E '" + "(" * 2000 + "' f", "too large"),
        ("find " + "! " * 100 + "-empty", "too deep"),
        ("rg '" + "(?:" * 1000 + "'", "too large"),
        ("printf '%9999s' {1..30} > .gitignore; touch f; rg --files", "--no-ignore"),
        ("find " + "./" * 2000 + " -exec echo " + "{}" * 2000 + " \\;", "too long"),
        ("stat / -c " + "%999n" * 999, "too long"),
        ("nl -w 999999999", "wide"),
        ("tr a '[b*999999999]'", "cannot take"),
        ("printf %999999999s x", "format"),
        ("echo a | sed '" + f"s/.*/{'&' * 99}/;" * 5 + "'", "16 MiB"),
        ("printf '%9999s\\n' {1..9999} > f", "64 MiB"),
        ("printf '%9999s\\n' {1..9999} | sort", "64 MiB"),
    ],
    ids=lambda value: value[:20],
)
async def test_too_much_is_refused(shell, monkeypatch, text, words):
    monkeypatch.setattr(refusals.TimeBudget.__init__, "__defaults__", (120,))
    result = await shell.exec(text)
    assert not result.ok and words in result.stderr and "Instead" in result.stderr


@pytest.mark.parametrize(
    "content",
    ["".join(f"line {n}\n" for n in range(20_000)), "é" * 99_999],
    ids=["lines", "one line"],
)
async def test_following_the_hints_gives_all_of_a_long_output(shell, content):
    await say(shell, f"printf %s '{content}' > f")
    text, seen = "cat f", ""
    while hint := re.search(r"\[output cut.*add: (.*)\]\n\Z", said := await say(shell, text)):
        assert len(said.encode()) < OUTPUT_BYTES + 100
        seen += said[: hint.start() - ("-c" in hint[1])]
        text += f" {hint[1]}"
    assert seen + said == content and text != "cat f"


async def test_commands_after_a_cut_still_run_within_the_bound(shell):
    await say(shell, "printf '%99s\\n' {1..2000} > f")
    said = await say(shell, "cat f && echo x > g;" + "cat f;" * 50)
    assert said.endswith(
        "(v1)\n[later output was dropped; to see it, run those commands one at a time]\n"
    )
    assert len(said) < OUTPUT_BYTES + 300
    assert len((await shell.exec("cat missing;" * 500)).stderr) < 8300


async def test_mangled_commands_raise_nothing_and_cross_no_scope():
    with sandbin.Store(database="memory") as store:
        found, succeeded = await faults(store, 3000, seed=2)
    assert found == [] and 500 < succeeded < 2500


async def test_ids_that_differ_never_share_files(memory):
    hashed = sandbin.Scope("Acme", "a/b")
    tenants = ["acme", "Acme", "acme ", "../acme", "a" * 500, "é", "acme\0", hashed.tenant]
    agents = ["a", "A", "a/b", "=a", "'; --", hashed.workspace]
    shells = [sandbin.create_shell(memory, sandbin.Scope(t, a)) for t in tenants for a in agents]
    for number, shell in enumerate(shells):
        await say(shell, f"echo {number} >> /f")
    assert [await say(shell, "cat /f") for shell in shells] == [
        f"{n}\n" for n in range(len(shells))
    ]
    for wrong in (("", "a"), ("a", None), (1, "a")):
        with pytest.raises(sandbin.BadRequest, match="_id"):
            sandbin.Scope(*wrong)


async def test_no_typed_text_is_ever_part_of_a_statement(tmp_path, scope):
    statements = set()
    with sandbin.Store(tmp_path) as store:
        database, shell = store._stores.database, sandbin.create_shell(store, scope)

        class Watched:  # the driver's own tracing would show the statements filled in
            def __init__(self, raw):
                self.raw = raw

            def __getattr__(self, name):
                def call(*args):
                    statements.update(args[:1])
                    return getattr(self.raw, name)(*args)

                return call

            def __enter__(self):
                return self

            def __exit__(self, *failure):
                return self.raw.__exit__(*failure)

        await say(shell, "ls")
        for connection in (database._writer, *database._readers):
            connection.raw = Watched(connection.raw)
        await say(
            shell,
            "echo MARK > MARK/MARK; cp -r MARK MARK2; touch MARK{1..9}/f; grep -ri MARK MARK; history MARK; cat MARK/MARK@v1; ls MARK; rm -r MARK",
        )
    assert len(statements) > 10 and not [text for text in statements if "mark" in text.lower()]


def test_it_starts_no_process_opens_no_socket_and_needs_nothing_of_linux(tmp_path):
    program = """
import asyncio, sys
loop = asyncio.new_event_loop()
for name in "fcntl resource pwd grp termios cffi _cffi_backend websockets sandbin._native".split():
    sys.modules[name] = None
import sandbin
platform, sys.platform = sys.platform, "win32"
import sandbin.workspace.versions.holders
sys.platform = platform
from tests.support.mangling import faults
store, events = sandbin.Store(sys.argv[1]), set()
sys.addaudithook(lambda event, _: events.add(event))
assert loop.run_until_complete(faults(store, 300, seed=3))[0] == []
store.close()
print(*events)
"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "sqlite3.connect" in done.stdout or "open" in done.stdout.split()
    assert not re.search(
        r"socket|subprocess|os\.(exec|fork|posix_spawn|spawn|system)|ctypes", done.stdout
    )


async def test_a_store_that_is_gone_gives_a_result_too(tmp_path, scope):
    async with sandbin.Store(tmp_path) as store:
        shell = sandbin.create_shell(store, scope)
        await asyncio.gather(*(say(shell, f"touch {n}") for n in range(8)))
    assert "closed. Instead" in (await shell.exec("ls")).stderr


async def test_a_line_that_is_too_long_spares_the_other_files_of_a_grep(shell):
    await say(shell, "printf '%9999s' {1..1800} > a; echo 42 > z")
    result = await shell.exec("grep -r '^[0-9]'")
    assert (result.exit_code, result.stdout) == (2, "z:42\n") and "a: a line" in result.stderr
