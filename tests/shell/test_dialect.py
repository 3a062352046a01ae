"""What the shell has beyond GNU's tools, and where it departs from them."""

import pytest
import virtual_shell
from virtual_shell.adapters import MemoryAdapter

import sandbin
from sandbin.shell.commands import COMMANDS
from tests.shell.conftest import say

PEERS_DIALECT = r"""help
help ls
echo "hello" > /notes/todo.md
echo "World two" >> /notes/todo.md
echo hi
echo > /empty
echo "cost $5 and $HOME, `date` and $(date)" > /odd
echo $(date) (a) a*b ~ {a,b} ! > /odd
echo a>/n/../../k
echo "a \"b\"" > "/with space/f g"
cat notes/todo.md
cat ../notes/../k
ls
ls -l /notes
ls /notes/todo.md
ls / --offset 2
ls --offset=1 -l /
grep hello
grep hello /
grep hello /notes
grep -r hello /notes/
grep -i -n world /notes/todo.md
grep '' /k
head /notes/todo.md
head -n 1 /notes/todo.md
head -1 /notes/todo.md
head -n0 /notes/todo.md
tail -n 1 /notes/todo.md
tail -5 /notes/todo.md
wc /notes/todo.md
wc -l /notes/todo.md
find /notes
find -name k
find / -name "*.md"
mv /k /x/y/z
mv /odd /kept/odd
mkdir /p/q
mkdir -p /p/q
touch /t/u
rm /t/u
rm -r /empty
history /notes/todo.md
history /empty
pwd
pwd x""".splitlines()


async def test_what_agent_virtual_shell_accepts_works(shell):
    peer = virtual_shell.create_shell(MemoryAdapter(), virtual_shell.Scope("tenant", "agent"))
    for text in PEERS_DIALECT:
        assert (await peer.exec(text)).ok, text
        await say(shell, text)
    files = [
        sorted(said.splitlines())
        for said in ((await peer.exec("find /")).stdout, await say(shell, "find / -type f"))
    ]
    assert files[0] == files[1]


async def test_a_write_says_its_size_and_version(shell):
    result = await shell.exec('echo "hello" > /notes/todo.md')
    assert result == sandbin.ShellResult(True, 0, "wrote 6 bytes to /notes/todo.md (v1)\n", "")
    assert (
        await say(shell, "cd notes; echo hello > todo.md")
        == "wrote 6 bytes to /notes/todo.md (v2)\n"
    )
    assert await say(shell, "sed -i s/l/LL/ todo.md") == "wrote 7 bytes to /notes/todo.md (v3)\n"
    assert (await say(shell, "ls -l")).split()[:3] == ["-rw-r--r--", "v3", "7"]


async def test_old_versions_can_be_read_compared_and_restored(shell):
    await say(shell, "echo one > f; echo two > f; rm f")
    history = [line.split() for line in (await say(shell, "history f")).splitlines()]
    assert [(row[0], row[3]) for row in history] == [("v3", "deleted"), ("v2", "4"), ("v1", "4")]
    assert await say(shell, "cat f@v1 /f@v2; grep -c o f@v1") == "one\ntwo\n1\n"
    assert (await shell.exec("diff f@v1 f@v2"))[1:3] == (1, "1c1\n< one\n---\n> two\n")
    assert await say(shell, "restore f; cat f") == "wrote 4 bytes to /f (v4)\ntwo\n"
    assert await say(shell, "restore f v1; cat f") == "wrote 4 bytes to /f (v5)\none\n"
    assert (await shell.exec("diff f")).stdout == "--- f@v4\n+++ f@v5\n@@ -1 +1 @@\n-two\n+one\n"
    assert await say(shell, "mkdir d; cp f@v2 d; cat d/f") == "two\n"
    await say(shell, "echo bad > f; echo bad > f; touch f; restore f; sed -i.bak s/o/O/ f")
    assert (
        await say(shell, "cat f f.bak; echo own > a@v1; cat a@v1")
        == "One\none\nwrote 4 bytes to /a@v1 (v1)\nown\n"
    )


