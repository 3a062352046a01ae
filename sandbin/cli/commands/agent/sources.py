"""Finds the repositories that this machine uploads, in place of the server cloning them."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sandbin.client.agents.local_git import git

_PATH = re.compile(r"/|\.\.?(/|$)")
_OTHER_URL = re.compile(r"(?i)(ssh|git|http|file)://|(?!git@github\.com:)[\w.-]+@[\w.-]+:")


def is_for_this_machine(given: str) -> bool:
    return bool(_PATH.match(given) or _OTHER_URL.match(given))


@contextlib.contextmanager
def local_repository(given: str | None) -> Iterator[Path | None]:
    """Yields a folder as it is. A URL is cloned here, with the user's own logins."""
    if not given or Path(given).is_dir() or _PATH.match(given):
        yield Path(given) if given else None
        return
    with tempfile.TemporaryDirectory() as scratch:
        git(Path(scratch), "clone", "--quiet", "--bare", "--", given)
        yield next(Path(scratch).iterdir())
