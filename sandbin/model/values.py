"""Checks on the values of a request. Each error names its field."""

import base64
import codecs
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, get_args

from sandbin._errors import BadRequest
from sandbin._settings import suggest
from sandbin._units import quote
from sandbin.model.events import Encoding
from sandbin.model.files import GuestFile

T = TypeVar("T", bound=str)

ENCODINGS: tuple[Encoding, ...] = get_args(Encoding)
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
MAX_FILES = 1000
MAX_WORDS = 256
MAX_GLOBS = 64
_MAX_WORDS_BYTES = 32 << 10
_MAX_PATH_BYTES = 255
_MAX_FOLDERS = 2000
_MAX_STRUCTURE_BYTES = 256 << 10  # outside strings
_MAX_QUOTES = 65536
_VARIABLE = re.compile(r"[^=\0]+")


def _has_too_much_structure(data: bytes) -> bool:
    """Detect JSON that is slow to parse: long strings are cheap, but many values take seconds."""
    if len(data) <= _MAX_STRUCTURE_BYTES:
        return False
    pieces = data.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', _MAX_QUOTES)
    return len(pieces) > _MAX_QUOTES or sum(map(len, pieces[::2])) > _MAX_STRUCTURE_BYTES


def read_object(data: bytes, what: str) -> dict[str, Any]:
    if _has_too_much_structure(data):
        raise BadRequest(f"{what} holds too many JSON values, or is not JSON")
    try:
        value = json.loads(data.removeprefix(codecs.BOM_UTF8).decode())
    except RecursionError:
        raise BadRequest(f"{what} is nested too deeply") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise BadRequest(f"{what} is not JSON: {error}") from None
    except ValueError:
        raise BadRequest(f"{what} holds a number that is too long") from None
    if not isinstance(value, dict):
        raise BadRequest(f"{what} is {quote(value)}; it must be a JSON object")
    return value


def check_text(name: str, value: object) -> str:
    if not isinstance(value, str):
        detail = "missing" if value is None else quote(value)
        raise BadRequest(f"{name} is {detail}; it must be a string")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            message = f"{name} has a lone surrogate at {error.start}; it must be valid Unicode"
            raise BadRequest(message) from None
    return value


def check_switch(name: str, value: object, default: bool = False) -> bool:
    if value is not None and not isinstance(value, bool):
        raise BadRequest(f"{name} is {quote(value)}; it must be true or false")
    return default if value is None else value


def read_number(label: str, value: object, least: int = 0, most: int = 1 << 62) -> int | None:
    """Parse an optional whole number. Digit strings are accepted, for query parameters."""
    if isinstance(value, str) and re.fullmatch("[0-9]{1,19}", value):
        value = int(value)
    if value is not None and (type(value) is not int or not least <= value <= most):
        wanted = f"from {least} to {most}" if most < 1 << 62 else f"of {least} or more"
        raise BadRequest(f"{label} is {quote(value)}; it must be a whole number {wanted}")
    return value


def need_number(label: str, value: object, least: int = 0, most: int = 1 << 62) -> int:
    if (number := read_number(label, value, least, most)) is None:
        raise BadRequest(f"{label} is missing; it must be a whole number")
    return number


def read_flag(label: str, value: object) -> bool:
    words = {"true": True, "1": True, "": True, "false": False, "0": False}
    return check_switch(label, words.get(value.lower(), value) if isinstance(value, str) else value)


def read_name(value: object, label: str = "name") -> str:
    if not NAME.fullmatch(name := check_text(label, value)):
        raise BadRequest(
            f"{label} is {quote(name)}; it must be up to 100 letters, digits, dots, dashes or "
            "underscores, and start with a letter or a digit"
        )
    return name


def read_line(label: str, value: object, most: int = 200) -> str | None:
    line = check_text(label, value).strip()
    if len(line) > most or re.search(r"[\x00-\x1f\x7f]", line):
        raise BadRequest(f"{label} must be one line of up to {most} characters")
    return line or None


def read_prose(label: str, value: object, most: int = 256 << 10) -> str:
    if not (text := check_text(label, value).removeprefix("\ufeff")).strip():
        raise BadRequest(f"{label} is empty")
    if len(text) > most:
        raise BadRequest(f"{label} has {len(text)} characters; it may have up to {most}")
    if "\0" in text:
        raise BadRequest(f"{label} holds a NUL character; save it as UTF-8")
    return text


