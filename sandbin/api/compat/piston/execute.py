"""Piston's /api/v2/execute and /api/v2/runtimes."""

from collections.abc import Mapping

from sandbin._errors import BadRequest
from sandbin._units import quote
from sandbin.api.compat.context import CompatContext, compile_args_like, program
from sandbin.api.compat.piston.versions import satisfies
from sandbin.api.replies import output_reply, reply
from sandbin.engine.languages.catalog import Language
from sandbin.engine.request import RunRequest
from sandbin.http.messages import Request, Response
from sandbin.model import values
from sandbin.model.events import Chunk, Compilation, Event, Result
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits
from sandbin.model.values import check_text
from sandbin.model.wire import Json, encode
from sandbin.service.refusal import Refusal
from sandbin.submission.programs import own_files

KEY_HEADER = "authorization"
_NAMES = {"node": "javascript", "cpp": "c++", "sql": "sqlite3", "r": "rscript"}
_LIMITS = {"timeout": "wall_clock_ms", "cpu_time": "cpu_ms", "memory_limit": "memory_bytes"}
_COMPILE_ARGS = {"c": ("-std=c11",), "cpp": ("-std=c++17",)}
_RUN_TIMEOUT_MS = 3000


def runtime_of(language: Language) -> Json:
    numbers = (language.version or "0").split(".")
    version = ".".join([*numbers, "0", "0"][:3])
    name = _NAMES.get(language.name, language.name)
    if language.name in ("sql", "r") and name not in language.entry.aliases:  # an operator's own
        name = language.name
    return {"language": name, "version": version}


def _file(index: int, given: object) -> tuple[GuestFile, bool]:
    """Reads one entry of `files`. Returns the file, and whether it is source code (UTF-8)."""
    name = f"files[{index}]"
    fields = values.check_object(name, given)
    detail = str(fields.get("encoding")).lower()
    encoding = detail if detail in ("base64", "hex") else "utf8"
    if not isinstance(fields.get("content"), str):
        raise BadRequest(f"{name}.content is required as a string")
    path = values.read_path(f"{name}.name", fields.get("name") or f"file{index}.code")
    return GuestFile(
        path, values.read_bytes(f"{name}.content", fields["content"], encoding)
    ), encoding == "utf8"


def _program(language: Language, given: object) -> RunRequest:
    if not isinstance(given, list):
        raise BadRequest("files is required as an array")
    listed = values.check_list("files", given, values.MAX_FILES)
    files = [_file(index, file) for index, file in enumerate(listed)]
    first = next((index for index, (_, is_source) in enumerate(files) if is_source), None)
    if first is None:
        raise BadRequest("files must include at least one utf8 encoded file")
    if language.name in _COMPILE_ARGS:
        # Piston gives every file its extension. Here, one that may be data keeps its name.
        all_bare = "." not in (listed[first].get("name") or ".")
        for index, (file, is_source) in enumerate(files):
            is_bare = not listed[index].get("name") or (all_bare and "." not in file.name)
            if is_source and is_bare:
                name = values.read_path(f"files[{index}].name", file.name + language.suffixes[0])
                files[index] = file._replace(name=name), True
    main, _ = files.pop(first)
    others = [file for file, _ in files]
    run = program(language, main.content.decode(), others, "files")._replace(compile_alone=False)
    if not listed[first].get("name"):
        return run
    source = main.name
    if language.entry.compile and not source.endswith(language.suffixes):
        source = values.read_path("files' first name", source + "".join(language.suffixes[:1]))
    values.check_layout("files", [main._replace(name=source), *others], own_files(language, "")[1:])
    return run._replace(source=source)


def _arguments(given: object) -> object:
    """Converts numeric arguments to text, as Piston does."""
    if not isinstance(given, list):
        return given
    return [
        str(word) if type(word) in (int, float) else word for word in given[: values.MAX_WORDS + 1]
    ]


def _status(result: Result) -> tuple[str | None, str | None]:
    match result.verdict:
        case "ok":
            return None, None
        case "timeout":
            wall_clock = " (wall clock)" if result.reason == "wall_clock" else ""
            return "TO", f"Time limit exceeded{wall_clock}"
        case "output_limit" if len(result.stderr) > len(result.stdout):
            return "EL", "stderr length exceeded"
        case "output_limit":
            return "OL", "stdout length exceeded"
        case "error" if not result.signal:
            return "RE", f"Exited with error status {result.exit_code}"
        case "error" | "memory_limit":
            return "SG", result.message
    return "XX", result.message


