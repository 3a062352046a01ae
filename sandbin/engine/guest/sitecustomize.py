"""Runs in the guest's Python as it starts, and holds it until the program has been written.

The wait is in a path hook, which the interpreter calls last before it opens the script, to ask
whether that is an archive. It then runs the script by itself, so tracebacks, recursion depth and
`__main__` are its own. A template forks there too. This file suits any Python from 3.6, and leaves
behind no module, path or variable that a plain start would not have.
"""

import os
import site
import sys

_GATE = 3
_FOLDER = os.path.dirname(__file__)
_REHEARSAL = """
def f(a, b=1.5):
    return [f'{n}' for n in range(a)]
print(*f(0), end=str(12)[:0])
"""


def _hide() -> None:
    others = [path for path in os.environ.pop("PYTHONPATH").split(":") if path != _FOLDER]
    if others:
        os.environ["PYTHONPATH"] = ":".join(others)
    sys.path.remove(_FOLDER)
    sys.path_importer_cache.pop(_FOLDER, None)
    del sys.modules[__name__]


def _serve_as_template(script: str, preload: str) -> None:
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
    for name in preload.split():
        __import__(name)
    exec(_REHEARSAL, {})  # the compiler makes some of its tables on first use
    if may_leave_quickly:
        gc.collect()
        gc.freeze()  # from here on, the collector lists and touches the program's objects alone
        native.note_start(script)

    native.serve()
    if "numpy.random" in sys.modules:  # `random` reseeds itself after a fork
        sys.modules["numpy.random"].seed()
    # A fork faults on each page that it first touches. This takes the usual ones before the run.
    exec(_REHEARSAL, {})
    if may_leave_quickly:
        native.rehearse(gc)


def _take_arguments() -> None:
    data = b"".join(iter(lambda: os.read(_GATE, 1 << 16), b""))
    arguments = [os.fsdecode(word) for word in data.split(b"\0")[:-1]]
    sys.argv.extend(arguments)
    getattr(sys, "orig_argv", []).extend(arguments)


def _wait_for_script(path: str) -> None:
    """Returning None says that it is no archive."""
    if sys._getframe().f_back:
        raise ImportError  # an import is asking, not the interpreter
    try:
        sys.path_hooks.remove(_wait_for_script)  # type: ignore[arg-type]
        preload = os.environ.pop("SANDBIN_TEMPLATE", None)
        if preload is not None:
            _serve_as_template(path, preload)
        os.write(_GATE, b".")
        go = os.read(_GATE, 1)
        if not go:
            os._exit(1)
        if go != b"\0":
            _take_arguments()
        os.close(_GATE)
    except BaseException as error:
        # Going on would run the script before it is there, with the gate open.
        os.write(2, f"{type(error).__name__}: {error}\n".encode(errors="replace"))
        os._exit(1)


_hide()
site.execsitecustomize()  # the one that this file shadows
if not os.environ.pop("SANDBIN_UNPARKED", None):
    sys.path_hooks.insert(0, _wait_for_script)  # type: ignore[arg-type]
if __name__ not in sys.modules:
    raise ImportError(name=__name__)  # which `site` takes for the usual case: there is none
