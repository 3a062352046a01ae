import pytest

import sandbin


@pytest.fixture(scope="module", params=["library", "client"])
def door(request):
    """The library and the client take the same arguments and give the same results."""
    if request.param == "library":
        yield request.getfixturevalue("runner")
    else:
        with sandbin.Client(request.getfixturevalue("server").url) as client:
            yield client