def run_stage(result: Result, output: str) -> Json:
    status, message = _status(result)
    killed = status in ("TO", "OL", "EL") or result.verdict == "memory_limit"
    return {
        "stdout": result.stdout,
        "stderr": result.stderr,
        "output": output,
        "code": None if killed else result.exit_code,
        "signal": "SIGKILL" if killed else result.signal,
        "message": message,
        "status": status,
        "cpu_time": round(result.cpu_ms),
        "wall_time": round(result.duration_ms),
        "memory": result.peak_bytes,
    }


def compile_stage(compilation: Compilation, rejected: Result | None) -> Json:
    code = compilation.exit_code
    status = rejected and (
        "TO" if rejected.reason in ("wall_clock", "cpu_time") else "RE" if code else "SG"
    )
    return {
        "stdout": compilation.stdout,
        "stderr": compilation.stderr,
        "output": compilation.diagnostics,
        "code": code,
        "signal": "SIGKILL" if code is None else None,
        "message": rejected and (f"Exited with error status {code}" if code else rejected.message),
        "status": status,
        "cpu_time": None,
        "wall_time": round(compilation.duration_ms),
        "memory": None,
    }


class Piston:
    def __init__(self, context: CompatContext) -> None:
        self.context = context

    async def runtimes(self, request: Request) -> Response:
        await self.context.service.learn_versions(self.context.catalog.available.values())
        listed = []
        for language in self.context.catalog.available.values():
            runtime = runtime_of(language)
            names = (language.name, *language.entry.aliases)
            listed.append(runtime | {"aliases": [n for n in names if n != runtime["language"]]})
        return reply(200, listed)

    async def execute(self, request: Request) -> Response:
        output: list[str] = []

        def listen(event: Event) -> None:
            if isinstance(event, Chunk):
                output.append(event.text)

        try:
            caller = await self.context.identify(request, KEY_HEADER)
            run = await self.translate(values.read_object(request.body, "the body"))
            if not run.stdin.endswith(b"\n"):
                run = run._replace(stdin=run.stdin + b"\n")
            result = await self.context.run(run, caller, listen)
        except (BadRequest, Refusal) as error:
            return self.context.refuse(error, 400, encode({"message": str(error)}))
        body = runtime_of(run.language) | {"run": run_stage(result, "".join(output))}
        if result.compile:
            rejected = result if result.verdict == "compile_error" else None
            body["compile"] = compile_stage(result.compile, rejected)
            if rejected:
                body["run"] = body["compile"]
        return output_reply(200, body)

    async def translate(self, fields: Json) -> RunRequest:
        """Converts Piston's fields to a request."""
        language, stdin = await self._language(fields), fields.get("stdin")
        default_ms = self.context.default("wall_clock_ms", _RUN_TIMEOUT_MS)
        return _program(language, fields.get("files"))._replace(
            limits=self._limits(fields, "run", language.limits._replace(wall_clock_ms=default_ms)),
            compile_limits=self._limits(fields, "compile", language.compile_limits),
            stdin=b"" if stdin is None else values.read_bytes("stdin", stdin, "utf8"),
            args=values.read_words("args", _arguments(fields.get("args"))),
            compile_args=compile_args_like(language, _COMPILE_ARGS),
        )

    async def _language(self, fields: Json) -> Language:
        for name in ("language", "version"):
            if not fields.get(name) or not isinstance(fields[name], str):
                raise BadRequest(f"{name} is required as a string")
        unknown = f"{fields['language'][:40]}-{fields['version'][:40]} runtime is unknown"
        try:
            language = self.context.catalog.find(check_text("language", fields["language"]))
        except BadRequest:
            raise BadRequest(unknown) from None
        await self.context.service.learn_versions([language])
        own = runtime_of(language)["version"]
        if not self.context.settings.piston_any_version and not satisfies(own, fields["version"]):
            raise BadRequest(f'{unknown}; use version {quote(own)} or "*"')
        return language

    def _limits(self, fields: Mapping[str, object], stage: str, defaults: Limits) -> Limits:
        chosen = {}
        for suffix, name in _LIMITS.items():
            value = fields.get(field := f"{stage}_{suffix}")
            is_negative = isinstance(value, int | float) and value < 0
            if value and not (name == "memory_bytes" and is_negative):
                chosen[name] = self.context.limit(
                    field, value, name, 1, getattr(defaults, name) or 0
                )
        return self.context.unlimited(defaults).overridden(chosen)
