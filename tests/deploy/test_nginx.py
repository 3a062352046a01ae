"""deploy/nginx.conf in a real nginx, with only its addresses and files changed."""

import contextlib
import http.client
import json
import socket
import subprocess
from pathlib import Path

import pytest
from websockets.sync.client import connect

import sandbin
from tests.http.test_tls import certify
from tests.support.evidence import eventually
from tests.support.servers import read_until

pytestmark = pytest.mark.needs("nginx")
CONFIG = (Path(__file__).parents[2] / "deploy" / "nginx.conf").read_text()


@contextlib.contextmanager
def nginx(folder, server, location):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    site = CONFIG.replace("127.0.0.1:8080", f"127.0.0.1:{server.port}").replace(
        "/etc/ssl/sandbin", str(folder)
    )
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}").replace(
        "location /", f"location {location}"
    )
    scratch = "".join(
        f"{kind}_temp_path {folder}/{kind};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ {scratch}\n{site} }}"
    )
    with subprocess.Popen(
        ["nginx", "-e", folder / "errors", "-c", folder / "nginx.conf"]
    ) as process:
        try:
            eventually(lambda: (folder / "pid").exists() or process.poll() is not None)
            assert process.poll() is None, (folder / "errors").read_text()
            yield port
        finally:
            process.terminate()


@pytest.mark.parametrize("location", ["/", "/below/"])
def test_runs_streams_and_addresses_pass_through(serve, tmp_path, location):
    context = certify(tmp_path)
    server = serve(
        "--trusted-proxies",
        "127.0.0.1",
        "--allowed-hosts",
        "sandbin.example.com",
        "--anonymous-per-hour",
        "3",
    )
    with nginx(tmp_path, server, location) as port:
        with sandbin.Client(f"https://127.0.0.1:{port}{location}", ssl_context=context) as client:
            assert client.run("sh", "wc -c", stdin="x" * 7_000_000).stdout == "7000000\n"
            run = client.stream("python", "print(input('? ') * 2)", close_stdin=False)
            assert read_until(run, " ") == "? "
            run.send("ab\n")
            assert run.result().stdout == "? abab\n"
            with pytest.raises(sandbin.BadRequest, match="too large"):
                client.run("sh", "#" * (9 << 20))

        # As the playground's own page asks.
        url = f"wss://127.0.0.1:{port}{location}runs/{run.id}/stream"
        with connect(url, ssl=context, origin=f"https://127.0.0.1:{port}", proxy=None) as stream:
            assert json.loads(stream.recv())["type"] == "finished"

        def used_by(source):
            peer = http.client.HTTPSConnection(
                "127.0.0.1", port, source_address=(source, 0), context=context
            )
            with contextlib.closing(peer):
                claims = {"Host": "sandbin.example.com", "X-Forwarded-For": "127.0.0.9"}
                peer.request(
                    "POST", f"{location}runs?wait=true", '{"language":"sh","code":""}', claims
                )
                peer.getresponse().read()
                peer.request("GET", f"{location}quota", headers=claims)
                return json.load(peer.getresponse())["used"]

        assert [used_by(f"127.0.0.{n}") for n in (2, 2, 3, 1)] == [1, 2, 1, 3]
    eventually(lambda: "caller=127.0.0.3" in server.log)