def check_object(
    name: str, value: object, known: Iterable[str] | None = None, *, advice: str = ""
) -> dict[str, Any]:
    """Check that a value is an object with only `known` fields.

    Unknown fields are refused because a misspelt `expected` would let every case pass. `advice` is
    added to the error when no known field is similar.
    """
    if not isinstance(value, dict):
        raise BadRequest(f"{name} is {quote(value)}; it must be an object")
    for key in value if known else ():
        if known and key not in known and value[key] is not None:
            hint = suggest(str(key), known) or advice
            raise BadRequest(f"{name} has {quote(key)}, which sandbin does not take{hint}")
    return value


def check_list(name: str, value: object, most: int | None) -> list[Any]:
    if value is None:
        return []
    if not isinstance(value, list):
        raise BadRequest(f"{name} is {quote(value)}; it must be a list")
    if most is not None and len(value) > most:
        raise BadRequest(f"{name} has {len(value)} items; it may have up to {most}")
    return value


def check_choice(name: str, value: object, choices: Sequence[T]) -> T:
    """Return the choice that matches the value. None selects the first."""
    word = value.lower().replace("-", "") if isinstance(value, str) else value
    for choice in choices:
        if word is None or word == choice:
            return choice
    raise BadRequest(f"{name} is {quote(value)}; it must be one of {', '.join(choices)}")


def read_bytes(name: str, value: object, encoding: str) -> bytes:
    text = check_text(name, value)
    if encoding == "utf8":
        return text.encode()
    try:
        if encoding == "hex":
            return bytes.fromhex(text)
        # Accept the common variants: wrapped in lines, URL-safe, or without padding.
        bare = text.encode().translate(bytes.maketrans(b"-_", b"+/"), b" \t\r\n").rstrip(b"=")
        return base64.b64decode(bare + b"=" * (-len(bare) % 4), validate=True)
    except ValueError:
        raise BadRequest(f"{name} is not {encoding}") from None


def read_words(
    name: str, value: object, most: int = MAX_WORDS, most_bytes: int = _MAX_WORDS_BYTES
) -> tuple[str, ...]:
    items = enumerate(check_list(name, value, most))
    words = tuple(check_text(f"{name}[{n}]", word) for n, word in items)
    if len(joined := "".join(words).encode()) > most_bytes:
        raise BadRequest(f"{name} has {len(joined)} bytes; it may have up to {most_bytes}")
    if b"\0" in joined:
        raise BadRequest(f"{name} holds a NUL character, which a program cannot be given")
    return words


def read_variables(value: object) -> dict[str, str]:
    """Validate `env`. Errors never show a variable's value, which may be a secret."""
    variables = {} if value is None else check_object("env", value)
    for name, text in variables.items():
        if not _VARIABLE.fullmatch(check_text("a name in env", name)):
            raise BadRequest("env has a name that is empty or holds =")
        if name.startswith("SANDBIN_"):
            raise BadRequest(f"env has {quote(name)}; names that start with SANDBIN_ are kept")
        if not isinstance(text, str):
            raise BadRequest(f"env's {quote(name)} must be a string")
    read_words("env", [f"{name}={text}" for name, text in variables.items()])
    return dict(variables)


def read_path(name: str, value: object) -> str:
    """Validate a relative path, and return it without `.` parts and doubled slashes."""
    path = check_text(name, value)
    if len(path.encode()) > _MAX_PATH_BYTES:
        raise BadRequest(f"{name} is {quote(path)}; it may have up to {_MAX_PATH_BYTES} bytes")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if not parts or ".." in parts or path.startswith("/") or path.endswith("/") or "\0" in path:
        raise BadRequest(f"{name} is {quote(path)}; it must name a file below the working folder")
    return "/".join(parts)


def check_layout(name: str, files: Sequence[GuestFile], taken: Iterable[str]) -> None:
    """Check that no paths collide. `taken` names the files that sandbin adds itself."""
    paths = set(taken)
    for file in files:
        if file.name in paths:
            raise BadRequest(f"{name} has {quote(file.name)}, and the run has that file already")
        paths.add(file.name)
    folders: set[str] = set()
    for file in files:
        folder = file.name
        while (folder := folder.rpartition("/")[0]) and folder not in folders:
            if folder in paths:
                raise BadRequest(f"{name} makes {quote(folder)} both a file and a folder")
            if len(folders) >= _MAX_FOLDERS:
                raise BadRequest(f"{name} makes more than {_MAX_FOLDERS} folders")
            folders.add(folder)
