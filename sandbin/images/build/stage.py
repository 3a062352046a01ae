"""A build stage's layers and configuration, and the instructions that change only that. No I/O."""

import copy
import posixpath
import re
from collections.abc import Mapping

from sandbin._errors import BadRequest
from sandbin._units import parse_milliseconds, quote
from sandbin.images.build import words
from sandbin.images.build.dockerfile import Instruction
from sandbin.model.values import check_list, check_object, read_words
from sandbin.model.wire import Json
from sandbin.workspace.registry.images import DEFAULT_PATH, StoredLayer

_MAX_CHARACTERS = 2 << 20  # that all of a stage's words may expand to


class Stage:
    def __init__(self, document: Json, layers: list[StoredLayer], escape: str) -> None:
        self.document = copy.deepcopy(document)
        self.config: Json = self.document.get("config") or {}
        self.document["config"] = self.config
        self.layers = layers
        self.arguments: dict[str, str] = {}
        self.escape = escape
        self._has_own_command = False
        self._characters_left = _MAX_CHARACTERS
        if check_list("OnBuild", self.config.get("OnBuild"), None):
            raise BadRequest("the image has ONBUILD instructions, which are not supported")
        self._set_env({"PATH": DEFAULT_PATH} | self.env)

    @property
    def env(self) -> dict[str, str]:
        return dict(word.partition("=")[::2] for word in self.config.get("Env") or ())

    def _set_env(self, variables: Mapping[str, str]) -> None:
        self.config["Env"] = [f"{name}={text}" for name, text in variables.items()]
        read_words("ENV", self.config["Env"], 512, 12 << 10)

    @property
    def variables(self) -> dict[str, str]:
        return self.arguments | self.env

    @property
    def user(self) -> str:
        return self.config.get("User") or ""

    @property
    def shell(self) -> list[str]:
        return [*read_words("SHELL", self.config.get("Shell"))] or ["/bin/sh", "-c"]

    def path(self, relative: str) -> str:
        """Returns a path from the working folder. One that names a folder ends with a slash."""
        path = posixpath.normpath(
            posixpath.join("/", self.config.get("WorkingDir") or "", relative)
        )
        is_folder = posixpath.basename(relative) in ("", ".", "..")
        return path.rstrip("/") + "/" if is_folder else path

    def expand(self, text: str) -> str:
        return self._counted(words.expand(text, self.variables, self.escape))

    def expand_document(self, text: str) -> str:
        return self._counted(words.expand_document(text, self.variables))

    def _counted(self, expanded: str) -> str:
        self._characters_left -= len(expanded)
        if self._characters_left < 0:
            raise BadRequest("its variables expand to too much text")
        return expanded

    def arguments_of(self, instruction: Instruction) -> list[str]:
        return [
            *map(self.expand, instruction.as_list or words.split(instruction.text, self.escape))
        ]

    def command(self, instruction: Instruction) -> list[str]:
        listed = instruction.as_list
        return [*self.shell, instruction.text] if listed is None else listed

    def _pairs(self, instruction: Instruction) -> dict[str, str]:
        found = words.split(instruction.text, self.escape)
        if "=" not in found[0] and len(found) > 1:  # the older form, with one name
            return {self.expand(found[0]): self.expand(instruction.text[len(found[0]) :].strip())}
        if wrong := next((word for word in found if word.find("=") < 1), None):
            raise BadRequest(f"{instruction.name} has {quote(wrong)}; write NAME=VALUE")
        return {
            self.expand(name): self.expand(text)
            for name, _, text in (it.partition("=") for it in found)
        }

    def declare(
        self, instruction: Instruction, given: Mapping[str, str], outer: Mapping[str, str]
    ) -> None:
        """Follows an ARG. A `given` value wins. One in `outer` stands in for a missing default."""
        for name, equals, default in (
            it.partition("=") for it in words.split(instruction.text, self.escape)
        ):
            value = given.get(name, self.expand(default) if equals else outer.get(name))
            if value is not None:
                self.arguments[name] = value
        read_words("ARG", [*self.arguments.values()], 512)

    def _merge(self, key: str, more: Json) -> None:
        self.config[key] = check_object(key, self.config.get(key) or {}) | more

    def configure(self, instruction: Instruction) -> None:
        config = self.config
        match instruction.name:
            case "ENV":
                self._set_env(self.env | self._pairs(instruction))
            case "LABEL":
                self._merge("Labels", self._pairs(instruction))
            case "MAINTAINER":
                self.document["author"] = instruction.text
            case "USER":
                config["User"] = self.expand(instruction.text)
            case "WORKDIR":
                config["WorkingDir"] = posixpath.normpath(self.path(self.expand(instruction.text)))
            case "STOPSIGNAL":
                config["StopSignal"] = self.expand(instruction.text)
            case "SHELL":
                if not instruction.as_list:
                    raise BadRequest('SHELL must be a JSON list, such as ["/bin/bash", "-c"]')
                config["Shell"] = instruction.as_list
            case "CMD":
                config["Cmd"], self._has_own_command = self.command(instruction), True
            case "ENTRYPOINT":
                config["Entrypoint"] = self.command(instruction)
                if not self._has_own_command:
                    config.pop("Cmd", None)
            case "EXPOSE":
                ports = " ".join(self.arguments_of(instruction)).lower().split()
                self._merge("ExposedPorts", {it if "/" in it else f"{it}/tcp": {} for it in ports})
            case "VOLUME":
                self._merge("Volumes", {path: {} for path in self.arguments_of(instruction)})
            case "HEALTHCHECK":
                config["Healthcheck"] = _health_check(instruction)


def _health_check(instruction: Instruction) -> Json:
    """sandbin never runs one, but keeps it for whoever gets the image by export."""
    kind, text = [*instruction.text.split(None, 1), ""][:2]
    if kind.upper() not in ("CMD", "NONE"):
        raise BadRequest("HEALTHCHECK needs CMD or NONE")
    listed = instruction._replace(text=text).as_list
    check: Json = {
        "Test": ["CMD", *listed] if listed else ["CMD-SHELL", text] if text else ["NONE"]
    }
    for flag, value in instruction.flags.items():
        try:
            times = re.findall(r"[\d.]+[a-z]*", value) or [value]
            number = (
                int(value) if flag == "retries" else sum(map(parse_milliseconds, times)) * 10**6
            )
        except ValueError:
            raise BadRequest(f"HEALTHCHECK --{flag} is {quote(value)}") from None
        check[flag.title().replace("-", "")] = number
    return check
