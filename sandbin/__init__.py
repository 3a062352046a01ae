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
from sandbin._version import VERSION as __version__

if TYPE_CHECKING:
    from sandbin._library import Runner, RunStream, run, stream
    from sandbin.client.agents.asynchronous import AsyncAgents, AsyncAgentSession
    from sandbin.client.agents.blocking import Agents, AgentSession
    from sandbin.client.answers import LanguageInfo, Quota
    from sandbin.client.asynchronous import AsyncClient
    from sandbin.client.blocking import Client, RemoteRun
    from sandbin.client.images.asynchronous import AsyncImages
    from sandbin.client.images.blocking import Images
    from sandbin.client.problems.asynchronous import AsyncProblems
    from sandbin.client.problems.blocking import Problems
    from sandbin.client.watch import AsyncRemoteRun
    from sandbin.client.workspaces.asynchronous import AsyncWorkspaces
    from sandbin.client.workspaces.blocking import (
        Command,
        Context,
        Session,
        Watch,
        Workspace,
        Workspaces,
    )
    from sandbin.client.workspaces.command import AsyncCommand
    from sandbin.client.workspaces.context import AsyncContext
    from sandbin.client.workspaces.session import AsyncSession
    from sandbin.client.workspaces.session_files import AsyncWatch
    from sandbin.client.workspaces.workspace import AsyncWorkspace
    from sandbin.model.agents import (
        AgentSessionInfo,
        AgentSessionSummary,
        ChangeSet,
        Connection,
        Turn,
    )
    from sandbin.model.cells import CellError, CellResult, ContextInfo, Display
    from sandbin.model.events import (
        CaseFinished,
        CaseResult,
        Chunk,
        CommandResult,
        Compilation,
        Denial,
        Event,
        File,
        Finished,
        GroupResult,
        Queued,
        Result,
        Started,
        Stats,
    )
    from sandbin.model.images import ImageInfo, ImageProgress
    from sandbin.model.problems import ProblemInfo, SolutionCheck
    from sandbin.model.workspaces import (
        Change,
        ChangeFeed,
        CommandRecord,
        Commit,
        Entry,
        FileContent,
        FileEvent,
        FileInfo,
        FileVersion,
        SessionInfo,
        WorkspaceInfo,
    )
    from sandbin.shell.inspector import Inspector, create_inspector
    from sandbin.shell.result import ShellResult
    from sandbin.shell.shell import Shell, create_shell
    from sandbin.shell.store import RetentionPolicy, Scope, Store, compact

