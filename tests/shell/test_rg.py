"""rg, against answers written by hand, since ripgrep may not be installed."""

import shlex

import pytest

from tests.shell.conftest import say

FILES = {
    ".gitignore": "build/\n*.log\n!keep.log\n",
    ".env": "foo\n",
    "a.py": "one\nFoo = 12\nfoo(bar)\nfour\nfive\nfood\n",
    "build/out.py": "foo\n",
    "drop.log": "foo\n",
    "keep.log": "foo\n",
    "none.md": "nothing\n",
    "src/.gitignore": "/made.ts\n",
    "src/b.ts": "foo\n",
    "src/deep/made.ts": "foo\n",
    "src/made.ts": "foo\n",
}
LISTS = {
    "": "a.py keep.log src/b.ts src/deep/made.ts",
    ".": "./a.py ./keep.log ./src/b.ts ./src/deep/made.ts",
    "--hidden -d 1": ".env a.py keep.log",
    "-u -T ts": "a.py build/out.py drop.log keep.log",
    "-uu --max-depth 1": ".env a.py drop.log keep.log",
    "build drop.log .env": "build/out.py drop.log .env",
    "-t py -tts --sort path": "a.py src/b.ts src/deep/made.ts",
    "-g '*.{py,log}'": "a.py drop.log keep.log",
    "-g '!deep/' -g '!*.log'": "a.py src/b.ts",
    "-g 'src/*.ts' -g '!made.*'": "src/b.ts",
    "-g 'src/**/[b-c].ts'": "src/b.ts",
    "-g '!**/deep/**' /src/": "/src/b.ts",
    "--iglob 'A.P?'": "a.py",
}
ANSWERS = {
    "rg foo a.py": "foo(bar)\nfood\n",
    "rg -niw foo a.py": "2:Foo = 12\n3:foo(bar)\n",
    "rg -cS foo a.py none.md; rg -cS Foo": "a.py:3\na.py:1\n",
    "rg -F 'o(b' -H a.py": "a.py:foo(bar)\n",
    "rg -I -e one -e '^no'": "one\nnothing\n",
    "rg -n -A1 'one|five'": "a.py:1:one\na.py-2-Foo = 12\n--\na.py:5:five\na.py-6-food\n",
    "rg -C0 'one|five' a.py": "one\nfive\n",
    "rg --files-without-match foo -t md": "none.md\n",
    "cat a.py | rg -v o": "five\n",
    "cd src; rg -l0 foo -g 'deep/*'": "deep/made.ts\0",
    "rg --type-list | rg ^py:": "py: *.py, *.pyi\n",
}


@pytest.fixture
async def project(shell):
    for name, text in FILES.items():
        await say(shell, f"printf %s {shlex.quote(text)} > {name}")
    return shell


async def test_searching_and_listing_take_the_same_files(project):
    for options, expected in LISTS.items():
        for text in (f"rg -l foo {options}", f"rg --files {options} | grep -v -e none -e ignore"):
            assert (await say(project, text)).split() == expected.split(), text


async def test_it_prints_what_ripgrep_prints_into_a_pipe(project):
    for text, expected in ANSWERS.items():
        assert await say(project, text) == expected, text
    for text, code in {"rg zebra": 1, "rg --files -t go": 1, "rg foo a.py missing": 2}.items():
        assert (await project.exec(text)).exit_code == code, text


async def test_binary_files_are_skipped_unless_named(shell):
    await say(shell, "printf 'foo\\0' > f")
    assert (await shell.exec("rg foo"))[1:] == (1, "", "")
    assert "binary file matches" in (await shell.exec("rg foo f")).stderr


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        (r"\d+", "12"),
        (r"<.*?>", "<a> <b>"),
        (r"f|foo", "f"),
        (r"(?i)(?:FO)(?P<rest>o)", "foo"),
        (r"[\d\[\]]+", "[12]"),
        (r"[[:lower:]_-]{3,}", "foo-x_y"),
        (r"\x3ca|\Afo|\]\z", "fo <a ]"),
    ],
)
async def test_patterns_are_ripgreps(shell, pattern, matches):
    said = await say(shell, f"echo 'foo-x_y <a><b> [12]' | rg -o '{pattern}'")
    assert said.split() == matches.split()
