"""Reads registries' logins from Docker's config file, and from the helpers that it names."""

import base64
import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from sandbin._errors import BadRequest
from sandbin.model.images import DOCKER_HUB
from sandbin.model.wire import Json


def _registry(key: str) -> str:
    host = key.lower().rpartition("://")[2].partition("/")[0]
    return DOCKER_HUB if host in ("index.docker.io", "registry-1.docker.io") else host


def _ask_helper(helper: str, key: str) -> dict[str, str]:
    """A helper that is missing or knows no login gives none, since most pulls need none."""
    try:
        command = [f"docker-credential-{helper}", "get"]
        answer = subprocess.run(
            command, input=key.encode(), capture_output=True, timeout=60, check=True
        )
        found = json.loads(answer.stdout)
    except (OSError, subprocess.SubprocessError, ValueError):
        return {}
    if found["Username"] == "<token>":
        return {"identityToken": found["Secret"]}
    return {"username": found["Username"], "password": found["Secret"]}


def _read_entry(entry: Json) -> dict[str, str]:
    if entry.get("identitytoken"):
        return {"identityToken": entry["identitytoken"]}
    user, _, password = base64.b64decode(entry.get("auth", "")).decode().partition(":")
    user, password = user or entry.get("username", ""), password or entry.get("password", "")
    return {"username": user, "password": password} if user and password else {}


def find_logins(is_wanted: Callable[[str], bool]) -> dict[str, dict[str, str]]:
    """Returns the logins of the wanted registries. It blocks."""
    path = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"), "config.json")
    logins = {}
    try:
        config = json.loads(path.read_bytes().strip() or b"{}")
        entries, helpers = config.get("auths") or {}, config.get("credHelpers") or {}
        for key in (*entries, *helpers):
            if is_wanted(registry := _registry(key)):
                helper = helpers.get(key) or config.get("credsStore")
                if login := (helper and _ask_helper(helper, key)) or _read_entry(
                    entries.get(key, {})
                ):
                    logins[registry] = login
    except FileNotFoundError:
        pass
    except OSError as error:
        raise BadRequest(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, AttributeError, TypeError, KeyError):
        raise BadRequest(f"{path} is not a config file of Docker's") from None
    return logins
