"""Turns results into what a model is shown."""

from collections.abc import Iterable

from mcp.types import CallToolResult, ContentBlock, ImageContent, TextContent

from sandbin.model.cells import CellResult
from sandbin.model.events import CommandResult, Result
from sandbin.shell.result import ShellResult

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_END_CHARACTERS = 16_000
_MAX_IMAGES = 8


def both_ends(text: str) -> str:
    if (left_out := len(text) - 2 * _END_CHARACTERS) <= 0:
        return text
    gap = f"\n[{left_out} characters left out; to read them, write the output to a file]\n"
    return text[:_END_CHARACTERS] + gap + text[-_END_CHARACTERS:]


def told(*parts: str, failed: bool = False, images: Iterable[ImageContent] = ()) -> CallToolResult:
    text = "".join(part.removesuffix("\n") + "\n" for part in parts if part) or "[no output]"
    content: list[ContentBlock] = [TextContent(type="text", text=text), *images]
    return CallToolResult(content=content, is_error=failed)


def of_shell(result: ShellResult) -> CallToolResult:
    """A command that exits non-zero with no stderr, like a grep with no match, has not failed."""
    parts = [result.stdout, result.stderr, "" if result.ok else f"[exit code {result.exit_code}]"]
    if result.exit_code == 127:
        parts.append("To run a program over these files, use the tool run_command.")
    return told(*parts, failed=not result.ok and bool(result.stderr))


def of_run(result: Result) -> CallToolResult:
    built = result.compile if result.compile and result.compile.exit_code else None
    streams = [each for part in (built, result) if part for each in (part.stdout, part.stderr)]
    denied = result.denied if isinstance(result, CommandResult) else ()
    parts = [*map(both_ends, streams), *(f"[denied: {d.host}:{d.port}]" for d in denied)]
    if failed := result.verdict != "ok":
        parts.append(f"[{result.verdict}: {result.message}]")
    return told(*parts, failed=failed)


def of_cell(result: CellResult) -> CallToolResult:
    images = [
        ImageContent(type="image", data=each.formats[kind], mime_type=kind)
        for each in result.results
        for kind in [kind for kind in IMAGE_TYPES if kind in each.formats][:1]
    ]
    values = "\n".join(each.text or "" for each in result.results)
    error = result.error and (
        result.error.traceback or f"{result.error.name}: {result.error.message}"
    )
    parts = [*map(both_ends, (result.stdout, result.stderr, values, error or ""))]
    if len(images) > _MAX_IMAGES:
        parts.append(f"[only the first {_MAX_IMAGES} of {len(images)} images are shown]")
    if result.truncated:
        parts.append("[the cell gave too much output, and its end was dropped]")
    if result.verdict not in ("ok", "error") or result.was_restarted:
        parts.append(f"[{result.verdict}: {result.message}]")
    return told(*parts, failed=result.verdict != "ok", images=images[:_MAX_IMAGES])
