"""SandboxFusion's POST /run_code and GET /v1/ping."""

import contextlib
import glob
import posixpath
import re

from sandbin._errors import BadRequest
from sandbin._units import MIB, quote
from sandbin.api.compat.context import (
    RUN_MAIN,
    CompatContext,
    compile_args_like,
    program,
)
from sandbin.api.replies import output_reply, reply
from sandbin.engine.languages.catalog import Language, has_built_in_compile
from sandbin.engine.request import RunRequest
from sandbin.http.messages import Request, Response
from sandbin.model import values
from sandbin.model.events import Result, to_text
from sandbin.model.files import SCRATCH_FOLDERS, GuestFile
from sandbin.model.limits import Limits
from sandbin.model.values import check_text
from sandbin.model.verdict import signal_number
from sandbin.model.wire import Json, encode
from sandbin.service.refusal import Refusal

_TIMEOUT_MS = 10_000
_OPTIONS = {"java": ("-ea",)}  # its tests are written as assertions
_COMPILE_ARGS = {
    "cpp": ("-std=c++17", "-Wl,--as-needed"),
    "typescript": ("--noCheck",),  # SandboxFusion removes types without checking them
    **RUN_MAIN,
}
# Its names for a way to use a language: that language, the source's name, and compile arguments.
_DIALECTS = {"D_ut": ("d", "", ("-funittest",)), "kotlin_script": ("kotlin", "Main.kts", ())}
_LIBRARIES = {"cpp": ("crypto", "ssl")}
_PYTEST = ("-m", "pytest")
_NO_PYTEST = re.compile(r"/\S+: No module named pytest\n")
_WORK = "/work/"


def _path(label: str, given: object) -> str | None:
    """Normalises a guest's path, and makes it relative if it is in the working folder.

    Returns None if it is outside the folders that a run can write to.
    """
    path = "/" + posixpath.normpath(posixpath.join(_WORK, check_text(label, given))).lstrip("/")
    if not path.startswith(tuple(f"{folder}/" for folder in SCRATCH_FOLDERS)):
        return None
    values.read_path(label, path[1:])
    return path.removeprefix(_WORK)


def _files(given: object) -> list[GuestFile]:
    contents, files = {} if given is None else values.check_object("files", given), []
    for name in values.check_list("files", list(contents), values.MAX_FILES):
        if contents[name] is None or "IGNORE_THIS_FILE" in name:
            continue
        if not (path := _path("a name in files", name)):
            folders = ", ".join(SCRATCH_FOLDERS)
            raise BadRequest(f"files has {quote(name)}; a run can have files only below {folders}")
        content = values.read_bytes(f"files[{quote(name)}]", contents[name], "base64")
        files.append(GuestFile(path, content))
    return files


def _number(value: object) -> object:
    """Converts a numeric string to a number, since SandboxFusion accepts those."""
    with contextlib.suppress(ValueError):
        return float(value[:40]) if isinstance(value, str) else value
    return value


def _stage(timed_out: bool, ms: float, code: int | None, stdout: str, stderr: str) -> Json:
    return {
        "status": "TimeLimitExceeded" if timed_out else "Finished",
        "execution_time": ms / 1000,
        "return_code": None if timed_out else -9 if code is None else code,
        "stdout": stdout,
        "stderr": stderr,
    }


def _answer(run: RunRequest, result: Result, fetched: dict[str, str]) -> Json:
    rejected, compiled, ran = result.verdict == "compile_error", None, None
    if stage := result.compile:
        timed_out = rejected and result.reason == "wall_clock"
        compiled = _stage(timed_out, stage.duration_ms, stage.exit_code, stage.stdout, stage.stderr)
    if result.duration_ms:
        code = -signal_number(result.signal) if result.signal else result.exit_code
        timed_out = result.verdict == "timeout"
        ran = _stage(timed_out, result.duration_ms, code, result.stdout, result.stderr)
    status, message = "Success" if result.verdict == "ok" else "Failed", ""
    if result.verdict in ("killed", "setup_failed", "spawn_failed"):
        status, message = "SandboxError", result.message
    elif run.runtime_options == _PYTEST and _NO_PYTEST.fullmatch(result.stderr):
        status, message = "SandboxError", "pytest is not installed for this server's Python."
    elif result.verdict in ("memory_limit", "output_limit"):
        message = result.message
    elif result.files_truncated:
        message = "Some of fetch_files were left out, since they pass this server's limits."
    found = {file.path: to_text(file.content, "base64") for file in result.files or ()}
    return {
        "status": status,
        "message": message,
        "compile_result": compiled,
        "run_result": ran,
        "executor_pod_name": None,
        "files": {asked: found[path] for asked, path in fetched.items() if path in found},
    }


