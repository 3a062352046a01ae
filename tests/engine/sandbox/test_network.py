"""A network namespace serves again only if no guest made a socket in it."""

import contextlib
import os

import pytest

from tests.engine.starts import launch, serve_every_start
from tests.support.evidence import eventually

USES = {
    "udp": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'.', ('127.0.0.1', 9))",
    "unix": "socket.socket(socket.AF_UNIX)",
    "pair": "socket.socketpair()",
    "netlink": "socket.if_nameindex()",
    "child": "os.fork() or os._exit(not socket.socket()); os.wait()",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve_every_start(tmp_path_factory.mktemp("network")) as server:
        yield server


@contextlib.contextmanager
def network_of_a_run(server, start, code=""):
    """The host holds the namespace open, so that the kernel cannot give its number to another."""
    run_id, pid = launch(server, start, "import time; time.sleep(60)", before=code)
    with open(f"/proc/{pid}/ns/net") as network:
        assert server.call("DELETE", f"/runs/{run_id}").status == 200
        yield os.fstat(network.fileno()).st_ino


def later_networks(server, start, count):
    found = set()
    for _ in range(count):
        with network_of_a_run(server, start) as network:
            found.add(network)
    return found


@pytest.mark.parametrize("start", ["forked", "parked", "executed"])
def test_an_unused_network_serves_a_later_run(server, start):
    def serves_again():
        with network_of_a_run(server, start) as network:
            return network in later_networks(server, start, 4)

    eventually(serves_again)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("start", ["forked", "executed"])
def test_a_network_that_had_a_socket_serves_no_other_run(server, start, use):
    for _ in range(2):
        with network_of_a_run(server, start, f"import os, socket\n{USES[use]}") as network:
            is_shared = network in later_networks(server, start, 4)
        assert not is_shared, "it served again"


def test_sockets_work_in_a_network_that_serves_again(server):
    code = """import socket, threading
def talk():
    for _ in range(50):
        with socket.create_server(('127.0.0.1', 0)) as server:
            socket.create_connection(server.getsockname()).close()
threads = [threading.Thread(target=talk) for _ in range(4)]
[thread.start() for thread in threads]; [thread.join() for thread in threads]
print('done')"""
    later_networks(server, "forked", 4)
    results = [server.run(code) for _ in range(3)]
    assert {(result["stdout"], result["stderr"]) for result in results} == {("done\n", "")}
