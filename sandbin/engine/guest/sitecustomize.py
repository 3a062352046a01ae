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
    script = os.path.abspath(sys.argv[0]) if sys.version_info >= (3, 9) else sys.argv[0]
    sys.path_importer_cache[script] = None  # it is no zip file


def _main() -> None:
    import _imp

    modules = set(sys.modules)
    import atexit
    import gc

    for name in set(sys.modules) - modules:
        del sys.modules[name]
    preload = os.environ.pop("SANDBIN_TEMPLATE", None)
    _hide()
    try:
        module_spec = sys.modules["_frozen_importlib"].ModuleSpec
        spec = module_spec("python_guest", None, origin=_FOLDER + "/python_guest.so")
        native = _imp.create_dynamic(spec)
    except Exception:
        if preload is not None:
            raise
        native = None  # not CPython: it still parks, and ends the slow way

    # Registered first, it runs last, after every handler that anything else registers.
    may_leave_quickly = native is not None and not atexit._ncallbacks()
    if native and may_leave_quickly:
        atexit.register(native.leave_quickly, gc)
    _finish_starting()
    for name in (preload or "").split():
        __import__(name)
    if native and may_leave_quickly:
        gc.collect()
        gc.freeze()  # from here on, the collector lists and touches the program's objects alone
        native.note_start()

    if native and preload is not None:
        native.serve()
        if "numpy.random" in sys.modules:  # `random` reseeds itself after a fork
            sys.modules["numpy.random"].seed()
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
