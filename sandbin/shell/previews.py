"""Describes a file from its name and its first bytes."""

import codecs
import functools
import mimetypes
import posixpath

PREVIEW_BYTES = 1024


def preview(start: bytes) -> str | None:
    """Return a file's first bytes as text, less a character that was cut. None if it is binary."""
    try:
        return None if b"\0" in start else codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return None


@functools.cache
def _types() -> dict[str, str]:
    """Python's own table, which unlike the host's is the same on every machine."""
    common = {".md": "text/markdown", ".gz": "application/gzip", ".webp": "image/webp"}
    return mimetypes.MimeTypes().types_map[True] | common


def content_type(path: str, start: bytes) -> str:
    fallback = "application/octet-stream" if preview(start) is None else "text/plain"
    return _types().get(posixpath.splitext(path)[1].lower(), fallback)
