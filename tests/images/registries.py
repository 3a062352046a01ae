"""A real registry on loopback, a token service for it, and a front that makes it misbehave."""

import base64
import contextlib
import http.client
import http.server
import json
import re
import subprocess
import threading
import time
from urllib.parse import parse_qs, urlsplit

import trustme
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from tests.support.evidence import eventually

LOGIN = "reader", "pass:wörd"
BASIC = base64.b64encode(":".join(LOGIN).encode()).decode()


@contextlib.contextmanager
def registry(folder, storage, auth=None, tls=None):
    """Yields its host and port."""
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(storage)}},
        "http": {"addr": "127.0.0.1:0"} | ({"tls": tls} if tls else {}),
    } | ({"auth": auth} if auth else {})
    (folder / "config.yml").write_text(json.dumps(config))
    with (log := folder / "log").open("w") as output:
        command = ["docker-registry", "serve", folder / "config.yml"]
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        yield eventually(lambda: re.search(r"listening on ([\d.:]+)", log.read_text()))[1]
    finally:
        process.kill()
        process.wait()


def skopeo(*words):
    done = subprocess.run(["skopeo", "--insecure-policy", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def push(layout, name, *options):
    plain = "--dest-tls-verify=false"
    skopeo("copy", "--all", plain, *options, f"oci:{layout}:latest", f"docker://{name}")


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.server.respond(self)


class _Server(http.server.ThreadingHTTPServer):
    def handle_error(self, *_):
        """Clients that leave are part of the tests."""


@contextlib.contextmanager
def listening(respond):
    """Yields the host and port of a server that passes each request to `respond`."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.respond = respond
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def fetch(host, request):
    """Returns what `host` answers to the same request: its status, body and headers."""
    with contextlib.closing(http.client.HTTPConnection(host)) as connection:
        connection.request("GET", request.path, headers=request.headers)
        response = connection.getresponse()
        return response.status, response.read(), dict(response.headers)


def _encoded(data):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    return base64.urlsafe_b64encode(data).rstrip(b"=")


class TokenService:
    """Issues what the distribution project's token specification describes."""

    def __init__(self, folder):
        self._authority = trustme.CA()
        self._authority.cert_pem.write_to_path(bundle := folder / "tokens.pem")
        self.settings = {"service": "test", "issuer": "test", "rootcertbundle": str(bundle)}

    def respond(self, request):
        [scope] = parse_qs(urlsplit(request.path).query)["scope"]
        login, name = request.headers["Authorization"], scope.split(":")[1]
        if login not in (None, f"Basic {BASIC}"):
            return request.answer(401)
        actions = ["pull"] if login or name.startswith("public/") else []
        certificate = "".join(self._authority.cert_pem.bytes().decode().splitlines()[1:-1])
        claims = {"iss": "test", "aud": "test", "exp": int(time.time()) + 300}
        claims["access"] = [{"type": "repository", "name": name, "actions": actions}]
        text = _encoded({"alg": "ES256", "x5c": [certificate]}) + b"." + _encoded(claims)
        key = serialization.load_pem_private_key(self._authority.private_key_pem.bytes(), None)
        numbers = utils.decode_dss_signature(key.sign(text, ec.ECDSA(hashes.SHA256())))
        token = text + b"." + _encoded(b"".join(number.to_bytes(32) for number in numbers))
        return request.answer(200, json.dumps({"token": token.decode()}).encode())
