"""Unpacks `additional_files`, a zip file that may be a bomb."""

import io
import stat
import zipfile
import zlib

from sandbin._errors import BadRequest
from sandbin._units import MIB
from sandbin.model.files import GuestFile
from sandbin.model.values import MAX_FILES, read_path

MAX_EXTRACTED_BYTES = 10 * MIB
_ENTRY = b"PK\x01\x02"


def unzip(data: bytes, room_bytes: int) -> list[GuestFile]:
    too_many = BadRequest(f"additional_files has more than {MAX_FILES} files")
    if data.count(_ENTRY) > 8 * MAX_FILES:  # before the directory is parsed, which takes long
        raise too_many
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
            if len(entries) > MAX_FILES:
                raise too_many
            if sum(entry.file_size for entry in entries) > room_bytes:
                limit = f"one request may unpack {MAX_EXTRACTED_BYTES} bytes"
                raise BadRequest(f"additional_files is too large: {limit}")
            return [_extract(archive, entry) for entry in entries]
    except BadRequest:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        ValueError,
        EOFError,
        OSError,
        RuntimeError,
        OverflowError,
    ) as error:
        raise BadRequest(
            f"additional_files is not a zip file that can be read: {str(error)[:200]}"
        ) from None


def _extract(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> GuestFile:
    path, mode = (
        read_path("additional_files' entry", entry.filename.replace("\\", "/")),
        entry.external_attr >> 16,
    )
    if stat.S_ISLNK(mode) or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise BadRequest(f"additional_files has {path!r}, which is a link or is not deflated")
    with archive.open(entry) as file:
        content = file.read(entry.file_size)  # with a size, so that a false one inflates no further
    return GuestFile(path, content, 0o755 if mode & 0o100 else 0o644)
