"""Finds the modules that a Python program is certain to import before it does anything else.

A template that has imported those already is in the state that the program would have reached, so
the program sees no module that it did not ask for. No I/O.
"""

import re
from collections.abc import Container, Iterator

_SCANNED_CHARACTERS = 4096

# Importing these costs next to nothing, so they get no template.
_CHEAP = """
__future__ abc array atexit binascii builtins cmath codecs errno gc io itertools marshal math os
os.path resource select stat sys time unicodedata
"""
# Importing these reads no input, starts no thread, and keeps no secret that forks would share.
# A test compares each with the plain interpreter.
_STANDARD = """
argparse ast asyncio base64 bisect calendar collections collections.abc concurrent.futures
contextlib copy csv dataclasses datetime decimal difflib doctest enum fnmatch fractions functools
glob graphlib gzip hashlib heapq hmac html inspect ipaddress json logging numbers operator pathlib
pickle pprint queue random re secrets shlex shutil signal socket sqlite3 statistics string struct
subprocess tempfile textwrap threading traceback types typing unittest unittest.mock urllib.parse
uuid warnings weakref xml.etree.ElementTree zipfile zlib
"""
CHEAP = frozenset(_CHEAP.split())
STANDARD = frozenset(_STANDARD.split())
PACKAGES = frozenset(("numpy", "pandas", "pytest"))

_NAME = r"[A-Za-z_][\w.]*+"
_ITEM = rf"{_NAME}(?:[ ]++as[ ]++\w++)?+"
_STATEMENT = re.compile(
    rf"""(?:
        import[ ]++(?P<modules>{_ITEM}(?:[ ]*+,[ ]*+{_ITEM})*+)
      | from[ ]++(?P<package>{_NAME})[ ]++import[ ]*+(?:\([\w\s,]*+\)|\*|[\w ,]++)
      | \"\"\"(?:[^"\\]|"(?!""))*+\"\"\" | '''(?:[^'\\]|'(?!''))*+'''
    )?+ [ \t]*+ (?: ;[ ]*+ | (?:\#[^\r\n]*+)?+ \r?\n )""",
    re.VERBOSE | re.ASCII,
)


def leading_imports(code: str, allowed: Container[str]) -> Iterator[str]:
    """Yields the modules that the first statements import, up to one that is not `allowed`.

    Any other statement or module could change what later imports do, so it ends the list.
    """
    is_whole = len(code) <= _SCANNED_CHARACTERS
    start, place = code[:_SCANNED_CHARACTERS].removeprefix("\ufeff") + "\n" * is_whole, 0
    while statement := _STATEMENT.match(start, place):
        place = statement.end()
        for item in filter(None, (statement["modules"] or statement["package"] or "").split(",")):
            if (module := item.split()[0]) not in allowed:
                return
            yield module
