"""What of a finished run its permalink holds."""

import json
from collections.abc import Sequence

from sandbin._wire import content_to_json, encode
from sandbin.engine.request import RunRequest
from sandbin.store.permalinks import compose

_UNSAID = {"message": "What a checker says is not saved."}


def _without_type(frames: Sequence[bytes], start: bytes) -> list[bytes]:
    return [b"{" + frame[len(start) :] for frame in frames if frame.startswith(start)]


def permalink_of(
    run_id: str,
    created_at_ms: int,
    request: RunRequest,
    frames: Sequence[bytes],
    result_json: bytes,
) -> bytes:
    if request.grading and request.grading.checker:  # whose words may quote the expected output
        result = json.loads(result_json)
        cases = [case | _UNSAID for case in result["cases"]]
        silent = {"stderr": ""} if result["verdict"] == "checker_error" else {}
        result_json = encode(result | _UNSAID | silent | {"cases": cases})
    stdin = content_to_json(request.stdin)
    program = {
        "language": request.language.name,
        "code": request.code,
        "stdin": stdin["content"],
    }
    # Never `env`, nor a case's input or what it expects.
    optional = {
        "stdinEncoding": stdin["encoding"] == "base64" and "base64",
        "files": [{"path": f.name, **content_to_json(f.content)} for f in request.files],
        "args": request.args,
        "compileArgs": request.compile_args,
    }
    program |= {name: value for name, value in optional.items() if value}
    chunks = _without_type(frames, b'{"type":"chunk",')
    stats = _without_type(frames, b'{"type":"stats",')
    return compose(run_id, created_at_ms, encode(program), chunks, stats, result_json)
