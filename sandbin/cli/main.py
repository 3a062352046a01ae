"""Picks the command, and turns errors into one clear line."""

import argparse
import atexit
import gc
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NoReturn

from sandbin._command import ENGINE_PROCESS
from sandbin._errors import SandbinError
from sandbin._version import VERSION

_COMMANDS = {
    "serve": "serve the HTTP and WebSocket API",
    "worker": "run what a cluster's front ends accept",
    "migrate": "move a data folder into a cluster's database",
    "check": "verify what is stored against its hashes",
    "backup": "copy all that is stored into a folder, even while a server runs",
    "restore": "put a backup into a new data folder or database",
    "run": "run a program in a sandbox, here or on a server",
    "batch": "run each line of a JSON Lines file, here or on a server",
    "workspace": "keep files that last, and run commands over them",
    "image": "pull, import and build the images that runs and workspaces can stand on",
    "problem": "store a contest's problems, with their tests, for runs to be judged by",
    "agent": "hand a repository and a task to a coding agent, and deliver its change",
    "shell": "read and write a workspace's files at a prompt that executes nothing",
    "repl": "run cells that keep their variables, at a prompt",
    "mcp": "offer a workspace's files, commands and cells to a model, over MCP",
    "languages": "list the languages",
    "keys": "get a key from a server, or see what is left of its quota",
    "doctor": "try everything that sandbin needs of this host",
    "bench": "measure cold start, warm start and throughput, here or on a server",
}


class _Parser(argparse.ArgumentParser):
    _is_mixing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Parses arguments, letting an action's flags come before an optional positional."""
        if (
            self._is_mixing
            or not self.get_default("act")
            or self._subparsers
            or "--" in (args or ())
        ):
            return super().parse_known_args(args, namespace)
        self._is_mixing = True
        return self.parse_known_intermixed_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        self.exit(1, f"{self.prog}: {message}; see `{self.prog} --help`\n")


def _load_command(name: str, argv: Sequence[str]) -> ModuleType:
    """Imports a command. That takes longer than most runs, so it skips what it can."""
    gc.disable()  # imports leave almost no garbage to collect
    is_remote = "SANDBIN_SERVER" in os.environ or any(
        word.startswith(("-s", "--server")) for word in argv
    )
    if name in ("run", "batch") and not is_remote and "ssl" not in sys.modules:
        sys.modules["ssl"] = None  # type: ignore[assignment]  # asyncio works without it
        importlib.import_module("asyncio")
        del sys.modules["ssl"]
    module = importlib.import_module(f"sandbin.cli.commands.{name}")
    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)  # the collections at exit would take longer than a short run
    return module


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    logging.basicConfig(format="sandbin: %(message)s")
    logging.getLogger("sandbin").setLevel(logging.INFO)
    if argv == [ENGINE_PROCESS]:
        from sandbin.processes import member

        return member.main()
    parser = _Parser(prog="sandbin", description="Runs untrusted code.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"sandbin {VERSION}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, purpose in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if argv[:1] == [name]:  # only the chosen command is ever loaded
            module = _load_command(name, argv)
            module.add_arguments(command)
            command.set_defaults(execute=module.execute)
    # Arguments after `--` go to the program. If `run` has no file yet, the first is the file.
    own = (
        argv.index("--") if "--" in argv and argv[0] in ("run", "workspace", "agent") else len(argv)
    )
    (arguments, unknown), rest = parser.parse_known_args(argv[:own]), argv[own + 1 :]
    if unknown:
        hint = "; a command goes after --" if hasattr(arguments, "words") else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    if rest and argv[0] == "run" and arguments.file is None and arguments.eval is None:
        arguments.file = rest.pop(0)
    arguments.args = rest
    try:
        return int(arguments.execute(arguments))
    except SandbinError as error:
        print(f"sandbin: {error}", file=sys.stderr)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the flush at exit would fail too
    except KeyboardInterrupt:
        pass
    return 1
