"""Runs one of the shell's commands on behalf of another, for xargs and find -exec."""

from sandbin.shell import streams
from sandbin.shell.call import Call, Definition, Input
from sandbin.shell.errors import ShellError


def run_nested(
    call: Call, name: str, definition: Definition, args: list[str], output: bytearray
) -> int:
    """Run a command with no input, add what it prints to `output`, and return its status."""
    call.deadline.check()
    inner = call.another(name, definition.usage, args)
    inner.stdin = Input("-", (), None)
    try:
        streams.hold(output, streams.whole(definition.run(inner), call.deadline))
    except ShellError as refusal:
        inner.report_error(refusal)
    call.has_failed |= inner.has_failed
    return inner.status
