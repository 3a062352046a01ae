"""IPython's `!` commands and its common magics. Imported when a cell is not plain Python."""

from __future__ import annotations

import ast
import importlib
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import time
import timeit
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable

_LINE = re.compile(r"(\s*)(?:([\w.,\s]+?)\s*=\s*)?([!%])(.*)")
_WITHOUT_A_SIGN = re.compile(r"(\s*)()()((?:pip|cd|ls|cat|mkdir|rm|cp|mv) [^=(].*)")
_VARIABLE = re.compile(r"\$\$|\{\{|\}\}|\$(\w+)(?=(?:[^']*'[^']*')*[^']*$)|\{([^{}]+)\}")
_SHELL = shutil.which("bash") or "/bin/sh"
_OWN = f"__import__('sys').modules[{__name__!r}]"
_names: dict[str, Any] = vars(sys.modules["__main__"])


class UsageError(Exception):
    """A magic is unknown, or was given the wrong arguments."""


def rewrite(code: str, error: SyntaxError) -> str:
    """Turns the line that `error` is about into a call. Raises `error` if it is no magic."""
    if found := re.match(r"\s*%%(\w+)(.*)\n?", code):
        return f"{_OWN}.run_cell({found[1]!r}, {found[2].strip()!r}, {code[found.end() :]!r})"
    lines = code.split("\n")
    at = min(error.lineno or 1, len(lines)) - 1
    line, end = lines[at], at + 1
    while line.endswith("\\") and end < len(lines):
        line, end = line[:-1] + " " + lines[end], end + 1
    if not (found := _LINE.fullmatch(line) or _WITHOUT_A_SIGN.fullmatch(line)):
        raise error
    indent, target, sign, rest = found.groups()
    call = ("capture" if target else "run_shell") if sign == "!" else "run_line"
    assignment = f"{target} = " if target else ""
    # Blank lines keep the numbers of the lines below.
    lines[at:end] = [
        f"{indent}{assignment}{_OWN}.{call}({rest!r}, locals())",
        *[""] * (end - at - 1),
    ]
    return "\n".join(lines)


def _expanded(text: str, scope: dict[str, Any]) -> str:
    """Fills in `{expression}`, and `$name` outside single quotes where Python knows that name.

    If any braces hold no expression, as in JSON or awk, the whole command stays as it was typed.
    """

    def value(found: re.Match[str]) -> str:
        if name := found[1]:
            return str(scope.get(name, _names.get(name, found[0])))
        if not found[2]:
            return found[0][0]
        if found[2].lstrip()[:1] in "\"'" and ":" in found[2]:
            raise ValueError
        quotes = "'''" if '"' in found[2] else '"""'
        return str(eval(f"f{quotes}{found[0]}{quotes}", _names, scope))

    try:
        return _VARIABLE.sub(value, text)
    except Exception:
        return text


def _run(command: str, **options: Any) -> Any:
    try:
        return subprocess.run([_SHELL, "-c", command], **options)
    finally:
        importlib.invalidate_caches()  # it may have installed something


def run_shell(command: str, scope: dict[str, Any]) -> None:
    _names["_exit_code"] = _run(_expanded(command, scope)).returncode


