"""Builds the permalink of a finished run."""

import json
from collections.abc import Sequence

from sandbin.engine.request import RunRequest
from sandbin.model.files import GuestFile
from sandbin.model.lazy_json import Encoded, decode, encode, encode_lazily
from sandbin.model.limits import JSON_NAMES
from sandbin.model.wire import content_to_json
from sandbin.service.transcript import Frame, encode_frame
from sandbin.store.permalink_format import compose, pack

_PLAIN_RESULT_BYTES = 4096  # past this, it is worth keeping the output only once
_UNSAID = {"message": "What a checker says is not saved."}


def _without_type(frames: Sequence[bytes], start: bytes) -> list[bytes]:
    return [b"{" + frame[len(start) :] for frame in frames if frame.startswith(start)]


def _own_limits(request: RunRequest) -> dict[str, int | None]:
    """Returns the limits that differ from the language's defaults."""
    pairs = zip(JSON_NAMES.values(), request.limits, request.language.limits, strict=True)
    return {name: value for name, value, default in pairs if value != default}


def _file(file: GuestFile) -> dict[str, object]:
    executable = {"executable": True} if file.mode & 0o100 else {}
    return {"path": file.name, **content_to_json(file.content), **executable}


def permalink_of(
    run_id: str,
    created_at_ms: int,
    request: RunRequest,
    frames: Sequence[Frame],
    result_json: Encoded,
) -> bytes:
    """Returns a run's permalink in its stored format. It blocks."""
    if request.problem or len(request.programs) > 1:  # a checker may quote the expected output
        result = decode(result_json)
        cases = result.get("cases") and [case | _UNSAID for case in result["cases"]]
        silent = {"stderr": ""} if result["verdict"] == "checker_error" else {}
        result_json = encode_lazily(result | _UNSAID | silent | {"cases": cases})
    stdin = content_to_json(request.stdin)
    program: dict[str, object] = {
        "language": request.language.name,
        "code": request.code,
        "stdin": stdin["content"],
        "closeStdin": request.close_stdin,
    }
    # Never save `env`, or a case's input or expected output.
    optional = {
        "stdinEncoding": stdin["encoding"] == "base64" and "base64",
        "files": [_file(file) for file in request.files],
        "args": request.args,
        "compileArgs": request.compile_args,
        "limits": _own_limits(request),
        "terminal": request.terminal and request.terminal._asdict(),
        "image": request.image and request.image.name,
    }
    program |= {name: value for name, value in optional.items() if value}
    if isinstance(result_json, bytes) and len(result_json) <= _PLAIN_RESULT_BYTES:
        encoded = [bytes(encode_frame(frame)) for frame in frames]
        chunks = _without_type(encoded, b'{"type":"chunk",')
        stats = _without_type(encoded, b'{"type":"stats",')
        return compose(run_id, created_at_ms, encode(program), chunks, stats, result_json)
    lists: dict[str, list[object]] = {"chunk": [], "stats": []}
    for frame in frames:
        if not isinstance(frame, bytes):
            lists["chunk"].append({"stream": frame.stream, "text": frame.text, "t": frame.t_ms})
        elif frame.startswith((b'{"type":"chunk",', b'{"type":"stats",')):
            lists[(fields := json.loads(frame)).pop("type")].append(fields)
    rest = {"chunks": lists["chunk"], "stats": lists["stats"], "result": decode(result_json)}
    return pack(run_id, created_at_ms, program | rest)