async def test_a_removed_folder_comes_back_as_it_was(shell):
    await say(shell, "touch d/a d/sub/b d/gone; mkdir d/empty; rm d/gone")
    before = await say(shell, "tree d")
    assert before == "d\n├── a\n├── empty\n└── sub\n    └── b\n\n3 directories, 2 files\n"
    await say(shell, "rm -r d")
    assert "deleted  /d/sub/b" in await say(shell, "history")
    assert await say(shell, "restore d; tree d") == before


async def test_a_command_that_fails_leaves_its_target_as_it_was(shell):
    await say(shell, "echo kept > f")
    for text in (
        "cat missing > f",
        "cat > f",
        "sed 's/(/x/;z' f > f",
        "printf 'a%y' > f",
        "echo new > f; python x",
        "grep -Z k f | sort > f",
        "cat no | sort | tee f",
        "sed N f | uniq > t && mv t f",
    ):
        assert not (await shell.exec(text)).ok
    await say(shell, "sort f > f")
    assert await say(shell, "cat f") == "kept\n"


async def test_du_adds_up_files_and_lists_a_folder_after_its_contents(shell):
    await say(shell, "printf %2000s > d/sub/a; printf abc > d/b; printf x > d-x")
    assert await say(shell, "du -ab") == (
        "3\t./d/b\n2000\t./d/sub/a\n2000\t./d/sub\n2003\t./d\n1\t./d-x\n2004\t.\n"
    )
    assert await say(shell, "du -sh d; du -d 1 /") == "2.0K\td\n2\t/d\n2\t/\n"


async def test_a_mode_is_a_version_that_lasts_through_writes(shell):
    await say(shell, "echo a > f; chmod -R +x .; [ -x f ]; restore f; [ ! -x f ] && chmod 700 f")
    await say(shell, "echo bc > f")
    assert await say(shell, "stat -c %a f@v1 f@v2 f; find -type f -executable") == (
        "644\n755\n700\n./f\n"
    )
    assert (await say(shell, "stat f")).startswith("  File: f\n  Size: 3\tregular file\n")


async def test_find_runs_its_commands_unread_and_skips_what_they_removed(shell):
    await say(
        shell, "touch d/a e/b; find -name d -exec rm -r {} \\; -o -exec touch {}/c \\; | true"
    )
    assert await say(shell, "tree --noreport -I 'b|x*'") == ".\n├── c\n└── e\n    └── c\n"


async def test_tr_squeezes_a_run_that_spans_pieces(shell):
    assert await say(shell, "printf '%9999s' {1..2} '' '' | tr -s ' ' _") == "_1_2_"


async def test_errors_go_where_they_are_sent(shell):
    await say(shell, "echo text > f")
    assert (await shell.exec("cat no f 2>/dev/null"))[1:] == (1, "text\n", "")
    assert await say(shell, "cat f no f 2>&1 | cut -c1-7") == "text\ncat: no\ntext\n"
    assert (await shell.exec("echo said >&2"))[2:] == ("", "said\n")
    await shell.exec("cat f no > out 2> err; cat f no &> both")
    assert await say(shell, "cut -c1-4 out err both") == "text\ncat:\ntext\ncat:\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffcat > f <<EOF\nx\nEOF",
        "cat > f <<'EOF'\r\nx\nEOF\r\n",
        "echo x \\\n > f # why\n\n",
        "/bin/echo x >| ~/f",
        "echo x |\n cat > f",
    ],
)
async def test_ordinary_variants_work(shell, text):
    await say(shell, text)
    assert await say(shell, "cat f") == "x\n"


