"""The `sandbin` sandbox provider for Inspect AI. Importing this package registers it.

`config.py` reads a task's sandbox configuration, `resources.py` owns what an eval creates, and
`environment.py` is the class that Inspect calls.
"""

from sandbin.integrations.inspect_ai.environment import SandbinEnvironment

__all__ = ["SandbinEnvironment"]
