from tests.workspace.conftest import (
    data_dir,
    door,
    either,
    embedded,
    guarded,
    remote,
    workspace,
    workspaces,
)

__all__ = ["data_dir", "door", "either", "embedded", "guarded", "remote", "workspace", "workspaces"]
