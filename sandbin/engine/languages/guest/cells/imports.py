"""Adjusts a few libraries once a cell imports them, so that none has to be imported early."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

_sources: dict[str, str] = {}  # of the cells, by their file names


def _cache_sources(linecache: Any) -> None:
    while _sources:
        name, code = _sources.popitem()
        linecache.cache[name] = len(code), None, code.splitlines(keepends=True), name


def remember_source(name: str, code: str) -> None:
    """Lets tracebacks and `inspect` find a cell's lines."""
    _sources[name] = code
    if "linecache" in sys.modules:
        _cache_sources(sys.modules["linecache"])


def _use_own_backend(matplotlib: Any) -> None:
    if "MPLBACKEND" not in os.environ:
        matplotlib.rcParams["backend"] = f"module://{__package__}.figures"


def _use_own_display(module: Any) -> None:
    from .results import display

    module.display, module.clear_output = display, lambda wait=False: None


def _show_pictures(module: Any) -> None:
    from .results import show

    module.Image.show = lambda picture, title=None: show(picture)


_ADJUSTMENTS: dict[str, Callable[[Any], object]] = {
    "linecache": _cache_sources,
    "matplotlib": _use_own_backend,
    "IPython.display": _use_own_display,
    "PIL.Image": _show_pictures,
    # As in a notebook. Its default would fit a terminal.
    "pandas": lambda pandas: pandas.set_option("display.max_columns", 20),
}


class _Loader:
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> object:
        return getattr(self._inner, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._inner
        self._inner.exec_module(module)
        if (
            not module.__file__.startswith(("/work/", "/home/user/", "/workspace/"))
            or "-packages/" in module.__file__
        ):
            _ADJUSTMENTS[module.__spec__.name](module)


class Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        for other in sys.meta_path if name in _ADJUSTMENTS else ():
            if other is not self and (spec := other.find_spec(name, path, target)):
                if spec.has_location:
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None