async def test_nothing_is_substituted_and_the_model_is_told(shell):
    result = await shell.exec('echo "$HOME `id`" $(id)')
    assert result.stdout == "$HOME `id` $(id)\n" and "nothing is substituted" in result.stderr
    assert (await shell.exec("echo '$HOME' \\$HOME \"\\$HOME $5\"")).stderr == ""


REFUSALS = {
    "python x.py": "type help",
    "vim f": "cat > /path/file",
    "awk '{print $1}' f": "cut -d",
    "X=1": "type each value out",
    "for f in *; do cat $f; done": "xargs",
    "if true; then ls; fi": "[ -f FILE ] &&",
    "(ls)": "join them",
    "ls &": "&&",
    "ls |": "each side",
    "echo 'a": "close it",
    "echo a >": "> /path/file",
    "cat <<EOF\nx": "a line that is just EOF",
    "ls --nope": "ls [-laAdRrtSF]",
    "cat d/missing": "ls /d",
    "cat gone": "restore /gone",
    "cat /work/f": "type /f",
    "cat d": "ls d",
    "cat f@v9": "history f",
    "echo x > f/g": "/f is a file",
    "rm d": "rm -r d",
    "rm -r /": "/*",
    "cp d e": "cp -r",
    "mv d d/e": "outside it",
    "mkdir d": "mkdir -p",
    "cd f": "cat f",
    "grep 'a[' f": "grep -F",
    "grep -P '(?<=a)b' f": "grep -v",
    "grep '\\d' f": "[0-9]",
    "grep '\\(a\\)\\1' f": "spell",
    "sed s/a/b/c/ f": "s|OLD|NEW|",
    "find . -exec cat {} ;": "{} \\;",
    "find . -exec sh -c 'cat {}' \\;": "several -exec",
    "find . -exec xargs \\;": "another command",
    "find . -exec mv {} {}.old {} +": "\\;",
    "find . -exec cat {} + -delete": "-exec rm",
    "find . -execdir cat {} +": "-exec",
    "find . -delete -printf %u": "%p",
    "ag x": "rg -n",
    "rg --json x": "rg [-",
    "rg -rn x": "leave it out",
    "rg -t nope x": "--type-list",
    "rg -g '*.{a' x": "{js,ts}",
    "rg 'a\\|b'": "a|b",
    "rg 'a\\Kb'": "\\d",
    "rg 'f('": "-F",
    "rg -co x": "wc -l",
    "chmod u+s f": "755",
    "chmod 4755 f": "set-ID",
    "chmod -v +x f": "chmod [-R]",
    "chmod 700 /": "-R",
    "tr a b f": "< FILE",
    "tr z-a b < f": "last",
    "nl -bp1 f": "nl [-ba]",
    "stat -c %U f": "%s",
    "du -x": "du [-",
    "head -n x f": "head [-n N]",
    "diff <(sort f) f": "to a file",
    "grep '- [ ]' f": "-e before",
    "echo x > $HOME/f": "type the path",
    "echo x > f@v1": "write to /f",
    "echo x | tee /dev/stderr": "> /dev/stderr",
    "rm -r 'd/a b'; cat 'd/a b'": "restore '/d/a b'",
    "grep '[:space:]' f": "[[:space:]]",
    "sed 's/\\x61/b/' f": "character itself",
    "grep --include={1..101} x f": "wider",
    "restore f": "history f",
    "touch " + "n" * 300: "shorter",
    "echo \0": "printf",
    "echo \ud800": "Unicode",
    None: "string",
}


async def test_each_refusal_says_what_to_type_instead(shell):
    await say(shell, "touch f d/g gone 'd/a b'; rm gone")
    for text, advice in REFUSALS.items():
        result = await shell.exec(text)
        assert not result.ok and advice in result.stderr.partition("Instead, ")[2], (text, result)


async def test_help_has_every_command(shell):
    manual = await say(shell, "help")
    assert {name for name in COMMANDS if f" {name}" not in manual} == {
        "egrep",
        "fgrep",
        "test",
        ":",
    }
