"""Runs in the guest's Python as it starts, and holds it there until the program has been written.

Returning from here lets the interpreter run main.py by itself, so tracebacks, recursion depth
and `__main__` are its own. A template forks from here too. This file suits any Python from 3.6,
and leaves behind no module, path or variable that a plain start would not have.
"""

import os
import site
import sys

_GATE = 3
_FOLDER = os.path.dirname(__file__)


def _hide() -> None:
    others = [path for path in os.environ.pop("PYTHONPATH").split(":") if path != _FOLDER]
    if others:
        os.environ["PYTHONPATH"] = ":".join(others)
    sys.path.remove(_FOLDER)
    sys.path_importer_cache.pop(_FOLDER, None)
    del sys.modules[__name__]


def _finish_starting() -> None:
    """Does now what the interpreter would do between here and the program's first line."""
    site.execsitecustomize()  # the one that this file shadows
    if site.ENABLE_USER_SITE:
        site.execusercustomize()
        original = site.execusercustomize
        site.execusercustomize = lambda: setattr(site, "execusercustomize", original)
    if sys.version_info >= (3, 9):  # noqa: UP036
        sys.path_importer_cache[os.path.abspath(sys.argv[0])] = None  # it is no zip file


def _serve_as_template(preload: str) -> None:
    """Returns in each forked guest."""
    import _imp

    modules = set(sys.modules)
    import atexit
    import gc

    for name in set(sys.modules) - modules:
        del sys.modules[name]
    module_spec = sys.modules["_frozen_importlib"].ModuleSpec
    native = _imp.create_dynamic(
        module_spec("python_guest", None, origin=_FOLDER + "/python_guest.so")
    )
    # Only if it is registered first does it run last, after every other handler.
    may_leave_quickly = sys.version_info >= (3, 10) and not atexit._ncallbacks()
    if may_leave_quickly:
        atexit.register(native.leave_quickly, gc)
    _finish_starting()
    for name in preload.split():
        __import__(name)
    if may_leave_quickly:
        gc.collect()
        gc.freeze()  # from here on, the collector lists and touches the program's objects alone
        native.note_start(os.path.abspath(sys.argv[0]))

    native.serve()
    if "numpy.random" in sys.modules:  # `random` reseeds itself after a fork
        sys.modules["numpy.random"].seed()


def _main() -> None:
    preload = os.environ.pop("SANDBIN_TEMPLATE", None)
    _hide()
    if preload is None:
        _finish_starting()
    else:
        _serve_as_template(preload)
    os.write(_GATE, b".")
    if not os.read(_GATE, 1):
        os._exit(1)
    os.close(_GATE)


try:
    _main()
except BaseException as error:
    # Going on would run main.py before it is there, with the gate open.
    os.write(2, f"{type(error).__name__}: {error}\n".encode(errors="replace"))
    os._exit(1)
if __name__ not in sys.modules:
    raise ImportError(name=__name__)  # which `site` takes for the usual case: there is none
