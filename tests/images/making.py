"""Makes images to test with: real Debian and musl roots, and small ones entry by entry."""

import fcntl
import gzip
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from sandbin.images.documents import INDEX, MANIFEST, architecture

_DEBIAN = Path(__file__).parents[2] / "build" / "debian-1.tar"
_PACKAGES = "python3,python3-pip,python3-pytest,patch"
# Prints its script's lines through stdio, and waits for a line of input at each "wait".
_INTERPRETER = r"""
#include <stdio.h>
#include <string.h>
int main(int count, char **words) {
    char line[99];
    for (FILE *script = fopen(words[count - 1], "r"); script && fgets(line, sizeof line, script);)
        strcmp(line, "wait\n") ? printf("%s", line) : getchar();
}
"""


def debian_tar():
    """A real Debian root. It is kept, since making it takes a minute and Debian's mirror."""
    _DEBIAN.parent.mkdir(exist_ok=True)
    with _DEBIAN.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _DEBIAN.exists():
            options = [f"--dpkgopt=path-exclude=/usr/share/{it}/*" for it in ("doc", "locale")]
            options += ["--quiet", "--variant=apt", f"--include={_PACKAGES}"]
            draft = _DEBIAN.with_suffix(".draft.tar")
            mirror = "http://deb.debian.org/debian"
            subprocess.run(["mmdebstrap", *options, "bookworm", draft, mirror], check=True)
            draft.rename(_DEBIAN)
    return _DEBIAN


def entry(name, content=b"", kind=tarfile.REGTYPE, **fields):
    member = tarfile.TarInfo(name)
    content = content.encode() if isinstance(content, str) else content
    member.type, member.size, member.mtime = kind, len(content), 1_700_000_000
    for field, value in fields.items():
        setattr(member, field, value)
    return member, content


def folder(name, mode=0o755, **fields):
    return entry(name, kind=tarfile.DIRTYPE, mode=mode, **fields)


def link(name, target, **fields):
    return entry(name, kind=tarfile.SYMTYPE, linkname=target, **fields)


def hard_link(name, target):
    return entry(name, kind=tarfile.LNKTYPE, linkname=target)


def layer(*entries):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for member, content in entries:
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def busybox_entries():
    program = shutil.which("busybox")
    names = subprocess.check_output([program, "--list"], text=True).split()
    return [
        *map(folder, ("bin", "etc", "root")),
        entry("bin/busybox", Path(program).read_bytes(), mode=0o755),
        *(link(f"bin/{name}", "busybox") for name in names if name != "busybox"),
        entry("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1234:1235::/home/app:/bin/sh\n"),
        entry("etc/group", "root:x:0:\napp:x:1235:\nstaff:x:50:app\n"),
    ]


def musl_layer(scratch):
    """A root whose only C library is musl, with an interpreter that is linked against it."""
    program = scratch / "lines"
    subprocess.run(["musl-gcc", "-xc", "-", "-o", program], input=_INTERPRETER.encode(), check=True)
    loader = Path(f"/lib/ld-musl-{os.uname().machine}.so.1")
    return layer(
        *busybox_entries(),
        entry(str(loader), loader.read_bytes(), mode=0o755),
        entry("opt/bin/lines", program.read_bytes(), mode=0o755),
    )


def node_layer():
    """This host's Node and npm, in /usr/local."""
    node, npm = (Path(shutil.which(name)).resolve() for name in ("node", "npm"))
    libraries = re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", node], text=True))
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", dereference=True) as archive:
        archive.add(node, "usr/local/bin/node")
        archive.add(npm.parents[1], "usr/local/lib/node_modules/npm")
        archive.addfile(link("usr/local/bin/npm", "../lib/node_modules/npm/bin/npm-cli.js")[0])
        for path in (*libraries, "/usr/share/nodejs"):  # where Debian's own build has the rest
            if os.path.exists(path) and not re.search(r"/lib(c|m|dl|pthread)\.so", path):
                archive.add(path)
    return buffer.getvalue()


def apt_pages(scratch):
    """A flat repository with one real package, whose script adds a user and gives it a folder."""
    control = "Package: tiny\nVersion: 1.0\nArchitecture: all\nMaintainer: none\nDescription: -\n"
    files = {
        "DEBIAN/control": control,
        "DEBIAN/postinst": "#!/bin/sh -e\nuseradd -r tiny\ninstall -d -o tiny /var/lib/tiny\n",
        "usr/bin/tiny": "#!/bin/sh\necho from apt\n",
    }
    for name, text in files.items():
        (path := scratch / "tiny" / name).parent.mkdir(0o755, parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    subprocess.run(["dpkg-deb", "--root-owner-group", "-b", scratch / "tiny"], check=True)
    deb = (scratch / "tiny.deb").read_bytes()
    index = f"{control}Filename: tiny.deb\nSize: {len(deb)}\nSHA256: {digest(deb)[7:]}\n"
    pages = {"Packages": index.encode(), "./Packages": index.encode(), "tiny.deb": deb}
    return {f"deb.debian.org/{name}": ("text/plain", page) for name, page in pages.items()}


APT_SOURCES = entry("etc/apt/sources.list", "deb [trusted=yes] http://deb.debian.org/ ./\n")


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def zstd(data):
    return subprocess.run(["zstd", "-1"], input=data, capture_output=True, check=True).stdout


COMPRESSORS = {"": bytes, "+gzip": lambda data: gzip.compress(data, 1, mtime=0), "+zstd": zstd}


class Layout:
    """An OCI layout on disk."""

    def __init__(self, path):
        self.path = path
        (path / "blobs" / "sha256").mkdir(parents=True)
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
        self._tagged = []

    def place_of(self, descriptor):
        return self.path / "blobs" / descriptor["digest"].replace(":", "/")

    def blob(self, kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        descriptor = {"mediaType": kind, "digest": digest(data), "size": len(data)}
        self.place_of(descriptor).write_bytes(data)
        return descriptor

    def manifest(self, *layers, compression="+gzip", machine=None, diff_ids=None, **config):
        platform = {"os": "linux", "architecture": machine or architecture()}
        rootfs = {"type": "layers", "diff_ids": diff_ids or [*map(digest, layers)]}
        kind = f"application/vnd.oci.image.layer.v1.tar{compression}"
        self.layers = [self.blob(kind, COMPRESSORS[compression](each)) for each in layers]
        document = {**platform, "config": config, "rootfs": rootfs}
        own = self.blob("application/vnd.oci.image.config.v1+json", document)
        manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "config": own, "layers": self.layers}
        return self.blob(MANIFEST, manifest) | {"platform": platform}

    def index(self, *manifests):
        return self.blob(INDEX, {"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests})

    def tag(self, descriptor, tag="latest"):
        notes = {"org.opencontainers.image.ref.name": tag}
        self._tagged.append(descriptor | {"annotations": notes})
        index = {"schemaVersion": 2, "manifests": self._tagged}
        (self.path / "index.json").write_text(json.dumps(index))
        return self.path


def layout(path, *layers, **options):
    return (made := Layout(path)).tag(made.manifest(*layers, **options))


if __name__ == "__main__":
    debian_tar()
