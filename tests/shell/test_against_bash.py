"""The same seeded commands through real bash with GNU's tools, and through the shell."""

import os
import random
import shlex
import subprocess

import pytest

import sandbin
from tests.shell import generated

pytestmark = pytest.mark.needs("bash")
SEEDS = range(int(os.environ.get("SEEDS", "4")))  # more, for a longer hunt


async def plant(shell, folder, files):
    for name in generated.FOLDERS:
        (folder / name).mkdir(parents=True)
        assert (await shell.exec(f"mkdir -p '/{name}'")).ok
    for name, text in files.items():
        (folder / name).write_text(text)
        assert (await shell.exec(f"printf %s {shlex.quote(text)} > '/{name}'")).ok


def through_bash(commands, folder):
    """Each one's output and exit code."""
    script = "".join(
        f"({text}\n) 2>/dev/null </dev/null; printf '\\1%d\\2' $?\n" for text in commands
    )
    (file := folder.parent / "script").write_text(script)
    env = {"PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8"}
    said = subprocess.run(["bash", file], cwd=folder, env=env, capture_output=True, check=True)
    answers = [part.split("\1") for part in said.stdout.decode(errors="replace").split("\2")[:-1]]
    return [(output, int(code)) for output, code in answers]


@pytest.mark.parametrize("seed", SEEDS)
async def test_reading_gives_gnus_output_and_exit_code(shell, tmp_path, seed):
    chance, folder = random.Random(seed), tmp_path / "files"
    await plant(shell, folder, generated.tree(chance))
    commands = [generated.Commands(chance).reading() for _ in range(500)]
    expected = through_bash(commands, folder)
    differences = []
    for text, theirs in zip(commands, expected, strict=True):
        ours = await shell.exec(text)
        if (ours.stdout, ours.exit_code) != theirs:
            differences.append(f"{text}\n  ours {ours[1:]!r:.400}\n  bash {theirs[::-1]!r:.400}")
    assert not differences, "\n".join(differences[:8])
    assert sum(bool(output) for output, _ in expected) > 200


@pytest.mark.parametrize("seed", SEEDS)
async def test_writing_leaves_gnus_files_and_exit_code(memory, scope, shell, tmp_path, seed):
    chance, folder = random.Random(seed), tmp_path / "files"
    await plant(shell, folder, generated.tree(chance))
    commands = [generated.Commands(chance).writing() for _ in range(150)]
    show = "find . | sort; grep -r '' . | sort"
    expected = through_bash([each for text in commands for each in (text, show)], folder)
    for text, (_, code), (files, _) in zip(commands, expected[::2], expected[1::2], strict=True):
        ours = await shell.exec(text)
        assert (ours.exit_code, (await shell.exec(show)).stdout) == (code, files), (text, ours)
    assert len(await sandbin.create_inspector(memory, scope).history("/a.txt")) > 2


