"""Assembles the Lua scripts, and finds the one that has an operation.

Redis evaluates all of a script's definitions at each call, so each script holds only the files
that its operations need.
"""

import hashlib
import re
from pathlib import Path

# A full Redis refuses only new work. All else must go on, since that is what frees its memory.
_NEW_WORK = ("submit", "ask")
# Each file that has operations, and the files that it uses.
_USES = {
    "quotas": (),
    "admission": ("queue", "quotas"),
    "exchange": ("tickets", "batches"),
    "runs": ("queue", "tickets", "batches"),
    "input": ("tickets",),
    "nodes": ("queue", "tickets"),
}


def _read(name: str) -> str:
    return (Path(__file__).with_name("lua") / f"{name}.lua").read_text()


def _assemble() -> dict[str, str]:
    scripts = {}
    for name, used in _USES.items():
        body = "".join(map(_read, ("common", *used, name))) + "return ops[ARGV[1]](unpack(ARGV, 2))"
        for operation in re.findall(r"^function ops\.(\w+)", _read(name), re.MULTILINE):
            scripts[operation] = (
                "" if operation in _NEW_WORK else "#!lua flags=allow-oom\n"
            ) + body
    return scripts


SCRIPTS = _assemble()
DIGESTS = {
    operation: hashlib.sha1(script.encode(), usedforsecurity=False).hexdigest()
    for operation, script in SCRIPTS.items()
}
