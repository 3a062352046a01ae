"""A live run, and what it has said.

Output is encoded once, piece by piece as it comes. Encoding megabytes at the end, for the result
and again for the permalink, would stall the event loop.
"""

import time
from collections.abc import Callable

from sandbin._wire import Json, content_to_json, encode
from sandbin.engine.events import Event, StreamName
from sandbin.engine.run import Run
from sandbin.service.access import Caller
from sandbin.service.transcript import Transcript
from sandbin.service.turns import QueueTurns
from sandbin.store.permalinks import compose

_UNSAID = {"message": "What a checker says is not saved."}


class RunRecord(Transcript):
    run: Run

    def __init__(self, caller: Caller, turns: QueueTurns, *, save: bool) -> None:
        super().__init__()
        self.caller = caller
        self.turns = turns
        self.listener: Callable[[Event], None] | None = None  # for a peer's protocol
        self.accepted_at = time.monotonic()
        self.save = save
        self.created_at_ms = int(time.time() * 1000)
        self.awaiters: list[Callable[[], None]] = []  # of the result alone
        self._texts: dict[StreamName, list[memoryview]] = {"stdout": [], "stderr": []}

    def _on_text(self, stream: StreamName, text: memoryview) -> None:
        self._texts[stream].append(text)

    def encode_result(self, result: Json) -> bytes:
        """A stream's text is the sum of its chunks, where it had any."""
        streamed = {name: texts for name, texts in self._texts.items() if texts}
        result_json = encode(result | dict.fromkeys(streamed, ""))
        parts: list[bytes | memoryview] = []
        for name, texts in streamed.items():
            before, key, result_json = result_json.partition(b'"%b":"' % name.encode())
            parts += [before, key, *texts]
        return b"".join([*parts, result_json])

    def _without_type(self, start: bytes) -> list[bytes]:
        return [b"{" + frame[len(start) :] for frame in self.frames if frame.startswith(start)]

    def permalink(self, result: Json, result_json: bytes) -> bytes:
        request = self.run.request
        if request.grading and request.grading.checker:  # whose words may quote the expected output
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
        chunks = self._without_type(b'{"type":"chunk",')
        stats = self._without_type(b'{"type":"stats",')
        return compose(self.run.id, self.created_at_ms, encode(program), chunks, stats, result_json)
