"""Turns an image name, a Dockerfile or a compose file into the sandboxes that a sample needs."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from inspect_ai.util import (
    ComposeBuild,
    ComposeConfig,
    ComposeService,
    SandboxEnvironmentConfigType,
    is_dockerfile,
    parse_compose_yaml,
)

from sandbin._errors import BadRequest

_SUPPORTED = {
    "image",
    "build",
    "command",
    "environment",
    "working_dir",
    "user",
    "mem_limit",
    "cpus",
    "network_mode",
}
# These only help Docker to keep a container up and stop it, which a session needs no help with.
_IGNORED = {"init", "tty", "stdin_open", "stop_grace_period"}
_IDLE_COMMANDS = (["tail", "-f", "/dev/null"], ["sleep", "infinity"])
_VARIABLE = re.compile(r"\$[$\w{]+}?")


@dataclass(frozen=True, kw_only=True)
class Build:
    """An image to build."""

    folder: Path
    dockerfile: Path
    cache: bool = True


@dataclass(frozen=True, kw_only=True)
class Service:
    """One of a sample's sandboxes. With no image, it has the host's software."""

    image: str | None = None
    build: Build | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    working_dir: str | None = None
    user: str | None = None
    limits: Mapping[str, int | str | None] = field(default_factory=dict)
    has_network: bool = False


def read_services(config: SandboxEnvironmentConfigType | None) -> dict[str, Service]:
    """Return the services that `config` describes, by name, with the default one first.

    Raises:
        BadRequest: It asks for something that sandbin cannot do.
        FileNotFoundError: It names a compose file that does not exist.
    """
    if config is None:
        return {"default": Service()}
    if isinstance(config, ComposeConfig):
        return _read_compose(config, Path.cwd())
    if not isinstance(config, str):
        raise BadRequest(
            f"the sandbox's config is a {type(config).__name__}; "
            "give an image's name, a Dockerfile or a compose file"
        )
    path = Path(config).absolute()
    if path.suffix in (".yaml", ".yml"):
        return _read_compose(parse_compose_yaml(config), path.parent)
    if is_dockerfile(config) or path.is_file():
        return {"default": Service(build=Build(folder=path.parent, dockerfile=path))}
    return {"default": Service(image=config)}


def _read_compose(compose: ComposeConfig, folder: Path) -> dict[str, Service]:
    _refuse_other_keys("", compose, {"services"})
    marked = [name for name, service in compose.services.items() if service.x_default]
    if (default := marked[0] if marked else "default") not in compose.services:
        raise BadRequest("no service is the default; name one `default`, or give it x-default")
    services = {
        name: _read_service(f"services.{name}", compose.services[name], folder)
        for name in dict.fromkeys([default, *compose.services])
    }
    for name, service in services.items():
        if service.has_network and len(services) > 1:
            raise BadRequest(
                f"services.{name} shares a network with the other services, but sandbin's "
                "sandboxes cannot reach each other; give each `network_mode: none`"
            )
    return services


def _read_service(label: str, service: ComposeService, folder: Path) -> Service:
    _refuse_other_keys(f"{label}.", service, _SUPPORTED | _IGNORED)
    for key in sorted(_SUPPORTED):
        if variable := _VARIABLE.search(str(getattr(service, key))):
            raise BadRequest(
                f"{label}.{key} has {variable[0]}, and sandbin does not substitute variables; "
                "write the value itself"
            )
    if not (service.image or service.build):
        raise BadRequest(f"{label} needs an image or a build")
    command = shlex.split(service.command) if isinstance(service.command, str) else service.command
    if command and command not in _IDLE_COMMANDS:
        raise BadRequest(
            f"{label}.command is {shlex.join(command)!r}, and sandbin runs no main process; "
            "start it in the background from the sample's setup script"
        )
    if service.network_mode not in (None, "bridge", "none"):
        raise BadRequest(f"{label}.network_mode is {service.network_mode!r}; use none or bridge")
    cpu_percent = round(service.cpus * 100) if service.cpus else None
    return Service(
        image=service.image,
        build=_read_build(f"{label}.build", service.build, folder) if service.build else None,
        env=_read_environment(service.environment or {}),
        working_dir=service.working_dir,
        user=service.user,
        limits={"memory_bytes": service.mem_limit, "cpu_percent": cpu_percent},
        has_network=service.network_mode != "none",
    )


def _read_build(label: str, build: ComposeBuild | str, folder: Path) -> Build:
    build = ComposeBuild(context=build) if isinstance(build, str) else build
    _refuse_other_keys(f"{label}.", build, {"context", "dockerfile", "no_cache"})
    folder /= build.context or "."
    dockerfile = folder / (build.dockerfile or "Dockerfile")
    return Build(folder=folder, dockerfile=dockerfile, cache=not build.no_cache)


def _read_environment(written: list[str] | dict[str, str | None]) -> dict[str, str]:
    if isinstance(written, list):
        parts = (line.partition("=") for line in written)
        written = {name: value if equals else None for name, equals, value in parts}
    # In a compose file, a name with no value passes the caller's own variable on.
    values = {name: os.environ.get(name) if it is None else it for name, it in written.items()}
    return {name: value for name, value in values.items() if value is not None}


def _refuse_other_keys(
    prefix: str, section: ComposeConfig | ComposeService | ComposeBuild, known: set[str]
) -> None:
    given = section.model_dump(by_alias=True, exclude_none=True)
    if others := [prefix + key for key in given if key not in known and not key.startswith("x-")]:
        raise BadRequest(
            f"sandbin does not support {', '.join(others)} in a compose file; "
            "remove it, or use another sandbox for this task"
        )
