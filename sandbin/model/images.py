"""Images' names, and the data that operations on images return."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from sandbin._errors import BadRequest
from sandbin._units import quote

OPERATOR_NAME = "default"  # the tenant that the operator acts as
DOCKER_HUB = "docker.io"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    r"(?:(?P<registry>localhost(?::\d+)?|[a-z0-9-]+(?:\.[a-z0-9-]+)+(?::\d+)?|[a-z0-9-]+:\d+"
    r"|\[[0-9a-f:]+\](?::\d+)?)/)?"
    rf"(?P<repository>{_PART}(?:/{_PART})*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII | re.IGNORECASE,
)


class Reference(NamedTuple):
    """An image's name, taken apart."""

    registry: str
    repository: str
    tag: str | None
    digest: str | None

    def __str__(self) -> str:
        """The short form, under which the image is stored."""
        name = f"{self.registry}/{self.repository}"
        if self.registry == DOCKER_HUB:
            name = re.sub(r"^library/(?=[^/]+$)", "", self.repository)
        return f"{name}@{self.digest}" if self.digest else f"{name}:{self.tag}"


def read_reference(label: str, value: object) -> Reference:
    """Parses a name as Docker does: `debian` is `docker.io/library/debian:latest`."""
    text = value.strip() if isinstance(value, str) else ""
    if len(text) > 400 or not (found := _REFERENCE.fullmatch(text)):
        wanted = "python:3.12, ghcr.io/owner/name:tag or name@sha256:DIGEST"
        raise BadRequest(f"{label} is {quote(value)}; write it like {wanted}")
    registry, repository = (found["registry"] or DOCKER_HUB).lower(), found["repository"].lower()
    if registry in (DOCKER_HUB, "index.docker.io", "registry-1.docker.io"):
        registry, repository = DOCKER_HUB, "library/" * ("/" not in repository) + repository
    digest = found["digest"] and found["digest"].lower()
    return Reference(registry, repository, found["tag"] or "latest", digest)


def read_image_name(label: str, value: object) -> str:
    return str(read_reference(label, value))


class ImageName(NamedTuple):
    """An image as a tenant names it: its own, or else one that the operator shares."""

    tenant: str  # empty for a caller who is no tenant
    name: str


@dataclass(frozen=True, kw_only=True, slots=True)
class ImageInfo:
    """A stored image."""

    name: str
    """Its name, with its tag."""
    id: str
    """The digest of its configuration, which covers its files too."""
    bytes: int
    """The size of its layers as they are stored."""
    layers: list[str]
    """The digests of its layers, from the bottom up."""
    env: dict[str, str]
    """The variables that programs on it get."""
    user: str
    """Who a workspace's commands run as by default."""
    working_dir: str
    """The folder that its author meant commands to start in. Pass it as `cwd` to do so."""
    created_at: int
    """When it got this name here, in milliseconds since 1970."""
    shared: bool
    """Whether it is the operator's, and offered to every caller."""
    trusted: bool
    """Whether the operator vouches for it, so that its Python may serve as a template."""


@dataclass(frozen=True, kw_only=True, slots=True)
class ImageProgress:
    """News of a pull, an import or a build."""

    step: str
    """What is being done now."""
    done_bytes: int
    """How much of that step is done."""
    total_bytes: int
    """How much it has in all, or 0 if that is not known."""
    log: str
    """What a build has printed since the last news."""
