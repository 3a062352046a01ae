import random
import subprocess

import pytest

from sandbin.workspace.versions.patches import Patcher


def applied(folder, old, patch):
    (folder / "file").write_bytes(old)
    subprocess.run(
        ["git", "apply"], input=patch.encode(), cwd=folder, check=True, capture_output=True
    )
    return (folder / "file").read_bytes()


@pytest.mark.needs("git", "diff")
def test_a_patch_applies_and_is_as_short_as_diffs(tmp_path):
    chance = random.Random(3)
    for _ in range(100):
        old, new = (
            "\n".join(chance.choices("aabc", k=chance.randrange(20))).encode()
            + chance.choice([b"", b"\n"])
            for _ in range(2)
        )
        if old != new:
            assert applied(tmp_path, old, patch := Patcher().unified(b"file", old, new)) == new
            theirs = subprocess.run(
                ["diff", "-ud", "-", "file"], input=old, cwd=tmp_path, capture_output=True
            )
            assert sum(line[0] in "+-" for line in patch.splitlines()) == sum(
                line[0] in b"+-" for line in theirs.stdout.splitlines()
            )


@pytest.mark.needs("git")
def test_past_its_bound_a_patch_is_still_right(tmp_path):
    old = "".join(f"{n % 100}\nx{n}\n" for n in range(2500)).encode()
    new, patcher = "".join(f"{n % 100}\n" for n in range(5000)).encode(), Patcher()
    for _ in range(2):
        assert applied(tmp_path, old, patcher.unified(b"file", old, new)) == new
    assert patcher._steps_left <= 0
