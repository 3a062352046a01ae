"""Lets programs built with a sanitizer run as they do on the host, or warns of a skipped check."""

import re
from collections.abc import Iterable, Mapping

from sandbin.engine.languages.catalog import SUPPORT_FOLDER

_FLAG = re.compile(rb"-fsanitize=[\w,-]*(?:address|leak)")
_IN_A_BINARY = (b"__asan_init", b"liblsan.so", b"LeakSanitizer")


def with_sanitizer_options(environment: Mapping[str, str], *, tracing: bool) -> dict[str, str]:
    """Returns the environment with sandbin's sanitizer options appended, so that they win."""
    needed = {}
    if SUPPORT_FOLDER in environment.get("LD_PRELOAD", ""):
        needed["ASAN_OPTIONS"] = "verify_asan_link_order=0"  # our library replaces nothing
    if not tracing:
        needed["LSAN_OPTIONS"] = "detect_leaks=0"  # the check would fail, and the program with it
    joined = {
        name: ":".join(filter(None, (environment.get(name), option)))
        for name, option in needed.items()
    }
    return {**environment, **joined}


def unchecked_leaks(contents: Iterable[bytes], setting: str) -> tuple[str, ...]:
    """Returns a warning if any content is a binary with a leak check, or a script to build one."""
    for content in contents:
        if _FLAG.search(content) or any(mark in content for mark in _IN_A_BINARY):
            return (f"Leaks were not checked, since that needs the setting `{setting}`.",)
    return ()
