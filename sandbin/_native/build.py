"""Tells cffi how to build the part of the helper that the supervisor loads. Run by setup.py."""

import re
from pathlib import Path

from cffi import FFI

_SOURCES = [*Path("csrc/supervisor").glob("*.c"), *Path("csrc/common").glob("*.c")]

builder = FFI()
builder.cdef(re.sub(r"(?m)^#.*", "", Path("csrc/include/wire.h").read_text()))
builder.set_source(
    "sandbin._native._helper",
    '#include "wire.h"',
    sources=sorted(map(str, _SOURCES)),
    include_dirs=["csrc/include"],
    extra_compile_args=["-std=gnu11", "-D_GNU_SOURCE=1", "-O2", "-g0", "-Wall", "-Wextra"],
)
