"""Runs untrusted code on Linux, starts it in about a millisecond, and streams it live.

>>> import sandbin
>>> sandbin.run("python", "print(1 + 1)").stdout
'2\\n'
"""

import importlib
from typing import TYPE_CHECKING

from sandbin._errors import (
    BadRequest,
    Conflict,
    HostError,
    NotFound,
    Refused,
    SandbinError,
    ServerError,
    SettingError,
    StoreError,
)
from sandbin._library import Runner, RunStream, run, stream
from sandbin._version import VERSION as __version__
from sandbin.engine.events import (
    CaseFinished,
    CaseResult,
    Chunk,
    CommandResult,
    Compilation,
    Denial,
    Event,
    File,
    Finished,
    Queued,
    Result,
    Started,
    Stats,
)

if TYPE_CHECKING:
    from sandbin.client.answers import LanguageInfo, Quota
    from sandbin.client.asynchronous import AsyncClient
    from sandbin.client.blocking import Client, RemoteRun
    from sandbin.client.watch import AsyncRemoteRun
    from sandbin.client.workspaces.asynchronous import AsyncWorkspaces
    from sandbin.client.workspaces.blocking import Command, Session, Workspace, Workspaces
    from sandbin.client.workspaces.command import AsyncCommand
    from sandbin.client.workspaces.session import AsyncSession
    from sandbin.client.workspaces.values import (
        Change,
        CommandRecord,
        Commit,
        Entry,
        SessionInfo,
        WorkspaceInfo,
    )
    from sandbin.client.workspaces.workspace import AsyncWorkspace

# Loaded on first use, so that a local run does without websockets and ssl.
_CLIENT_MODULES = {
    "AsyncClient": "asynchronous",
    "AsyncRemoteRun": "watch",
    "Client": "blocking",
    "LanguageInfo": "answers",
    "Quota": "answers",
    "RemoteRun": "blocking",
    "AsyncWorkspaces": "workspaces.asynchronous",
    "Command": "workspaces.blocking",
    "Session": "workspaces.blocking",
    "Workspace": "workspaces.blocking",
    "Workspaces": "workspaces.blocking",
    "AsyncCommand": "workspaces.command",
    "AsyncSession": "workspaces.session",
    "Change": "workspaces.values",
    "CommandRecord": "workspaces.values",
    "Commit": "workspaces.values",
    "Entry": "workspaces.values",
    "SessionInfo": "workspaces.values",
    "WorkspaceInfo": "workspaces.values",
    "AsyncWorkspace": "workspaces.workspace",
}

if not TYPE_CHECKING:  # or a checker would take any name

    def __getattr__(name: str) -> object:
        if name not in _CLIENT_MODULES:
            raise AttributeError(f"module 'sandbin' has no attribute {name!r}")
        return getattr(importlib.import_module(f"sandbin.client.{_CLIENT_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "AsyncClient",
    "AsyncCommand",
    "AsyncRemoteRun",
    "AsyncSession",
    "AsyncWorkspace",
    "AsyncWorkspaces",
    "BadRequest",
    "CaseFinished",
    "CaseResult",
    "Change",
    "Chunk",
    "Client",
    "Command",
    "CommandRecord",
    "CommandResult",
    "Commit",
    "Compilation",
    "Conflict",
    "Denial",
    "Entry",
    "Event",
    "File",
    "Finished",
    "HostError",
    "LanguageInfo",
    "NotFound",
    "Queued",
    "Quota",
    "Refused",
    "RemoteRun",
    "Result",
    "RunStream",
    "Runner",
    "SandbinError",
    "ServerError",
    "Session",
    "SessionInfo",
    "SettingError",
    "Started",
    "Stats",
    "StoreError",
    "Workspace",
    "WorkspaceInfo",
    "Workspaces",
    "__version__",
    "run",
    "stream",
]
