"""A real registry on loopback, and a front that makes it misbehave."""

import base64
import contextlib
import http.client
import http.server
import json
import re
import subprocess
import threading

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