# Loaded on first use, so that each program and command imports only what it needs.
_MODULES = {
    "Runner": "_library",
    "RunStream": "_library",
    "run": "_library",
    "stream": "_library",
    "CaseFinished": "model.events",
    "CaseResult": "model.events",
    "Chunk": "model.events",
    "CommandResult": "model.events",
    "Compilation": "model.events",
    "Denial": "model.events",
    "Event": "model.events",
    "File": "model.events",
    "Finished": "model.events",
    "Queued": "model.events",
    "Result": "model.events",
    "Started": "model.events",
    "Stats": "model.events",
    "AsyncClient": "client.asynchronous",
    "AsyncRemoteRun": "client.watch",
    "Client": "client.blocking",
    "LanguageInfo": "client.answers",
    "Quota": "client.answers",
    "RemoteRun": "client.blocking",
    "AsyncWorkspaces": "client.workspaces.asynchronous",
    "Command": "client.workspaces.blocking",
    "Session": "client.workspaces.blocking",
    "Workspace": "client.workspaces.blocking",
    "Workspaces": "client.workspaces.blocking",
    "AsyncCommand": "client.workspaces.command",
    "AsyncSession": "client.workspaces.session",
    "Change": "model.workspaces",
    "CommandRecord": "model.workspaces",
    "Commit": "model.workspaces",
    "Entry": "model.workspaces",
    "SessionInfo": "model.workspaces",
    "WorkspaceInfo": "model.workspaces",
    "AsyncWorkspace": "client.workspaces.workspace",
    "AsyncContext": "client.workspaces.context",
    "AsyncWatch": "client.workspaces.session_files",
    "Context": "client.workspaces.blocking",
    "Watch": "client.workspaces.blocking",
    "FileEvent": "model.workspaces",
    "FileInfo": "model.workspaces",
    "CellError": "model.cells",
    "CellResult": "model.cells",
    "ContextInfo": "model.cells",
    "Display": "model.cells",
    "AsyncImages": "client.images.asynchronous",
    "Images": "client.images.blocking",
    "ImageInfo": "model.images",
    "ImageProgress": "model.images",
    "AsyncProblems": "client.problems.asynchronous",
    "Problems": "client.problems.blocking",
    "ProblemInfo": "model.problems",
    "SolutionCheck": "model.problems",
    "GroupResult": "model.events",
    "AsyncAgents": "client.agents.asynchronous",
    "AsyncAgentSession": "client.agents.asynchronous",
    "Agents": "client.agents.blocking",
    "AgentSession": "client.agents.blocking",
    "AgentSessionInfo": "model.agents",
    "AgentSessionSummary": "model.agents",
    "ChangeSet": "model.agents",
    "Connection": "model.agents",
    "Turn": "model.agents",
    "ChangeFeed": "model.workspaces",
    "FileContent": "model.workspaces",
    "FileVersion": "model.workspaces",
    "Inspector": "shell.inspector",
    "create_inspector": "shell.inspector",
    "ShellResult": "shell.result",
    "Shell": "shell.shell",
    "create_shell": "shell.shell",
    "RetentionPolicy": "shell.store",
    "Scope": "shell.store",
    "Store": "shell.store",
    "compact": "shell.store",
}

if not TYPE_CHECKING:  # a type checker that saw __getattr__ would accept any name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'sandbin' has no attribute {name!r}")
        found = globals()[name] = getattr(
            importlib.import_module(f"sandbin.{_MODULES[name]}"), name
        )
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "AgentSession",
    "AgentSessionInfo",
    "AgentSessionSummary",
    "Agents",
    "AsyncAgentSession",
    "AsyncAgents",
    "AsyncClient",
    "AsyncCommand",
    "AsyncContext",
    "AsyncImages",
    "AsyncProblems",
    "AsyncRemoteRun",
    "AsyncSession",
    "AsyncWatch",
    "AsyncWorkspace",
    "AsyncWorkspaces",
    "BadRequest",
    "CaseFinished",
    "CaseResult",
    "CellError",
    "CellResult",
    "Change",
    "ChangeFeed",
    "ChangeSet",
    "Chunk",
    "Client",
    "Command",
    "CommandRecord",
    "CommandResult",
    "Commit",
    "Compilation",
    "Conflict",
    "Connection",
    "Context",
    "ContextInfo",
    "Denial",
    "Display",
    "Entry",
    "Event",
    "File",
    "FileContent",
    "FileEvent",
    "FileInfo",
    "FileVersion",
    "Finished",
    "GroupResult",
    "HostError",
    "ImageInfo",
    "ImageProgress",
    "Images",
    "Inspector",
    "LanguageInfo",
    "NotFound",
    "ProblemInfo",
    "Problems",
    "Queued",
    "Quota",
    "Refused",
    "RemoteRun",
    "Result",
    "RetentionPolicy",
    "RunStream",
    "Runner",
    "SandbinError",
    "Scope",
    "ServerError",
    "Session",
    "SessionInfo",
    "SettingError",
    "Shell",
    "ShellResult",
    "SolutionCheck",
    "Started",
    "Stats",
    "Store",
    "StoreError",
    "Turn",
    "Watch",
    "Workspace",
    "WorkspaceInfo",
    "Workspaces",
    "__version__",
    "compact",
    "create_inspector",
    "create_shell",
    "run",
    "stream",
]
