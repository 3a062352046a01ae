"""What `sandbin run` may give a program beside its code: files, variables and test cases."""

import argparse
import json
import os
import re
import sys
from pathlib import Path
from typing import Any, get_args

from sandbin._errors import BadRequest, SandbinError
from sandbin.cli.source import decode, pick_language, read_file
from sandbin.engine.events import Result
from sandbin.engine.request import Comparison
from sandbin.submission.options import RunOptions
from sandbin.submission.values import MAX_FILES, read_path

_ANSWER_SUFFIXES = (".out", ".ans")


def add_extras(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The program's own arguments go after `--`."
    add = parser.add_argument_group("files and variables").add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    add("-f", "--with", dest="files", metavar="PATH", help="a file or folder for it", **many)
    add("--env", metavar="NAME=VALUE", help="a variable; NAME alone passes ours on", **many)
    add("--compile-arg", metavar="ARG", help="as in --compile-arg=-O0", **many)
    add("--collect", metavar="GLOB", help="files to bring back", **many)
    add("--collect-to", metavar="FOLDER", default="collected", help="(default: collected)")
    add("--binary", action="store_true", help="pass its output on byte for byte")
    add = parser.add_argument_group("test cases").add_argument
    add("--cases", metavar="PATH", help="a JSON list, or a folder of NAME.in and NAME.out files")
    add("--compare", choices=get_args(Comparison), type=str.lower)
    add("--tolerance", type=float, help="for numbers, absolute or relative")
    add("--checker", metavar="FILE", help="a program that judges each output")
    add("--stop-on-failure", action="store_true")


def _files(names: list[str], beside: Path, main: str | None) -> list[dict[str, Any]]:
    """Each keeps its place beside the program, or goes by its own name if it lies elsewhere."""
    files: list[dict[str, Any]] = []
    for path in (Path(os.path.abspath(name)) for name in names):
        base = beside if path.is_relative_to(beside) else path.parent
        for file in filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]:
            if len(files) >= MAX_FILES:
                raise BadRequest(f"--with names more than {MAX_FILES} files")
            if str(file) != (main and os.path.abspath(main)):
                place = {
                    "path": str(file.relative_to(base)),
                    "executable": os.access(file, os.X_OK),
                }
                files.append({**place, "content": read_file(file)})
    return files


def read_variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise BadRequest(f"--env {name} has no value, here or after an =")
    return name, value if equals else os.environ[name]


def _in_number_order(path: Path) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


def _cases(name: str) -> Any:
    if not Path(name).is_dir():
        try:
            return json.loads(decode(read_file(name), name)) or []  # null must not mean no grading
        except json.JSONDecodeError as error:
            raise BadRequest(f"{name} is not JSON: {error}") from None
    cases = []
    for given in sorted(Path(name).glob("*.in"), key=_in_number_order):
        answers = filter(Path.exists, map(given.with_suffix, _ANSWER_SUFFIXES))
        if not (answer := next(answers, None)):
            raise BadRequest(f"{given} has no {' or '.join(_ANSWER_SUFFIXES)} file beside it")
        stdin, expected = (
            read_file(path).removeprefix(b"\xef\xbb\xbf") for path in (given, answer)
        )
        cases.append({"stdin": stdin, "expected": expected})
    if not cases:
        raise BadRequest(f"{name} has no NAME.in files")
    return cases


def read_extras(arguments: argparse.Namespace, extensions: dict[str, list[str]]) -> RunOptions:
    checker = None
    if path := arguments.checker:
        checker = {
            "language": pick_language(path, extensions),
            "code": decode(read_file(path), path),
        }
    beside = Path(os.path.abspath(os.path.dirname(arguments.file or "")))
    return {
        "args": arguments.args,
        "files": _files(arguments.files, beside, arguments.file),
        "env": dict(map(read_variable, arguments.env)),
        "compile_args": arguments.compile_arg,
        "collect": arguments.collect,
        "output_encoding": "base64" if arguments.binary else "utf8",
        "cases": _cases(arguments.cases) if arguments.cases else None,
        "compare": arguments.compare,
        "tolerance": arguments.tolerance,
        "checker": checker,
        "stop_on_failure": arguments.stop_on_failure,
    }


def save_collected(result: Result, folder: Path) -> None:
    for one in (result, *(result.cases or ())):
        below = folder / str(getattr(one, "index", ""))
        for file in one.files or ():
            path = below / read_path(
                "a collected file", file.path
            )  # a server's word is checked too
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(file.content)
            except OSError as error:
                raise SandbinError(f"cannot write {str(path)!r}: {error.strerror}") from None
            print(f"sandbin: collected {str(path)!r}", file=sys.stderr)
        if one.files_truncated:
            print("sandbin: some files were left out; see limits.collect_bytes", file=sys.stderr)
