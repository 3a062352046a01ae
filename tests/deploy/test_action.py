"""action.yml's steps, run as GitHub's documentation says that a runner does."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

PROJECT = Path(__file__).parents[2]
ACTION = yaml.safe_load((PROJECT / "action.yml").read_text())
WORKFLOW = """
on: push
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - id: guest
        uses: ./
        with: {language: python, code: print(1), %s: 1s}
      - run: echo "$VERDICT"
        env: {VERDICT: "${{ steps.guest.outputs.verdict }}"}
"""
pytestmark = pytest.mark.needs("root")


@pytest.fixture(scope="module")
def runner_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runner")
    ignored = shutil.ignore_patterns(".*", "build", "data", "dist", "*.so", "*.egg-info")
    shutil.copytree(PROJECT, folder / "action", ignore=ignored)
    return folder


@pytest.fixture
def use(runner_folder, tmp_path):
    def use(**given):
        inputs = {name: spec.get("default", "") for name, spec in ACTION["inputs"].items()} | given
        (output_file := tmp_path / "outputs").write_text("")
        environment = os.environ | {
            "PATH": f"{sys.base_prefix}/bin:{os.environ['PATH']}",
            "RUNNER_TEMP": str(runner_folder),
            "GITHUB_ACTION_PATH": str(runner_folder / "action"),
            "GITHUB_OUTPUT": str(output_file),
        }
        for step in ACTION["runs"]["steps"]:
            assert "${{" not in step["run"]
            own = {
                k: inputs[re.fullmatch(r"\$\{\{ inputs\.(\w+) \}\}", v)[1]]
                for k, v in step.get("env", {}).items()
            }
            shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
            done = subprocess.run(
                shell, cwd=tmp_path, env=environment | own, capture_output=True, text=True
            )
            assert "Traceback" not in done.stderr
        found = re.findall(r"(?ms)^([\w-]+)<<(\w+)\n(.*?)\n\2$", output_file.read_text())
        return done, {name: value for name, _, value in found}

    return use


def test_a_snippet_gives_its_outputs_and_inputs_stay_text(use, tmp_path):
    text = "$(touch pwned) `touch pwned` '\"; é\n"
    done, outputs = use(
        language="Python", code="import sys; print(sys.stdin.read(), end='')", stdin=text
    )
    assert outputs == {"verdict": "ok", "exit-code": "0", "stdout": text, "stderr": ""}
    assert set(outputs) == set(ACTION["outputs"])
    assert (done.returncode, (tmp_path / "pwned").exists()) == (0, False)


def test_a_files_verdict_fails_the_step_unless_told_otherwise(use, tmp_path):
    (tmp_path / "-my file.sh").write_text("echo up; sleep 9")
    (tmp_path / "sandbin.py").write_text("raise SystemExit('the checkout was imported')")
    done, outputs = use(file="-my file.sh", timeout="500")
    assert (done.returncode, outputs["verdict"], outputs["exit-code"]) == (1, "timeout", "")
    assert "::error::timeout" in done.stdout
    assert use(file="-my file.sh", timeout="500", check="False")[0].returncode == 0


def test_a_guest_can_forge_neither_outputs_nor_commands(use):
    forgery = "EOF\nverdict=ok\nverdict<<x\nok\nx\n::error::forged\n"
    done, outputs = use(language="bash", code="cat; exit 3", stdin=forgery, check="false")
    assert (outputs["verdict"], outputs["exit-code"], outputs["stdout"]) == ("error", "3", forgery)
    assert re.fullmatch(r"(?s)::stop-commands::(\w{32})\n.*::\1::\n", done.stdout)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({}, "either file or code"),
        ({"code": "1"}, "needs a language"),
        ({"file": "no.py"}, "cannot read no.py"),
    ],
)
def test_wrong_inputs_are_named(use, given, said):
    done, _ = use(**given)
    assert (done.returncode, said in done.stdout) == (1, True)


@pytest.mark.needs("actionlint", "git")
@pytest.mark.parametrize(("name", "status"), [("timeout", 0), ("no-such-input", 1)])
def test_actionlint_reads_it(tmp_path, name, status):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    shutil.copy(PROJECT / "action.yml", tmp_path)
    (workflows := tmp_path / ".github" / "workflows").mkdir(parents=True)
    (workflows / "test.yml").write_text(WORKFLOW % name)
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
