import asyncio
import contextlib
import os
import signal
import socket
import ssl
import subprocess

import pytest
import trustme

import sandbin
from tests.support.evidence import eventually, named, status, take_name, unique_name
from tests.support.servers import COMMAND, read_until


def certify(folder):
    """Writes a new authority's certificate, and returns a context that trusts it."""
    authority, context = trustme.CA(), ssl.create_default_context()
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    authority.configure_trust(context)
    return context


FILES = ["--tls-cert", "cert.pem", "--tls-key", "key.pem"]


def test_runs_and_streams_work_over_tls_alone(serve, tmp_path):
    context = certify(tmp_path)
    tmp_path.chmod(0o755)
    server = serve(*FILES, "--languages", f"bash.binds={tmp_path}")
    assert server.url.startswith("https://")
    with sandbin.Client(server.url, ssl_context=context) as client:
        large = "é" * 400_000
        assert client.run("sh", "cat", stdin=large).stdout == large
        run = client.stream("sh", "cat", close_stdin=False)
        run.send(large)
        run.close_stdin()
        assert run.result().stdout == large
        assert "BEGIN" not in client.run("sh", f"cat {tmp_path}/key.pem").stdout
        with pytest.raises(sandbin.BadRequest, match="too large"):
            client.run("sh", "#" * (9 << 20))
    assert "use https://" in server.get("/healthz").json["message"]
    with sandbin.Client(server.url) as client, pytest.raises(sandbin.ServerError, match="verify"):
        client.languages()


def test_a_client_says_that_it_lost_its_server_over_tls(serve, tmp_path):
    context = certify(tmp_path)
    server = serve(*FILES)
    with sandbin.Client(server.url, ssl_context=context, max_wait_s=0) as client:
        run = client.stream("sh", "echo up; sleep 600", close_stdin=False)
        read_until(run, "up\n")
        server.process.kill()
        with pytest.raises(sandbin.ServerError, match="cannot follow"):
            run.result()


def test_closing_a_client_ends_its_call_over_tls(serve, tmp_path):
    context, name = certify(tmp_path), unique_name()
    server = serve(*FILES)

    async def main():
        async with sandbin.AsyncClient(server.url, ssl_context=context) as client:
            call = asyncio.create_task(client.run("bash", take_name(name)["bash"] + "sleep 600; :"))
            await asyncio.to_thread(eventually, lambda: named(name))
        with pytest.raises(sandbin.SandbinError, match="closed during this call"):
            await call

    asyncio.run(main())


def test_sighup_takes_a_new_certificate_and_keeps_a_good_one(serve, tmp_path):
    certify(tmp_path)
    server = serve(*FILES)
    renewed = certify(tmp_path)
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "read again" in server.log)
    (tmp_path / "key.pem").write_text("damaged")
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "old certificate stays" in server.log)
    with sandbin.Client(server.url, ssl_context=renewed) as client:
        assert client.run("sh", "echo 1").stdout == "1\n"


def test_handshakes_count_as_connections_and_have_a_deadline(serve, tmp_path):
    context = certify(tmp_path)
    server = serve(*FILES, "--max-connections-per-address", "2", "--request-timeout-ms", "3s")
    with server.connect() as silent, server.connect() as slow:
        slow.sendall(b"\x16\x03")
        with pytest.raises(OSError), server.connect() as extra:
            context.wrap_socket(extra, server_hostname="127.0.0.1").close()
        assert silent.recv(1) == slow.recv(1) == b""
    with server.connect() as garbled, contextlib.suppress(ConnectionError):
        garbled.sendall(b"\x16" + os.urandom(500))
        garbled.shutdown(socket.SHUT_WR)
        garbled.recv(100)


def test_unread_answers_are_bounded_over_tls_too(serve, tmp_path):
    context = certify(tmp_path)
    server = serve(*FILES, "--max-buffered-bytes", "32M")
    with sandbin.Client(server.url, ssl_context=context) as client:
        run_id = client.run("py", "print('x' * 8_000_000)", limits={"output_bytes": "16M"}).id
    before = int(status(server.process.pid)["VmHWM"].split()[0])
    with contextlib.ExitStack() as stack:
        for _ in range(30):
            peer = stack.enter_context(
                context.wrap_socket(server.connect(), server_hostname="127.0.0.1")
            )
            peer.sendall(f"GET /r/{run_id}/data HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            assert peer.recv(12) == b"HTTP/1.1 200"
    assert (
        int(status(server.process.pid)["VmHWM"].split()[0]) - before < 200 << 10
    )  # unbounded: 360


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--tls-key", "key.pem"], "tls_cert is not"),
        (["--tls-cert", "absent.pem"], "absent.pem"),
        (["--tls-cert", "cert.pem"], "certificate and its unencrypted key"),
    ],
)
def test_a_wrong_certificate_stops_the_start(tmp_path, flags, said):
    certify(tmp_path)
    done = subprocess.run([*COMMAND, "serve", *flags], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, said in done.stderr, "Traceback" in done.stderr) == (1, True, False)
