"""E2B's /files: downloads and uploads of any size, with a token or a signed address."""

import base64
import hashlib
import hmac
import posixpath
import time
from collections.abc import AsyncIterator, Iterable

from sandbin._errors import BadRequest
from sandbin.api.compat.e2b import wire
from sandbin.api.compat.e2b.bodies import Multipart, gunzip
from sandbin.api.compat.e2b.entries import METADATA_PREFIX, as_text
from sandbin.api.compat.e2b.guest import Guest, User
from sandbin.api.compat.e2b.sandbox import Sandbox
from sandbin.api.replies import download_reply, reply
from sandbin.http.messages import HttpError, Request, Response
from sandbin.model.wire import Json
from sandbin.workspace.uploads import UploadTarget

_METADATA_HEADER = "x-metadata-"


def find_signer(request: Request, sandboxes: Iterable[Sandbox]) -> Sandbox:
    """A signed address does not name its sandbox, so each one's token is tried."""
    query = wire.read_query(request)
    action, expiry = (
        "write" if request.method == "POST" else "read",
        query.get("signature_expiration"),
    )
    before = f"{query.get('path', '')}:{action}:{query.get('username', '')}:"
    start = hashlib.sha256(before.encode(errors="surrogateescape"))
    after = f":{wire.read_whole('signature_expiration', expiry)}" if expiry else ""
    given = query["signature"].encode(errors="replace")
    for sandbox in sandboxes:
        (digest := start.copy()).update(f"{sandbox.access_token}{after}".encode())
        if hmac.compare_digest(given, b"v1_" + base64.b64encode(digest.digest()).rstrip(b"=")):
            if expiry and int(expiry) < time.time():
                raise HttpError(401, "signature is already expired")
            return sandbox
    raise HttpError(401, "invalid signature")


async def download(request: Request, guest: Guest, user: User) -> Response:
    path = user.path(wire.read_query(request).get("path", ""))
    return await download_reply(guest.files(user).run("read", path, 0, 1 << 62))


async def _write(
    request: Request, guest: Guest, user: User, name: str, pieces: AsyncIterator[bytes]
) -> Json:
    path, files = user.path(name), guest.files(user)
    async with (uploads := guest.service.uploads).turns[guest.tenant.name]:
        with await uploads.collect(UploadTarget.of(guest.row), pieces) as content:
            await guest.create(user, path, "touch", lambda: files.write(path, content, None))
    metadata = {
        header.removeprefix(_METADATA_HEADER): value
        for header, value in request.headers.items()
        if header.startswith(_METADATA_HEADER)
    }
    [(_, old)] = await files.describe_with_xattrs("stat", path)
    stale = dict.fromkeys(key for key in old if key.startswith(METADATA_PREFIX))
    if changes := stale | {METADATA_PREFIX + key: value for key, value in metadata.items()}:
        await files.change_xattrs(path, changes)
    path = as_text(path)
    written = {"name": posixpath.basename(path), "path": path, "type": "file"}
    return written | ({"metadata": metadata} if metadata else {})


async def upload(request: Request, guest: Guest, user: User) -> Response:
    assert request.pieces
    pieces = gunzip(request.pieces) if request.lists("content-encoding", "gzip") else request.pieces
    path, kind = wire.read_query(request).get("path"), request.headers.get("content-type", "")
    if not kind.lower().startswith("multipart/"):
        if not path:
            raise BadRequest("the query has no path")
        return reply(200, [await _write(request, guest, user, path, pieces)])
    form, written = Multipart(kind, pieces), list[Json]()
    while (name := await form.next_file()) is not None:
        if path and written:
            raise BadRequest("the query has a path, so the form may have only one file")
        if not (path or name):
            raise BadRequest("the file has no name, and the query has no path")
        written.append(await _write(request, guest, user, path or name, form.content()))
    return reply(200, written)
