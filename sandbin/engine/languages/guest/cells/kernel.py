"""Runs Python cells in a live session. It is a guest, and works on any Python from 3.8.

It imports little, so that it starts quickly. `sandbin/interpreter/context.py` is the other side.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import os
import signal
import site
import sys

from . import channel, imports, processes, results

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from types import CodeType
    from typing import Any

_CO_COROUTINE = 0x80  # as `inspect` has it
_names: dict[str, Any] = vars(sys.modules["__main__"])
_loops: dict[int, AbstractEventLoop] = {}  # by process, since a copy cannot use its original's
_is_running = False
_inputs = [""]
_outputs: dict[int, object] = {}


def _on_interrupt(*_: object) -> None:
    if _is_running:
        raise KeyboardInterrupt


def _await(coroutine: Any) -> object:
    import asyncio

    if os.getpid() not in _loops:
        _loops[os.getpid()] = asyncio.new_event_loop()
    asyncio.set_event_loop(loop := _loops[os.getpid()])
    task = loop.create_task(coroutine)
    try:
        return loop.run_until_complete(task)
    finally:
        task.cancel()  # after an interrupt


def _parse(code: str, name: str) -> ast.Module:
    try:
        return ast.parse(code, name)
    except SyntaxError as error:
        refusal = error
    import textwrap

    from . import magics

    if (dedented := textwrap.dedent(code)) != code and isinstance(refusal, IndentationError):
        return _parse(dedented, name)
    return magics.parse(code, name, refusal)


def evaluate(code: str, name: str, scope: dict[str, Any]) -> object:
    """Runs code, and returns the value of its last statement if that is an expression."""
    tree, flags = _parse(code, name), ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    parts: list[CodeType] = [compile(tree, name, "exec", flags, dont_inherit=True)]
    if isinstance(last, ast.Expr):
        parts.append(compile(ast.Expression(last.value), name, "eval", flags, dont_inherit=True))
    for part in parts:
        value = eval(part, _names, scope)
        if part.co_flags & _CO_COROUTINE:
            value = _await(value)
    if last and (line := code.split("\n")[(last.end_lineno or 1) - 1 :][:1]):
        rest = line[0].encode(errors="replace")[last.end_col_offset :]
        return None if rest.lstrip(b") ").startswith(b";") else value
    return value


def _describe(error: BaseException) -> bytes:
    import traceback

    report, own = traceback.TracebackException.from_exception(error), os.path.dirname(__file__)
    in_cell = [each.filename.startswith("<cell") for each in report.stack]
    below = report.stack[in_cell.index(True) :] if any(in_cell) else []
    report.stack[:] = [each for each in below if not each.filename.startswith(own)]
    try:
        message = str(error)
    except Exception:
        message = ""
    fields = {"name": type(error).__name__, "message": message}
    fields["traceback"] = "".join(report.format())
    return b"".join(channel.frame(kind, text) for kind, text in fields.items())


def _execute(code: str) -> BaseException | None:
    global _is_running
    _inputs.append(code)
    name, value = f"<cell {(count := len(_inputs) - 1)}>", None
    imports.remember_source(name, code)
    try:
        try:
            _is_running = True
            channel.send(channel.frame("began"))
            if (value := evaluate(code, name, _names)) is not None:
                _names["_"] = _outputs[count] = value
                results.show(value, "result")
        finally:
            results.show_figures(value)
            _is_running = False
    except BaseException as error:
        _is_running = False
        return error
    return None


def _run(code: str) -> None:
    try:
        copy, pid = processes.SafetyCopy(), os.getpid()
    except OSError as refusal:
        channel.send(_describe(refusal) + channel.frame("done"))
        return
    if copy.has_taken_over:
        channel.send(channel.frame("restored"))
        return
    error = _execute(code)
    if os.getpid() != pid:  # the cell has forked
        os._exit(
            getattr(error, "code", None) or 0 if isinstance(error, SystemExit) else bool(error)
        )
    if isinstance(error, MemoryError):
        channel.send(channel.frame("name", "MemoryError"))
        os._exit(1)
    answer = _describe(error) if error else b""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # the cell may have replaced or closed it
            stream.flush()
    copy.discard()
    channel.send(answer + channel.frame("done"))


def _fork() -> None:
    """Makes a copy that serves the streams which the supervisor now passes."""
    import array
    import socket

    channel.send(channel.frame("began"))
    with socket.socket(fileno=os.dup(channel.FD)) as own:
        own.setblocking(True)  # whatever default timeout a cell has set
        fds, passed = array.array("i"), b""
        while not passed:  # a late interrupt may come first
            data, extra, *_ = own.recvmsg(1, socket.CMSG_SPACE(4 * fds.itemsize))
            passed = extra[0][2] if extra else b"" if data else os._exit(0)
        fds.frombytes(passed)
    answer = channel.frame("done")
    try:
        if not processes.fork():
            os.setpgid(0, 0)
            os.dup2(fds[0], channel.FD, inheritable=False)
            os.dup2(fds[1], 1)
            os.dup2(fds[2], 2)
            os.dup2(fds[3], channel.ANSWERS_FD, inheritable=False)
            answer = channel.frame("ready")
    except OSError as refusal:
        answer = _describe(refusal) + answer
    for fd in fds:
        os.close(fd)
    channel.send(answer)


def main() -> None:
    os.set_inheritable(channel.FD, False)
    os.set_inheritable(channel.ANSWERS_FD, False)
    signal.signal(signal.SIGINT, _on_interrupt)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.meta_path.insert(0, imports.Finder())
    sys.argv, _names["In"], _names["Out"] = [""], _inputs, _outputs
    builtins.display = results.display  # type: ignore[attr-defined]
    # After the standard library, so that a file called like one of its modules breaks nothing.
    first = next((n for n, it in enumerate(sys.path) if "-packages" in it), len(sys.path))
    own = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)  # pip may yet make it
    sys.path[first:first] = ["", *(it for it in own if it not in sys.path)]
    del sys.path[0]
    channel.send(channel.frame("ready"))
    try:
        while True:
            kind, body = channel.receive()
            if kind == "run":
                _run(body)
            else:
                _fork()
    finally:
        os._exit(1)  # finalizers would flush and delete files that other contexts share
