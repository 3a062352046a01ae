"""Changes a staged copy of the project, and builds its native code again."""

import contextlib
import runpy
import subprocess
import sysconfig


def _gcc(staged, *arguments):
    include = sysconfig.get_path("include")
    flags = ["-std=gnu11", "-D_GNU_SOURCE=1", "-fPIC", f"-I{include}", "-Icsrc/include"]
    subprocess.run(["gcc", *flags, *arguments], cwd=staged, check=True)


def _objects(staged, *patterns):
    return [path for pattern in patterns for path in staged.glob(f"csrc/{pattern}.o")]


def rebuild(staged, *flags, changed=None):
    """Compiles the `changed` files, or all, and links the spawner, init and the template's module."""
    every = (path for path in staged.glob("csrc/*/*.c") if path.parent.name != "bare")
    for path in map(staged.joinpath, changed) if changed else every:
        _gcc(staged, *flags, "-c", path, "-o", path.with_suffix(".o"))
    native, init = staged / "sandbin" / "_native", _objects(staged, "common/*", "init/*")
    _gcc(staged, *flags, "-o", native / "init", *init)
    shared = [path for path in init if path.stem != "program"]
    shared += _objects(staged, "spawner/cgroup", "spawner/requests")
    program = _objects(staged, "spawner/main", "spawner/root")
    _gcc(staged, *flags, "-o", native / "spawner", *program, *shared)
    template = _objects(staged, "guest/python_*")
    _gcc(staged, *flags, "-shared", "-o", native / "python_guest.so", *template, *shared)


def rebuild_helper(staged, *flags):
    """The part that the supervisor loads. Call it after `rebuild`."""
    with contextlib.chdir(staged):
        runpy.run_path("sandbin/_native/build.py")["builder"].emit_c_code("helper.gen")
    shared = _objects(staged, "common/*", "supervisor/*")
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
    changed = [path for path in originals if path.endswith(".c")]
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
