"""The few calls to GitHub's API that delivery needs."""

import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any
from urllib.parse import urlencode

from sandbin.agents.delivery.upstream import UpstreamClient, UpstreamResponse
from sandbin.agents.jobs.queue import PermanentError, RetryableError
from sandbin.model.wire import Json
from sandbin.workspace.egress.policy import Credential
from sandbin.workspace.versions.holders import now_ms

API_HOST = "api.github.com"
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
# Follow a next-page link only to GitHub's API host, since the request carries the credential.
_NEXT_PAGE = re.compile(rf'<https://{re.escape(API_HOST)}(/[!-=?-~]*)>;\s*rel="next"')
_REDIRECT = re.compile(rf"https://{re.escape(API_HOST)}(/[!-~]*)")
_MAX_REDIRECTS = 3
_MAX_PAGES = 50
_UNSTATED_WAIT_MS = 60_000
_LONGEST_WAIT_MS = 7_200_000
_MUTATION = "mutation($id: ID!) { %s(input: {pullRequestId: $id}) { pullRequest { isDraft } } }"


class GitHubError(PermanentError):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"GitHub answered {status}: {text}")
        self.status, self.text = status, text


def _text(answer: UpstreamResponse) -> str:
    body = answer.body if isinstance(answer.body, dict) else {}
    details = body["errors"] if isinstance(body.get("errors"), list) else []
    parts = [
        body.get("message"),
        *(d.get("message") or d if type(d) is dict else d for d in details),
    ]
    return ". ".join(str(part).rstrip(".") for part in parts if part)[:500] or "no reason"


def _rate_limit_ms(answer: UpstreamResponse) -> int | None:
    headers = answer.headers
    with contextlib.suppress(KeyError, ValueError):
        return int(headers["retry-after"]) * 1000
    with contextlib.suppress(KeyError, ValueError):
        if headers["x-ratelimit-remaining"] == "0":
            return int(headers["x-ratelimit-reset"]) * 1000 - now_ms()
    is_one = answer.status == 429 or "rate limit" in _text(answer).lower()
    return _UNSTATED_WAIT_MS if is_one else None


class GitHub:
    def __init__(
        self,
        upstream: UpstreamClient,
        repository: str,
        credential: Callable[[], Awaitable[Credential]],
    ) -> None:
        """`credential` is called before each request, and may raise to prevent the request."""
        self._upstream = upstream
        self._credential = credential
        self._owner = repository.partition("/")[0]
        self._repository = f"/repos/{repository}"
        self._pulls = f"{self._repository}/pulls"

    async def _ask(self, method: str, path: str, body: Json | None = None) -> UpstreamResponse:
        for _ in range(_MAX_REDIRECTS + 1):  # a renamed repository answers 301, or 307
            credential = await self._credential()
            answer = await self._upstream.call(credential, method, path, body, _HEADERS)
            moved = _REDIRECT.fullmatch(answer.headers.get("location", ""))
            if not moved or answer.status not in (301, 302, 307, 308):
                break
            path = moved[1]
        # GraphQL reports errors with status 200.
        objects = answer.status == 200 and type(answer.body) is dict and answer.body.get("errors")
        if answer.status < 300 and answer.body is not None and not objects:
            return answer
        wait_ms = _rate_limit_ms(answer) if objects or answer.status in (403, 429) else None
        if wait_ms is not None:
            raise RetryableError("GitHub's rate limit was reached", min(wait_ms, _LONGEST_WAIT_MS))
        if answer.status >= 500 or (answer.status < 300 and not objects):
            raise RetryableError(str(GitHubError(answer.status, _text(answer))))
        raise GitHubError(answer.status, _text(answer))

    async def current_name(self) -> str:
        return str((await self._ask("GET", self._repository)).body["full_name"])

    async def pulls_from(self, branch: str) -> AsyncIterator[Json]:
        query = urlencode({"head": f"{self._owner}:{branch}", "state": "all", "per_page": 100})
        path = f"{self._pulls}?{query}"
        for _ in range(_MAX_PAGES):
            answer = await self._ask("GET", path)
            for pull in answer.body:
                if pull["head"]["ref"] == branch:  # GitHub ignores a filter that it cannot match
                    yield pull
            if not (link := _NEXT_PAGE.search(answer.headers.get("link", ""))):
                return
            path = link[1]
        raise PermanentError(
            f"the branch {branch} has more than {_MAX_PAGES} pages of pull requests"
        )

    async def open_draft(self, branch: str, base: str, title: str, body: str) -> Any:
        fields = {"head": branch, "base": base, "title": title, "body": body, "draft": True}
        return (await self._ask("POST", self._pulls, fields)).body

    async def pull(self, number: int) -> Any:
        return (await self._ask("GET", f"{self._pulls}/{number}")).body

    async def set_draft(self, pull: Json, is_draft: bool) -> None:
        """Convert a pull request to a draft, or mark it ready for review.

        A draft cannot be merged, and only the GraphQL API can change the draft status.
        """
        name = "convertPullRequestToDraft" if is_draft else "markPullRequestReadyForReview"
        fields = {"query": _MUTATION % name, "variables": {"id": pull["node_id"]}}
        await self._ask("POST", "/graphql", fields)

    async def merge(self, number: int, commit: str, method: str) -> str:
        """Merge a pull request and return the resulting commit.

        GitHub refuses the merge if the pull request's head is not `commit`.
        """
        fields = {"sha": commit, "merge_method": method}
        return str((await self._ask("PUT", f"{self._pulls}/{number}/merge", fields)).body["sha"])
