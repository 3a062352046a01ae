"""Stands in for GitHub's API, as docs.github.com/rest/pulls has it, over real bare repositories."""

import json
import os
import re
import subprocess
import threading
import time
from urllib.parse import parse_qsl, urlencode

from tests.support.evidence import unique_name

_PERSON = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "upstream"), ("EMAIL", "upstream@example.test"))
}
_PAGE = 2  # the docs promise no page of any size


def git(folder, *words, stdin=None):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", **_PERSON}
    done = subprocess.run(["git", "-C", folder, *words], env=env, input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode(errors="surrogateescape").strip()


def error(status, message, headers=None, **more):
    body = {"message": message, "documentation_url": "https://docs.github.com/rest", **more}
    return status, body | {"status": str(status)}, headers or {}


def _invalid(message):
    return error(
        422,
        "Validation Failed",
        errors=[{"resource": "PullRequest", "code": "custom", "message": message}],
    )


def primary_limit(seconds):
    headers = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + seconds)}
    return error(403, "API rate limit exceeded for user ID 1.", headers)


def secondary_limit(seconds):
    return error(429, "You have exceeded a secondary rate limit.", {"retry-after": str(seconds)})


class Repository:
    def __init__(self, root, files, public):
        self.name, self.public = f"acme/{unique_name()}", public
        self.folder, self.clone = root / f"{self.name}.git", root / "clones" / self.name
        self.pulls, self.merges = [], []
        git(root, "init", "--quiet", "--bare", "--initial-branch=main", self.folder)
        git(self.folder, "config", "core.logAllRefUpdates", "always")
        git(root, "clone", "--quiet", self.folder, self.clone)
        self.first = self.push("main", files) if files else None

    def push(self, branch, files):
        """As a person would, on top of what the branch has, or else of main."""
        if start := self.head(branch) or self.head("main"):
            git(self.clone, "fetch", "--quiet")
            git(self.clone, "checkout", "--quiet", "--detach", start)
        for path, content in files.items():
            (self.clone / path).parent.mkdir(parents=True, exist_ok=True)
            (self.clone / path).write_text(content)
        git(self.clone, "add", "--all", "--force")
        git(self.clone, "commit", "--quiet", "--message", "From upstream")
        git(self.clone, "push", "--quiet", "origin", f"HEAD:refs/heads/{branch}")
        return self.head(branch)

    def head(self, branch):
        return git(self.folder, "for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}")

    def pushes(self, branch):
        return len(git(self.folder, "reflog", branch).splitlines()) if self.head(branch) else 0

    def read(self, revision, path):
        return git(self.folder, "show", f"{revision}:{path}")

    def open(self, head, base="main", **fields):
        number = len(self.pulls) + 1
        self.pulls.append(
            {
                "number": number,
                "node_id": f"{self.name}#{number}",
                "state": "open",
                "draft": False,
                "html_url": f"https://github.com/{self.name}/pull/{number}",
                "title": "",
                "body": None,
                "merged": False,
                "merge_commit_sha": None,
                "head": {"ref": head, "sha": self.head(head)},
                "base": {"ref": base},
                **fields,
            }
        )
        return self.pulls[-1]

    def shown(self, pull):
        if pull["state"] == "open":
            pull["head"]["sha"] = self.head(pull["head"]["ref"])
        return pull

    def in_full(self, pull):
        """Only a pull request that is asked for by its number has `mergeable`."""
        try:
            git(self.folder, "merge-tree", "--write-tree", pull["base"]["ref"], pull["head"]["ref"])
        except AssertionError:
            return self.shown(pull) | {"mergeable": False}
        return self.shown(pull) | {"mergeable": pull["state"] == "open" or None}

    def list(self, query):
        state, branch = query.get("state", "open"), query.get("head", "").partition(":")[2]
        found = [
            p
            for p in self.pulls[::-1]
            if state in ("all", p["state"]) and branch in ("", p["head"]["ref"])
        ]
        page = int(query.get("page", 1))
        onward = f"https://api.github.com/repos/{self.name}/pulls?{urlencode(query | {'page': page + 1})}"
        link = {"link": f'<{onward}>; rel="next"'} if len(found) > page * _PAGE else {}
        listed = found[(page - 1) * _PAGE : page * _PAGE]
        return (
            200,
            [{k: v for k, v in self.shown(p).items() if k != "merged"} for p in listed],
            link,
        )

    def create(self, fields):
        head, base = fields.pop("head"), fields.pop("base")
        if not (self.head(head) and self.head(base) and fields.get("title")):
            return _invalid("head, base or title is invalid")
        if any(
            (p["state"], p["head"]["ref"], p["base"]["ref"]) == ("open", head, base)
            for p in self.pulls
        ):
            return _invalid(f"A pull request already exists for acme:{head}.")
        return 201, self.open(head, base, **fields), {}

    def merge(self, pull, fields):
        head, base = self.shown(pull)["head"]["sha"], pull["base"]["ref"]
        if pull["draft"] or pull["state"] != "open":
            return error(
                405,
                "Pull Request is still a draft"
                if pull["draft"]
                else "Pull Request is not mergeable",
            )
        if fields.get("sha", head) != head:
            return error(409, "Head branch was modified. Review and try the merge again.")
        try:
            tree = git(self.folder, "merge-tree", "--write-tree", base, head)
        except AssertionError:
            return error(405, "Pull Request is not mergeable")
        parents = ["-p", base, *["-p", head] * (fields.get("merge_method", "merge") == "merge")]
        made = git(self.folder, "commit-tree", *parents, "-m", pull["title"], tree)
        git(self.folder, "update-ref", f"refs/heads/{base}", made)
        pull |= {"state": "closed", "merged": True, "merge_commit_sha": made}
        self.merges.append(head)
        return 200, {"sha": made, "merged": True, "message": "Pull Request successfully merged"}, {}