def capture(command: str, scope: dict[str, Any]) -> list[str]:
    done = _run(_expanded(command, scope), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return [*done.stdout.decode(errors="replace").splitlines()]


def _duration(seconds: float) -> str:
    units = ("s", 1), ("ms", 1e3), ("μs", 1e6), ("ns", 1e9)
    unit, scale = next((it for it in units if seconds * it[1] >= 1), units[-1])
    return f"{seconds * scale:.3g} {unit}"


def _time(code: str, scope: dict[str, Any]) -> object:
    from .kernel import evaluate

    began, cpu_began = time.perf_counter(), time.process_time()
    value = evaluate(code, "<timed>", scope)
    cpu, wall = time.process_time() - cpu_began, time.perf_counter() - began
    print(f"CPU times: total: {_duration(cpu)}\nWall time: {_duration(wall)}")
    return value


def _timeit(text: str, body: str = "") -> None:
    options = {"n": 0, "r": 7}
    while found := re.match(r"-([nr])\s*(\d+)\s*", text):
        options[found[1]], text = int(found[2]), text[found.end() :]
    timer = timeit.Timer(body or text, text if body else "", globals=_names)
    loops = options["n"] or timer.autorange()[0]
    times = [each / loops for each in timer.repeat(options["r"], loops)]
    mean = sum(times) / len(times)
    spread = (sum((each - mean) ** 2 for each in times) / len(times)) ** 0.5
    counts = f"{len(times)} runs, {loops:,} loops each"
    print(f"{_duration(mean)} ± {_duration(spread)} per loop (mean ± std. dev. of {counts})")


def _cd(text: str) -> None:
    os.chdir(os.path.expanduser(text.strip("'\"") or "~"))
    print(os.getcwd())


def _env(text: str) -> object:
    name, *value = re.split(r"\s*=\s*|\s+", text, maxsplit=1)
    if not value:
        return os.environ.get(name) if name else dict(os.environ)
    os.environ[name] = value[0]
    print(f"env: {name}={value[0]}")
    return None


def _run_file(text: str) -> None:
    argv, sys.argv = sys.argv, shlex.split(text)
    try:
        made = runpy.run_path(sys.argv[0], run_name="__main__")
        _names.update({name: it for name, it in made.items() if not name.startswith("__")})
    finally:
        sys.argv = argv


def _own_names() -> list[str]:
    return sorted(name for name in _names if name[0] != "_" and name not in ("In", "Out"))


def _reset(_: str) -> None:
    for name in _own_names():
        del _names[name]


def _write_file(text: str, body: str) -> None:
    *flags, path = shlex.split(text) or [""]
    appends, exists = bool({"-a", "--append"} & {*flags}), os.path.exists(path)
    with open(os.path.expanduser(path), "a" if appends else "w", encoding="utf-8") as file:
        file.write(body if body.endswith("\n") else body + "\n")
    print("Writing" if not exists else "Appending to" if appends else "Overwriting", path)


def _script(program: str, text: str, body: str) -> None:
    # Not on stdin, where a command in it could read the rest.
    status = subprocess.run([program, *shlex.split(text), "-c", body]).returncode
    importlib.invalidate_caches()
    if status:
        raise subprocess.CalledProcessError(status, program)


def _quietly(_: str, body: str) -> None:
    from .kernel import evaluate

    saved = [os.dup(fd) for fd in (1, 2)]
    with open(os.devnull, "w") as nothing:
        for fd in (1, 2):
            os.dup2(nothing.fileno(), fd)
    try:
        evaluate(body, "<captured>", _names)
    finally:
        for fd, copy in enumerate(saved, 1):
            os.dup2(copy, fd)
            os.close(copy)


def _show(kind: str, body: str) -> None:
    from .results import display

    display({"text/plain": body, kind: body}, raw=True)


_LINE_MAGICS: dict[str, Callable[[str], object]] = {
    "cd": _cd,
    "pwd": lambda _: os.getcwd(),
    "env": _env,
    "pip": lambda text: run_shell(f"{shlex.quote(sys.executable)} -m pip {text}", {}),
    "run": _run_file,
    "timeit": _timeit,
    "who": lambda _: print(*_own_names(), sep="\t"),
    "who_ls": lambda _: _own_names(),
    "reset": _reset,
    # These only set up what is always so here, or has no meaning.
    **dict.fromkeys(("matplotlib", "config", "load_ext", "autoreload"), lambda _: None),
}
_CELL_MAGICS: dict[str, Callable[[str, str], object]] = {
    "time": lambda _, body: _time(body, _names),
    "timeit": _timeit,
    "writefile": _write_file,
    "bash": lambda text, body: _script("bash", text, body),
    "sh": lambda text, body: _script("sh", text, body),
    "capture": _quietly,
    "html": lambda _, body: _show("text/html", body),
    "markdown": lambda _, body: _show("text/markdown", body),
}
_PROGRAMS = ("ls", "cat", "mkdir", "rm", "cp", "mv")


def run_line(line: str, scope: dict[str, Any]) -> object:
    name, text = [*line.strip().split(None, 1), "", ""][:2]
    if name == "time":
        return _time(text, scope)
    if name in _PROGRAMS:
        run_shell(line, scope)
        return None
    if name not in _LINE_MAGICS:
        known = " ".join(sorted([*_LINE_MAGICS, *_PROGRAMS, "time"]))
        raise UsageError(f"there is no magic %{name}; there are {known}")
    return _LINE_MAGICS[name](text if name == "timeit" else _expanded(text, scope))


def run_cell(name: str, text: str, body: str) -> object:
    if name not in _CELL_MAGICS:
        raise UsageError(f"there is no magic %%{name}; there are {' '.join(sorted(_CELL_MAGICS))}")
    return _CELL_MAGICS[name](text, body)


def parse(code: str, name: str, error: SyntaxError) -> ast.Module:
    """Parses a cell that plain Python refused with `error`."""
    while True:
        code = rewrite(code, error)
        try:
            return ast.parse(code, name)
        except SyntaxError as another:
            error = another
