"""Validates the body of POST /runs, once, into a frozen request."""

import codecs
import json
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from sandbin._errors import BadRequest, SettingError
from sandbin._settings import Settings, parse_switch
from sandbin._units import quote
from sandbin.engine.languages import Catalog
from sandbin.engine.limits import SERVER_CEILINGS, read_json_limits, read_limits
from sandbin.engine.request import RunRequest, check_start, check_switch, check_text

_MAX_STRUCTURE_BYTES = 256 << 10  # outside strings
_MAX_QUOTES = 65536


class Submission(NamedTuple):
    request: RunRequest
    save: bool


def read_ceilings(settings: Settings, catalog: Catalog, budget_bytes: int) -> dict[str, int]:
    """A built-in ceiling gives way to the host and to a higher default; the operator's does not."""
    chosen = read_limits(settings.ceilings, "ceilings")
    ceilings = SERVER_CEILINGS | {
        "memory_bytes": min(SERVER_CEILINGS["memory_bytes"], budget_bytes)
    }
    ceilings |= chosen
    for language in catalog.available.values():
        for name, default in language.limits._asdict().items():
            if name in chosen and (default is None or default > chosen[name]):
                raise SettingError(
                    f"ceilings.{name} is {chosen[name]}, but {language.name}'s default is "
                    f"{default or 'no limit'}; set limits.{name} too"
                )
            if name in ceilings:
                ceilings[name] = max(ceilings[name], default)
    if ceilings["memory_bytes"] > budget_bytes:
        raise SettingError(
            f"a run may take {ceilings['memory_bytes']} bytes of memory, but runs have only "
            f"{budget_bytes} in all; lower memory_bytes or raise memory_budget_bytes"
        )
    return ceilings


def _has_too_much_structure(data: bytes) -> bool:
    """Long strings are cheap to parse. Millions of small values would take seconds."""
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


def read_wait(query: str) -> bool:
    if query in ("", "wait=true"):
        return bool(query)
    value = dict(parse_qsl(query, keep_blank_values=True)).get("wait", "false")
    try:
        return parse_switch(value or "true")
    except ValueError:
        raise BadRequest(f"wait is {quote(value)}; it must be true or false") from None


def read_submission(
    body: bytes, catalog: Catalog, ceilings: dict[str, int], *, wait: bool
) -> Submission:
    fields = read_object(body, "the body")
    if fields.get("language") is None:
        raise BadRequest(f"language is missing; use {', '.join(catalog.available)}")
    language = catalog.find(check_text("language", fields["language"]))
    stdin, limits = fields.get("stdin"), fields.get("limits")
    request = RunRequest(
        language,
        check_text("code", fields.get("code")),
        language.limits.overridden({} if limits is None else read_json_limits(limits, ceilings)),
        b"" if stdin is None else check_text("stdin", stdin).encode(),
        close_stdin=check_switch("closeStdin", fields.get("closeStdin")) or wait,
        fresh=check_start(fields.get("start")),
        buffered=check_switch("buffered", fields.get("buffered")),
        merge_chunks=wait,
    )
    return Submission(request, check_switch("save", fields.get("save"), default=True))
