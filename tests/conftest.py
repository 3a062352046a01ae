import contextlib
import glob
import os
import shutil

import pytest

import sandbin
from sandbin.engine.host.delegation import take_cgroups
from tests.support.servers import Server

# Debian keeps the server's programs off the PATH.
os.environ["PATH"] += "".join(f":{folder}" for folder in glob.glob("/usr/lib/postgresql/*/bin"))

LANGUAGE_PROGRAMS = {
    "python": "python3",
    "bash": "bash",
    "node": "node",
    "c": "gcc",
    "cpp": "g++",
    "rust": "rustc",
    "java": "javac",
}


def pytest_addoption(parser):
    meaning = "deselect the tests that need this: root, a language or a program"
    parser.addoption("--without", action="append", default=[], metavar="NAME", help=meaning)
    meaning = "run the tests of a server against two front ends and two workers, and no others"
    parser.addoption("--cluster", action="store_true", help=meaning)
    meaning = "run the tests of a server against three engine processes, and no others"
    parser.addoption("--processes", action="store_true", help=meaning)
    meaning = "run tests/agents/test_services.py against GitHub and the models' providers"
    parser.addoption("--real-services", action="store_true", help=meaning)


def _has_a_server(item):
    chosen = getattr(item, "callspec", None) and item.callspec.params.values()
    is_remote = any(
        value in ("client", "remote") for value in chosen or () if isinstance(value, str)
    )
    return is_remote or {"server", "serve", "full_server", "guarded"} & set(item.fixturenames)


def pytest_collection_modifyitems(config, items):
    absent = set(config.getoption("without"))
    left_out = [i for i in items if any(absent & set(m.args) for m in i.iter_markers("needs"))]
    for option, mark in (("cluster", "one_machine"), ("processes", "one_process")):
        if config.getoption(option):
            left_out += [i for i in items if not _has_a_server(i) or i.get_closest_marker(mark)]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*names): languages or programs that must be there")
    config.addinivalue_line("markers", "one_machine: it looks into a single server's own parts")
    config.addinivalue_line("markers", "one_process: it looks into the server's first process")
    for name in [name for name in os.environ if name.startswith("SANDBIN_") or name == "PORT"]:
        if name != "SANDBIN_CGROUP":  # which a rootless host may need
            del os.environ[name]
    # By default the number would depend on the host.
    count = "3" if config.getoption("processes") else "1"
    os.environ |= {"SANDBIN_PROCESSES": count, "SANDBIN_MIN_PROCESSES": count}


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


@pytest.fixture(scope="session", autouse=True)
def own_cgroup():
    """On v2, each server would otherwise leave for a scope of its own, out of the tests' sight."""
    with contextlib.suppress(sandbin.HostError):  # the tests that need a cgroup say how to get one
        take_cgroups(os.environ.get("SANDBIN_CGROUP"), owns_process=True)


@pytest.fixture(scope="session", autouse=True)
def servers_are_clusters(request):
    if not request.config.getoption("cluster"):
        yield
        return
    from tests.cluster.clusters import ClusterServer
    from tests.support.postgres import postgres_server

    with postgres_server() as new_database:
        ClusterServer.new_database = staticmethod(new_database)
        Server.stand_in = ClusterServer
        yield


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


@pytest.fixture(scope="module")
def new_database():
    from tests.support.postgres import postgres_server

    with postgres_server() as make:
        yield make


@pytest.fixture(scope="module")
def bucket():
    from tests.workspace.backends import s3_server

    with s3_server() as (variables, client), pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        yield client
