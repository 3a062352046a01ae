"""The -exec action of find. It can only run the shell's own commands."""

from collections import deque
from collections.abc import Mapping

from sandbin.shell.advice import unknown_command
from sandbin.shell.call import Call, Definition
from sandbin.shell.commands.nested import run_nested
from sandbin.shell.errors import MAX_TEXT, MAX_WORDS, ShellError

_MARK = "{}"


class Exec:
    def __init__(self, call: Call, words: deque[str], commands: Mapping[str, Definition]) -> None:
        """Take the command from the front of `words`, along with the ; or + that ends it."""
        taken: list[str] = []
        while words and words[0] != ";" and (words[0] != "+" or taken[-1:] != [_MARK]):
            taken.append(words.popleft())
        if not (words and taken):
            instead = "type -exec COMMAND {} \\; or -exec COMMAND {} +"
            raise ShellError("-exec needs a command and an end", instead, 1)
        self._call = call
        self._in_batches = words.popleft() == "+"
        self._name, *self._args = taken
        if self._name not in commands:
            raise unknown_command(self._name)
        if self._name in ("find", "xargs", "cd"):
            raise ShellError(f"-exec cannot take {self._name}", "name another command from help", 1)
        self._definition = commands[self._name]
        self._marks = sum(arg.count(_MARK) for arg in self._args)
        if self._in_batches and self._marks > 1:
            raise ShellError("-exec with + takes one {}", "end it with \\;", 1)
        self._batch: list[str] = []
        self._batch_size = 0

    def visit(self, typed: str, output: bytearray) -> bool:
        """Run the command for a path and return whether it succeeded, or with + queue the path."""
        if not self._in_batches:
            if self._marks * len(typed) > MAX_TEXT:
                raise ShellError("the command of -exec is too long", "use fewer {}", 1)
            return not self._run([arg.replace(_MARK, typed) for arg in self._args], output)
        self._batch.append(typed)
        self._batch_size += len(typed)
        if len(self._batch) >= MAX_WORDS or self._batch_size >= MAX_TEXT:
            self.flush(output)
        return True

    def flush(self, output: bytearray) -> None:
        """Run the command for the queued paths. Unlike with ;, its failure is also find's."""
        batch, self._batch, self._batch_size = self._batch, [], 0
        if batch and self._run(self._args[:-1] + batch, output):
            self._call.status = 1

    def _run(self, args: list[str], output: bytearray) -> int:
        return run_nested(self._call, self._name, self._definition, args, output)
