"""The tools. Each docstring is what the model is told about one."""

import asyncio
import base64
import binascii
import codecs
import contextlib
import functools
import inspect
import mimetypes
import shlex
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from mcp.server import MCPServer
from mcp.types import CallToolResult, ImageContent, TextContent, ToolAnnotations

from sandbin._errors import BadRequest, NotFound, SandbinError
from sandbin._units import MIB, quote
from sandbin._version import VERSION
from sandbin.cli.commands.mcp import answers
from sandbin.cli.commands.mcp.answers import told
from sandbin.cli.commands.mcp.sandbox import Sandbox, bash_arguments
from sandbin.client.workspaces.command import AsyncCommand
from sandbin.client.workspaces.workspace import AsyncWorkspace
from sandbin.model.events import Result
from sandbin.shell.commands import manual
from sandbin.shell.interpreter import WHILE_BUSY

_Tool = Callable[..., Awaitable[CallToolResult]]
_ABOUT = (
    "All tools share one Linux sandbox. Its files in /work last, and /work is the working folder."
)
_PART_BYTES = 24_000
_MAX_IMAGE_BYTES = 4 * MIB
_MAX_EDIT_BYTES = 16 * MIB
_MAX_LOG_CHARACTERS = MIB
# Each language's source file, and how to run it from the folder $d.
_PROGRAMS = {
    "python": ("main.py", "PYTHONPATH=/work${PYTHONPATH:+:$PYTHONPATH} python3 $d/main.py"),
    "node": ("main.js", 'node -e "$(cat $d/main.js)"'),
    "bash": ("main.sh", "bash $d/main.sh"),
    "c": ("main.c", "gcc -O2 -I. -o $d/main $d/main.c -lm && $d/main"),
    "cpp": ("main.cpp", "g++ -O2 -I. -o $d/main $d/main.cpp && $d/main"),
    "go": ("main.go", "go run $d/main.go"),
    "rust": ("main.rs", "rustc -O --edition 2021 -o $d/main $d/main.rs && $d/main"),
    "java": ("Main.java", "java $d/Main.java"),
    "ruby": ("main.rb", "ruby -I. $d/main.rb"),
    "perl": ("main.pl", "perl -I. $d/main.pl"),
}
# The source is the first $1 bytes of stdin.
_TAKE_SOURCE = """d=$(mktemp -d); trap 'rm -rf $d' EXIT
dd bs=1 count="$1" of="$d/$2" 2> /dev/null; """


class _Process:
    def __init__(self) -> None:
        self.command: AsyncCommand
        self.unread = ""
        self.printed = asyncio.Event()

    def on_output(self, text: str) -> None:
        self.unread = (self.unread + text)[-_MAX_LOG_CHARACTERS:]
        self.printed.set()


