"""Builds dist/sandbin: the launcher, and behind it all that PyInstaller collects.

PyInstaller's own single file unpacks at every launch, and stays as a parent process.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from importlib.metadata import packages_distributions
from pathlib import Path

HERE = Path(__file__).parent
PROJECT = HERE.parents[1]
_DATA = (
    "web/**/*.*",
    "engine/languages/*.toml",
    "engine/languages/guest/[!_]*.*",
    "engine/languages/guest/cells/*.*",
    "engine/images/guest/*.py",
    "_native/init",
    "_native/spawner",
    "_native/live_output.so",
    "_native/python_guest.so",
)
_NEEDED = {"sandbin", "websockets", "_cffi_backend", "PyInstaller"}
_UNUSED = {"bz2", "lzma", "readline", "pydoc"}
_UNUSED |= {f"_codecs_{name}" for name in ("cn", "hk", "iso2022", "jp", "kr", "tw")}


def _collect(scratch: Path) -> Path:
    modules = (
        ".".join(path.relative_to(PROJECT).with_suffix("").parts).removesuffix(".__init__")
        for path in (PROJECT / "sandbin").rglob("*.py")
        if "guest" not in path.relative_to(PROJECT).parts and path.stem not in ("__main__", "build")
    )
    data = [path for pattern in _DATA for path in PROJECT.glob(f"sandbin/{pattern}")]
    # An optional import would otherwise bring in whatever else is installed here.
    unwanted = _UNUSED | set(filter(str.isidentifier, packages_distributions())) - _NEEDED
    command = [
        sys.executable,
        "-m",
        "PyInstaller",
        "--log-level=WARN",
        "--strip",
        "--noupx",
        "--name=sandbin",
        f"--paths={PROJECT}",
        "--python-option=X utf8",
        *(f"--hidden-import={name}" for name in (*modules, "sandbin._native._helper")),
        "--hidden-import=_cffi_backend",
        *(f"--exclude-module={name}" for name in sorted(unwanted)),
        *(f"--add-data={path}:{path.parent.relative_to(PROJECT)}" for path in data),
        str(HERE / "entry.py"),
    ]
    subprocess.run(command, cwd=scratch, check=True, env=os.environ | {"PYI_LOG_LEVEL": "WARN"})
    return scratch / "dist" / "sandbin"


def _launcher(scratch: Path, sizes: dict[str, int], version: str) -> bytes:
    rows = "".join(f"{{{json.dumps(path)}, {size}}},\n" for path, size in sizes.items())
    (scratch / "contents.h").write_text(
        f'#define VERSION "{version}"\n#define PROGRAM "sandbin"\n'
        f"#define TOTAL_BYTES {sum(sizes.values()) + len(version)}L\n"
        f"static const struct file files[] = {{\n{rows}{{0}}}};\n"
    )
    flags = ["-O2", "-s", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", f"-I{scratch}"]
    program = scratch / "launcher"
    compiler = os.environ.get("CC", "cc")
    subprocess.run([compiler, *flags, "-o", program, HERE / "launcher.c"], check=True)
    return program.read_bytes()


def main() -> None:
    target = Path(sys.argv[1]) if sys.argv[1:] else PROJECT / "dist" / "sandbin"
    with tempfile.TemporaryDirectory() as scratch:
        folder = _collect(Path(scratch))
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
        contents = b"".join(files.values())
        version = hashlib.sha256(contents + "".join(files).encode()).hexdigest()[:16]
        launcher = _launcher(Path(scratch), {p: len(data) for p, data in files.items()}, version)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    target.write_bytes(launcher + contents + version.encode())
    target.chmod(0o755)
    print(f"{target}: {target.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
