"""The operations on a live session's interpreters. Each docstring is its summary in OpenAPI."""

from typing import Annotated, Literal

from sandbin._errors import BadRequest
from sandbin._units import MIB, quote
from sandbin.model.cells import CellLanguage, CellResult, ContextInfo, Display
from sandbin.model.operations import A, Amount, Endpoint, Environment, Flag, Whole, by_name
from sandbin.model.operations.session_files import SandboxPath
from sandbin.model.operations.workspaces import OnSession, User
from sandbin.model.schema import Check, Fields
from sandbin.model.values import check_text, read_words

_ALL = "/workspaces/{name}/session/contexts"
_ONE = f"{_ALL}/{{context}}"
_LANGUAGES = {
    **dict.fromkeys(("python", "python3", "py"), "python"),
    **dict.fromkeys(("javascript", "js", "node"), "javascript"),
    **dict.fromkeys(("typescript", "ts"), "typescript"),
    **dict.fromkeys(("bash", "sh"), "bash"),
}


def read_language(label: str, value: object) -> str:
    if not (language := _LANGUAGES.get(check_text(label, value).strip().lower())):
        raise BadRequest(f"{label} is {quote(value)}; use python, javascript, typescript or bash")
    return language


def _read_context(label: str, value: object) -> str:
    return _LANGUAGES.get(text := check_text(label, value).strip().lower(), text)


def _read_code(label: str, value: object) -> str:
    [code] = read_words(label, [check_text(label, value)], 1, 4 * MIB)
    return code.removeprefix("\ufeff").replace("\r\n", "\n")


class CreateContext(OnSession[ContextInfo]):
    """Start an interpreter with no variables"""

    endpoint = Endpoint("create_context", "POST", _ALL, 201)
    language: Annotated[CellLanguage, Check(read_language)] = "python"
    cwd: SandboxPath = "/work"
    env: Environment | None = None
    user: User | None = None


class ListContexts(OnSession[list[ContextInfo]]):
    """List the session's contexts"""

    endpoint = Endpoint("contexts", "GET", _ALL, key="contexts")


class OnContext(OnSession[A]):
    context: Annotated[str, Check(_read_context, description="An id, or a language's name")]


class CloseContext(OnContext[None]):
    """End a context"""

    endpoint = Endpoint("close_context", "DELETE", _ONE)


class ForkContext(OnContext[ContextInfo]):
    """Make a context with a copy of its variables"""

    endpoint = Endpoint("fork_context", "POST", f"{_ONE}/fork", 201)


class RestartContext(OnContext[None]):
    """Drop its variables"""

    endpoint = Endpoint("restart_context", "POST", f"{_ONE}/restart")


class InterruptContext(OnContext[None]):
    """Interrupt the cell that is running, as Ctrl+C would"""

    endpoint = Endpoint("interrupt_context", "POST", f"{_ONE}/interrupt")


class CellEvent(Fields):
    type: Literal["stdout", "stderr", "result"]
    text: str = ""
    result: Display | None = None


class CellPage(Fields):
    id: str
    events: list[CellEvent]
    next: int
    result: CellResult | None


class RunCell(OnContext[CellPage]):
    """Run a cell, after those that are waiting"""

    endpoint = Endpoint("run_cell", "POST", f"{_ONE}/cells")
    code: Annotated[str, Check(_read_code)]
    timeout_ms: Amount | None = None
    wait: Flag = False


class OnCell(OnSession[A]):
    id: str


class ReadCell(OnCell[CellPage]):
    """Wait for more of a cell's output, or for its end"""

    endpoint = Endpoint("cell", "GET", "/workspaces/{name}/session/cells/{id}", is_repeatable=True)
    after: Whole = 0


class CancelCell(OnCell[None]):
    """Stop a cell, or take it out of the queue"""

    endpoint = Endpoint("cancel_cell", "DELETE", "/workspaces/{name}/session/cells/{id}")


CELL_OPERATIONS = by_name(globals())