FILTERS = r"""nl
nl -ba
nl -b a -w 3 -s ': ' -v 0 -i 5
nl -nln -bn
nl -n rz
tr a-z A-Z
tr '[:lower:]' '[:upper:]'
tr '[a-c]' '[x-z]'
tr abc x
tr -t abc x
tr aab xyz
tr ' ,' --
tr a-f '[x*2][y*]z'
tr '\t\054\\' '\n'
tr é e
tr -d '\n'
tr -d '[:punct:][:digit:]-'
tr -d '[=a=]'
tr -cd '[:alnum:]\n'
tr -s ' \no'
tr -s '[:space:]' ' '
tr -cs A-Za-z '\n'
tr -ds a b
tr -d a b
tr a ''
tr b-a x
tac
cat -A
cat -nT
cat -v
sha256sum
sort -h
grep -noP '\d+(?:\.\d)?|a.*?b|fo|foo'
grep -P '(?i)^[^\s\d]+\sAB?\b'
grep -cP '[\w.-]{3,}?\x2c'""".splitlines()
OTHERS = r"""nl a.txt missing b.txt
printf '%s\n' 2K 1M 900 1.5K 0K -1K -3 x | sort -rh
stat -c '%n %5s|%-12F|%%' *.txt missing
stat --printf '%F\t%n\n' d
stat
du -b a.txt d/a.txt a.txt missing
du -cb *.txt
du -h --apparent-size *.txt big*
du --apparent-size big*
du -m --apparent-size big*
du -a d e | cut -f 2 | sort
du -d 1 | cut -f 2 | sort
du d/sub d/ | cut -f 2
du -sa
basename d/a.txt .txt; basename d/; basename /; basename .txt .txt
dirname a d/a d//sub/ /a / ''
find . -type f -exec wc -c {} \; | sort
find . -name '*.txt' -exec grep -c a {} + | sort
find . -type f -exec grep -q foobar {} \; -print | sort
find a.txt b.txt -exec echo 'x{}y' {} + \;
find a.txt b.txt -print -exec echo + {} \; -exec echo all {} +
find a.txt -exec false \;
find a.txt -exec false {} +
find . -name none -exec echo {} +
find . -exec echo {}
find . -type f -printf '%p %f %h %5s %y\n' | sort
find . -name '*.md' -exec cp {} {}.bak \; -exec rm {} +; cat c.md*
find . -name d -prune -exec rm -r {} +; ls""".splitlines()


async def test_filters_and_reports_are_gnus(shell, tmp_path):
    folder = tmp_path / "files"
    files = generated.tree(random.Random(5)) | {f"big{n}": "x" * n for n in (1024, 1025, 10_200)}
    await plant(shell, folder, files)
    commands = [f"cat *.txt *.md d/*.* e/* | {text}" for text in FILTERS] + OTHERS
    for text, theirs in zip(commands, through_bash(commands, folder), strict=True):
        ours = await shell.exec(text)
        assert (ours.stdout, ours.exit_code) == theirs, (text, ours.stderr)


async def test_chmod_gives_gnus_modes(shell, tmp_path):
    chance, folder = random.Random(1), tmp_path / "files"
    await plant(shell, folder, generated.tree(chance))
    modes = [
        "+x",
        "-x",
        "+w",
        "=r",
        "755",
        "0640",
        "0",
        "a-w",
        "u+x,go-r",
        "go=",
        "g=u",
        "o+g",
        "u=rwx,o-x+r",
        "a+X",
        "ug+rw",
        "8",
        "u+q",
    ]
    commands = ["chmod -R u=rwX,go=rX *"]
    for _ in range(60):
        # Only root could go on with a folder that its owner cannot enter.
        folders = f"chmod -R {chance.choice(['go-rx', 'a+rX', '750', 'g+w'])} d"
        files = f"chmod {chance.choice(modes)} {chance.choice(['a.txt', 'd/*.*', 'no a.txt'])}"
        commands += [chance.choice([folders, files, files]), "stat -c '%a %A' a.txt d d/* d/sub/*"]
    expected = through_bash([f"umask 022; {text}" for text in commands], folder)
    for text, theirs in zip(commands, expected, strict=True):
        ours = await shell.exec(text)
        assert (ours.stdout, ours.exit_code) == theirs, text


@pytest.mark.parametrize("form", ["", "-u", "-U1"])
async def test_diff_of_distinct_lines_is_gnus(shell, tmp_path, form):
    chance, folder, files = random.Random(1), tmp_path / "files", {}
    for name in range(40):
        lines = [str(line) for line in range(20) if chance.random() < 0.85]
        files[str(name)] = "\n".join(lines) + "\n" * (chance.random() < 0.8)
    await plant(shell, folder, files)
    commands = [f"diff {form} {n} {n + 1} | grep -v '^[-+]\\{{3\\}} '" for n in range(39)]
    ours = [await shell.exec(text) for text in commands]
    assert [(each.stdout, each.exit_code) for each in ours] == through_bash(commands, folder)