class Tools:
    def __init__(
        self, workspace: AsyncWorkspace, run_once: Callable[..., Awaitable[Result]]
    ) -> None:
        self._sandbox = Sandbox(workspace)
        self._run_once = run_once
        self._cwd = "/work"
        self._processes: dict[str, _Process] = {}

    def server(self) -> MCPServer[None]:
        server: MCPServer[None]
        server = MCPServer("sandbin", instructions=_ABOUT, version=VERSION, log_level="WARNING")
        # No tool is destructive, since every change is kept as a version.
        closed = ToolAnnotations(destructive_hint=False, open_world_hint=False)
        networked = ToolAnnotations(destructive_hint=False)
        reading = ToolAnnotations(read_only_hint=True, open_world_hint=False)

        def add(tool: _Tool, hints: ToolAnnotations, *, changes: bool, text: str = "") -> None:
            description = text or inspect.getdoc(tool)
            server.tool(description=description, annotations=hints)(self._guarded(tool, changes))

        tool: _Tool
        add(self.shell, closed, changes=True, text=f"The files in /work. {manual()}")
        for tool in (self.run_command, self.run_code, self.run_cell, self.start_process):
            add(tool, networked, changes=True)
        for tool in (self.write_file, self.edit_file):
            add(tool, closed, changes=True)
        for tool in (self.read_file, self.process_logs):
            add(tool, reading, changes=False)
        for tool in (self.stop_process, self.preview_url, self.undo):
            add(tool, closed, changes=False)
        return server

    def _guarded(self, tool: _Tool, changes: bool) -> _Tool:
        @functools.wraps(tool)
        async def call(**arguments: Any) -> CallToolResult:
            warnings: list[str] = []
            try:
                async with (
                    self._sandbox.changing(warnings) if changes else contextlib.nullcontext()
                ):
                    answer = await tool(**arguments)
            except SandbinError as error:
                answer = told(str(error), failed=True)
            answer.content += [TextContent(type="text", text=text) for text in warnings]
            return answer

        return call

    async def close(self) -> None:
        await self._sandbox.end_session()

    async def shell(self, command: str) -> CallToolResult:
        workspace, before = self._sandbox.workspace, self._cwd
        with contextlib.suppress(SandbinError):  # it then reads the last commit
            await self._sandbox.checkpoint()
        result, self._cwd = await workspace._shell(command, before, root="/work")
        if WHILE_BUSY not in result.stderr or not await self._sandbox.session():
            return answers.of_shell(result)
        # Our own session holds the workspace, so the shell wrote nothing, and bash does it there.
        script = f"cd {shlex.quote(before)}\n{command}"
        return answers.of_run(await self._sandbox.bash(script, timeout_s=120))

    async def run_command(self, command: str, timeout_seconds: float = 120) -> CallToolResult:
        """Runs a bash script in /work, and gives its output. The files that it changes there last.
        Variables and `cd` do not. For a server, use start_process. The network is closed, unless
        the operator opened some of it.
        """
        return answers.of_run(await self._sandbox.bash(command, timeout_s=timeout_seconds))

    async def run_code(self, language: str, code: str, stdin: str = "") -> CallToolResult:
        """Compiles and runs a whole program in /work, and gives its output. `language` is python,
        node, bash, c, cpp, go, rust, java, ruby or perl, where the sandbox has it. To keep
        variables or to see plots, use run_cell.
        """
        if not (known := _PROGRAMS.get(language.strip().lower())):  # the operator may have added it
            return answers.of_run(await self._run_once(language, code, stdin=stdin))
        words = str(len(code.encode(errors="replace"))), known[0]
        running = self._sandbox.bash(
            _TAKE_SOURCE + known[1], words, stdin=code + stdin, timeout_s=120
        )
        return answers.of_run(await running)

    async def run_cell(
        self,
        code: str,
        language: Literal["python", "javascript", "bash"] = "python",
        timeout_seconds: float = 120,
    ) -> CallToolResult:
        """Runs code as a notebook cell. Variables last from one cell to the next. It gives what was
        printed, the last expression's value, and matplotlib figures as images. `!pip install` and
        top-level await work. A Python cell that times out or crashes leaves the variables as they
        were before it.
        """
        session = await self._sandbox.open_session()
        return answers.of_cell(await session.run_code(code, language, timeout=timeout_seconds))

    async def read_file(self, path: str, offset: int = 0) -> CallToolResult:
        """Gives a file's content: an image as an image, text as text, and anything else in base64.
        A long file comes in parts, and `offset` is the byte to start at.
        """
        kind, offset = mimetypes.guess_type(path)[0], max(0, offset)
        may_show = kind in answers.IMAGE_TYPES and not offset
        most = _MAX_IMAGE_BYTES if may_show else _PART_BYTES
        content = await self._sandbox.read(path, offset, most + 1)
        if kind and may_show and len(content) <= most:
            picture = ImageContent(
                type="image", data=base64.b64encode(content).decode(), mime_type=kind
            )
            return told(f"{len(content)} bytes", images=[picture])
        part, note = content[:_PART_BYTES], ""
        try:
            # Not final, so that a character that the part's end cuts in two waits for the next.
            is_last = len(part) == len(content)
            text = codecs.getincrementaldecoder("utf-8")().decode(part, final=is_last)
            part = text.encode()
        except UnicodeDecodeError:
            text, note = base64.b64encode(part).decode(), "[base64]"
        if len(part) < len(content):
            note += f"[the file has more; go on from offset {offset + len(part)}]"
        return told(text, note)

    async def write_file(
        self, path: str, content: str, encoding: Literal["utf8", "base64"] = "utf8"
    ) -> CallToolResult:
        """Writes a whole file, and makes the folders that it needs. Use base64 for binary data."""
        try:
            data = (
                base64.b64decode("".join(content.split()), validate=True)
                if encoding == "base64"
                else content
            )
        except (binascii.Error, ValueError):
            raise BadRequest("content is not base64") from None
        await (await self._sandbox.files(path)).write(path, data)
        return told(f"wrote {path}")

    async def edit_file(
        self, path: str, old_text: str, new_text: str, replace_all: bool = False
    ) -> CallToolResult:
        """Replaces exact text in a file. Without `replace_all`, `old_text` must occur once."""
        if len(content := await self._sandbox.read(path, 0, _MAX_EDIT_BYTES + 1)) > _MAX_EDIT_BYTES:
            raise BadRequest(f"{path} has more than 16 MiB; edit it with run_command")
        old, new = (text.encode(errors="replace") for text in (old_text, new_text))
        if old not in content and b"\r\n" in content:  # a model rarely sees the CRs
            old, new = (text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for text in (old, new))
        if not old or not (count := content.count(old)):
            raise BadRequest(f"{path} does not have old_text; read it, and copy the text exactly")
        if count > 1 and not replace_all:
            raise BadRequest(f"{path} has old_text {count} times; give more of it, or replace_all")
        await (await self._sandbox.files(path)).write(path, content.replace(old, new))
        return told(f"replaced {count} in {path}")

    async def start_process(self, command: str) -> CallToolResult:
        """Starts a bash script in /work that goes on in the background, such as a server. It gives
        an id for process_logs and stop_process, and the output of its first second.
        """
        session, process = await self._sandbox.open_session(), _Process()
        process.command = await session.start_process(
            "sh", bash_arguments(command), on_stdout=process.on_output, on_stderr=process.on_output
        )
        self._processes[name := f"p{len(self._processes) + 1}"] = process
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.command.wait(), 1)
        return await self.process_logs(name, 0)

    def _process(self, name: str) -> _Process:
        if name not in self._processes:
            known = ", ".join(self._processes) or "none"
            raise NotFound(f"there is no process {quote(name)}; there are {known}")
        return self._processes[name]

    async def process_logs(self, process_id: str, wait_seconds: float = 2) -> CallToolResult:
        """Gives what a background process has printed since the last look, and whether it still
        runs. If there is nothing new, it waits up to `wait_seconds`.
        """
        process = self._process(process_id)
        if not process.unread and not (await process.command.record()).result:
            process.printed.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.printed.wait(), wait_seconds)
        if result := (await process.command.record()).result:
            await process.command.wait()  # for the last of its output
        text, process.unread = process.unread, ""
        state = f"has ended: {result.message}" if result else "is running"
        return told(answers.both_ends(text), f"[{process_id} {state}]")

    async def stop_process(self, process_id: str) -> CallToolResult:
        """Ends a background process, and gives the rest of its output."""
        await self._process(process_id).command.cancel()
        return await self.process_logs(process_id, 0)

    async def preview_url(self, port: int) -> CallToolResult:
        """Gives an address at which the user's browser reaches a port in the sandbox. Start the
        server with start_process.
        """
        workspace, session = self._sandbox.workspace, await self._sandbox.open_session()
        if port not in (ports := (await workspace.info()).ports):
            await workspace.update(ports=[*ports[-15:], port])
        return told(await session.url(port))

    async def undo(self) -> CallToolResult:
        """Puts the files back as they were before the last tool call that changed any. Repeat it to
        go further back. It also ends background processes, and drops cells' variables.
        """
        return told(await self._sandbox.undo())