class GitHub:
    def __init__(self, root):
        self._root, self._lock = root, threading.Lock()
        self.repositories, self.renamed = {}, {}

    def add(self, files=None, *, public=False):
        files = {"README.md": "hello\n"} if files is None else files
        repository = Repository(self._root, files, public)
        self.repositories[repository.name] = repository
        return repository

    def rename(self, repository):
        old, repository.name = repository.name, f"acme/{unique_name()}"
        self.renamed[old] = repository.name
        self.repositories[repository.name] = repository
        (self._root / f"{repository.name}.git").symlink_to(repository.folder)

    def _set_draft(self, fields):
        name, _, number = fields["variables"]["id"].partition("#")
        mutation = re.search(
            "markPullRequestReadyForReview|convertPullRequestToDraft", fields["query"]
        )
        if not mutation or name not in self.repositories:
            return 200, {"errors": [{"type": "NOT_FOUND", "message": "Could not resolve"}]}, {}
        draft = self.repositories[name].pulls[int(number) - 1]["draft"] = "Draft" in mutation[0]
        return 200, {"data": {mutation[0]: {"pullRequest": {"isDraft": draft}}}}, {}

    def answer(self, method, target, headers, body):
        if not headers["User-Agent"]:
            return error(403, "Please make sure your request has a User-Agent header")
        path, _, query = target.partition("?")
        with self._lock:
            if path == "/rate_limit":
                return 200, {"resources": {"core": {"limit": 5000, "remaining": 4999}}}, {}
            if (method, path) == ("POST", "/graphql"):
                return self._set_draft(json.loads(body))
            match = re.fullmatch(r"/repos/([^/]+/[^/]+)/pulls(?:/(\d+)(/merge)?)?", path)
            if (name := "/".join(path.split("/")[2:4])) in self.renamed:
                place = f"https://api.github.com{target.replace(name, self.renamed[name])}"
                return error(301 if method == "GET" else 307, "Moved", {"location": place})
            if path == f"/repos/{name}" and name in self.repositories:
                return 200, {"full_name": name}, {}
            if not (repository := match and self.repositories.get(match[1])):
                return error(404, "Not Found")
            pull = match[2] and repository.pulls[int(match[2]) - 1]
            match method, bool(pull), bool(match[3]):
                case "GET", False, _:
                    return repository.list(dict(parse_qsl(query)))
                case "POST", False, _:
                    return repository.create(json.loads(body))
                case "GET", True, False:
                    return 200, repository.in_full(pull), {}
                case "PUT", True, True:
                    return repository.merge(pull, json.loads(body))
            return error(404, "Not Found")
