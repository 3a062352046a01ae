"""The command line that starts another process of this same sandbin."""

import sys

ENGINE_PROCESS = "--engine-process"  # the one argument of a coordinator's child
# In the single-file build, the executable is sandbin itself.
COMMAND = [sys.executable, *(() if getattr(sys, "frozen", False) else ("-m", "sandbin"))]
