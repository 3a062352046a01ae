"""Runs in the guest's Python as it starts, and pauses it until the program has been written.

It waits in a path hook, which the interpreter calls just before it opens the script, to ask whether
the script is an archive. The interpreter then runs the script by itself, so tracebacks, recursion
depth and `__main__` are as usual. A template forks in the same hook. This file works on any Python
from 3.6, and leaves behind no module, path or variable that a plain start would not have.
"""

import os
import site
import sys

TYPE_CHECKING = False  # the program could see that `typing` was imported
if TYPE_CHECKING:
    from typing import Any

_GATE, _STDIN_FILE = 3, 4
_ARGUMENTS_FOLLOW, _STDIN_IS_FILE, _VARIABLES_FOLLOW = 1, 2, 4
_FOLDER = os.path.dirname(__file__)
_REHEARSAL = """
def f(a, b=1.5):
    return [f'{n}' for n in range(a)]
print(*f(0), end=str(12)[:0])
"""

# Extension modules whose objects, when freed, only give back memory, close a descriptor, or run a
# finalizer that their type declares. A program that loads any other gets the whole teardown.
_SAFE_MODULES = """
_abc _ast _asyncio _bisect _blake2 _bz2 _codecs _collections _contextvars _csv _ctypes _datetime
_decimal _elementtree _functools _hashlib _heapq _imp _io _json _locale _lzma _math_integer _md5
_opcode _operator _pickle _posixsubprocess _queue _random _sha1 _sha2 _sha256 _sha3 _sha512 _signal
_socket _sre _stat _statistics _string _struct _suggestions _sysconfig _thread _tokenize _types
_typing _uuid _warnings _weakref _zoneinfo _zstd array atexit binascii builtins cmath decimal errno
faulthandler fcntl gc grp io itertools marshal math mmap posix pwd pyexpat python_guest resource
select sys termios time unicodedata zlib
"""
# Weak references' callbacks that only tidy a container.
_SAFE_CALLBACKS = [
    (None, "ReferenceType._destroy"),
    (None, "ReferenceType._localdummy_destroyed"),  # of threading.local, as is the next
    (None, "tuple.clear_locals"),
    ("_weakrefset", "WeakSet.__init__.<locals>._remove"),
    ("weakref", "WeakKeyDictionary.__init__.<locals>.remove"),
    ("weakref", "WeakValueDictionary.__init__.<locals>.remove"),
    ("logging", "_removeHandlerRef"),
]


def _hide() -> bool:
    """Removes this file from the environment, `sys.path` and `sys.modules`.

    Returns whether this is the main interpreter. A subinterpreter inherits only the path.
    """
    paths = os.environ.get("PYTHONPATH", "").split(":")
    if _FOLDER in paths:
        del os.environ["PYTHONPATH"]
        if paths != [_FOLDER]:
            os.environ["PYTHONPATH"] = ":".join(path for path in paths if path != _FOLDER)
    sys.path.remove(_FOLDER)
    sys.path_importer_cache.pop(_FOLDER, None)
    del sys.modules[__name__]
    return _FOLDER in paths


def _quick_exit_terms() -> "tuple[set[object], object, list[object]]":
    """Returns the names that are safe to leave unfreed, the unsafe type, and the stream objects."""
    safe: set[object] = {*_SAFE_MODULES.split(), *_SAFE_CALLBACKS}
    unsafe_type = getattr(sys.modules.get("numpy"), "nditer", None)  # which warns if left open
    if unsafe_type:
        safe |= {"numpy", "pandas"}
    streams = [sys.stdin, sys.stdout, sys.stderr]
    buffers = [stream.buffer for stream in streams]
    files = [_stdin_file, *(getattr(buffer, "raw", buffer) for buffer in buffers)]
    return safe, unsafe_type, [*streams, *buffers, *files]


def _import_unseen(name: str) -> "Any":
    is_new = name not in sys.modules
    module = __import__(name)
    if is_new:
        del sys.modules[name]
    return module


