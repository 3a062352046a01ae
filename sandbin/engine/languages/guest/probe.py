"""Starts up as a template does, imports the modules in argv, and prints what that depended on.

It runs as an ordinary guest, with -S so that it can watch `site` too.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_looked_up: "set[str]" = set()
_variables: "set[str]" = set()


class _Finder:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        _looked_up.add(name.partition(".")[0])


class _Environment(type(os.environ)):  # type: ignore[misc]
    def __getitem__(self, name: str) -> object:
        _variables.add(os.fsdecode(name))
        return super().__getitem__(name)

    def __iter__(self) -> "Iterator[str]":
        _variables.add("")  # which stands for all of them
        return super().__iter__()  # type: ignore[no-any-return]


def _anonymous_bytes() -> int:
    with open("/proc/self/status") as status:
        return int(status.read().split("RssAnon:")[1].split()[0]) << 10


os.environ.__class__ = os.environb.__class__ = _Environment
del sys.path[0]  # this file's folder
__import__("site").main()
sys.meta_path.insert(0, _Finder)
for _name in sys.argv[1:]:
    exec("import " + _name)  # from `__main__`, so that it warns as it would warn a program
_files = [getattr(module, "__file__", None) or "" for module in list(sys.modules.values())]
_report = {
    "modules": list(sys.modules),
    "looked_up": list(_looked_up),
    "variables": list(_variables),
    "has_foreign_code": any(it.endswith(".so") and "/lib-dynload/" not in it for it in _files),
    "memory_bytes": _anonymous_bytes(),
}
print(__import__("json").dumps(_report))
