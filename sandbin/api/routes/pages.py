"""Serves the web pages and their files. They are static, and fetch their data from the API."""

import hashlib
from pathlib import Path
from urllib.parse import quote

from sandbin.http.messages import HttpError, Request, Response
from sandbin.service.backend import ResultStore

_FOLDER = Path(__file__).parents[2] / "web"
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}
# Trusted Types with no policy: the browser itself refuses to turn any string into markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
# Anyone with a permalink's URL can read it, so the URL is never sent to another site.
_GUARDS = (("Content-Security-Policy", _POLICY), ("Referrer-Policy", "same-origin"))


class Pages:
    def __init__(self, archive: ResultStore) -> None:
        self._archive = archive
        self._files = {
            path.relative_to(_FOLDER).as_posix(): Response(
                200, path.read_bytes(), _GUARDS, _TYPES[path.suffix]
            )
            for path in _FOLDER.rglob("*")
            if path.suffix in _TYPES
        }
        self._tags = {
            name: f'"{hashlib.sha256(file.body).hexdigest()[:16]}"'
            for name, file in self._files.items()
        }

    def page(self, request: Request, name: str) -> Response:
        """Returns a page, or redirects to remove a trailing slash.

        The pages use relative links, so that a proxy can serve them under a path prefix.
        """
        if request.path != "/" and request.path.endswith("/"):
            last = quote(request.path[:-1].rpartition("/")[2], safe="")
            return Response(308, b"{}", [("Location", f"../{last}")])
        return self._files[f"pages/{'replay' if name == 'gone' else name}/{name}.html"]

    def playground(self, request: Request) -> Response:
        return self.page(request, "playground")

    def browser(self, request: Request) -> Response:
        return self.page(request, "browse")

    def console(self, request: Request) -> Response:
        return self.page(request, "console")

    async def replay(self, request: Request, run_id: str) -> Response:
        if await self._archive.has_permalink(run_id.lower()) or request.path.endswith("/"):
            return self.page(request, "replay")
        return self.page(request, "gone")._replace(status=404)

    def static(self, request: Request, name: str) -> Response:
        if name not in self._files or name.endswith(".html"):
            raise HttpError(404, "no such file")
        file, tag = self._files[name], self._tags[name]
        status = 304 if tag in request.headers.get("if-none-match", "") else 200
        return file._replace(status=status, headers=[*_GUARDS, ("ETag", tag)], caching="no-cache")
