"""Points E2B's SDKs at a server on loopback, so that none can turn to its vendor's hosts."""

import os

import e2b

KEY = "e2b_0123abcd"


def aim(monkeypatch, server, key=KEY):
    for name in [name for name in os.environ if name.startswith("E2B_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("E2B_API_URL", server.url)
    monkeypatch.setenv("E2B_SANDBOX_URL", server.url)
    monkeypatch.setenv("E2B_DOMAIN", "localhost")  # for any address that those two do not set
    monkeypatch.setenv("E2B_API_KEY", key)
    monkeypatch.setenv("no_proxy", "*")
    config = e2b.ConnectionConfig()
    assert config.api_url == config.get_sandbox_url("id", "e2b.app") == server.url
