"""The operations that `workspace.operations.Operations` carries out, by their names."""

from sandbin.model.operations.cells import CELL_OPERATIONS
from sandbin.model.operations.images import IMAGE_OPERATIONS
from sandbin.model.operations.problems import PROBLEM_OPERATIONS
from sandbin.model.operations.session_files import SESSION_FILE_OPERATIONS
from sandbin.model.operations.workspaces import OPERATIONS

WORKSPACE_OPERATIONS = OPERATIONS | SESSION_FILE_OPERATIONS | CELL_OPERATIONS
SERVICE_OPERATIONS = WORKSPACE_OPERATIONS | IMAGE_OPERATIONS | PROBLEM_OPERATIONS
