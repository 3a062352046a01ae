import contextlib
import os

import pytest

import sandbin
from tests.support.evidence import unique_name
from tests.support.servers import FEW_LANGUAGES, Server

TOKEN = "the-operators-token"


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("workspaces")


@pytest.fixture(scope="session")
def embedded(data_dir):
    with sandbin.Workspaces(data_dir, languages=FEW_LANGUAGES) as workspaces:
        yield workspaces


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    """A server with an operator."""
    with Server(tmp_path_factory.mktemp("guarded"), env={"SANDBIN_TOKEN": TOKEN}) as server:
        yield server


@pytest.fixture(scope="session")
def remote(guarded):
    with sandbin.Client(guarded.url, token=TOKEN) as client:
        yield client.workspaces


@pytest.fixture(params=["embedded", "remote"])
def workspaces(request):
    return request.getfixturevalue(request.param)


@contextlib.contextmanager
def _new(workspaces):
    workspace = workspaces.create(unique_name())
    yield workspace
    with contextlib.suppress(sandbin.NotFound):
        workspace.attach_session().discard()


@pytest.fixture
def workspace(embedded):
    with _new(embedded) as workspace:
        yield workspace


@pytest.fixture
def either(workspaces):
    """A workspace with no server, and then one through the client."""
    with _new(workspaces) as workspace:
        yield workspace


@pytest.fixture
def open_workspaces(tmp_path):
    """Opens the test's own data folder, as often as it likes."""
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            sandbin.Workspaces(tmp_path / "data", languages=FEW_LANGUAGES, **settings)
        )


@pytest.fixture(params=["embedded", "remote"])
def door(request, data_dir):
    """The variables that lead the command to workspaces, and the same workspaces in Python."""
    env = {"SANDBIN_DATA_DIR": str(data_dir), "SANDBIN_LANGUAGES": FEW_LANGUAGES}
    if request.param == "remote":
        env = {"SANDBIN_SERVER": request.getfixturevalue("guarded").url, "SANDBIN_TOKEN": TOKEN}
    return os.environ | env, request.getfixturevalue(request.param)
