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
