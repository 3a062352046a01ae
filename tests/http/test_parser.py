import pytest

from sandbin.http.messages import HttpError
from sandbin.http.parser import RequestParser

POST = b"POST / HTTP/1.1\r\nHost: h\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"


def parse(*pieces):
    parser, requests = RequestParser(100), []
    for piece in pieces:
        parser.feed(piece)
        while request := parser.next_request():
            requests.append((request.method, request.path, request.query, request.body))
    return requests


def test_pipelined_requests_parse_alike_wherever_the_bytes_are_split():
    data = (
        POST
        + b"Content-LENGTH:  3 \r\n\r\nabc\r\n"
        + CHUNKED
        + b"2;x=y\r\nde\r\nA\r\n0123456789\r\n0\r\nTrailer: t\r\n\r\n"
        + b"GET http://h/a?b=c HTTP/1.1\nHost: h\n\n"
    )
    expected = [
        ("POST", "/", "", b"abc"),
        ("POST", "/", "", b"de0123456789"),
        ("GET", "/a", "b=c", b""),
    ]
    for cut in range(len(data)):
        assert parse(data[:cut], data[cut:]) == expected
    assert parse(*(bytes([byte]) for byte in data)) == expected


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"GET /\r\n\r\n", 400),
        (b"\x16\x03\x01", 400),
        (b"GET / HTTP/2.0\r\n\r\n", 505),
        (b"GET / HTTP/1.1\r\n\r\n", 400),
        (POST + b"Host: again\r\n\r\n", 400),
        (POST + b"Name : value\r\n\r\n", 400),
        (POST + b"Name: a\r\n folded\r\n\r\n", 400),
        (POST + b"Name: a\rb\r\n\r\n", 400),
        (POST + b"Name: " + b"x" * 20_000, 431),
        (POST + b"Content-Length: +1\r\n\r\n", 400),
        (POST + b"Content-Length: \xb2\r\n\r\n", 400),
        (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
        (POST + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: gzip\r\n\r\n", 501),
        (POST + b"Content-Length: 101\r\n\r\n", 413),
        (POST + b"Expect: magic\r\n\r\n", 417),
        (CHUNKED + b"1\r\nx\r\n64\r\n", 413),
        (CHUNKED + b"0x1\r\n", 400),
        (CHUNKED + b"1\nx", 400),
        (CHUNKED + b"1\r\nxyz", 400),
        (CHUNKED + b"0\r\nContent-Length: 5\r\n\r\n", 400),
        (CHUNKED + b"0\r\nName: value\r\r\n\r\n", 400),
        (b"GET /\0 HTTP/1.1\r\nHost: h\r\n\r\n", 400),
        (POST + b"Name: \0\r\n\r\n", 400),
        (CHUNKED + b"1;" + b"x" * 2000, 400),
    ],
    ids=lambda value: repr(value)[-40:],
)
def test_doubtful_requests_are_refused(data, status):
    with pytest.raises(HttpError) as refusal:
        parse(data)
    assert refusal.value.status == status