def _serve_as_template(preload: str) -> None:
    """Makes this interpreter a template that forks guests. Returns only in each forked guest."""
    module_spec = sys.modules["_frozen_importlib"].ModuleSpec
    native = sys.modules["_imp"].create_dynamic(
        module_spec("python_guest", None, origin=_FOLDER + "/python_guest.so")
    )
    # Before 3.10, the interpreter would go on using `atexit` after that module was freed.
    atexit = _import_unseen("atexit") if sys.version_info >= (3, 10) else None
    gc = _import_unseen("gc")
    # atexit runs handlers in reverse order, so ours runs last only if it is registered first.
    may_exit_quickly = atexit and not atexit._ncallbacks()
    if atexit and may_exit_quickly:
        atexit.register(native.exit_quickly, native.thaw_when_freed(gc))
    for name in preload.split():
        __import__(name)
    exec(_REHEARSAL, {})  # the compiler makes some of its tables on first use
    if may_exit_quickly:
        gc.collect()
        native.prepare_quick_exit(gc, *_quick_exit_terms())

    native.serve()
    if "numpy.random" in sys.modules:  # `random` reseeds itself after a fork
        sys.modules["numpy.random"].seed()
    main_thread = sys.modules["threading"].main_thread() if "threading" in sys.modules else None
    getattr(main_thread, "_set_native_id", int)()  # which older versions forget after a fork
    # A forked process faults on each page that it first touches. Touch the usual ones before the
    # run.
    exec(_REHEARSAL, {})
    _reopen_stdin(_stdin_pipe)
    if may_exit_quickly:
        native.rehearse(gc)


def _reopen_stdin(file: "Any") -> None:
    """Reinitializes `sys.stdin` over `file`, since each layer caches whether it can seek.

    The text and buffer objects are reused, because a module may hold references to them.
    """
    text: Any = sys.stdin
    write_through = getattr(text, "write_through", False)
    sizes = [os.fstat(0).st_blksize] if sys.version_info < (3, 14) else []  # as `open` chooses
    file.__init__(0, "rb", False)
    file.name = "<stdin>"
    text.buffer.__init__(file, *sizes)
    text.__init__(text.buffer, text.encoding, text.errors, "\n", False, write_through)


def _take_arguments(has_variables: int) -> None:
    data = b"".join(iter(lambda: os.read(_GATE, 1 << 16), b""))
    arguments = [os.fsdecode(word) for word in data.split(b"\0")[:-1]]
    if has_variables:  # they follow the last empty word
        end = len(arguments) - arguments[::-1].index("")
        for variable in arguments[end:]:
            name, _, os.environ[name] = variable.partition("=")
        del arguments[end - 1 :]
    sys.argv.extend(arguments)
    getattr(sys, "orig_argv", []).extend(arguments)


def _restart_logging_clock() -> None:
    """`relativeCreated` counts from the import of `logging`, which was before the run."""
    logging: Any = sys.modules.get("logging")
    if hasattr(logging, "_startTime"):
        is_in_seconds = isinstance(logging._startTime, float)
        logging._startTime = logging.time.time() if is_in_seconds else logging.time.time_ns()


def _wait_for_script(path: str) -> None:
    """Waits for the script, as a path hook. Returning None means that it is not an archive."""
    if sys._getframe().f_back:
        raise ImportError  # an import is asking, not the interpreter
    try:
        sys.path_hooks.remove(_wait_for_script)  # type: ignore[arg-type]
        preload = os.environ.pop("SANDBIN_TEMPLATE", None)
        if preload is not None:
            _serve_as_template(preload)
        os.write(_GATE, b".")
        go = os.read(_GATE, 1)
        if not go:
            os._exit(1)
        if go[0] & _ARGUMENTS_FOLLOW:
            _take_arguments(go[0] & _VARIABLES_FOLLOW)
        if go[0] & _STDIN_IS_FILE:
            os.dup2(_STDIN_FILE, 0)
            _reopen_stdin(_stdin_file)
        _restart_logging_clock()
        os.close(_STDIN_FILE)
        os.close(_GATE)
    except BaseException as error:
        # Continuing would run the script before it is written, with the gate socket still open.
        os.write(2, f"{type(error).__name__}: {error}\n".encode(errors="replace"))
        os._exit(1)


_is_main_interpreter = _hide()
site.execsitecustomize()  # the one that this file shadows
if _is_main_interpreter and not os.environ.pop("SANDBIN_UNPARKED", None):
    # A file object caches that it cannot seek a pipe, so keep an unused one in case stdin is a
    # file.
    _stdin_pipe = sys.stdin.buffer.raw  # type: ignore[union-attr]
    _stdin_file = type(_stdin_pipe)(0, "rb", False)
    sys.path_hooks.insert(0, _wait_for_script)  # type: ignore[arg-type]
if __name__ not in sys.modules:
    raise ImportError(name=__name__)  # `site` takes this to mean that there is no sitecustomize