class SandboxFusion:
    def __init__(self, context: CompatContext) -> None:
        self._context = context

    def ping(self, request: Request) -> Response:
        """Answers the health check that SandboxFusion's clients send."""
        return reply(200, "pong")

    async def run_code(self, request: Request) -> Response:
        context = self._context
        try:
            caller = await context.identify(request)
            run, fetched = self._translate(values.read_object(request.body, "the body"))
            return output_reply(200, _answer(run, await context.run(run, caller), fetched))
        except (BadRequest, Refusal) as error:
            detail = [{"loc": ["body"], "msg": str(error), "type": "value_error"}]
            return context.refuse(error, 422, encode({"detail": detail}))

    def _language(self, name: str) -> tuple[Language, tuple[str, ...]]:
        """Returns the language called `name`, and the options for its interpreter."""
        catalog = self._context.catalog
        try:
            language = catalog.find(name)
        except BadRequest:
            if name in _DIALECTS:
                return catalog.find(_DIALECTS[name][0]), ()
            python = catalog.available.get("python")
            if name != "pytest" or not python or "{options}" not in python.entry.run:
                raise
            return python, _PYTEST
        return language, _OPTIONS.get(language.name, ())

    def _timeout_ms(self, fields: Json, field: str) -> int:
        if fields.get(field) is None:
            return self._context.default("wall_clock_ms", _TIMEOUT_MS)
        return self._context.limit(field, _number(fields[field]), "wall_clock_ms", 1000)

    def _limits(self, fields: Json, language: Language) -> Limits:
        context, megabytes = self._context, _number(fields.get("memory_limit_MB"))
        limits = language.limits._replace(wall_clock_ms=self._timeout_ms(fields, "run_timeout"))
        if megabytes is None or (isinstance(megabytes, int | float) and megabytes <= 0):
            return context.unlimited(limits)
        memory_bytes = context.limit("memory_limit_MB", megabytes, "memory_bytes", MIB)
        # SandboxFusion's stack may use all the memory.
        if "stack_bytes" not in language.entry.limits:
            stack_bytes = max(limits.stack_bytes, context.default("stack_bytes", memory_bytes))
            limits = limits._replace(stack_bytes=stack_bytes)
        return limits._replace(memory_bytes=memory_bytes)

    def _translate(self, fields: Json) -> tuple[RunRequest, dict[str, str]]:
        """Returns the request, and a map from each name in `fetch_files` to its path."""
        get = fields.get
        language, options = self._language(spelling := check_text("language", get("language")))
        base, source, own_args = _DIALECTS.get(spelling, ("", "", ()))
        if base != language.name or not has_built_in_compile(language):
            source, own_args = "", ()
        code = check_text("code", get("code"))
        if language.name == "php" and "<?" not in code:  # SandboxFusion adds the tag too
            code = f"<?php {code}"
        run = program(language, code, _files(get("files")), "files", source)
        asked = values.check_list("fetch_files", get("fetch_files"), values.MAX_GLOBS)
        fetched = {name: path for name in asked if (path := _path("a name in fetch_files", name))}
        compile_args = compile_args_like(language, _COMPILE_ARGS)
        run = run._replace(
            limits=self._limits(fields, language),
            compile_limits=self._context.unlimited(language.compile_limits)._replace(
                wall_clock_ms=self._timeout_ms(fields, "compile_timeout")
            ),
            compile_args=(*compile_args, *own_args),
            optional_libraries=_LIBRARIES.get(language.name, ()) if compile_args else (),
            stdin=b"" if get("stdin") is None else values.read_bytes("stdin", get("stdin"), "utf8"),
            collect=tuple(map(glob.escape, fetched.values())),
            runtime_options=options,
        )
        return run, fetched
