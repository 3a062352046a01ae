"""The options of `sandbin run` that give a program files, variables and test cases."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any, get_args

from sandbin._errors import BadRequest, SandbinError
from sandbin.cli.support.cases import Cases, read_cases
from sandbin.cli.support.source import Extensions, decode, pick_language, read_file
from sandbin.model.events import Comparison, Protocol, Result
from sandbin.model.values import MAX_FILES, read_path
from sandbin.model.wire import Json
from sandbin.submission.options import RunOptions


def add_extras(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The program's own arguments go after `--`."
    add = parser.add_argument_group("files and variables").add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    add("-f", "--with", dest="files", metavar="PATH", help="a file or folder for it", **many)
    add("--image", metavar="NAME", help="a stored image, in place of the host's software")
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
    add("--checker-with", dest="checker_files", metavar="PATH", help="such as testlib.h", **many)
    add("--checker-compile-arg", metavar="ARG", help="for the checker's compiler", **many)
    add("--checker-image", metavar="NAME", help="by default, the host's software")
    add("--interactor", metavar="FILE", help="a program that talks with it, and judges it")
    add("--protocol", choices=get_args(Protocol), help="of the checker and the interactor")
    add("--problem", metavar="NAME", help="a stored problem, in place of these")
    add("--stop-on-failure", action="store_true")


def _files(names: list[str], main: str | None) -> list[dict[str, Any]]:
    """Reads the named files and folders, to send with the program.

    A path inside the program's folder stays relative to it. Any other goes by its base name.
    """
    files: list[dict[str, Any]] = []
    beside = Path(os.path.abspath(os.path.dirname(main or "")))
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


def _program(
    path: str | None, arguments: argparse.Namespace, extensions: Extensions
) -> Json | None:
    """Reads the checker or the interactor. The flags that start with --checker- are for both."""
    if not (arguments.checker or arguments.interactor):
        if arguments.checker_files or arguments.checker_compile_arg:
            raise BadRequest("--checker-with and --checker-compile-arg need --checker")
        if arguments.checker_image:
            raise BadRequest("--checker-image needs --checker")
    if not path:
        return None
    return {
        "language": pick_language(path, extensions),
        "code": decode(read_file(path), path),
        "files": _files(arguments.checker_files, path),
        "compile_args": arguments.checker_compile_arg,
        "image": arguments.checker_image,
    }


def read_extras(
    arguments: argparse.Namespace, extensions: Extensions
) -> tuple[RunOptions, tuple[str, ...]]:
    """Returns the run's options, and the names of its cases."""
    cases = Cases()
    if arguments.cases:
        exact = arguments.compare == "exact"
        cases = read_cases(arguments.cases, binary=arguments.binary, exact=exact)
    options: RunOptions = {
        "args": arguments.args,
        "files": _files(arguments.files, arguments.file),
        "env": dict(map(read_variable, arguments.env)),
        "compile_args": arguments.compile_arg,
        "collect": arguments.collect,
        "output_encoding": "base64" if arguments.binary else "utf8",
        "cases": cases.listed,
        "compare": arguments.compare,
        "tolerance": arguments.tolerance,
        "checker": _program(arguments.checker, arguments, extensions),
        "stop_on_failure": arguments.stop_on_failure,
    }
    if arguments.image is not None:  # an older server would warn of these fields
        options["image"] = arguments.image
    if arguments.interactor:
        options["interactor"] = _program(arguments.interactor, arguments, extensions)
    if arguments.protocol:
        options["protocol"] = arguments.protocol
    if arguments.problem is not None:
        options["problem"] = arguments.problem
    return options, cases.names


def save_collected(result: Result, folder: Path) -> None:
    for one in (result, *(result.cases or ())):
        below = folder / str(getattr(one, "index", ""))
        for file in one.files or ():
            path = below / read_path(
                "a collected file", file.path
            )  # do not trust a path from the server
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(file.content)
            except OSError as error:
                raise SandbinError(f"cannot write {str(path)!r}: {error.strerror}") from None
            print(f"sandbin: collected {str(path)!r}", file=sys.stderr)
        if one.files_truncated:
            print("sandbin: some files were left out; see limits.collect_bytes", file=sys.stderr)
