"""What is stored of a sandbox or a snapshot, in its workspace's metadata under the key `e2b`."""

import base64
import contextlib
import hashlib
from typing import Annotated, Literal

from sandbin._errors import BadRequest
from sandbin.model.schema import Fields, between, to_json
from sandbin.model.wire import Json

SANDBOX_PREFIX, SNAPSHOT_PREFIX = "e2b-", "e2b-snapshot-"
VERSION = 1


class Record(Fields):
    version: Annotated[int, between(VERSION, VERSION)]
    secret: str
    template: str
    labels: Json  # which E2B calls metadata
    started_at: int
    end_at: int
    on_timeout: Literal["kill", "pause", "stop"] = "kill"  # to stop is to pause without memory
    auto_resume: bool = False
    is_paused: bool = False
    network: Json
    allows_internet: bool | None = None
    working_dir: str | None = None  # the image's
    start_command: str | None = None
    ready_command: str | None = None
    snapshot_name: str | None = None
    snapshot_of: str | None = None

    def as_metadata(self) -> Json:
        return {"e2b": to_json(self)}


def read_record(metadata: Json) -> Record | None:
    """A tenant can write any metadata, so it is checked as a request would be."""
    with contextlib.suppress(BadRequest):
        return Record.read(metadata.get("e2b"), "e2b")
    return None


def derive(*parts: str) -> str:
    """Returns a label for a host name, from which the parts cannot be told."""
    digest = hashlib.sha256("\0".join(parts).encode(errors="replace")).digest()
    return base64.b32encode(digest[:20]).decode().lower()
