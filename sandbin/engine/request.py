"""A validated request for a run, and the checks that every door to the engine shares."""

from typing import NamedTuple

from sandbin._errors import BadRequest
from sandbin._units import quote
from sandbin.engine.languages import Language
from sandbin.engine.limits import Limits


class RunRequest(NamedTuple):
    language: Language
    code: str
    limits: Limits
    stdin: bytes = b""
    close_stdin: bool = False
    fresh: bool = False
    buffered: bool = False
    merge_chunks: bool = False


def check_text(name: str, value: object) -> str:
    if not isinstance(value, str):
        said = "missing" if value is None else quote(value)
        raise BadRequest(f"{name} is {said}; it must be a string")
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


def check_start(value: object) -> bool:
    """Returns whether a newly executed interpreter is asked for."""
    if value is not None and value != "fresh":
        raise BadRequest(f'start is {quote(value)}; it must be "fresh", or left out')
    return value is not None
