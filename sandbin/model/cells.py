"""The data that an interpreter's operations return."""

import base64
from dataclasses import dataclass
from typing import Literal

CellLanguage = Literal["python", "javascript", "typescript", "bash"]
CellVerdict = Literal["ok", "error", "interrupted", "timeout", "memory_limit", "crashed"]
Variables = Literal["kept", "restored", "lost"]


@dataclass(frozen=True, kw_only=True, slots=True)
class ContextInfo:
    """One set of variables in a live session, with the process that holds them."""

    id: str
    """Its id. A session's default context for a language has that language's name."""
    language: CellLanguage
    """The language of its cells."""
    cwd: str
    """The folder that it started in."""
    busy: bool
    """Whether a cell is running."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Display:
    """A value that a cell showed, in each format that the value offers."""

    formats: dict[str, str]
    """Its content by MIME type. Binary content is in base64, and JSON is text."""
    is_value: bool
    """Whether it is the value of the cell's last expression."""

    @property
    def text(self) -> str | None:
        """It as plain text."""
        return self.formats.get("text/plain")

    @property
    def html(self) -> str | None:
        """It as HTML, such as a data frame's table. The cell chose it, so treat it as untrusted."""
        return self.formats.get("text/html")

    @property
    def png(self) -> bytes | None:
        """It as a PNG file, such as a figure."""
        return base64.b64decode(found) if (found := self.formats.get("image/png")) else None


@dataclass(frozen=True, kw_only=True, slots=True)
class CellError:
    """What a cell raised."""

    name: str
    """Its type, such as "ValueError". In bash it is "ExitStatus"."""
    message: str
    """Its message. In bash it is the exit status."""
    traceback: str
    """Where it was raised, as the language prints that."""


@dataclass(frozen=True, kw_only=True, slots=True)
class CellResult:
    """How a cell ended, and all that it showed."""

    verdict: CellVerdict
    """One word for how it ended."""
    message: str
    """A sentence that says the same, and what became of the variables."""
    variables: Variables
    """"kept" as the cell left them, "restored" to what they were before it, or "lost"."""
    was_restarted: bool
    """Whether the interpreter had ended since the cell before, so this began with no variables."""
    stdout: str
    """What it printed, after anything that the context printed since the cell before."""
    stderr: str
    """The same, for stderr."""
    results: list[Display]
    """The values and figures that it showed, in order."""
    error: CellError | None
    """What it raised, if anything."""
    truncated: bool
    """Whether some of its output or results were dropped, since they were too large."""
    duration_ms: float
    """How long it ran."""

    @property
    def text(self) -> str | None:
        """The value of its last expression as plain text, or None if it has none."""
        return next((each.text for each in self.results if each.is_value), None)
