import os

import pytest

from tests.support.servers import Server


@pytest.fixture(scope="session")
def full_server(tmp_path_factory):
    flags = ["--anonymous-per-hour", "0", "--languages", "go.enabled=no,multifile.enabled=yes"]
    flags.append("--no-more-languages")  # or the tests would depend on what else is installed
    with Server(tmp_path_factory.mktemp("peers"), *flags, every_language=True) as server:
        yield server
        assert not os.path.exists(server.data / "runs")  # no peer's run gets a permalink
