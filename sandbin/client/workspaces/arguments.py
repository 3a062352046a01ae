"""Converts Python arguments to request fields. Most bad values pass through to validation."""

import io
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from sandbin._errors import BadRequest
from sandbin._settings import suggest
from sandbin._units import parse_milliseconds, quote
from sandbin.model.events import OutputEncoding
from sandbin.model.limits import JSON_NAMES, LimitValues, read_overrides
from sandbin.model.values import check_text
from sandbin.model.wire import Json, content_to_json
from sandbin.model.workspaces import Policy

PathLike = str | os.PathLike[str]
Seconds = float | str  # seconds, or text with a unit, such as "10m"
OnText = Callable[[str], object]
Setup = Mapping[str, Any] | Literal[False] | None


class WorkspaceOptions(TypedDict, total=False):
    """The settings of one workspace."""

    metadata: Mapping[str, Any] | None
    """Your own JSON data, stored with the workspace."""
    policy: Policy | None
    """What its commands may reach on the network: "deny-all" (the default), "allow-all", or a list
    of services and domains.
    """
    ports: Sequence[int] | None
    """The ports that `Session.url` may expose. Those below 1024 need an image."""
    quota_bytes: int | str | None
    """The most that its files may total, in bytes or as text such as "1G"."""
    env: Mapping[str, str] | None
    """Variables for every command. They are stored as plain text."""
    limits: LimitValues | None
    """The default limits of its commands and sessions."""
    timeout: Seconds | None
    """The default timeout of its durable commands: seconds, or text such as "10m"."""
    keep_home: bool | None
    """Whether its home folder lasts, so that `pip install` does. On an image it always does."""


class CommandOptions(TypedDict, total=False):
    """The further keyword arguments of a command."""

    stdin: str | bytes
    """The command's input."""
    close_stdin: bool
    """Whether stdin ends after `stdin`. Defaults to True unless there is a terminal."""
    limits: LimitValues | None
    """Limits that override the defaults."""
    user: str | None
    """On an image, who it runs as: "USER" or "USER:GROUP". Defaults to the image's own."""
    output_encoding: OutputEncoding
    """Use "base64" or "escaped" to keep output that is not UTF-8 exact."""
    on_stdout: OnText | None
    """Called with each piece of stdout as it comes. Blocking code's is called on another thread."""
    on_stderr: OnText | None
    """The same, for stderr."""


def plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def known_options(given: Mapping[str, Any], options: Any) -> Json:
    """Raises TypeError for a keyword argument that the TypedDict `options` does not have."""
    for name in given.keys() - (known := options.__optional_keys__):
        raise TypeError(f"there is no argument {name!r}{suggest(name, known)}")
    return dict(given)


def milliseconds(timeout: Seconds | None) -> int | None:
    try:
        if isinstance(timeout, str) and timeout.strip()[-1:].isalpha():
            return parse_milliseconds(timeout)
        if timeout is None:
            return None
        if not isinstance(timeout, bool) and (ms := math.ceil(float(timeout) * 1000)) > 0:
            return ms
    except (ValueError, TypeError, OverflowError):
        pass
    raise BadRequest(f"timeout is {quote(timeout)}; it must be seconds above 0, or like 10m")


def limit_fields(limits: object) -> Json:
    return {
        JSON_NAMES[name]: value for name, value in read_overrides(limits or {}, "limits").items()
    }


def workspace_fields(options: WorkspaceOptions) -> Json:
    fields = known_options(options, WorkspaceOptions)
    if fields.get("limits") is not None:
        fields["limits"] = limit_fields(fields["limits"])
    return fields | {"timeout_ms": milliseconds(fields.pop("timeout", None))}


def octal_mode(mode: int | None) -> str | None:
    if mode is not None and (type(mode) is not int or not 0 <= mode <= 0o777):
        raise BadRequest(f"mode is {quote(mode)}; it must be from 0 to 0o777")
    return None if mode is None else f"{mode:03o}"


def as_file(content: str | bytes) -> io.BytesIO:
    if isinstance(content, str):
        return io.BytesIO(check_text("content", content).encode())
    if not isinstance(content, bytes | bytearray | memoryview):
        raise BadRequest("content must be a string or bytes; for a file, use upload")
    return io.BytesIO(content)


def setup_fields(setup: Setup) -> Setup:
    if isinstance(setup, Mapping) and "limits" in setup:
        return {**setup, "limits": limit_fields(setup["limits"])}
    return setup


def command_fields(
    command: str,
    args: Sequence[str],
    cwd: PathLike | None,
    env: Mapping[str, str] | None,
    timeout: Seconds | None,
    policy: Policy | None,
    options: CommandOptions,
) -> Json:
    fields = known_options(options, CommandOptions)
    fields = {name: value for name, value in fields.items() if not name.startswith("on_")}
    fields["limits"] = limit_fields(options.get("limits"))
    fields["timeout_ms"] = milliseconds(timeout)
    if isinstance(stdin := options.get("stdin"), bytes):
        fields["stdin"], fields["stdin_encoding"] = content_to_json(stdin).values()
    return fields | {"command": command, "args": args, "cwd": cwd, "env": env, "policy": policy}
