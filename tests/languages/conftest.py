import pytest

import sandbin
from sandbin._settings import EngineSettings
from sandbin.engine.languages.catalog import Catalog
from tests.support.servers import Server

LANGUAGES = "go.enabled=no"  # or its library would be built beside the tests


@pytest.fixture(scope="session")
def catalog():
    return Catalog(EngineSettings(), lazy=True)


@pytest.fixture(autouse=True)
def skip_what_is_missing(request, catalog):
    """A test names its language in the parameter `language`."""
    chosen = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    if why := catalog.missing.get(chosen.get("language")):
        pytest.skip(why)


@pytest.fixture(scope="session")
def runner():
    with sandbin.Runner(languages=LANGUAGES) as runner:
        yield runner


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    flags = ["--anonymous-per-hour", "0", "--languages", LANGUAGES]
    with Server(tmp_path_factory.mktemp("server"), *flags, every_language=True) as server:
        yield server
