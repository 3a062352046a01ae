"""Works out this server's ceilings on limits, and parses the query and body of POST /runs."""

import os
import resource
from urllib.parse import parse_qsl

from sandbin._errors import BadRequest, SettingError
from sandbin._settings import Settings, parse_switch
from sandbin._units import quote
from sandbin.engine.languages.catalog import Catalog
from sandbin.model.limits import BOUNDS, SERVER_CEILINGS, read_limits
from sandbin.model.values import check_switch, read_object
from sandbin.service.backend import Submission
from sandbin.submission.programs import RequestLimits
from sandbin.submission.reader import read_request


def _whole_host(budget_bytes: int) -> dict[str, int]:
    sizes = ("memory_bytes", "file_size_bytes", "tmpfs_bytes", "stack_bytes")
    answer_bytes = budget_bytes // 16  # the server holds an answer several times over
    wanted = dict.fromkeys(sizes, budget_bytes) | {
        "cpu_percent": 100 * (os.cpu_count() or 1),
        "wall_clock_ms": 86_400_000,
        "pids": 16_384,
        "output_bytes": answer_bytes,
        "collect_bytes": answer_bytes,
        "max_chunks": 1 << 20,
        "open_files": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
    }
    return {name: max(SERVER_CEILINGS[name], min(n, BOUNDS[name][1])) for name, n in wanted.items()}


def read_ceilings(settings: Settings, catalog: Catalog, budget_bytes: int) -> dict[str, int]:
    """Returns the highest value that a request may set for each limit.

    Built-in ceilings are adjusted to fit the host and the languages' defaults. Ceilings that the
    operator set are never adjusted.
    """
    chosen = read_limits(settings.ceilings, "ceilings")
    ceilings = _whole_host(budget_bytes) if settings.private else SERVER_CEILINGS
    ceilings = ceilings | {"memory_bytes": min(ceilings["memory_bytes"], budget_bytes)} | chosen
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


def read_wait(query: str) -> bool:
    if query in ("", "wait=true"):
        return bool(query)
    value = dict(parse_qsl(query, keep_blank_values=True)).get("wait", "false")
    try:
        return parse_switch(value or "true")
    except ValueError:
        raise BadRequest(f"wait is {quote(value)}; it must be true or false") from None


def read_submission(
    body: bytes, catalog: Catalog, bounds: RequestLimits, run_id: str, *, wait: bool
) -> Submission:
    fields = read_object(body, "the body")
    request = read_request(fields, catalog, bounds, wait=wait)
    # Hidden tests stay hidden, since a case's output may show its input.
    save = check_switch("save", fields.get("save"), not (request.grading or request.problem))
    return Submission(request, save, check_switch("retry", fields.get("retry")), id=run_id)
