"""E2B's filesystem service: everything but a file's content."""

import asyncio
import contextlib
import posixpath
import secrets
from collections.abc import AsyncGenerator

from sandbin._errors import BadRequest, Conflict, NotFound
from sandbin._units import quote
from sandbin.api.compat.e2b import wire
from sandbin.api.compat.e2b.entries import as_text, entry_at, entry_of
from sandbin.api.compat.e2b.guest import Guest, User
from sandbin.http.messages import HttpError, Request, Response
from sandbin.model.values import check_switch, read_number
from sandbin.model.wire import Json
from sandbin.workspace.execution.session_files import Watch

_SETTLE_S = 0.02  # for the events of a change that has just been answered


async def stat(request: Request, guest: Guest, user: User) -> Response:
    path = user.path(wire.read_message(request).get("path", ""))
    return wire.rpc_reply(request, {"entry": await entry_at(guest, user, path)})


async def make_folder(request: Request, guest: Guest, user: User) -> Response:
    path = user.path(wire.read_message(request).get("path", ""))
    try:
        await guest.create(user, path, "mkdir", lambda: guest.files(user).change("mkdir", path))
    except Conflict as error:
        if error.reason == "exists" and (await entry_at(guest, user, path))["type"].endswith(
            "FILE"
        ):
            raise BadRequest(f"{quote(path)} exists, and is not a folder") from None
        raise
    return wire.rpc_reply(request, {"entry": await entry_at(guest, user, path)})


async def move(request: Request, guest: Guest, user: User) -> Response:
    message = wire.read_message(request)
    path, to = user.path(message.get("source")), user.path(message.get("destination"))
    await guest.files(user).change("move", path, to)
    return wire.rpc_reply(request, {"entry": await entry_at(guest, user, to)})


async def list_folder(request: Request, guest: Guest, user: User) -> Response:
    message = wire.read_message(request)
    path, depth = user.path(message.get("path", "")), read_number("depth", message.get("depth"))
    entries = []
    for found in await guest.files(user).describe_with_xattrs("list", path, depth or 1):
        entries.append(await entry_of(guest, user, *found))
        if not len(entries) % 256:
            await asyncio.sleep(0)
    return wire.rpc_reply(request, {"entries": entries})


async def remove(request: Request, guest: Guest, user: User) -> Response:
    path = user.path(wire.read_message(request).get("path", ""))
    if path == guest.usual_user.home and not guest.has_image:
        raise BadRequest(f"{path} cannot be removed; name something in it")
    with contextlib.suppress(NotFound):
        await guest.files(user).remove(path)
    return wire.rpc_reply(request, {})


async def _watch(request: Request, guest: Guest, user: User) -> tuple[Watch, Json]:
    """Returns a watch that has begun, and its state."""
    message = wire.read_message(request)
    path = user.path(message.get("path", ""))
    is_recursive = check_switch("recursive", message.get("recursive"))
    has_entries = check_switch("includeEntry", message.get("includeEntry"))
    watch = Watch(guest.files(user).run("watch", path, int(is_recursive)))
    try:
        await watch.wait_until_ready()
    except BaseException:
        watch.task.cancel()
        raise
    return watch, {"path": path, "user": user, "hasEntries": has_entries, "next": 0}


async def _events(guest: Guest, watch: Watch, state: Json, wait_s: float) -> list[Json]:
    events, state["next"] = await watch.read(state["next"], wait_s)
    if guest.has_ended:
        raise wire.gone()
    if not events and watch.task.done():
        raise NotFound("the watch has ended")
    described: list[Json] = []
    for event in events:
        if event.kind == "overflow":
            raise HttpError(429, "the folder changed faster than its events were read")
        name = as_text(posixpath.relpath(event.path, state["path"]))
        described.append({"name": name, "type": f"EVENT_TYPE_{event.kind.upper()}"})
        if state["hasEntries"] and event.kind not in ("remove", "rename"):
            with contextlib.suppress(NotFound):
                described[-1]["entry"] = await entry_at(guest, state["user"], event.path)
    return described


async def watch_folder(request: Request, guest: Guest, user: User) -> Response:
    watch, state = await _watch(request, guest, user)

    async def messages() -> AsyncGenerator[Json, None]:
        try:
            yield {"start": {}}
            while True:
                events = await _events(guest, watch, state, wire.QUIET_S)
                for message in [{"filesystem": event} for event in events] or [{"keepalive": {}}]:
                    yield message
        finally:
            watch.task.cancel()

    return await wire.rpc_stream(messages())


async def create_watcher(request: Request, guest: Guest, user: User) -> Response:
    watch, state = await _watch(request, guest, user)
    guest.watches[watcher_id := secrets.token_hex(8)] = watch, state
    watch.task.add_done_callback(lambda _: guest.watches.pop(watcher_id))
    return wire.rpc_reply(request, {"watcherId": watcher_id})


def _find(request: Request, guest: Guest) -> tuple[Watch, Json]:
    watcher_id = str(wire.read_message(request).get("watcherId"))
    if watcher_id not in guest.watches:
        raise NotFound(f"the watcher {quote(watcher_id)} was not found")
    return guest.watches[watcher_id]


async def watcher_events(request: Request, guest: Guest, _: User) -> Response:
    watch, state = _find(request, guest)
    await asyncio.sleep(_SETTLE_S)
    return wire.rpc_reply(request, {"events": await _events(guest, watch, state, 0)})


async def remove_watcher(request: Request, guest: Guest, _: User) -> Response:
    _find(request, guest)[0].task.cancel()
    return wire.rpc_reply(request, {})
