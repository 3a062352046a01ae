"""Changes a staged copy of the project, and builds its native code again."""

import contextlib
import runpy
import subprocess
import sysconfig

_TEMPLATE = ["python_guest", "python_outcome", "python_teardown"]
_OWN_PROGRAMS = {"spawner_main", "live_output", *_TEMPLATE}


def _gcc(staged, *arguments):
    include = sysconfig.get_path("include")
    command = ["gcc", "-std=gnu11", "-D_GNU_SOURCE=1", "-fPIC", f"-I{include}", "-I.", *arguments]
    subprocess.run(command, cwd=staged / "csrc", check=True)


def rebuild(staged, *flags, changed=None):
    """Compiles the `changed` files, or all, and links the spawner and the template's module."""
    names = {path.stem for path in (staged / "csrc").glob("*.c")}
    _gcc(staged, *flags, "-c", *(changed or [f"{name}.c" for name in names]))
    shared = [f"{name}.o" for name in names - _OWN_PROGRAMS]
    native = staged / "sandbin" / "_native"
    _gcc(staged, *flags, "-o", native / "spawner", "spawner_main.o", *shared)
    template = [f"{name}.o" for name in _TEMPLATE]
    _gcc(staged, *flags, "-shared", "-o", native / "python_guest.so", *template, *shared)


def rebuild_helper(staged, *flags):
    """The part that the supervisor loads. Call it after `rebuild`."""
    with contextlib.chdir(staged):
        runpy.run_path("sandbin/_native/build.py")["builder"].emit_c_code("csrc/helper.gen")
    shared = [path.name for path in (staged / "csrc").glob("*.o") if path.stem not in _OWN_PROGRAMS]
    (helper,) = (staged / "sandbin" / "_native").glob("_helper*.so")
    _gcc(staged, *flags, "-shared", "-o", helper, *shared, "-x", "c", "helper.gen")


def edit(staged, path, old, new):
    text = (staged / path).read_text()
    assert text.count(old) == 1, f"{path} no longer has {old!r} once"
    (staged / path).write_text(text.replace(old, new))


@contextlib.contextmanager
def edited(staged, edits):
    """For a copy that `rebuild` has been through."""
    originals = {path: (staged / path).read_text() for path, _, _ in edits}
    changed = [path.removeprefix("csrc/") for path in originals if path.endswith(".c")]
    try:
        for change in edits:
            edit(staged, *change)
        if changed:
            rebuild(staged, changed=changed)
        yield
    finally:
        for path, text in originals.items():
            (staged / path).write_text(text)
        if changed:
            rebuild(staged, changed=changed)
