"""E2B's older Python SDKs, and three agent frameworks, each with a scripted model."""

import shutil

from tests.e2b_clients.installed import (
    INDEX,
    NEW_PYTHON,
    OLD_PYTHON,
    SCRIPTS,
    needs_clients,
    needs_own_network,
)

pytestmark = needs_own_network


def test_clients_have_no_network_but_loopback(clients):
    addresses = clients.report(shutil.which("ip"), "-json", "address", "show", "up")
    assert [device["ifname"] for device in addresses] == ["lo"]


@needs_clients("old")
def test_the_older_sdks_over_tls(tls_clients):
    assert tls_clients.report(OLD_PYTHON, SCRIPTS / "old_sdk.py") == {
        "versions": ["2.31.0", "2.8.1"],
        "value": "42",
        "inAnotherContext": "NameError",
        "command": "41",
        "events": [["create", "made"]],
        "formats": ["png"],
        "names": ["49999-ID.sandbin.localhost", "sandbin.localhost"],
        "running": False,
    }


@needs_clients("old")
def test_openais_agents_sdk(clients):
    seen = clients.report(OLD_PYTHON, SCRIPTS / "with_openai_agents.py")
    before, _, in_a_terminal = seen.pop("outputs")
    assert before.endswith("38\n")
    assert "/dev/pts/" in in_a_terminal
    assert seen == {
        "answer": "mended",
        "total": "42\n",
        "running": False,
        "resumed": "print(40 + 2)\n",
    }


@needs_clients("new")
def test_smolagents(clients):
    """It also asks pip for numpy and pillow, which the host has for matplotlib."""
    seen = clients.report(NEW_PYTHON, SCRIPTS / "with_smolagents.py", INDEX)
    assert "total is 42" in seen.pop("output")
    assert "ZeroDivisionError" in seen.pop("error")
    assert seen == {"answer": {"total": 42}, "total": "42", "running": False}


@needs_clients("new")
def test_langchains_deep_agents(clients):
    seen = clients.report(NEW_PYTHON, SCRIPTS / "with_langchain.py")
    outputs = seen.pop("outputs")
    assert seen == {"answer": "mended", "files": ["print(40 + 2)\n", "42\n"]}
    assert "print(40 + 2)" in outputs["read_file"]
    assert [name for name in ("ls", "glob", "grep") if "total.py" not in outputs[name]] == []
    assert outputs["execute"].startswith("42\n")
    assert "exit code 3" in outputs["execute"]
