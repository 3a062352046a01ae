import pytest

import sandbin
from tests.support.evidence import unique_name


@pytest.fixture(scope="session")
def memory():
    with sandbin.Store(database="memory") as store:
        yield store


@pytest.fixture
def scope():
    return sandbin.Scope(unique_name(), unique_name())


@pytest.fixture
def shell(memory, scope):
    return sandbin.create_shell(memory, scope)


@pytest.fixture
def inspector(memory, scope):
    return sandbin.create_inspector(memory, scope)


async def say(shell, text):
    """It must succeed."""
    result = await shell.exec(text)
    assert result.ok, result
    return result.stdout
