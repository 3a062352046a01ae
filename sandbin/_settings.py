"""Defines every setting once. Flags, SANDBIN_* variables and TOML keys all derive from this."""

import ipaddress
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from sandbin._errors import SettingError
from sandbin._units import GIB, KIB, MIB, parse_bytes, parse_count, parse_milliseconds, quote

T = TypeVar("T")
Network = ipaddress.IPv4Network | ipaddress.IPv6Network
Table = Mapping[str, Any]

INLINE_BYTES = 100 * KIB  # by default, content up to this size is in the database
MAX_INLINE_BYTES = MIB  # rows of content are read hundreds at a time

# Read by the command line, not settings of the engine or the server.
_OTHER_VARIABLES = {"SANDBIN_CONFIG", "SANDBIN_SERVER", "SANDBIN_KEY"}


def parse_text(value: object) -> str:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError("text that is not empty")
    return value


def parse_switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise ValueError("true or false")
    return word in ("true", "1", "yes", "on")


def parse_words(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        return tuple(value.replace(",", " ").split())
    if not isinstance(value, list | tuple) or not all(isinstance(word, str) for word in value):
        raise ValueError("a list of words")
    return tuple(value)


def _path(value: object) -> Path:
    try:
        os.fsencode(text := parse_text(value))
    except UnicodeEncodeError:
        raise ValueError("a path that this locale can spell; try LC_ALL=C.UTF-8") from None
    return Path(os.path.abspath(os.path.expanduser(text)))


def _folders(value: object) -> tuple[Path, ...]:
    folders = tuple(map(_path, parse_words(value)))
    if not all(folder.is_dir() and folder.parts[1:2] not in ((), ("work",)) for folder in folders):
        raise ValueError("a list of folders that exist, other than / and what is below /work")
    return folders


def _between(least: int, most: int | None = None) -> Callable[[object], int]:
    def parse(value: object) -> int:
        wanted = f"from {least} to {most}" if most else f"of {least} or more"
        try:
            number = parse_count(value)
        except ValueError:
            number = -1
        if number < least or (most and number > most):
            raise ValueError(f"a whole number {wanted}")
        return number

    return parse


def _at_least_a_second(value: object) -> int:
    if (milliseconds := parse_milliseconds(value)) < 1000:
        raise ValueError("a time of at least 1s")
    return milliseconds


def _schema(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_]{0,62}", value):
        raise ValueError("up to 63 of a-z, 0-9 and _, and start with neither a digit nor pg_")
    return value


def _inline_threshold(value: object) -> int:
    if (size := parse_bytes(value)) > MAX_INLINE_BYTES:
        raise ValueError("a size of up to 1M")
    return size


def _networks(value: object) -> tuple[Network, ...]:
    try:
        return tuple(ipaddress.ip_network(word, strict=False) for word in parse_words(value))
    except ValueError:
        raise ValueError("a list of addresses or networks, such as 127.0.0.1,10.0.0.0/8") from None


def _origins(value: object) -> tuple[str, ...]:
    origins = tuple(word.lower().removesuffix("/") for word in parse_words(value))
    if not all(re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[][a-z0-9._:-]+", word) for word in origins):
        raise ValueError("a list of origins, such as https://example.com, or *")
    return origins


def _log_format(value: object) -> str:
    if (word := str(value).strip().lower()) not in ("text", "json"):
        raise ValueError("text or json")
    return word


def _id_range(value: object) -> range:
    first, _, last = str(value).partition("-")
    if not (first.isdecimal() and last.isdecimal() and 0 < int(first) < int(last) < 2**32 - 1):
        raise ValueError("a range of unused user ids, such as 40000-49999")
    return range(int(first), int(last) + 1)


def _cores(value: object) -> tuple[int, ...]:
    cores: set[int] = set()
    for word in map(str, value) if isinstance(value, list | tuple) else str(value).split(","):
        found = re.fullmatch(r"\s*([0-9]{1,4})(?:-([0-9]{1,4}))?\s*", word)
        numbers = range(int(found[1]), int(found[2] or found[1]) + 1) if found else ()
        if not numbers or numbers[-1] >= (os.cpu_count() or 1):
            raise ValueError("numbers of this host's cores, from 0, such as 2-7 or 1,3")
        cores.update(numbers)
    return tuple(sorted(cores))


def _table(value: object) -> Table:
    """Parse a TOML table, or its one-line form: `memory_bytes=256M,pids=32`, `c.enabled=false`."""
    if isinstance(value, Mapping):
        return value
    table: dict[str, Any] = {}
    for pair in value.split(",") if isinstance(value, str) else [""]:
        path, equals, text = pair.partition("=")
        if not equals:
            raise ValueError("a table, or NAME=VALUE pairs with commas between them")
        entry: Any = text.strip()
        for key in reversed(path.strip().split(".")):
            entry = {key: entry}
        table = _merge(table, entry)
    return table


def _merge(below: Table, above: Table) -> dict[str, Any]:
    merged = dict(below)
    for key, value in above.items():
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merge(merged[key], value) if both_tables else value
    return merged


def _default_cache_dir() -> Path:
    return _path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "sandbin"


def _default_processes() -> int:
    """One engine process keeps about four cores busy, so a small host needs no more."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    return 1 if cores <= 4 else min(256, -(-cores // 3))


def _setting(default: T, parse: Callable[[object], T], meaning: str, *, secret: bool = False) -> T:
    return _derived(lambda: default, parse, meaning, secret=secret)


def _derived(
    default: Callable[[], T], parse: Callable[[object], T], meaning: str, *, secret: bool = False
) -> T:
    metadata = {"parse": parse, "meaning": meaning, "secret": secret}
    return field(default_factory=default, metadata=metadata, repr=not secret)


# fmt: off
@dataclass(frozen=True, eq=False)
class EngineSettings:
    python: str | None = _setting(None, parse_text, "the guests' Python, such as a venv's")
    languages: Table = _derived(dict, _table, "changes to languages, and new ones")
    more_languages: bool = _setting(True, parse_switch, "also offer the on-demand languages that are installed")
    limits: Table = _derived(dict, _table, "default limits of a run")
    pool_size: int = _setting(2, _between(0, 1024), "sandboxes kept parked for each language; 0 turns the pool off")
    pool_memory_bytes: int = _setting(256 * MIB, parse_bytes, "memory that parked sandboxes may hold")
    memory_budget_bytes: int | None = _setting(None, parse_bytes, "memory for all sandboxes together")
    cache_dir: Path = _derived(_default_cache_dir, _path, "folder for compiled programs")
    cache_bytes: int = _setting(512 * MIB, parse_bytes, "size of the compile cache; 0 turns it off")
    cache_per_key: bool = _setting(False, parse_switch, "keep each caller's compiled programs apart")
    cgroup: str | None = _setting(None, parse_text, "a delegated cgroup to nest in")
    guest_uids: range | None = _setting(None, _id_range, "host user ids for guests, when root")
    tracing: bool = _setting(False, parse_switch, "let a run trace its own processes, as debuggers and leak checks do")
    case_cores: tuple[int, ...] = _setting((), _cores, "cores to keep for test cases, one for each case, such as 2-7")
    rlimit_only: bool = _setting(False, parse_switch, "run with weaker limits where the host has no cgroup")
    data_dir: Path = _derived(lambda: _path("data"), _path, "folder for permalinks, keys, workspaces and images")
    database: str | None = _setting(None, parse_text, "postgresql://… or memory, in place of SQLite in data_dir")
    schema: str = _setting("sandbin", _schema, "the PostgreSQL schema that holds the tables")
    blobs: str | None = _setting(None, parse_text, "s3://bucket/prefix or a folder, for large files")
    image_cache_bytes: int = _setting(64 * GIB, parse_bytes, "size of the cache of unpacked layers")
    problem_cache_bytes: int = _setting(16 * GIB, parse_bytes, "size of the cache of stored problems' large tests")


@dataclass(frozen=True, eq=False)
class WorkspaceSettings(EngineSettings):
    image_bytes: int = _setting(32 * GIB, parse_bytes, "the most that an image may unpack to, and that a tenant's images may store")
    problem_bytes: int = _setting(16 * GIB, parse_bytes, "the most that a problem may unpack to, and that a tenant's problems may store")
    inline_threshold_bytes: int = _setting(INLINE_BYTES, _inline_threshold, "files above this size go to the blob store")
    workspace_limits: Table = _derived(dict, _table, "default limits of a command or a session")
    workspace_ceilings: Table = _derived(dict, _table, "the most that a tenant may ask for")
    workspace_bytes: int = _setting(4 * GIB, parse_bytes, "a workspace's default quota, and the most for a tenant")
    workspace_setup: Table = _derived(dict, _table, "the command that makes each new workspace's first state")
    workspace_tools: tuple[Path, ...] = _setting((), _folders, "folders of more programs, such as agents' CLIs, for workspaces to see")
    workspace_tracing: bool = _setting(True, parse_switch, "let commands and sessions trace their own processes")
    workspace_concurrency: int = _derived(lambda: max(4, os.cpu_count() or 1), _between(1), "commands in progress at once")
    workspace_memory_bytes: int | None = _setting(None, parse_bytes, "the share of the memory budget for commands and sessions")
    max_workspaces: int = _setting(1000, _between(1), "workspaces that one tenant may have")
    max_session_ms: int = _setting(86_400_000, parse_milliseconds, "the longest timeout of a session")
    lease_ms: int = _setting(30_000, parse_milliseconds, "how long a silent process keeps its workspaces")
    checkout_bytes: int = _setting(16 * GIB, parse_bytes, "size of the cache of checked-out workspaces")
    services: Table = _derived(dict, _table, "more services that a policy may name")
    egress_private: tuple[Network, ...] = _setting((), _networks, "private addresses that a policy may reach")
    egress_routes: tuple[str, ...] = _setting((), parse_words, "HOST:PORT=ADDRESS:PORT pairs, in place of DNS")
    egress_ca: Path | None = _setting(None, _path, "more certificate authorities, for the proxy and guests")
    preview_url: str | None = _setting(None, parse_text, "address of sessions' ports, such as https://*.example.net")
    preview_port: int = _setting(8081, _between(1, 65535), "port to listen on for preview_url")


@dataclass(frozen=True, eq=False)
class Settings(WorkspaceSettings):
    host: str = _setting("127.0.0.1", parse_text, "address to listen on")
    port: int = _setting(8080, _between(0, 65535), "port for HTTP and WebSocket; 0 takes a free one")
    private: bool = _setting(False, parse_switch, "for callers that you trust: no quotas, a long queue, and the whole host")
    tls_cert: Path | None = _setting(None, _path, "certificate chain in PEM; with it, the port speaks TLS")
    tls_key: Path | None = _setting(None, _path, "its private key in PEM, unless that is in the same file")
    log_format: str = _setting("text", _log_format, "text or json")
    log_runs: bool = _setting(True, parse_switch, "log a line for each run")
    ceilings: Table = _derived(dict, _table, "the most that a request may ask for")
    processes: int = _derived(_default_processes, _between(1, 256), "the most engine processes that serve or batch may use")
    min_processes: int = _setting(1, _between(1, 256), "engine processes that stay when there is no demand")
    max_concurrency: int = _derived(lambda: max(4, os.cpu_count() or 1), _between(1), "runs in progress at once")
    max_queue_length: int = _setting(64, _between(0), "runs that may wait")
    max_queue_bytes: int | None = _setting(None, parse_bytes, "code, files and input of the runs that wait")
    max_per_key: int = _setting(8, _between(1), "runs that one key may have waiting or running")
    max_cases: int = _setting(500, _between(1), "cases in one run")
    max_cases_ms: int = _setting(120_000, parse_milliseconds, "time for a run's cases together")
    anonymous_per_hour: int = _setting(20, _between(0), "runs an hour for each address; 0 lifts the quota")
    key_per_hour: int = _setting(200, _between(0), "runs an hour for each issued key; 0 lifts the quota")
    new_keys_per_hour: int = _setting(5, _between(0), "keys an hour for each address; 0 lifts the quota")
    issue_keys: bool = _setting(True, parse_switch, "let anyone get a key with POST /keys")
    require_key: bool = _setting(False, parse_switch, "refuse runs without an issued key")
    token: str | None = _setting(None, parse_text, "the operator's bearer token", secret=True)
    trusted_proxies: tuple[Network, ...] = _setting((), _networks, "proxies whose X-Forwarded-For counts")
    allowed_origins: tuple[str, ...] = _setting((), _origins, "other sites whose pages may call this server")
    allowed_hosts: tuple[str, ...] = _setting((), parse_words, "names that the Host header may hold, beside loopback's")
    e2b_template: str | None = _setting(None, parse_text, "the image of E2B's default templates, in place of the host's software")
    e2b_domain: str | None = _setting(None, parse_text, "the domain whose subdomains lead to this port, for E2B's get_host")
    max_connections: int = _setting(4096, _between(1), "connections in all")
    max_connections_per_address: int = _setting(256, _between(1), "connections from one address")
    max_buffered_bytes: int = _setting(256 * MIB, parse_bytes, "memory for half-sent requests and unread answers")
    callback_hosts: tuple[str, ...] = _setting((), parse_words, "hosts that a Judge0 callback_url may name")
    piston_any_version: bool = _setting(False, parse_switch, "run Piston requests whatever version they name")
    metrics_user: str | None = _setting(None, parse_text, "user name for the metrics routes")
    metrics_pass: str | None = _setting(None, parse_text, "password for the metrics routes", secret=True)
    max_body_bytes: int = _setting(8 * MIB, parse_bytes, "largest request body")
    request_timeout_ms: int = _setting(30_000, parse_milliseconds, "time for a request to arrive whole")
    permalink_lifetime_ms: int = _setting(30 * 86_400_000, parse_milliseconds, "how long a permalink lives")
    permalink_bytes: int = _setting(GIB, parse_bytes, "size of the permalink folder")
    redis: str | None = _setting(None, parse_text, "redis://…, to be part of a cluster")
    worker_timeout_ms: int = _setting(10_000, _at_least_a_second, "how long a silent worker keeps its runs")
    agent_concurrency: int = _setting(4, _between(1), "agents' turns in progress at once")
    max_agent_depth: int = _setting(2, _between(0, 8), "how deep agent sessions may delegate")
    connection_key: str | None = _setting(None, parse_text, "what connections are encrypted with", secret=True)
    grace_ms: int = _setting(10_000, parse_milliseconds, "time that runs get to finish after SIGTERM")
# fmt: on


class _EngineKeywords(TypedDict, total=False):
    python: str | os.PathLike[str] | None
    """The Python interpreter that runs programs, such as a venv's. Defaults to the system's."""
    languages: Table | str | None
    """Changes to the built-in languages, and new languages, by name."""
    more_languages: bool | None
    """Also offer the built-in on-demand languages, such as Kotlin, that are installed."""
    limits: Table | str | None
    """The default limits of a run."""
    pool_size: int | None
    """How many sandboxes to keep ready for each language. 0 turns the pool off."""
    pool_memory_bytes: int | str | None
    """How much memory the sandboxes in the pool may hold."""
    memory_budget_bytes: int | str | None
    """The memory for all sandboxes together. A run waits until its limit fits."""
    cache_dir: str | os.PathLike[str] | None
    """The folder for compiled programs."""
    cache_bytes: int | str | None
    """The size of the compile cache. 0 turns it off."""
    cache_per_key: bool | None
    """Whether to keep each caller's compiled programs apart."""
    cgroup: str | None
    """A delegated cgroup to nest in. Defaults to the one that sandbin starts in."""
    guest_uids: str | None
    """The host user ids for programs when sandbin is root, such as "40000-49999"."""
    tracing: bool | None
    """Whether a run may trace its own processes, as debuggers and leak checks do."""
    rlimit_only: bool | None
    """Whether to run with weaker limits where the host has no cgroup."""
    database: str | None
    """A `postgresql://` URL, or "memory", to use instead of SQLite in `data_dir`."""
    schema: str | None
    """The PostgreSQL schema that holds the tables."""
    blobs: str | os.PathLike[str] | None
    """Where large files are stored: `s3://bucket/prefix` or a folder."""
    problem_cache_bytes: int | str | None
    """The size of the cache of stored problems' large tests."""
    case_cores: str | Sequence[int] | None
    """Cores to keep for test cases, such as "2-7". Each case then has one to itself."""
    image_cache_bytes: int | str | None
    """The size of the cache of unpacked layers."""


class RunnerKeywords(_EngineKeywords, total=False):
    """The settings that `Runner` takes as keywords. They mirror `EngineSettings`.

    Sizes are bytes, or text such as "256M". Times are milliseconds, or text such as "2s". None is
    the same as leaving the keyword out.
    """

    data_dir: str | os.PathLike[str] | None
    """The folder that holds the images."""


class WorkspacesKeywords(_EngineKeywords, total=False):
    """The settings that `Workspaces` takes as keywords.

    They mirror `WorkspaceSettings`, except `data_dir`, which is a parameter of its own.
    """

    problem_bytes: int | str | None
    """The most that a problem may unpack to, and that a tenant's problems may store."""
    image_bytes: int | str | None
    """The most that one image may unpack to, and that a tenant's images may store together."""
    inline_threshold_bytes: int | str | None
    """New files above this size go to the blob store, and the others to the database."""
    workspace_limits: Table | str | None
    """The default limits of a command or a session."""
    workspace_ceilings: Table | str | None
    """The highest limits that a tenant may ask for."""
    workspace_bytes: int | str | None
    """A workspace's default quota, and the highest that a tenant may ask for."""
    workspace_setup: Table | str | None
    """The command that creates each new workspace's first files."""
    workspace_tools: Sequence[str] | str | None
    """Folders of extra programs, such as agents' CLIs, that workspaces can see."""
    workspace_tracing: bool | None
    """Whether commands and sessions may trace their own processes."""
    workspace_concurrency: int | None
    """How many commands may run at once."""
    workspace_memory_bytes: int | str | None
    """The part of the memory budget that commands and sessions may use."""
    max_workspaces: int | None
    """How many workspaces one tenant may have."""
    max_session_ms: int | str | None
    """The longest timeout that a session may have."""
    lease_ms: int | str | None
    """How long a process that has stopped responding keeps its workspaces."""
    checkout_bytes: int | str | None
    """The size of the cache of checked-out workspaces."""
    services: Table | str | None
    """Extra services that a network policy may name."""
    egress_private: Sequence[str] | str | None
    """Private addresses or networks that a network policy may reach."""
    egress_routes: Sequence[str] | str | None
    """`HOST:PORT=ADDRESS:PORT` pairs that the proxy uses instead of DNS."""
    egress_ca: str | os.PathLike[str] | None
    """Extra certificate authorities for the proxy and sandboxed programs to trust."""
    preview_url: str | None
    """The public address of sessions' ports, such as `https://*.example.net`."""
    preview_port: int | None
    """The port to listen on for `preview_url`."""


# The defaults of a private server. An explicit setting still overrides them.
_PRIVATE_DEFAULTS: Table = {
    "anonymous_per_hour": 0,
    "key_per_hour": 0,
    "max_queue_length": 8192,
    "max_queue_bytes": 2 * GIB,
    "max_per_key": 16_384,
    "max_connections": 16_384,
    "max_connections_per_address": 16_384,
    "max_body_bytes": 256 * MIB,  # 64 MiB of input, which grows when encoded as JSON or base64
    "max_buffered_bytes": 4 * GIB,
    "request_timeout_ms": 300_000,
    "max_cases": 5000,
    "max_cases_ms": 3_600_000,
    "piston_any_version": True,
    "tracing": True,
    "limits": {
        "output_bytes": 64 * MIB,
        "collect_bytes": 64 * MIB,
        "file_size_bytes": 256 * MIB,
        "tmpfs_bytes": 256 * MIB,
        "open_files": 1024,
        "pids": 512,
    },
}
# A private server has no quotas, so setting a token must also lock out callers who lack it.
_PRIVATE_WITH_TOKEN: Table = {"require_key": True, "issue_keys": False}

FIELDS = {setting.name: setting for setting in fields(Settings)}
# The keys of a language's table that give its numbers in peers' protocols.
PEER_ID_KEYS = ("judge0_ids",)
ENGINE_NAMES = tuple(setting.name for setting in fields(EngineSettings))
WORKSPACE_NAMES = tuple(setting.name for setting in fields(WorkspaceSettings))


def suggest(name: str, known: Iterable[str]) -> str:
    import difflib  # only on an error, since it is slow to import

    close = difflib.get_close_matches(name[:100], list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


def parse_named(label: str, value: object, parse: Callable[[object], T]) -> T:
    try:
        return parse(value)
    except ValueError as wanted:
        raise SettingError(f"{label} is {quote(value)}; it must be {wanted}") from None


def _parse_layer(values: Table, label: Callable[[str], str]) -> dict[str, Any]:
    parsed = {}
    for name, value in values.items():
        if name not in FIELDS:
            raise SettingError(f"{label(name)} is not a setting{suggest(name, FIELDS)}")
        if value is not None:
            metadata = FIELDS[name].metadata
            if metadata["secret"] and not isinstance(value, str):
                raise SettingError(f"{label(name)} must be text")
            parsed[name] = parse_named(label(name), value, metadata["parse"])
    return parsed


def _from_file(path: str) -> dict[str, Any]:
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingError(f"cannot read the config file {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise SettingError(f"{path} is not TOML in UTF-8: {error}") from None
    except ValueError:
        raise SettingError(f"{path} has a number with too many digits") from None
    except RecursionError:
        raise SettingError(f"{path} is nested too deeply") from None
    named = {name.lower().replace("-", "_"): value for name, value in table.items()}
    return _parse_layer(named, lambda name: f"{name} in {path}")


def _from_environment(environment: Mapping[str, str], serving: bool) -> dict[str, Any]:
    port = environment.get("PORT") if serving else None
    values = {
        name.removeprefix("SANDBIN_").lower(): value or None
        for name, value in environment.items()
        if name.startswith("SANDBIN_") and name not in _OTHER_VARIABLES
    }
    return _parse_layer({"port": port or None}, lambda _: "PORT") | _parse_layer(
        values, lambda name: f"SANDBIN_{name.upper()}"
    )


def load_settings(
    given: Table,
    *,
    label: Callable[[str], str] = str,
    config: str | None = None,
    environment: Mapping[str, str] = os.environ,
    serving: bool = False,
) -> Settings:
    """Merge the settings: `given` overrides the environment, which overrides the config file."""
    config = config or environment.get("SANDBIN_CONFIG")
    values = _from_file(config) if config else {}
    values = _merge(values, _from_environment(environment, serving))
    values = _merge(values, _parse_layer(given, label))
    if serving and values.get("private"):
        values = _merge(
            {**_PRIVATE_DEFAULTS, **(_PRIVATE_WITH_TOKEN if "token" in values else {})}, values
        )
    settings = Settings(**values)
    if serving and (settings.metrics_user is None) != (settings.metrics_pass is None):
        raise SettingError("set both SANDBIN_METRICS_USER and SANDBIN_METRICS_PASS, or neither")
    if settings.min_processes > settings.processes:
        counts = f"min_processes is {settings.min_processes}, and processes is {settings.processes}"
        raise SettingError(f"{counts}; raise processes too")
    if serving and settings.tls_key and not settings.tls_cert:
        raise SettingError("tls_key is set, but tls_cert is not")
    return settings
