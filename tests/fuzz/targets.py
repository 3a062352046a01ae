"""What must hold for any bytes. The fuzzer calls these, and so do seeded tests."""

import functools
import json

from sandbin._errors import BadRequest
from sandbin._settings import EngineSettings
from sandbin.api.routes.run_body import read_submission, read_wait
from sandbin.engine.languages.catalog import Catalog
from sandbin.model.limits import SERVER_CEILINGS
from sandbin.model.wire import encode
from sandbin.submission.programs import RequestLimits
from tests.http.test_against_h11 import h11s, ours, without_case

_BODY = {
    "language": "py",
    "code": "print('é')",
    "stdin": "\0",
    "closeStdin": True,
    "start": "fresh",
    "save": False,
    "buffered": None,
    "limits": {"memoryBytes": 1 << 24, "pids": 8.0, "cpuMs": 100, "wallClockMs": None},
}
_GRADED = {
    "language": "c",
    "files": [
        {"path": "main.c", "content": ""},
        {"path": "./a/b", "content": "AA==", "encoding": "base64"},
    ],
    "args": ["a"],
    "env": {"A": "b"},
    "compileArgs": ["-O0"],
    "collect": ["**/*.png"],
    "outputEncoding": "base64",
    "cases": [{"stdin": "1", "expected": "AA", "args": [], "limits": {"pids": 2}}],
}
_CHECKED = {"language": "sh", "code": "", "cases": [{}], "checker": {"language": "sh", "code": ""}}
SEEDS = {
    "parser": [
        b"\x09GET /a?b=c HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\n\r\n",
        b"\x20POST / HTTP/1.0\nContent-Length: 2\n\nhiGET",
        b"\x50PUT / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n2;e\r\nhi\r\n0\r\nT: v\r\n\r\n",
    ],
    "submission": [
        b"wait=true\n" + json.dumps(body).encode()
        for body in (_BODY, _GRADED | {"tolerance": 0.1}, _CHECKED)
    ],
}
WORDS = [
    b"\r\n",
    b"\0",
    b"Content-Length: ",
    b"Transfer-Encoding: ",
    b"chunked",
    b"http://h/",
    b"NaN",
    b"Infinity",
    b"1e999",
    b"-1",
    b"0.5",
    b"true",
    b"null",
    b"[]",
    b"{}",
    b'""',
    b"\\ud800",
    b"\\u0000",
    b"\xef\xbb\xbf",
    b"%ff",
    b"9" * 30,
]


def parser(data):
    """The first byte says where to split the rest. Returns whether it was accepted."""
    cut, data = data[0] if data else 0, data[1:]
    whole = ours(data)
    assert ours(data[:cut], data[cut:]) == whole
    if not isinstance(whole, tuple):
        return False
    # A target in absolute form is rewritten to a path and a Host, which h11 leaves alone.
    if not data.split(b" ")[1].lower().startswith(b"http"):
        assert without_case(whole) == h11s(data)
    return True


@functools.cache
def _catalog():
    return Catalog(EngineSettings())


def submission(data):
    """A query, a newline and a body. Returns whether they were accepted."""
    query, _, body = data.partition(b"\n")
    try:
        wait = read_wait(query.decode("latin-1"))
        order = read_submission(
            body, _catalog(), RequestLimits(SERVER_CEILINGS, 9), "id", wait=wait
        )
    except BadRequest as error:
        assert len(json.loads(encode(str(error)))) < 1000
        return False
    request, save = order.request, order.save
    request.language.encode_source(request.code)
    for path in (*(file.name for file in request.files), *request.collect):
        assert not {"", ".", ".."} & set(path.split("/"))
    assert {type(switch) for switch in (save, request.close_stdin, request.buffered)} == {bool}
    for name, value in request.limits._asdict().items():
        if value is not None:
            assert type(value) is int
            assert 0 <= value <= SERVER_CEILINGS.get(name, 1 << 40)
    return True
