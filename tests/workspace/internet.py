"""Stands in for the services that presets name: one TLS server, which answers by the Host header.

Git is `git http-backend`. The indexes follow PEP 503 and npm's registry API.
"""

import base64
import contextlib
import hashlib
import http.server
import io
import json
import os
import ssl
import subprocess
import tarfile
import threading
import zipfile
from typing import NamedTuple

import trustme

GITHUB_TOKEN = "ghp_" + os.urandom(16).hex()
HOSTS = [
    "github.com",
    "api.github.com",
    "pypi.org",
    "files.pythonhosted.org",
    "registry.npmjs.org",
    "deb.debian.org",
    "bun.sh",
    "api.openai.com",
    "generativelanguage.googleapis.com",
    "api.anthropic.com",
    "gateway.test",
    "example.test",
    "deep.sub.example.test",
    "badexample.test",
]
IMPOSTOR = "impostor.test"  # routed here too, but not in the certificate


class Seen(NamedTuple):
    host: str
    method: str
    path: str
    headers: dict


def _wheel():
    files = {
        "tiny.py": "WORD = 'from pypi'\n",
        "tiny-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
        "tiny-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "tiny-1.0.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return wheel.getvalue()


def _tarball():
    files = {
        "package.json": b'{"name":"tiny","version":"1.0.0"}',
        "index.js": b"module.exports = 'from npm'",
    }
    with tarfile.open(fileobj=(tarball := io.BytesIO()), mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return tarball.getvalue()


def _pages():
    wheel, tarball = "/tiny-1.0-py3-none-any.whl", _tarball()
    dist = {
        "tarball": "https://registry.npmjs.org/tiny/-/tiny-1.0.0.tgz",
        "shasum": hashlib.sha1(tarball).hexdigest(),
    }
    packument = {
        "name": "tiny",
        "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": {"name": "tiny", "version": "1.0.0", "dist": dist}},
    }
    return {
        "pypi.org/simple/tiny/": (
            "text/html",
            f'<!DOCTYPE html><a href="https://files.pythonhosted.org{wheel}">{wheel[1:]}</a>'.encode(),
        ),
        f"files.pythonhosted.org{wheel}": ("application/zip", _wheel()),
        "registry.npmjs.org/tiny": ("application/json", json.dumps(packument).encode()),
        "registry.npmjs.org/tiny/-/tiny-1.0.0.tgz": ("application/gzip", tarball),
    }


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def _body(self):
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _git(self, body):
        login = base64.b64encode(f"x-access-token:{GITHUB_TOKEN}".encode()).decode()
        if self.headers["Authorization"] != f"Basic {login}":
            return self._ask_for_login()
        return self._git_backend(body)

    def _ask_for_login(self):
        self._answer(401, b"", **{"WWW-Authenticate": 'Basic realm="GitHub"'})

    def _git_backend(self, body):
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": self.server.internet.repositories,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "token",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
        }
        said = subprocess.run(
            ["git", "http-backend"], input=body, env=env, capture_output=True
        ).stdout
        head, _, rest = said.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return self._answer(int(headers.pop("Status", "200")[:3]), rest, **headers)

    def do_GET(self):
        internet, host, body = self.server.internet, self.headers["Host"], self._body()
        headers = {name.lower(): value for name, value in self.headers.items()}
        internet.seen.append(Seen(host, self.command, self.path, headers))
        if host == "github.com":
            self._git(body)
        elif page := internet.pages.get(host + self.path):
            self._answer(200, page[1], **{"Content-Type": page[0]})
        elif host == "deb.debian.org":
            self._answer(404, b"")
        elif self.path == "/echo":
            self._answer(200, json.dumps(headers).encode(), Said=headers.get("authorization", ""))
        elif self.path == "/redirect":
            self._answer(302, b"", Location="https://example.test/landed")
        else:
            self._answer(200, b"hello from " + host.encode())

    do_POST = do_DELETE = do_TRACE = do_GET


class _Server(http.server.ThreadingHTTPServer):
    def handle_error(self, *_):
        """Clients that refuse the certificate are part of the tests."""


class Internet:
    def __init__(self, folder, handler=Handler):
        self.seen, self.pages, self.repositories = [], _pages(), folder
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(*HOSTS).configure_cert(context)
        authority.cert_pem.write_to_path(folder / "authority.pem")
        self._servers = secure, plain = [_Server(("127.0.0.1", 0), handler) for _ in range(2)]
        secure.socket = context.wrap_socket(secure.socket, True, do_handshake_on_connect=False)
        self.plain_port = plain.server_port
        routes = [f"{host}:443=127.0.0.1:{secure.server_port}" for host in (*HOSTS, IMPOSTOR)]
        routes += [f"{host}:80=127.0.0.1:{plain.server_port}" for host in HOSTS]
        self.settings = {
            "egress_routes": " ".join(routes),
            "egress_ca": str(folder / "authority.pem"),
        }
        for server in self._servers:
            server.internet = self
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        for server in self._servers:
            with contextlib.closing(server.socket):
                server.shutdown()
