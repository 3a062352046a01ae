"""The step behind action.yml. Inputs come by environment, and no shell ever sees them."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from typing import Any, NoReturn


def _input(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper()}", "")


def _fail(message: str) -> NoReturn:
    escaped = message.strip().replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    print(f"::error::{escaped}")
    sys.exit(1)


def _run(stdin_path: str) -> dict[str, Any]:
    # A hosted runner gives its own user neither a cgroup nor user namespaces.
    as_root = ["sudo", "-n", "env", f"PATH={os.environ['PATH']}"] if os.geteuid() else []
    flags = [(name, _input(name).strip()) for name in ("language", "timeout", "memory")]
    command = [
        *as_root,
        sys.executable,
        "-I",
        "-B",
        "-m",
        "sandbin",
        "run",
        "--json",
        *(f"--{name}={value}" for name, value in flags if value),
        f"--stdin={stdin_path}",
        *(["--", _input("file").strip()] if _input("file") else []),
    ]
    done = subprocess.run(command, input=os.fsencode(_input("code")), capture_output=True)
    if not done.stdout:
        _fail(done.stderr.decode(errors="replace"))
    result: dict[str, Any] = json.loads(done.stdout)
    return result


def _report(result: dict[str, Any]) -> None:
    """The guest cannot guess the fence, so it can neither set outputs nor give commands."""
    fence = secrets.token_hex(16)
    outputs = {name: result[name] for name in ("verdict", "stdout", "stderr")}
    outputs["exit-code"] = "" if result["exitCode"] is None else result["exitCode"]
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8", newline="") as file:
        file.writelines(f"{name}<<{fence}\n{value}\n{fence}\n" for name, value in outputs.items())
    shown = "".join(f"{text.rstrip()}\n" for text in (result["stdout"], result["stderr"]) if text)
    sys.stdout.buffer.write(f"::stop-commands::{fence}\n{shown}::{fence}::\n".encode())
    sys.stdout.flush()


def main() -> None:
    if bool(_input("file")) == bool(_input("code")):
        _fail("give either file or code")
    if _input("code") and not _input("language"):
        _fail("code needs a language")
    if (check := _input("check").strip().lower()) not in ("true", "false"):
        _fail("check must be true or false")
    with tempfile.NamedTemporaryFile() as stdin:
        stdin.write(os.fsencode(_input("stdin")))
        stdin.flush()
        result = _run(stdin.name)
    _report(result)
    never_ran = result["verdict"] in ("setup_failed", "spawn_failed")
    if never_ran or (check == "true" and result["verdict"] != "ok"):
        _fail(f"{result['verdict']}: {result['message']}")


if __name__ == "__main__":
    main()
