"""Writes an E2B template as a Dockerfile."""

import base64
import json
import posixpath
import re

from sandbin._errors import BadRequest
from sandbin._units import quote
from sandbin.api.compat.e2b.guest import HOME
from sandbin.api.compat.e2b.sandboxes import READY_VARIABLE, START_VARIABLE
from sandbin.model.values import check_list, check_object, check_text
from sandbin.model.wire import Json

# Every template has the user `user`. Not every image has a program that adds one.
_ADD_USER = f"""grep -q ^user: /etc/passwd && exit
id=1000; while grep -q "^[^:]*:[^:]*:$id:" /etc/passwd /etc/group; do id=$((id + 1)); done
echo "user:*:$id:$id::{HOME}:/bin/bash" >> /etc/passwd; echo "user:x:$id:" >> /etc/group
mkdir -p {HOME}; chown $id:$id {HOME}"""
_MAKE_FOLDER = '[ -d "$1" ] || { mkdir -p "$1" && chown "$2" "$1"; }'
_IN_BASH = 'command -v bash > /dev/null && exec bash -c "$1"; exec sh -c "$1"'


def _word(label: str, value: str) -> str:
    if not re.fullmatch(r"[\w.:@/+-]+", value):
        raise BadRequest(f"{label} is {quote(value)}, which is not a name")
    return value


def _quoted(label: str, text: str) -> str:
    """Variables in it are still filled in."""
    if re.search(r"[\r\n]", text):
        raise BadRequest(f"{label} has a line break, which an image cannot keep there")
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def _script(user: str, script: str, *words: str) -> str:
    return f"RUN --user={user} {json.dumps(['/bin/sh', '-c', script, 'sh', *words])}"


def write_dockerfile(template: Json, base: str, *, is_template: bool) -> tuple[str, list[str]]:
    """Returns it, and the hashes of the uploads that it needs in its folder, as HASH.tar."""
    stages, hashes, user, folder = [], [], "user", HOME
    lines = [f"FROM {_word('the base image', base)}", _script("root", _ADD_USER)]
    if not is_template:
        lines += [f"USER {user}", f"WORKDIR {folder}"]
    for step in check_list("steps", template.get("steps") or [], 120):
        kind = check_object("a step", step).get("type")
        given = [check_text("args", it) for it in check_list("args", step.get("args") or [], None)]
        first, second, owner, mode = [*given, "", "", "", ""][:4]
        if kind == "RUN":
            run = _script(_word("the user", second) if second else user, _IN_BASH, first)
            lines.append(run if second else run.replace(f"--user={user} ", "", 1))
        elif kind == "USER":
            lines.append(f"USER {(user := _word('the user', first))}")
        elif kind == "WORKDIR":
            folder = posixpath.join(folder, first)
            lines += [
                _script("root", _MAKE_FOLDER, folder, user),
                f"WORKDIR {_quoted(kind, first)}",
            ]
        elif kind in ("ENV", "ARG"):
            pairs = zip(given[::2], given[1::2], strict=False)
            lines += [f"ENV {_word('a variable', key)}={_quoted(key, it)}" for key, it in pairs]
        elif kind == "COPY":
            hashes.append(
                name := _word("filesHash", check_text("filesHash", step.get("filesHash")))
            )
            # The upload is unpacked in a stage of its own, so only a sandbox ever reads it.
            stages += [f"FROM scratch AS files{len(hashes)}", f"ADD {name}.tar /"]
            options = f"--from=files{len(hashes)} --chown={_word('the owner', owner or user)}"
            options += f" --chmod={_word('the mode', mode)}" if mode else ""
            if wildcard := re.search(r"[*?\[]", first):  # the upload has only what matched it
                first = posixpath.dirname(first[: wildcard.start()]) or "."
            lines.append(f"COPY {options} {json.dumps([first, second])}")
        else:
            raise BadRequest(f"a step's type is {quote(kind)}, which sandbin does not support")
    for key, variable in (("startCmd", START_VARIABLE), ("readyCmd", READY_VARIABLE)):
        if command := check_text(key, template.get(key) or ""):
            lines.append(f"ENV {variable}={base64.b64encode(command.encode()).decode()}")
    return "\n".join([*stages, *lines, ""]), hashes
