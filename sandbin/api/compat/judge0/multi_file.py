"""Judge0's multi-file programs, which bring their own scripts to compile and to run."""

from sandbin._errors import BadRequest
from sandbin.api.compat.context import program
from sandbin.engine.languages.catalog import Language
from sandbin.engine.request import RunRequest
from sandbin.model.files import GuestFile

MULTI_FILE = "multifile"
_RUN_SCRIPTS = ("run.sh", "run")  # in Judge0's order


def multi_file_program(language: Language, files: list[GuestFile]) -> RunRequest:
    """Builds a request whose source is the run script among `files`."""
    script = next((file for name in _RUN_SCRIPTS for file in files if file.name == name), None)
    if not script:
        raise BadRequest("additional_files needs a script named run or run.sh, in no folder")
    others = [file for file in files if file is not script]
    code = script.content.decode(errors="surrogateescape")
    return program(language, code, others, "additional_files", script.name)
