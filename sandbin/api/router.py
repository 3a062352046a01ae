"""Finds the handler for a request's method and path."""

import re
from collections.abc import Callable, Coroutine
from dataclasses import dataclass

from sandbin.api.eager import eagerly
from sandbin.http.messages import HttpError, Request
from sandbin.http.server import HandlerResult, ImmediateResponse

# Handlers by path and then by method. The handler is given what each `*` matches: one segment, or
# with `**` any number.
Routes = dict[str, dict[str, "Route | Callable[..., HandlerResult]"]]


@dataclass(frozen=True)
class Route:
    """An async handler with options. A handler that needs none goes into a table as it is."""

    handler: Callable[..., Coroutine[None, None, ImmediateResponse]]
    is_eager: bool = False  # see `eagerly`
    cancel_on_hang_up: bool = False

    def __call__(self, request: Request, *segments: str) -> HandlerResult:
        request.cancel_on_hang_up = self.cancel_on_hang_up
        work = self.handler(request, *segments)
        return eagerly(work) if self.is_eager else work


class Router:
    """Tries paths in the order that they were given. A final slash is optional."""

    def __init__(self, *tables: Routes) -> None:
        """Raises ValueError if two tables have the same path, since one would hide the other."""
        routes: Routes = {}
        for table in tables:
            if both := routes.keys() & table.keys():
                raise ValueError(f"these paths are routed twice: {', '.join(sorted(both))}")
            routes |= table
        self._routes = [
            (_pattern(path), methods | ({"HEAD": methods["GET"]} if "GET" in methods else {}))
            for path, methods in routes.items()
        ]

    def handle(self, request: Request) -> HandlerResult:
        """Calls the request's handler. Raises HttpError with 404 or 405 if there is none."""
        for pattern, methods in self._routes:
            if match := pattern.fullmatch(request.path):
                if request.method not in methods:
                    allowed = ", ".join(sorted(methods))
                    raise HttpError(405, f"this route takes {allowed}", [("Allow", allowed)])
                return methods[request.method](request, *match.groups())
        raise HttpError(404, "no such route; runs start with POST /runs")


def _pattern(path: str) -> re.Pattern[str]:
    pattern = re.escape(path).replace(r"\*\*", "(.+?)").replace(r"\*", "([^/]+)")
    return re.compile(pattern + ("" if path == "/" else "/?"))
