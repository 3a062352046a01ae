"""Whatever the parser accepts, h11 reads the same way, wherever the bytes are split."""

import random

import h11
import pytest

from sandbin.http.messages import HttpError
from sandbin.http.parser import RequestParser

DAMAGE = [
    b"\r",
    b"\n",
    b"\r\n",
    b" ",
    b"\t",
    b"\0",
    b":",
    b";",
    b",",
    b"0",
    b"f",
    b"-",
    b"\xff",
    b"",
]


def generate(chance):
    body = chance.randbytes(chance.choice([0, 1, 17]))
    headers = [b"Host: h", *chance.sample([b"A: b", b"a:\tc d ", b"Empty:", b"X: \xe9"], 2)]
    if chance.random() < 0.5:
        headers.append(b"content-Length: %d" % len(body))
    else:
        headers.append(b"Transfer-Encoding: Chunked")
        chunks = [part for part in (body[:5], body[5:]) if part]
        body = b"".join(
            b"%X%b\r\n%b\r\n" % (len(c), chance.choice([b"", b";e=1"]), c) for c in chunks
        )
        body += b"0\r\n" + chance.choice([b"", b"T: v\r\n"]) + b"\r\n"
    chance.shuffle(headers)
    start = b"%b /%b HTTP/1.1" % (
        chance.choice([b"POST", b"PUT"]),
        chance.choice([b"", b"a?b=%20"]),
    )
    return b"\r\n".join([start, *headers, b"", body])


def ours(*pieces):
    parser = RequestParser(1 << 20)
    try:
        for n, piece in enumerate(pieces):
            parser.feed(piece)
            if request := parser.next_request():
                rest = bytes(parser.buffer) + b"".join(pieces[n + 1 :])
                return (
                    request.method,
                    (request.path, request.query),
                    dict(request.headers),
                    request.body,
                    rest,
                )
    except HttpError:
        return "refused"
    return None


def h11s(data):
    connection, body = h11.Connection(h11.SERVER), b""
    connection.receive_data(data.lstrip(b"\r\n"))  # RFC 9112 lets a server skip empty lines
    try:
        while not isinstance(event := connection.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                return None
            if isinstance(event, h11.Request):
                request = event
            else:
                body += event.data
    except h11.RemoteProtocolError:
        return "refused"
    headers = {}
    for name, value in request.headers.raw_items():
        headers.setdefault(name.decode().lower(), []).append(value.decode("latin-1"))
    joined = {name: ", ".join(values) for name, values in headers.items()}
    path, _, query = request.target.decode().partition("?")
    return request.method.decode(), (path, query), joined, body, connection.trailing_data[0]


def without_case(parsed):
    """h11 puts this one header's value in lower case."""
    if isinstance(parsed, tuple) and "transfer-encoding" in parsed[2]:
        parsed[2]["transfer-encoding"] = parsed[2]["transfer-encoding"].lower()
    return parsed


@pytest.mark.parametrize("seed", range(20))
def test_well_formed_requests_are_read_alike(seed):
    data = generate(random.Random(seed)) + b"NEXT"
    expected = h11s(data)
    assert expected[-1] == b"NEXT"
    for cut in range(len(data)):
        assert without_case(ours(data[:cut], data[cut:])) == expected


@pytest.mark.parametrize("seed", range(10))
def test_damaged_requests_are_refused_or_read_alike(seed):
    chance, accepted = random.Random(seed), 0
    for _ in range(150):
        data = bytearray(generate(chance))
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(len(data))
            data[at : at + chance.randint(0, 2)] = chance.choice(DAMAGE)
        whole = ours(data := bytes(data))
        for cut in range(len(data)):
            assert ours(data[:cut], data[cut:]) == whole, data
        if isinstance(whole, tuple):
            accepted += 1
            assert without_case(whole) == h11s(data), data
    assert accepted > 10
