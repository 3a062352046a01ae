"""The operations on images. Each docstring is the operation's summary in OpenAPI."""

from collections.abc import Mapping
from typing import Annotated

from sandbin._errors import BadRequest
from sandbin.model.images import ImageInfo
from sandbin.model.operations import (
    A,
    Endpoint,
    Environment,
    Flag,
    ImageReference,
    LimitFields,
    Operation,
    Whole,
    by_name,
)
from sandbin.model.operations.workspaces import Name, Received
from sandbin.model.schema import Check, Fields
from sandbin.model.values import check_object, read_prose
from sandbin.model.workspaces import Policy

_ONE = "/images/{name}"
_JOB = "/images/_jobs/{id}"


def _read_logins(label: str, value: object) -> object:
    """No error quotes a value, which is a secret."""
    for login in check_object(label, value).values():
        if not isinstance(login, dict) or not all(isinstance(it, str) for it in login.values()):
            raise BadRequest(f"{label} must map each registry to its username and password")
    return value


_Logins = Annotated[
    Mapping[str, Mapping[str, str]],
    Check(_read_logins, description="By registry: username and password, or identityToken"),
]


class ImageJob(Fields):
    id: str
    step: str
    done_bytes: int
    total_bytes: int
    log: str
    next: int
    image: ImageInfo | None


class MakesImage(Operation[ImageJob]):
    name: ImageReference
    wait: Flag = False


class ReadsRegistries(Fields):
    logins: _Logins | None = None
    insecure: Annotated[bool, Check(description="Allow plain HTTP")] = False


class PullImage(MakesImage, ReadsRegistries):
    """Start to get an image from its registry"""

    endpoint = Endpoint("pull_image", "POST", "/images/_pull", 202)


class UploadForImage(Operation[Received]):
    """Send an archive to import, or a build's files, in one piece or more"""

    endpoint = Endpoint("upload_for_image", "PUT", "/images/_upload")
    upload: str | None = None
    more: Flag = False


class ImportImage(MakesImage):
    """Start to make an image of an uploaded archive"""

    endpoint = Endpoint("import_image", "POST", "/images/_import", 202)
    upload: str


class BuildImage(MakesImage, ReadsRegistries):
    """Start to build a Dockerfile"""

    endpoint = Endpoint("build_image", "POST", "/images/_build", 202)
    dockerfile: Annotated[str, Check(read_prose, description="Its text")]
    upload: str | None = None
    args: Environment | None = None
    target: str | None = None
    policy: Policy | None = None
    limits: LimitFields | None = None
    cache: bool = True


class SaveImage(MakesImage):
    """Start to make an image of a workspace's root"""

    endpoint = Endpoint("save_image", "POST", "/images/_save", 202)
    workspace: Name
    commit: Whole | None = None


class OnImageJob(Operation[A]):
    id: str


class GetImageJob(OnImageJob[ImageJob]):
    """Wait for news of a job. If it failed, this has its error"""

    endpoint = Endpoint("image_job", "GET", _JOB, is_repeatable=True)
    after: Whole = 0


class CancelImageJob(OnImageJob[None]):
    """Cancel a job, and wait for its end"""

    endpoint = Endpoint("cancel_image_job", "DELETE", _JOB)


class PruneImages(Operation[int]):
    """Erase the cached steps of builds"""

    endpoint = Endpoint("prune_images", "POST", "/images/_prune", key="removed")


class ListImages(Operation[list[ImageInfo]]):
    """List images"""

    endpoint = Endpoint("list_images", "GET", "/images", key="images")


class OnImage(Operation[A]):
    name: ImageReference


class GetImage(OnImage[ImageInfo]):
    """See an image"""

    endpoint = Endpoint("get_image", "GET", _ONE)


class UpdateImage(OnImage[ImageInfo]):
    """Share an image with every caller, or trust it"""

    endpoint = Endpoint("update_image", "PATCH", _ONE)
    shared: bool | None = None
    trusted: bool | None = None


class RemoveImage(OnImage[str]):
    """Remove an image's name, and its content unless a workspace uses that"""

    endpoint = Endpoint("remove_image", "DELETE", _ONE, key="removed")


class ExportImage(OnImage[bytes]):
    """Get an image as a tar of an OCI layout"""

    endpoint = Endpoint("export_image", "GET", f"{_ONE}/archive")


IMAGE_OPERATIONS = by_name(globals())
