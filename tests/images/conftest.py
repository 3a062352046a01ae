import contextlib
import itertools
import shutil

import pytest

import sandbin
from tests.images.making import (
    APT_SOURCES,
    apt_pages,
    busybox_entries,
    debian_tar,
    layer,
    layout,
    node_layer,
)
from tests.support.evidence import unique_name
from tests.support.servers import FEW_LANGUAGES, Server
from tests.workspace.internet import Internet

TOKEN = "the-operators-token"
OPERATOR = {"Authorization": f"Bearer {TOKEN}"}
LANGUAGES = f"{FEW_LANGUAGES},c.enabled=no"
needs_debian = pytest.mark.needs("root", "mmdebstrap", "npm")


@pytest.fixture(scope="session")
def internet(tmp_path_factory):
    with contextlib.closing(Internet(tmp_path_factory.mktemp("internet"))) as internet:
        yield internet


@pytest.fixture(scope="session")
def busybox(tmp_path_factory):
    (path := tmp_path_factory.mktemp("busybox") / "root.tar").write_bytes(layer(*busybox_entries()))
    return path


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("images")


@pytest.fixture(scope="session")
def workspaces(data_dir, internet, busybox):
    """With no server. It has the image `busybox`."""
    with sandbin.Workspaces(data_dir, languages=LANGUAGES, **internet.settings) as workspaces:
        workspaces.images.import_(busybox, "busybox")
        yield workspaces


@pytest.fixture(scope="session")
def images(workspaces):
    return workspaces.images


@pytest.fixture(scope="session")
def debian(images, internet, tmp_path_factory):
    """Real Debian with Python and Node, whose packages come from the stand-in."""
    scratch = tmp_path_factory.mktemp("debian")
    internet.pages |= apt_pages(scratch)
    layers = debian_tar().read_bytes(), node_layer(), layer(APT_SOURCES)
    name = images.import_(layout(scratch / "image", *layers, compression=""), "debian").name
    shutil.rmtree(scratch)
    return name


@pytest.fixture
def on(workspaces):
    """Makes a workspace on an image."""
    return lambda image="busybox", **options: workspaces.create(
        unique_name(), image=image, **options
    )


@pytest.fixture
def make(images, busybox, tmp_path):
    """Imports busybox with more layers above it, and returns the image's name."""
    numbers = itertools.count()

    def make(*layers, **options):
        path = layout(tmp_path / f"{next(numbers)}", busybox.read_bytes(), *layers, **options)
        return images.import_(path, unique_name()).name

    return make


@pytest.fixture
def alone(tmp_path):
    """Opens the test's own data folder."""
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            sandbin.Workspaces(tmp_path / "data", languages=LANGUAGES, **settings)
        )


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    env = {"SANDBIN_TOKEN": TOKEN, "SANDBIN_LANGUAGES": LANGUAGES}
    with Server(tmp_path_factory.mktemp("guarded"), "--anonymous-per-hour", "0", env=env) as server:
        yield server


@pytest.fixture(scope="session")
def operator(guarded):
    with sandbin.Client(guarded.url, token=TOKEN) as client:
        yield client


@pytest.fixture
def new_tenant(guarded, operator):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(
            sandbin.Client(guarded.url, token=operator.workspaces.issue_token(unique_name()))
        )
