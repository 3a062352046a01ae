"""The interpreter over HTTP, beside ipykernel under bwrap, which its own client drives by IPC."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from typing import Any

import sandbin
from bench.support.peers import bwrap
from bench.support.session import Session
from bench.support.workspaces import server, timed

_FRAME = "import pandas as pd, numpy as np, pickle; frame = pd.DataFrame(np.ones((1_250_000, 10)))"


@contextlib.contextmanager
def _ipykernel(python: str) -> Iterator[Any]:
    """Yields the client of a kernel that is starting."""
    import zmq
    from jupyter_client.blocking.client import BlockingKernelClient
    from jupyter_client.connect import write_connection_file

    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        file, _ = write_connection_file(f"{folder}/kernel.json", transport="ipc", ip=f"{folder}/k")
        argv = [python, "-m", "ipykernel_launcher", "-f", file]
        command = bwrap(argv, ["--bind", folder, folder, "--setenv", "HOME", "/tmp"])
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as it:
            (client := BlockingKernelClient(connection_file=file)).load_connection_file()
            client.context.setsockopt(zmq.RECONNECT_IVL, 1)  # it is 100 ms by default
            client.start_channels(hb=False, stdin=False, control=False)
            try:
                client.kernel_info(reply=True, timeout=60)
                yield client
            finally:
                client.stop_channels()
                it.kill()


def _theirs(client: Any, code: str, wanted: str | None) -> None:
    said: list[Any] = []
    client.execute_interactive(code, output_hook=said.append, allow_stdin=False, timeout=60)
    values = [it["content"]["data"]["text/plain"] for it in said if "data" in it["content"]]
    if values != [wanted] * bool(wanted):
        raise RuntimeError(f"ipykernel gave {said}")


def _ours(place: sandbin.Session | sandbin.Context, code: str, wanted: str | None) -> None:
    if ((result := place.run_code(code)).verdict, result.text) != ("ok", wanted):
        raise RuntimeError(f"the cell gave {result}")


def cells(session: Session) -> None:
    python = session.program("python")
    with (
        tempfile.TemporaryDirectory() as folder,
        server(folder, languages=["python"]) as (_, client, _),
        contextlib.ExitStack() as later,  # so that neither side's teardown is timed
    ):

        def first_of_ours(n: int) -> None:
            _ours(client.workspaces.create(f"w{n}").open_session(), f"{n} + 1", str(n + 1))

        def first_of_theirs(n: int) -> None:
            _theirs(later.enter_context(_ipykernel(python)), f"{n} + 1", str(n + 1))

        ours, theirs = session.in_turns((timed(first_of_ours), 100), (timed(first_of_theirs), 10))
        session.compare("From nothing to a first cell's result", ours, theirs, 1 / 20, "ipykernel")
        later.close()

        live, kernel = (
            client.workspaces.create("one").open_session(),
            later.enter_context(_ipykernel(python)),
        )
        sides = (
            timed(lambda n: _ours(live, f"{n} + 1", str(n + 1))),
            timed(lambda n: _theirs(kernel, f"{n} + 1", str(n + 1))),
        )
        ours, theirs = session.in_turns(*((side, 1000) for side in sides))
        session.compare("A trivial cell, with its safety copy", ours, theirs, 1, "ipykernel")

        _ours(live, _FRAME, None)
        _theirs(kernel, _FRAME, None)
        ours, theirs = session.in_turns(*((side, 300) for side in sides))
        session.compare("The same beside a 100 MB data frame", ours, theirs, 1, "ipykernel")
        source, forks = live.context(), []
        pickling = "len(pickle.loads(pickle.dumps(frame, pickle.HIGHEST_PROTOCOL)))"
        sides = (
            timed(lambda _: forks.append(source.fork())),
            timed(lambda _: _theirs(kernel, pickling, "1250000")),
        )
        ours, theirs = session.in_turns(*((side, 50) for side in sides))
        _ours(forks[-1], "len(frame)", "1250000")
        session.compare("A fork of that context", ours, theirs, 0.1, "pickling")


def idle_interpreters(session: Session) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        server(folder, languages=["python"]) as (_, client, _),
    ):
        count = session.count(200)
        sessions = [client.workspaces.create(f"w{n}").open_session() for n in range(count)]
        for n, live in enumerate(sessions):
            _ours(live, f"own = {n}", None)
        right = sum(live.run_code("own").text == str(n) for n, live in enumerate(sessions))
        session.add("Idle interpreters that keep their variables", "", "", right, count, least=True)
