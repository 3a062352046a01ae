"""SandboxFusion's POST /run_code."""

import asyncio
import glob

from sandbin._errors import BadRequest
from sandbin._units import MIB
from sandbin._wire import Json, encode
from sandbin.api.compat.door import Door, program, until_hang_up
from sandbin.api.replies import reply
from sandbin.engine.events import Result, to_text
from sandbin.engine.request import GuestFile, RunRequest, check_text
from sandbin.engine.verdict import signal_number
from sandbin.http.messages import Request, Response
from sandbin.service.refusal import Refusal
from sandbin.submission import values

_FIELDS = (
    *("language", "code", "stdin", "files", "fetch_files"),
    *("compile_timeout", "run_timeout", "memory_limit_MB"),
)
_TIMEOUT_MS = 10_000
_OPTIONS = {"java": ("-ea",)}  # its tests are written as assertions


def _files(given: object) -> list[GuestFile]:
    contents = {} if given is None else values.check_object("files", given)
    return [
        GuestFile(
            values.read_path("a name in files", path),
            values.read_bytes(f"files[{path!r}]", contents[path], "base64"),
        )
        for path in values.check_list("files", list(contents), values.MAX_FILES)
        if contents[path] is not None
    ]


def _stage(timed_out: bool, ms: float, code: int | None, stdout: str, stderr: str) -> Json:
    return {
        "status": "TimeLimitExceeded" if timed_out else "Finished",
        "execution_time": ms / 1000,
        "return_code": None if timed_out else -9 if code is None else code,
        "stdout": stdout,
        "stderr": stderr,
    }


def _answer(result: Result, fetched: dict[str, str]) -> Json:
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
    def __init__(self, door: Door) -> None:
        self._door = door

    def run_code(self, request: Request) -> asyncio.Future[Response]:
        return until_hang_up(self._run_code(request))

    async def _run_code(self, request: Request) -> Response:
        door = self._door
        try:
            caller = await door.identify(request)
            fields = values.read_object(request.body, "the body")
            run, fetched = self._translate(values.check_object("the body", fields, _FIELDS))
            return reply(200, _answer(await door.run(run, caller), fetched))
        except (BadRequest, Refusal) as error:
            detail = [{"loc": ["body"], "msg": str(error), "type": "value_error"}]
            return door.refuse(error, 422, encode({"detail": detail}))

    def _translate(self, fields: Json) -> tuple[RunRequest, dict[str, str]]:
        """Also gives the path of each file to fetch, by the name that it was asked by."""
        door, get = self._door, fields.get
        language = door.catalog.find(check_text("language", get("language")))
        run = program(language, check_text("code", get("code")), _files(get("files")), "files")
        asked = values.check_list("fetch_files", get("fetch_files"), values.MAX_GLOBS)
        paths = [values.read_path("a name in fetch_files", name) for name in asked]

        def timeout_ms(field: str) -> int:
            if get(field) is None:
                return door.default("wall_clock_ms", _TIMEOUT_MS)
            return door.limit(field, fields[field], "wall_clock_ms", 1000)

        limits = language.limits._replace(wall_clock_ms=timeout_ms("run_timeout"))
        if (megabytes := get("memory_limit_MB")) not in (None, -1, 0):
            memory_bytes = door.limit("memory_limit_MB", megabytes, "memory_bytes", MIB)
            limits = limits._replace(memory_bytes=memory_bytes)
        run = run._replace(
            limits=limits,
            compile_limits=language.compile_limits._replace(
                wall_clock_ms=timeout_ms("compile_timeout")
            ),
            stdin=b"" if get("stdin") is None else values.read_bytes("stdin", get("stdin"), "utf8"),
            collect=tuple(map(glob.escape, paths)),
            runtime_options=_OPTIONS.get(language.name, ()),
        )
        return run, dict(zip(asked, paths, strict=True))
