"""sandbin mcp [NAME]: a Model Context Protocol server, on standard input and output."""

import argparse
import contextlib
from collections.abc import Awaitable
from typing import TYPE_CHECKING

from sandbin._errors import Conflict, SandbinError, needs_extra
from sandbin._version import VERSION
from sandbin.cli.support.connect import add_connection_flags, run_action
from sandbin.client.workspaces.asynchronous import AsyncWorkspaces
from sandbin.model.events import CommandResult, Result
from sandbin.shell.commands import manual
from sandbin.shell.result import ShellResult

if TYPE_CHECKING:
    from mcp.server import MCPServer

_END_CHARACTERS = 16_000
_RUN_COMMAND = """Runs a line of real sh in a sandbox, over the same files as the shell tool, whose
/ is /work here, the working folder. What it changes there is kept. Nothing else lasts between
calls, and the network is closed unless the operator opened some of it."""
_RUN_CODE = """Runs a program once, in an empty sandbox with no network, and gives its output.
`language` is python, node, bash, c, cpp, go, rust, java, ruby or perl, where the host has it."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", metavar="NAME", nargs="?", default="mcp", help="a workspace, made if need be (mcp)"
    )
    add_connection_flags(parser)
    parser.set_defaults(act=_serve)


def execute(arguments: argparse.Namespace) -> int:
    return run_action(arguments)


def _both_ends(text: str) -> str:
    if (left_out := len(text) - 2 * _END_CHARACTERS) <= 0:
        return text
    gap = f"\n[{left_out} characters left out; to read them, write the output to a file]\n"
    return text[:_END_CHARACTERS] + gap + text[-_END_CHARACTERS:]


def _told(outcome: ShellResult | Result) -> tuple[str, bool]:
    """Returns the text for the model, and whether the call failed.

    A shell command that exits non-zero with no stderr, like a grep with no match, has not failed.
    """
    if isinstance(outcome, ShellResult):
        ending = "" if outcome.ok else f"[exit code {outcome.exit_code}]"
        parts = [outcome.stdout, outcome.stderr, ending]
        if outcome.exit_code == 127:
            parts.append("To run a program over these files, use the tool run_command.")
        failed = not outcome.ok and bool(outcome.stderr)
    else:
        built = outcome.compile if outcome.compile and outcome.compile.exit_code else None
        streams = [each for part in (built, outcome) if part for each in (part.stdout, part.stderr)]
        denied = outcome.denied if isinstance(outcome, CommandResult) else ()
        parts = [*map(_both_ends, streams), *(f"[denied: {d.host}:{d.port}]" for d in denied)]
        if failed := outcome.verdict != "ok":
            parts.append(f"[{outcome.verdict}: {outcome.message}]")
    return "".join(
        part.removesuffix("\n") + "\n" for part in parts if part
    ) or "[no output]", failed


async def _build(workspaces: AsyncWorkspaces, arguments: argparse.Namespace) -> "MCPServer[None]":
    with needs_extra("mcp", "sandbin mcp"):
        from mcp.server import MCPServer
        from mcp.types import CallToolResult, TextContent, ToolAnnotations

    with contextlib.suppress(Conflict):
        await workspaces.create(arguments.name)
    workspace, cwd = await workspaces.get(arguments.name), "/"
    server: MCPServer[None] = MCPServer("sandbin", version=VERSION, log_level="WARNING")

    async def answer(outcome: Awaitable[ShellResult | Result]) -> CallToolResult:
        try:
            text, failed = _told(await outcome)
        except SandbinError as error:
            text, failed = str(error), True
        return CallToolResult(content=[TextContent(type="text", text=text)], is_error=failed)

    async def type_in(command: str) -> ShellResult:
        nonlocal cwd
        result, cwd = await workspace._shell(command, cwd)
        return result

    # These tools are not destructive, since every change is kept as a version.
    contained = ToolAnnotations(destructive_hint=False, open_world_hint=False)

    @server.tool(description=manual(), annotations=contained)
    async def shell(command: str) -> CallToolResult:
        return await answer(type_in(command))

    @server.tool(description=_RUN_COMMAND, annotations=ToolAnnotations(destructive_hint=False))
    async def run_command(command: str, timeout_seconds: float = 120) -> CallToolResult:
        return await answer(workspace.run_command("sh", ["-c", command], timeout=timeout_seconds))

    @server.tool(description=_RUN_CODE, annotations=contained)
    async def run_code(language: str, code: str, stdin: str = "") -> CallToolResult:
        return await answer(arguments.run_code(language, code, stdin=stdin))

    return server


async def _serve(workspaces: AsyncWorkspaces, arguments: argparse.Namespace) -> None:
    await (await _build(workspaces, arguments)).run_stdio_async()
