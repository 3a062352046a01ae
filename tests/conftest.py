import os
import shutil

import pytest

import sandbin
from tests.servers import Server

LANGUAGE_PROGRAMS = {"python": "python3", "bash": "bash", "node": "node", "c": "gcc", "go": "go"}


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*names): languages or programs that must be there")
    for name in [name for name in os.environ if name.startswith("SANDBIN_") or name == "PORT"]:
        if name != "SANDBIN_CGROUP":  # which a rootless host may need
            del os.environ[name]


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        for name in mark.args:
            if name == "root":
                if os.geteuid():
                    pytest.skip("needs root")
            elif not shutil.which(program := LANGUAGE_PROGRAMS.get(name, name)):
                pytest.skip(f"{program} is not installed")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session", autouse=True)
def cache_home(tmp_path_factory):
    """Every session meets a new host's empty cache, and leaves the user's own alone."""
    os.environ["XDG_CACHE_HOME"] = str(folder := tmp_path_factory.mktemp("cache"))
    return folder


@pytest.fixture(scope="session")
def runner():
    with sandbin.Runner() as runner:
        yield runner


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    flags = ["--anonymous-per-hour", "0", "--max-per-key", "64", "--new-keys-per-hour", "0"]
    with Server(tmp_path_factory.mktemp("server"), *flags) as server:
        yield server


@pytest.fixture
def serve(tmp_path):
    """Starts servers with settings of the test's own, on one data folder."""
    started = []

    def start(*flags, **options):
        started.append(Server(tmp_path, *flags, **options))
        return started[-1]

    yield start
    for server in started:
        server.stop()
